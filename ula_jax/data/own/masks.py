"""Tells segmentation masks from the images that they lie beside."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from ula_jax.data.formats import UNREADABLE, suffix_of
from ula_jax.data.pixels import opened
from ula_jax.wording import counted, some

_WORD = r"(?:masks?|seg|segmentations?|gt|ground.?truths?|labels?|annotations?)"
_IN_NAME = re.compile(rf"[-_. ]{_WORD}(?:[-_ ]?\d+)?$|^{_WORD}[-_ ]", re.IGNORECASE)
_IN_FOLDER = re.compile(rf"(?<![a-z]){_WORD}(?![a-z])", re.IGNORECASE)
_CERTAIN = "NAME_mask beside NAME"
_SAMPLE, _SIDE, _FLAT_SHARE = 7, 64, 0.8


def without_masks(root: Path, images: Sequence[str]) -> tuple[list[str], list[str]]:
    """The other images, and a warning."""
    kinds: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for kind, mask, image in _pairs(images):
        kinds[kind, mask[: mask.find("/") + 1]][mask] = image
    found = (pairs for (kind, _), pairs in kinds.items() if _are_masks(root, kind, pairs))
    masks = set[str]().union(*found)
    warning = (
        f"Left out {counted(len(masks), 'file')} that look like masks of other images: "
        f"{some(sorted(masks), 3)}. To use them as images, list all the images in a table."
    )
    return [image for image in images if image not in masks], [warning] if masks else []


def _pairs(images: Sequence[str]) -> Iterator[tuple[str, str, str]]:
    """What may be a mask, by its name, folder or suffix, and the image that it is named after."""
    folders: dict[str, list[str]] = defaultdict(list)
    for image in images:
        folders[image.rpartition("/")[0]].append(image)
    of_masks = set(filter(_IN_FOLDER.search, folders))
    elsewhere = {
        _stem(image): image
        for folder in (sorted(folders.keys() - of_masks) if of_masks else ())
        for image in folders[folder]
    }
    for folder, files in folders.items():
        first, is_of_masks = {_stem(file): file for file in reversed(files)}, folder in of_masks
        for file in files:
            bare = _IN_NAME.sub("", stem := _stem(file))
            if bare != stem and bare in first:
                yield _CERTAIN if "mask" in stem.lower() else "name", file, first[bare]
            elif (twin := first[stem]) != file:
                yield suffix_of(file), file, twin
                yield suffix_of(twin), twin, file
            elif is_of_masks and bare in elsewhere:
                yield "folder", file, elsewhere[bare]


def _stem(path: str) -> str:
    name = path.rpartition("/")[2]
    return name.rpartition(".")[0] or name


def _are_masks(root: Path, kind: str, pairs: dict[str, str]) -> bool:
    """Two photographs may share a name, and `mask` may be a class. So a few pairs are looked at."""
    if kind == _CERTAIN:
        return True
    sample = list(pairs)[:: 1 + len(pairs) // _SAMPLE]
    fits = sum(_is_flat(root / mask) and not _is_flat(root / pairs[mask]) for mask in sample)
    return 2 * fits > len(sample)


def _is_flat(path: Path) -> bool:
    """Whether it is made of a few areas, each of one shade."""
    try:
        with path.open("rb") as file, opened(file, _SIDE) as source:
            size = min(source.image.width, _SIDE), min(source.image.height, _SIDE)
            pixels = np.asarray(source.image.resize(size, Image.Resampling.NEAREST))
    except UNREADABLE:
        return False  # It is named later, with the other unreadable ones.
    alike = (pixels[:, 1:] == pixels[:, :-1]).all(axis=2)
    return len(np.unique(pixels)) <= 2 or alike.sum() >= _FLAT_SHARE * alike.size
