"""Finds the images under a folder."""

import os
from collections.abc import Iterator
from pathlib import Path

from ula_jax.data.benchmarks.image_files import entries
from ula_jax.data.own.formats import is_image, is_note
from ula_jax.data.own.names import path_order
from ula_jax.data.own.wording import counted, some

# Thumbnail stores and bins, beyond the hidden ones that `entries` leaves out.
_SYSTEM_FOLDERS = ("@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found")


def images_under(root: Path) -> tuple[list[str], list[str]]:
    """The images' paths from `root`, sorted, and a warning of other files that lie among them."""
    images, others = [], []
    for name in _files(root, "", frozenset()):
        if is_image(f"{root}/{name}"):
            images.append(name)
        elif not is_note(name):
            others.append(name)
    # A run's folder, say, is nothing to warn of.
    with_images = {name.rpartition("/")[0] for name in images} - {""}
    strays = sorted(name for name in others if name.rpartition("/")[0] in with_images)
    warning = f"Left out {counted(len(strays), 'file')} with no image's suffix: {some(strays)}."
    return sorted(images, key=path_order), [warning] if strays else []


def subfolders(folder: Path) -> list[str]:
    return [entry.name for entry in _entries(folder) if _is_folder(entry)]


def _files(folder: Path, prefix: str, ancestors: frozenset[str]) -> Iterator[str]:
    """Follows links, except back to a folder that it is within."""
    real = os.path.realpath(folder)
    if real in ancestors:
        return
    for entry in _entries(folder):
        if _is_folder(entry):
            yield from _files(Path(entry), f"{prefix}{entry.name}/", ancestors | {real})
        else:
            yield prefix + entry.name


def _entries(folder: Path) -> Iterator[os.DirEntry[str]]:
    return (entry for entry in entries(folder) if entry.name not in _SYSTEM_FOLDERS)


def _is_folder(entry: os.DirEntry[str]) -> bool:
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()  # noqa: PTH112
