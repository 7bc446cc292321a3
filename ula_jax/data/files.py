"""Finds files, whatever unpacking, letter case and other programs have done to their folders."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ula_jax.errors import UserError

_MAX_NESTING = 4
_LITTER = (".", "__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found")
_MADE_BY_PROGRAMS = re.compile(r"\.(ipynb|git|hg|svn|dvc|.*cache|thumb|trash|apple|v?env|_)", re.I)


@contextmanager
def reading(path: Path | str) -> Iterator[None]:
    """Turns the system's refusal to read `path`, or a file within it, into a message."""
    try:
        yield
    except OSError as error:
        raise UserError(f"{error.filename or path} cannot be read: {error.strerror}.") from None


def entries(folder: Path) -> Iterator[os.DirEntry[str]]:
    """What a folder holds, less what is hidden. Anything but a folder holds nothing."""
    with reading(folder):
        if folder.is_dir():
            with os.scandir(folder) as listing:
                yield from (entry for entry in listing if not entry.name.startswith(_LITTER))


def hidden_folders(folder: Path) -> list[Path]:
    """Those that no common program has made, and so may be the user's."""
    with reading(folder):
        hidden = sorted(path for path in folder.glob(".*") if path.is_dir())
    return [path for path in hidden if not _MADE_BY_PROGRAMS.match(path.name)]


def is_folder(entry: os.DirEntry[str]) -> bool:
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()  # noqa: PTH112


def files_under(folder: Path, prefix: str = "", within: tuple[str, ...] = ()) -> Iterator[str]:
    """Their paths from `folder`. Follows links, except back to a folder that it is `within`."""
    real = os.path.realpath(folder)
    for entry in entries(folder) if real not in within else ():
        if is_folder(entry):
            yield from files_under(Path(entry), f"{prefix}{entry.name}/", (*within, real))
        else:
            yield prefix + entry.name


def matching(folder: Path, pattern: str) -> list[Path]:
    """The entries of `folder` whose whole name matches, in any letter case."""
    matches = re.compile(pattern, re.IGNORECASE).fullmatch
    return sorted(Path(entry) for entry in entries(folder) if matches(entry.name))


def locate(root: Path, home: str, wanted: str) -> Path | None:
    """The shallowest entry `wanted` in a folder `home`, both patterns that ignore letter case.

    Allows for the folders that unpacking adds, and for a root that is the data set's own folder.
    """
    is_home = re.fullmatch(home, root.resolve().name, re.IGNORECASE)
    folders = [root] if is_home else matching(root, home)
    for _ in range(_MAX_NESTING):
        for folder in folders:
            if found := matching(folder, wanted):
                return found[0]
        folders = sorted(Path(e) for folder in folders for e in entries(folder) if e.is_dir())
    return next(iter(matching(root, wanted)), None)


def files_of(root: Path, home: str) -> list[Path]:
    """The files at any depth in the folders of `root` that match `home`, and then its own."""
    deep = (folder / name for folder in matching(root, home) for name in files_under(folder))
    return [path for path in (*sorted(deep), *matching(root, ".*")) if path.is_file()]
