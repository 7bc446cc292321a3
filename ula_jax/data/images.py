"""Images that stay on disk until a batch needs them."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Digests(Sequence[bytes]):
    """A hash of each row's `content`, made only when it is asked for."""

    content: Callable[[int], bytes]
    length: int

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, row: Any) -> Any:
        return hashlib.sha256(self.content(range(self.length)[row])).digest()


@dataclass(frozen=True)
class LazyImages:
    """Stands in for a uint8 array [N, height, width, 3].

    Attributes:
        read: gives the image of one row. Several threads call it at once.
        shape: the shape of the array that it stands for.
        fingerprint: changes when the images do, and not when their folder is moved.
        digests: a hash of each row's file, under which its features can be cached.
    """

    read: Callable[[int], np.ndarray]
    shape: tuple[int, int, int, int]
    fingerprint: str
    digests: Sequence[bytes] | None = None

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def nbytes(self) -> int:
        return int(np.prod(self.shape, dtype=np.int64))

    def take(self, rows: np.ndarray) -> "LazyImages":
        """Some of the images, which stay on disk."""
        digests = None if self.digests is None else [self.digests[row] for row in rows]
        shape = len(rows), *self.shape[1:]
        return LazyImages(lambda row: self.read(int(rows[row])), shape, "", digests)

    def __getitem__(self, rows: np.ndarray | slice) -> np.ndarray:
        chosen = range(len(self))[rows] if isinstance(rows, slice) else rows.tolist()
        images = np.empty((len(chosen), *self.shape[1:]), np.uint8)
        for index, row in enumerate(chosen):
            images[index] = self.read(row)
        return images


def cacheable(images: np.ndarray | LazyImages) -> np.ndarray | LazyImages:
    """Images in memory, in the form whose features are cached. Anything else stays as it is."""
    if isinstance(images, LazyImages) or images.ndim != 4:
        return images
    shape = repr(images.shape[1:]).encode()
    digests = Digests(lambda row: shape + images[row].tobytes(), len(images))
    return LazyImages(images.__getitem__, images.shape, "", digests)
