"""Reads splits and classes from the names of folders."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ula_jax.data.files import entries, files_under, is_folder, matching
from ula_jax.data.formats import is_image, is_note
from ula_jax.data.own.listing import TRAIN, Listing, Row
from ula_jax.data.own.names import folded, path_order, split_of
from ula_jax.data.wording import counted, some
from ula_jax.errors import UserError

_LAYOUT = "Put the images of each class in a folder of their own, or list them in a CSV file."


class _Folder(NamedTuple):
    """`path` is empty or ends in a slash. `images` are all below it, and start with it."""

    path: str
    images: Sequence[str]

    def children(self) -> dict[str, "_Folder"]:
        found: dict[str, list[str]] = {}
        for image in self.images:
            name, slash, _ = image[len(self.path) :].partition("/")
            if slash and not name.isspace():
                found.setdefault(name, []).append(image)
        return {name: _Folder(f"{self.path}{name}/", images) for name, images in found.items()}

    def holds_folders(self) -> bool:
        """Whether most of its images lie deeper: a cover picture does not make it a class."""
        deeper = sum("/" in image[len(self.path) :] for image in self.images)
        return 2 * deeper > len(self.images)


def list_folder(root: Path, known_classes: Collection[str] = ()) -> Listing:
    """The images under `root`. A folder that is one of `known_classes` is never a wrapper."""
    images, warnings = images_under(root)
    if not images:
        raise UserError(f"{root} holds no images. {_LAYOUT}{table_hint(root)}")
    known = set(map(folded, known_classes))
    top = _unwrapped(_Folder("", images), known, stop_at_split=True)
    placed: dict[str, Row] = {}
    for split, folder in _split_folders(root, top, known):
        parent = _unwrapped(folder, known)
        classes = parent.children()
        warnings += _doubts(root, parent.path, classes)
        known |= set(map(folded, classes))
        for label, members in classes.items():
            placed.update((image, Row(image, label, split)) for image in members.images)
    if not placed:
        raise UserError(f"{root} has images but no class folders. {_LAYOUT}{table_hint(root)}")
    if loose := [image for image in images if image not in placed]:
        warnings.append(
            f"Left out {counted(len(loose), 'image')} outside the class folders: {some(loose)}. "
            "Move any that should count into the folder of their class."
        )
    rows = [placed[image] for image in images if image in placed]
    return Listing(str(root), rows, root.absolute(), warnings=tuple(warnings))


def images_under(root: Path) -> tuple[list[str], list[str]]:
    """The images' paths from `root`, sorted, and a warning of other files that lie among them."""
    images, others = [], []
    for name in files_under(root):
        if is_image(f"{root}/{name}"):
            images.append(name)
        elif not is_note(name):
            others.append(name)
    # A run's folder, say, is nothing to warn of.
    with_images = {name.rpartition("/")[0] for name in images} - {""}
    strays = sorted(name for name in others if name.rpartition("/")[0] in with_images)
    warning = f"Left out {counted(len(strays), 'file')} with no image's suffix: {some(strays)}."
    return sorted(images, key=path_order), [warning] if strays else []


def table_hint(root: Path) -> str:
    """For someone who gave the folder in place of the file in it."""
    found = matching(root, r".*\.(csv|tsv|npz)")
    return f" If {found[0]} describes the data, give that file instead." if found else ""


def _doubts(root: Path, parent: str, classes: Mapping[str, _Folder]) -> Iterator[str]:
    """Signs that the folders in `parent` are not the classes that the user has in mind."""
    present = {entry.name for entry in entries(root / parent) if is_folder(entry)}
    if empty := sorted(f"{parent}{name}/" for name in present.difference(classes)):
        yield f"Left out {counted(len(empty), 'folder')} with no images: {some(empty)}."
    inner = sorted({name for folder in classes.values() for name in folder.children()})
    if len(set(_named_splits(inner).values())) > 1:
        yield (
            f"Folders within a class ({some(inner)}) were not read as splits. If they are splits, "
            "put the class folders in them, as in train/CLASS/."
        )


def _unwrapped(folder: _Folder, classes: set[str], stop_at_split: bool = False) -> _Folder:
    """Looks through folders that hold just one other, as unpacking an archive leaves them."""
    while len(children := folder.children()) == 1:
        ((name, child),) = children.items()
        is_split = stop_at_split and split_of(name) is not None
        if is_split or folded(name) in classes or not child.holds_folders():
            break
        folder = child
    return folder


def _split_folders(root: Path, top: _Folder, classes: set[str]) -> list[tuple[int, _Folder]]:
    """The folders that hold class folders, training first. Mind that `train` may be a class."""
    children = top.children()
    splits = _named_splits(children)
    nested = [name for name in splits if children[name].holds_folders()]
    only_splits = bool(splits) and len(splits) == len(children)
    if nested:
        is_split = only_splits or len(set(splits.values())) > 1
    else:
        is_split = only_splits and classes.isdisjoint(map(folded, splits))
    if is_split:
        return sorted((split, children[name]) for name, split in splits.items())
    for name in nested:
        if len(children[name].children()) > 1 and folded(name) not in classes:
            others = [f"{other}/" for other in children if other != name]
            raise UserError(
                f"{root / children[name].path} may be a split or a class: it holds folders, but "
                f"beside it lie {some(others)}. If it is a split, name the others train, val or "
                "test, or move them away. If it is a class, give it another name."
            )
    return [(TRAIN, top)]


def _named_splits(names: Collection[str]) -> dict[str, int]:
    """Names such as `seg_test` count too, in pairs, for a split that has no plainer name."""
    plain = {name: split for name in names if (split := split_of(name)) is not None}
    within = {
        name: split
        for name in names
        for word in re.findall("[a-z]+", name.lower())
        if (split := split_of(word)) is not None and split not in plain.values()
    }
    both = within | plain
    return both if len(both) == len(names) and len(set(both.values())) > 1 else plain
