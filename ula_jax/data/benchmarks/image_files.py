"""Checks the files of benchmarks that have a file for each image."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ula_jax.data.formats import UNREADABLE, fault_in_words
from ula_jax.data.images import Digests, LazyImages
from ula_jax.data.pixels import benchmark_pixels, decode
from ula_jax.errors import UserError
from ula_jax.wording import some

_ENDINGS = (b"\xff\xd9", b"IEND\xaeB`\x82")  # The last bytes of a whole JPEG, and of a whole PNG.
_TAIL_BYTES = 64


def image_files(folder: Path, names: Sequence[str], size: tuple[int, int]) -> LazyImages:
    """The files `names` under `folder`, once each has been seen to exist and to be whole.

    Only the end of a file is read, so damage in the middle comes to light when it is decoded.
    """
    digest, faults = hashlib.sha256(f"{size[0]}x{size[1]}".encode()), []
    for name in names:
        try:
            digest.update(os.fsencode(name) + b"\0" + _checked_sample(f"{folder}/{name}"))
        except UNREADABLE as error:
            faults.append(f"{name} {fault_in_words(error, name)}")
    if faults:
        raise UserError(
            f"{len(faults):,} of {len(names):,} images checked in {folder} cannot be used:\n  "
            f"{some(faults)}.\nDownload or unpack the data set again, on a disk with room for it."
        )
    packed = np.array(list(map(os.fsencode, names)))  # A fifth of the memory of strings.

    def read(row: int) -> np.ndarray:
        return benchmark_pixels(f"{folder}/{os.fsdecode(packed[row])}", size)

    def content(row: int) -> bytes:
        with open(f"{folder}/{os.fsdecode(packed[row])}", "rb") as file:  # noqa: PTH123
            return f"bilinear {size}".encode() + file.read()

    shape = len(names), *size, 3
    return LazyImages(read, shape, digest.hexdigest(), Digests(content, len(names)))


def _checked_sample(path: str) -> bytes:
    """The file's length and last bytes. A file that ends oddly has to prove itself by decoding."""
    # A string, since a Path interns its parts, and Python 3.12 never frees those.
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        length = file.seek(0, os.SEEK_END)
        file.seek(max(0, length - _TAIL_BYTES))
        tail = file.read(_TAIL_BYTES)
        if not tail.endswith(_ENDINGS):
            decode(file, (1, 1))
    return length.to_bytes(8, "little") + tail
