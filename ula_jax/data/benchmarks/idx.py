"""Reads IDX files of bytes, the format of MNIST."""

import gzip
import math
import zlib
from pathlib import Path

import numpy as np

MAX_BYTES = 2**28  # Unpacked; over five times MNIST's largest file.
_GZIP_MAGIC = b"\x1f\x8b"


def unpacked_bytes(path: Path) -> bytes:
    """The content, gzipped or not: browsers unpack downloads and leave them their name."""
    with path.open("rb") as file:
        try:
            source = gzip.open(file) if file.peek(2)[:2] == _GZIP_MAGIC else file  # noqa: SIM115
            content = source.read(MAX_BYTES + 1)
        except (gzip.BadGzipFile, EOFError, zlib.error):
            raise ValueError("it does not unpack") from None
    if len(content) > MAX_BYTES:
        raise ValueError(f"it holds more than the limit of {MAX_BYTES // 2**20} MiB")
    return content


def parse_idx(content: bytes, ndim: int) -> np.ndarray:
    """Raises ValueError unless `content` is exactly one array of bytes with `ndim` axes."""
    header_size = 4 * (1 + ndim)
    if content[:4] != bytes([0, 0, 8, ndim]) or len(content) < header_size:
        raise ValueError("it is not an IDX file of the kind that its name says")
    shape = np.frombuffer(content, ">u4", count=ndim, offset=4).tolist()
    if len(content) != header_size + math.prod(shape):
        raise ValueError("its length does not match its header")
    return np.frombuffer(content, np.uint8, offset=header_size).reshape(shape)
