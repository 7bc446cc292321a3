"""Keeps what was computed of each image under the hash of its file, so nothing is computed twice.

A new seed, a moved folder, added images and a run that was stopped all find what is there.
"""

import contextlib
import sqlite3
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from ula_jax.data.cache import cache_root
from ula_jax.errors import UserError

_SECONDS_TO_WAIT = 60  # For another run's write.


class RowCache:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def get(self, digest: bytes) -> bytes | None:
        query = self._database.execute("SELECT row FROM features WHERE digest = ?", [digest])
        return found[0] if (found := query.fetchone()) else None

    def has(self, digest: bytes) -> bool:
        query = self._database.execute("SELECT 1 FROM features WHERE digest = ?", [digest])
        return query.fetchone() is not None

    def put(self, rows: Iterable[tuple[bytes, bytes]]) -> None:
        with self._database:
            self._database.executemany("INSERT OR REPLACE INTO features VALUES (?, ?)", rows)

    def read(self, digests: Sequence[bytes], features: np.ndarray) -> np.ndarray:
        """Fills the rows of `features` that are known, and returns the numbers of the others."""
        missing = []
        for row, digest in enumerate(digests):
            if found := self.get(digest):
                features[row] = np.frombuffer(found, "<f4")
            else:
                missing.append(row)
        return np.array(missing, np.int64)

    def write(self, digests: Sequence[bytes], features: np.ndarray) -> None:
        self.put(zip(digests, map(bytes, features.astype("<f4", order="C")), strict=True))


class KeptRows:
    """Reads a cache from any thread. It holds the file open, so deleting that stops no run."""

    def __init__(self, name: str) -> None:
        self._path, self._lock = cache_root() / f"{name}.sqlite", threading.Lock()
        database = sqlite3.connect(self._path, _SECONDS_TO_WAIT, check_same_thread=False)
        weakref.finalize(self, database.close)
        self._cache = RowCache(database)

    def joined(self, digests: Iterable[bytes]) -> bytes:
        try:
            with self._lock:
                return b"".join(map(self._cache.get, digests))  # type: ignore[arg-type]
        except (sqlite3.Error, TypeError):
            raise UserError(
                f"The cache {self._path} is damaged. Delete it, and repeat the command."
            ) from None


def has_row_cache(name: str) -> bool:
    return (cache_root() / f"{name}.sqlite").is_file()


@contextlib.contextmanager
def row_cache(name: str) -> Iterator[RowCache]:
    """`name` has to change with all that a row depends on, besides the image."""
    path = cache_root() / f"{name}.sqlite"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.closing(sqlite3.connect(path, _SECONDS_TO_WAIT)) as database:
            database.execute(
                "CREATE TABLE IF NOT EXISTS features (digest BLOB PRIMARY KEY, row BLOB)"
            )
            yield RowCache(database)
    except (OSError, sqlite3.Error) as error:
        raise UserError(
            f"The cache {path} cannot be used: {error}. Delete it if it is damaged, or set "
            "ULA_CACHE_DIR to a writable folder with room to spare."
        ) from None
