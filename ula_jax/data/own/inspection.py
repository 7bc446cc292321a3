"""Opens each image file once, to see that it is whole, and to note what is needed of it later."""

# Paths are strings here, since a Path interns its parts, and Python 3.12 never frees those.
# ruff: noqa: PTH123

import contextlib
import hashlib
import itertools
import logging
import tempfile
import threading
import warnings
import weakref
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import IO

import numpy as np
from tqdm import tqdm

from ula_jax.data.cache import cache_root
from ula_jax.data.formats import UNREADABLE, fault_in_words
from ula_jax.data.pixels import DECODING_VERSION, Opened, Target, opened
from ula_jax.data.properties import MEASURES, measure
from ula_jax.data.row_cache import RowCache, row_cache
from ula_jax.data.sketches import SKETCH_SHAPE, sketch
from ula_jax.wording import counted

# `identity` hashes the pixels, so that it matches a copy with other metadata or another format.
FACTS = np.dtype(
    [
        ("content", "V32"),
        ("identity", "V16"),
        ("shorter_side", "<i4"),
        ("is_black", "?"),
        ("is_mended", "?"),
        ("measures", MEASURES),
        ("sketch", "u1", SKETCH_SHAPE),
    ]
)
Outcome = bytes | str  # A record of `FACTS`, or the fault in words.
_FACTS_VERSION = 2  # Raise it with any change to what a record holds.
_CHUNK, _WRITTEN_AT_ONCE, _MANY_IMAGES = 16, 512, 1000
_NEARLY_BLACK = 16  # What white comes to if 12 bits are stored in a 16-bit file.
_LEAST_SAVING = 4  # A file is shelved if it is this many times as large as its pixels.
_LEAST_SALTED_SIDE = 128
_log = logging.getLogger(__name__)


class Shelf:
    """The resized pixels of large files, in a temporary file, which spares decoding them again."""

    def __init__(self, target: Target, in_cache: bool) -> None:
        self._target, self._in_cache, self._lock = target, in_cache, threading.Lock()
        self._file: IO[bytes] | None = None
        self._places: dict[bytes, int] = {}
        self._size = 3 * target.height * target.width

    def offer(self, content: bytes, file_size: int, source: Opened) -> None:
        if file_size < _LEAST_SAVING * self._size:
            return
        pixels = self._target.resized(source.image).tobytes()
        with self._lock, contextlib.suppress(OSError):  # On a full disk, it is decoded again.
            if self._file is None:  # The system's temporary folder may be held in memory.
                self._file = tempfile.TemporaryFile(dir=cache_root() if self._in_cache else None)  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            place = self._file.seek(0, 2)
            self._file.write(pixels)
            self._file.flush()
            self._places[content] = place

    def find(self, content: bytes, target: Target) -> np.ndarray | None:
        if target != self._target or not self._file or content not in self._places:
            return None
        with self._lock:
            self._file.seek(self._places[content])
            return np.frombuffer(self._file.read(self._size), np.uint8).reshape(*target[:2], 3)


def inspect_files(
    paths: Sequence[str], target: Target, shelf: Shelf, workers: int, remembers: bool
) -> Iterator[Outcome]:
    """`target` is the size that will likely be wanted. If it `remembers`, records are cached."""
    name = f"images-{DECODING_VERSION}.{_FACTS_VERSION}-{target.least_side}"

    def cache() -> contextlib.AbstractContextManager[RowCache | None]:
        return row_cache(name) if remembers else contextlib.nullcontext()

    def inspect(start: int) -> list[tuple[Outcome, bool]]:
        with cache() as known:
            return [_inspect(path, target, shelf, known) for path in paths[start : start + _CHUNK]]

    if len(paths) >= _MANY_IMAGES:
        _log.info("Checking %s", counted(len(paths), "image"))
    # Pillow warns of odd metadata without naming the file.
    with (
        warnings.catch_warnings(action="ignore"),
        cache() as kept,
        ThreadPoolExecutor(workers or 1) as pool,
    ):
        found = itertools.chain.from_iterable(pool.map(inspect, range(0, len(paths), _CHUNK)))
        shown = iter(tqdm(found, "Checking images", len(paths), leave=False, delay=2, disable=None))
        while batch := list(itertools.islice((each for each in shown), _WRITTEN_AT_ONCE)):
            if kept:
                kept.put((r[:32], r) for r, is_new in batch if is_new and isinstance(r, bytes))
            yield from (outcome for outcome, _ in batch)


def content_hash(file: IO[bytes]) -> bytes:
    file.seek(0)
    return hashlib.file_digest(file, "sha256").digest()  # type: ignore[call-overload]


def _inspect(
    path: str, target: Target, shelf: Shelf, known: RowCache | None
) -> tuple[Outcome, bool]:
    """With whether the file had to be decoded."""
    try:
        with open(path, "rb") as file:
            content, file_size = content_hash(file), file.tell()
            if known and (record := known.get(content)):
                return record, False
            with opened(file, target.least_side) as source:
                shelf.offer(content, file_size, source)
                return _record(content, source), True
    except UNREADABLE as error:
        return fault_in_words(error, path), False


def _record(content: bytes, source: Opened) -> bytes:
    image, side = source.image, source.shorter_side
    # Stored runs drew their splits with no such JPEG identical to a file of another kind.
    salt = source.format == "JPEG" and side >= _LEAST_SALTED_SIDE
    pixels = hashlib.sha256(f"{image.size}{side}{salt}".encode())
    pixels.update(image.tobytes())
    measures = measure(source)
    is_black = measures[0] <= _NEARLY_BLACK and np.max(image.getextrema()) <= _NEARLY_BLACK  # type: ignore[operator]
    facts = content, pixels.digest()[:16], side, is_black, source.is_mended, measures, sketch(image)
    return np.array(facts, FACTS).tobytes()
