"""Whole files and whole folders, whether on a disk or in a bucket.

A disk commits by renaming. A bucket cannot rename, so a folder there is whole once it has its
`seal`: a file of its own that is uploaded last and deleted first.
"""

import contextlib
import dataclasses
import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import filelock

from ula_jax.errors import UserError
from ula_jax.storage.bucket import BucketPath

Place = Path | BucketPath
_LOCK = ".lock"


def place(given: str | os.PathLike[str] | BucketPath) -> Place:
    """What a user typed. `Path` shortens gs:// to gs:/, so both count."""
    if isinstance(given, BucketPath):
        return given
    url = re.fullmatch(r"(\w{2,})://?(.*)", os.fspath(given), flags=re.DOTALL)
    if url is None:
        return Path(given).expanduser()
    bucket, *parts = url[2].split("/")  # In gs://$UNSET/runs, the bucket must not become "runs".
    if url[1].lower() != "gs" or not re.fullmatch(r"[a-z0-9][a-z0-9._-]*[a-z0-9]", bucket):
        raise UserError(f"{given} is neither a local path nor of the form gs://bucket/folder.")
    return BucketPath(bucket, "/".join(filter(None, parts)))


def write_whole(path: Place, content: bytes) -> None:
    write_together({path: content})


def write_together(files: Mapping[Place, bytes]) -> None:
    """Replaces each in one move, and none until all have found room on the disk."""
    partials: dict[Path, Path] = {}
    try:
        for given, content in files.items():
            if isinstance(given, BucketPath) or (given.exists() and not given.is_file()):
                given.write_bytes(content)  # An upload is whole, and a pipe cannot be replaced.
                continue
            path = given.resolve()
            partials[path] = path.with_name(f".{path.name}.partial")
            partials[path].write_bytes(content)
        for path, partial in partials.items():
            partial.replace(path)
    finally:
        for partial in partials.values():
            partial.unlink(missing_ok=True)


def remove_file(path: Place) -> None:
    if isinstance(path, Path):
        path.unlink(missing_ok=True)
    elif path.is_file():
        path.delete([""])


def make_folder(folder: Place) -> None:
    if isinstance(folder, Path):
        folder.mkdir(parents=True, exist_ok=True)


def same_file(one: Place, other: Place) -> bool:
    if isinstance(one, Path) and isinstance(other, Path):
        return one.exists() and other.exists() and one.samefile(other)
    return one == other


def subfolders(folder: Place, seal: str) -> dict[str, bool]:
    """Each name below `folder`, and whether an upload of it, if there was one, has finished."""
    if isinstance(folder, Path):
        return {path.name: True for path in folder.glob("*")}
    names = folder.versions()
    return {top: f"{top}/{seal}" in names for top in {name.partition("/")[0] for name in names}}


@contextlib.contextmanager
def readable(path: Place) -> Iterator[Path]:
    """A file or a folder on this disk, for as long as it is needed."""
    if isinstance(path, Path):
        yield path.absolute()
        return
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(scratch, path.name)
        list(path.download(copy, path.versions()))
        yield copy


@contextlib.contextmanager
def writable(folder: Place, seal: str) -> Iterator[Path]:
    """Where to create `folder`, in one move."""
    if isinstance(folder, Path):
        yield folder.absolute()
        return
    with tempfile.TemporaryDirectory() as scratch:
        yield (made := Path(scratch, folder.name))
        files = {path.relative_to(made).as_posix() for path in made.rglob("*") if path.is_file()}
        folder.upload(made, files - {seal})
        folder.upload(made, [seal])


def remove(folder: Place, seal: str) -> None:
    if isinstance(folder, Path):
        # So that a kill leaves nothing half-deleted under the name of a whole folder.
        shutil.rmtree(folder.rename(folder.with_name(f"{folder.name}.removed-tmp")))
    else:
        names = folder.versions().keys()
        folder.delete(names & {seal})
        folder.delete(names - {seal})


@contextlib.contextmanager
def held(folder: Place) -> Iterator[Place]:
    """The folder, for one process to write to.

    On a disk the first comer keeps it, and the system frees the lock of one that dies. A bucket
    cannot tell the dead from the living, so the last comer takes over, and the other's next
    write is refused.
    """
    if isinstance(folder, BucketPath):
        (folder / _LOCK).write_bytes(token := secrets.token_hex().encode())

        def refuse_if_taken_over() -> None:
            if (folder / _LOCK).read_bytes() != token:
                raise UserError(f"A later run has taken over {folder}, so this one stops.")

        yield dataclasses.replace(folder, guard=refuse_if_taken_over)
        return
    make_folder(folder)
    try:
        lock = filelock.FileLock(folder / _LOCK).acquire(blocking=False)
    except filelock.Timeout:
        raise UserError(
            f"{folder} is in use by a live run. Wait for it, or choose another --workdir."
        ) from None
    with lock:
        yield folder
