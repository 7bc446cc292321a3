"""Reads chosen images from an .npz file that is too large for memory."""

import hashlib
import logging
import math
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from ula_jax.data.cache import cached_folder
from ula_jax.data.images import LazyImages
from ula_jax.errors import UserError

_CHUNK_BYTES = 4 * 2**20
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PackedImages:
    """An array of images in an .npz file. Its checksum is the one that the file records."""

    path: Path
    key: str
    count: int
    image_shape: tuple[int, int, int]
    checksum: int


def read_array(path: Path, key: str) -> np.ndarray:
    """The whole of a small array."""
    with _opened(path, key) as (stream, _):
        return npy.read_array(stream, allow_pickle=False)


def packed_images(path: Path, key: str) -> PackedImages:
    """Reads only the header. All axes before the last three count as rows."""
    with _opened(path, key) as (stream, checksum):
        shape, fortran_order, dtype = _read_header(stream)
    if dtype != np.uint8 or len(shape) < 4 or shape[-1] != 3 or 0 in shape or fortran_order:
        raise UserError(
            f"{path} holds `{key}` as {dtype} {list(shape)} in {'F' if fortran_order else 'C'} "
            "order, where uint8 [N, height, width, 3] in C order is needed. Use the file as it "
            "was published."
        )
    return PackedImages(path, key, math.prod(shape[:-3]), (shape[-3], shape[-2], 3), checksum)


def unpack(packed: PackedImages, selections: Sequence[np.ndarray], name: str) -> list[LazyImages]:
    """The images of each selection of rows, copied in one pass to the cache, under `name`."""
    rows = np.unique(np.concatenate(selections))
    size = len(rows) * math.prod(packed.image_shape)

    def fill(folder: Path) -> None:
        _log.info("Copying %.1f GB of %s to %s, once", size / 1e9, packed.path, folder.parent)
        with (folder / "images.bin").open("wb") as target:
            target.writelines(images.data for images in _stream_rows(packed, rows))

    path = cached_folder(name, {"format": 1, "rows": _digest(packed, rows)}, fill) / "images.bin"
    if not path.is_file() or path.stat().st_size != size:
        raise UserError(f"{path} is incomplete. Delete its folder to have it written again.")
    return [
        LazyImages(
            partial(_read_image, path, packed.image_shape, np.searchsorted(rows, selection)),
            (len(selection), *packed.image_shape),
            _digest(packed, selection),
        )
        for selection in selections
    ]


def _digest(packed: PackedImages, rows: np.ndarray) -> str:
    numbers = np.concatenate([[packed.checksum, packed.count, *packed.image_shape], rows])
    return hashlib.sha256(numbers.astype("<i8").data).hexdigest()


def _read_image(path: Path, shape: tuple[int, ...], positions: np.ndarray, row: int) -> np.ndarray:
    # Not a memory map, whose pages count as resident. Threads share no file position.
    size = math.prod(shape)
    with path.open("rb", buffering=0) as file:
        file.seek(int(positions[row]) * size)
        return np.frombuffer(file.read(size), np.uint8).reshape(shape)


def _stream_rows(packed: PackedImages, rows: np.ndarray) -> Iterator[np.ndarray]:
    """The sorted `rows`, a few at a time. It reads to the end, where the checksum is compared."""
    size = math.prod(packed.image_shape)
    step = max(1, _CHUNK_BYTES // size)
    with _opened(packed.path, packed.key) as (stream, _):
        _read_header(stream)
        for start in range(0, packed.count, step):
            count = min(step, packed.count - start)
            chunk = np.frombuffer(stream.read(count * size), np.uint8).reshape(count, size)
            first, last = np.searchsorted(rows, [start, start + count])
            yield chunk[rows[first:last] - start]


def _read_header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    if npy.read_magic(stream) == (1, 0):
        return npy.read_array_header_1_0(stream)
    return npy.read_array_header_2_0(stream)


@contextmanager
def _opened(path: Path, key: str) -> Iterator[tuple[IO[bytes], int]]:
    """The bytes of one array and their CRC-32. Whatever fails while reading names the file."""
    try:
        with zipfile.ZipFile(path) as archive:
            keys = [name.removesuffix(".npy") for name in archive.namelist()]
            if key not in keys:
                raise UserError(
                    f"{path} has no array `{key}`, only {keys[:8]}. Use the file as it was "
                    "published."
                )
            member = archive.infolist()[keys.index(key)]
            with archive.open(member) as stream:
                yield stream, member.CRC
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error}. Check the file and its rights.") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise UserError(
            f"{path} ({path.stat().st_size:,} bytes) is cut short or damaged: {error}. "
            "Download or copy it again."
        ) from None
