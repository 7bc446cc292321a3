"""Reads splits and classes from the names of folders."""

import functools
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ula_jax.data.files import entries, files_under, hidden_folders, is_folder, matching
from ula_jax.data.formats import has_image_suffix, is_image, is_note
from ula_jax.data.own.bias import with_bias
from ula_jax.data.own.listing import TRAIN, Listing, Row
from ula_jax.data.own.masks import without_masks
from ula_jax.data.own.names import folded, path_order, split_of
from ula_jax.data.own.roles import Hints, Roles
from ula_jax.data.own.splits import parse_splits, split_meanings
from ula_jax.data.own.unlabelled import labelled, says_unlabelled
from ula_jax.data.sheet import keyword
from ula_jax.errors import UnlabelledError, UserError
from ula_jax.wording import counted, some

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


def list_folder(root: Path, files: Sequence[str], strays: Sequence[str], hints: Hints) -> Listing:
    """The image `files` under `root`. A folder that is a known class is never a wrapper."""
    photographs, masks = without_masks(root, files)
    images, set_aside = _outside_unlabelled_folders(photographs, hints)
    given, known = hints.roles, set(map(folded, hints.known_classes))
    warnings = [*strays, *masks, *set_aside]
    top, levels = (
        _unwrapped(_Folder("", images), known, stop_at_split=True),
        _given_levels(root, given),
    )
    by_split, other_tests = (
        ([(TRAIN, top)], ()) if "split" in given else _split_folders(root, top, known)
    )
    placed: dict[
        str, tuple[int, list[str]]
    ] = {}  # Each image's split, and its folders within that.
    unlabelled, sources = set[str](), []
    for split, folder in by_split:
        parent = _unwrapped(folder, known)
        if "label" not in levels:
            levels["label"] = [_label_level(root, parent, levels, known)]
        found = _folders_of(parent, max(itertools.chain(*levels.values())))
        labels = set(map(folded, {names[levels["label"][0] - 1] for names in found.values()}))
        if split != TRAIN and placed and len(labels) < 2 and known.isdisjoint(labels):
            unlabelled.update(folder.images)
            warnings.append(
                f"Left out {counted(len(folder.images), 'image')} of {folder.path}, which has no "
                "class folders, and so no labels. `ula predict` can label them."
            )
            continue
        warnings += _doubts(root, parent.path, parent.children(), files, "split" in levels)
        placed.update((image, (split, names)) for image, names in found.items())
        known |= labels
        sources += [folder.path] * (folder is not top)
    if not placed:
        lack = "has images but no class folders" if files else "holds no images"
        raise UnlabelledError(
            " ".join([f"{root} {lack}. {_LAYOUT}{table_hint(root)}", *_hidden(root, "")])
        )
    if loose := [image for image in images if image not in placed and image not in unlabelled]:
        warnings.append(
            f"Left out {counted(len(loose), 'image')} outside the class folders: {some(loose)}. "
            "Move any that should count into the folder of their class."
        )
    used = "; ".join(f"{role}=level{level}" for role in sorted(levels) for level in levels[role])
    reading = (("Folders used", used), ("Splits from", some(sources, 10)))
    empty = Listing(str(root), [], root.absolute(), False, tuple(warnings), reading, other_tests)
    placed = {image: placed[image] for image in images if image in placed}
    return _filled(empty, placed, levels, hints)


def _outside_unlabelled_folders(images: Sequence[str], hints: Hints) -> tuple[list[str], list[str]]:
    """With a warning of the others."""
    folders = {image.rpartition("/")[0] for image in images}
    aside = {f for f in folders if any(says_unlabelled(name, hints) for name in f.split("/"))}
    kept = [image for image in images if image.rpartition("/")[0] not in aside]
    warning = (
        f"Left out {counted(len(images) - len(kept), 'unlabelled image')}, in "
        f"{some(sorted(aside))}. If such a folder is a class, name it with --column keep=NAME."
    )
    return kept, [warning] if aside else []


def _folders_of(parent: _Folder, depth: int) -> dict[str, list[str]]:
    """The first `depth` folders on the way to each image that lies so deep."""

    @functools.cache
    def ways(folder: str) -> list[str]:
        return folder.split("/")[:depth]

    found = ((image, ways(image[len(parent.path) :].rpartition("/")[0])) for image in parent.images)
    return {image: way for image, way in found if len(way) == depth and all(map(str.strip, way))}


def _filled(
    listing: Listing,
    placed: Mapping[str, tuple[int, list[str]]],
    levels: Mapping[str, list[int]],
    hints: Hints,
) -> Listing:
    """With a row for each image, in which each level of folders serves as a column."""
    images = list(placed)

    def column(level: int) -> list[str]:
        return [placed[image][1][level - 1] for image in images]

    def finding(rows: list[int]) -> str:
        return f"{listing.origin}: the folder of {some([images[at] for at in rows], 3)} is no label"

    found = labelled(column(levels["label"][0]), [""] * len(images), hints, "image", finding)
    images, listing = [images[at] for at in found.rows], listing.warn(*found.warnings)
    splits = [placed[image][0] for image in images]
    if levels.get("split"):
        splits, other_tests = parse_splits(column(levels["split"][0]), images.__getitem__)
        listing = replace(listing, other_tests=other_tests)
    blank = itertools.repeat("")
    groups = column(levels["group"][0]) if levels.get("group") else blank
    rows = map(Row, images, column(levels["label"][0]), splits, blank, itertools.repeat(0), groups)
    biases = {f"level{level}": column(level) for level in levels.get("bias", ())}
    return with_bias(replace(listing, rows=list(rows)), biases)


