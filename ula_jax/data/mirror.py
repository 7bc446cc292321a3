"""Keeps a copy of a bucket's data in the cache, since every epoch reads it again."""

import contextlib
import json
import logging
import re
import time
from collections.abc import Iterator
from pathlib import Path

import filelock

from ula_jax.data.cache import cache_root
from ula_jax.data.formats import TABLE_SUFFIXES
from ula_jax.errors import UserError
from ula_jax.storage.bucket import BucketPath
from ula_jax.storage.places import Place, write_whole

_log = logging.getLogger(__name__)
_SECONDS_PER_NOTE = 30


def own_copy(data: Place) -> Path:
    """A user's folder or file on this disk. A table comes with its folder, for the images."""
    if isinstance(data, Path):
        return data
    if not data.exists():
        raise UserError(f"{data} does not exist. Check its spelling.")
    _refresh(data.parent if Path(data.name).suffix.lower() in TABLE_SUFFIXES else data)
    return _copy_of(data)


def benchmark_copy(root: BucketPath, names: str) -> Path | None:
    """`root` with only what the pattern `names` finds in it, or None if that is nothing."""
    below = [
        home / name for home in (root, root / "tensorflow_datasets") for name in home.children()
    ]
    wanted = [path for path in below if re.search(names, path.name, re.IGNORECASE)]
    if below and root.key and re.search(names, root.name, re.IGNORECASE):
        wanted = [root]  # It is the set's own folder.
    for path in wanted:
        _refresh(path)
    return _copy_of(root) if wanted else None


@contextlib.contextmanager
def naming_the_bucket() -> Iterator[None]:
    """A reader's refusal then names the file that the user has to change."""
    try:
        yield
    except UserError as error:
        error.args = (as_url(str(error)),)
        raise


def as_url(text: str) -> str:
    """Names the bucket wherever `text` names its copy."""
    return text.replace(f"{_home() / 'files'}/", "gs://")


def _refresh(source: BucketPath) -> None:
    """Fetches what is new or has changed, and deletes what has gone."""
    index, copy = _home() / f"{source.bucket}.json", _copy_of(source)
    index.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(index.with_suffix(".lock")):
        known, wanted = json.loads(index.read_bytes()) if index.exists() else {}, source.versions()
        _keep_only(copy, {copy / name for name in wanted})
        stale = [
            name
            for name, version in wanted.items()
            if known.get(str(source / name)) != version or not (copy / name).is_file()
        ]
        if not stale:
            return

        def note(done: int) -> float:
            write_whole(index, json.dumps(known).encode())
            verb = f"Copied {done:,} of" if done else "Copying"
            _log.info("%s %s files from %s", verb, f"{len(stale):,}", source)
            return time.monotonic()

        # A file that a kill cuts short must not pass for whole.
        known |= dict.fromkeys(str(source / name) for name in stale)
        noted = note(0)
        for done, name in enumerate(source.download(copy, stale), start=1):
            known[str(source / name)] = wanted[name]
            if done == len(stale) or time.monotonic() - noted > _SECONDS_PER_NOTE:
                noted = note(done)


def _keep_only(copy: Path, files: set[Path]) -> None:
    wanted = files | {folder for file in files for folder in file.parents}
    for path in sorted(set(copy.rglob("*")) - wanted, reverse=True):
        path.rmdir() if path.is_dir() else path.unlink()


def _home() -> Path:
    return (cache_root() / "buckets-1").resolve()


def _copy_of(path: BucketPath) -> Path:
    if ".." in path.key.split("/"):
        raise UserError(f"A bucket knows no `..`. Spell {path} out.")
    return _home() / "files" / path.bucket / path.key