def level_of(name: str) -> int:
    """The depth that `--column` means by a name such as `level2`, or 0."""
    match = re.fullmatch(r"level([1-9])", keyword(name))
    return int(match[1]) if match else 0


def images_among(root: Path, files: Iterable[str]) -> tuple[list[str], list[str]]:
    """The images, sorted, and a warning of other files that lie among them."""
    images, others = [], []
    for name in files:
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
    found = matching(root, r".*\.(csv|tsv|jsonl|parquet|npz)")
    return f" If {found[0]} describes the data, give that file instead." if found else ""


def _given_levels(root: Path, given: Roles) -> dict[str, list[int]]:
    for role, names in given.items():
        if role == "path" or not all(map(level_of, names)) or (role == "label" and names[1:]):
            raise UserError(
                f"--column {role}={names[-1]} does not fit {root}, which is read by its folders. "
                "Name a depth of folders, as in --column label=level2, or give a table."
            )
    return {role: list(map(level_of, names)) for role, names in given.items()}


def _label_level(
    root: Path, parent: _Folder, levels: Mapping[str, list[int]], known: set[str]
) -> int:
    """The first that has no other role, unless every folder holds the same subfolders."""
    if taken := {level for used in levels.values() for level in used}:
        return min(set(range(1, len(taken) + 2)) - taken)
    outer = parent.children()
    if len(outer) < 2 or not all(folder.holds_folders() for folder in outer.values()):
        return 1
    inner = [set(map(folded, folder.children())) for folder in outer.values()]
    shared, fits_first = set.intersection(*inner), not known.isdisjoint(map(folded, outer))
    if not fits_first and not known.isdisjoint(shared):
        return 2
    if fits_first or len(shared) < 2 or 2 * len(shared) < len(set.union(*inner)):
        return 1
    question = f"Every folder of {root / parent.path} holds the same subfolders. Which are classes?"
    if len(set(split_meanings(shared)[0].values())) < 2:
        raise UserError(
            f"{question} level1 has {some(sorted(outer))}, and level2 has {some(sorted(shared))}. "
            "Pass --column label=level1 or --column label=level2. The other can be the bias, as "
            "in --column label=level2 --column bias=level1."
        )
    if all(
        split.holds_folders() for folder in outer.values() for split in folder.children().values()
    ):
        raise UserError(
            f"{question} level1 has {some(sorted(outer))}, level2 has splits, and those hold "
            "folders. Pass --column split=level2, with --column label=level1 or --column "
            "label=level3."
        )
    return 1


def _hidden(root: Path, parent: str) -> list[str]:
    folders = hidden_folders(root / parent)
    named = [
        f"{parent}{path.name}/" for path in folders if any(map(has_image_suffix, files_under(path)))
    ]
    warning = (
        f"Left out {counted(len(named), 'hidden folder')} with images: {some(named)}. If such a "
        "folder is a class, take the dot off the start of its name."
    )
    return [warning] if named else []


def _doubts(
    root: Path, parent: str, classes: Mapping[str, _Folder], files: Sequence[str], is_split: bool
) -> Iterator[str]:
    """Signs that the folders in `parent` are not the classes that the user has in mind."""
    present = {entry.name for entry in entries(root / parent) if is_folder(entry)}
    others = sorted(f"{parent}{name}/" for name in present.difference(classes))
    if empty := [path for path in others if not any(file.startswith(path) for file in files)]:
        yield f"Left out {counted(len(empty), 'folder')} with no images: {some(empty)}."
    yield from _hidden(root, parent)
    inner = sorted({name for folder in classes.values() for name in folder.children()})
    if not is_split and len(set(split_meanings(inner)[0].values())) > 1:
        yield (
            f"Folders within a class ({some(inner)}) were not read as splits. If they are splits, "
            "pass --column split=level2."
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


def _split_folders(
    root: Path, top: _Folder, classes: set[str]
) -> tuple[list[tuple[int, _Folder]], tuple[str, ...]]:
    """The folders that hold class folders, training first. Mind that `train` may be a class."""
    children = top.children()
    splits, other_tests = split_meanings(children)
    if len(splits) < len(children) or len(set(splits.values())) < 2:
        # Beside other folders, `bullet_train` is a split only if another split has its classes.
        inside = {name: {*_unwrapped(children[name], classes).children()} for name in splits}
        splits, other_tests = split_meanings(
            name
            for name in splits
            if split_of(name) is not None
            or any(
                inside[name] & inside[other] for other in splits if splits[other] != splits[name]
            )
        )
    nested = [name for name in splits if children[name].holds_folders()]
    only_splits = bool(splits) and len(splits) == len(children)
    if nested:
        is_split = only_splits or len(set(splits.values())) > 1
    else:
        is_split = only_splits and classes.isdisjoint(map(folded, splits))
    if is_split:
        return sorted((split, children[name]) for name, split in splits.items()), other_tests
    for name in nested:
        if len(children[name].children()) > 1 and folded(name) not in classes:
            others = [f"{other}/" for other in children if other != name]
            raise UserError(
                f"{root / children[name].path} may be a split or a class: it holds folders, but "
                f"beside it lie {some(others)}. If it is a split, name the others train, val or "
                "test, or move them away. If it is a class, give it another name."
            )
    return [(TRAIN, top)], ()
