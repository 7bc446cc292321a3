"""Reads CelebA (Liu et al. 2015), as its authors or Kaggle distribute it."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ula_jax.config.settings import DataSettings
from ula_jax.data.benchmarks.image_files import image_files
from ula_jax.data.benchmarks.splits import (
    assemble,
    draw_splits,
)
from ula_jax.data.benchmarks.tables import Table, read_table, require_same_images, splits
from ula_jax.data.files import entries, locate
from ula_jax.data.images import LazyImages
from ula_jax.data.types import Dataset, Framing
from ula_jax.errors import UserError

_log = logging.getLogger(__name__)
_SPLIT_ENDS = (162_770, 182_637, 202_599)
_LARGEST_SUBSET = 0.75
_PARTITION = "list_eval_partition.txt (or .csv)"
_HEIGHT, _WIDTH = 218, 178
_PAPER_SIZE = 224
_HOME = r"celeba([-_ ](dataset|v\d.*))?"
_IMAGES = "img_align_celeba"
# What a message calls each part, and the pattern that finds it.
_PARTS = {
    "list_attr_celeba.txt (or .csv)": r"list_attr_celeba\.(txt|csv)",
    _PARTITION: r"list_eval_partition\.(txt|csv)",
    f"{_IMAGES}/ (unpacked)": _IMAGES,
}


def stored_size(image_size: int) -> tuple[tuple[int, int], Framing]:
    """The (height, width) at which images are kept, and how a network sees them."""
    size = image_size or _PAPER_SIZE
    width = min(size, _WIDTH)
    return (round(_HEIGHT * width / _WIDTH), width), Framing(crop=width, size=size)


def has_celeba(root: Path) -> bool:
    """Whether any part is there, so that reading a partial download names what it lacks."""
    return locate(root, _HOME, "|".join(_PARTS.values())) is not None


def chosen_attributes(settings: DataSettings) -> tuple[str, str]:
    label, bias = settings.label_attribute, settings.bias_attribute
    if label.lower() == bias.lower():
        raise UserError(
            f"data.label_attribute and data.bias_attribute are both {label!r}. Change one of them."
        )
    return label, bias


def read_celeba(root: Path, settings: DataSettings, seed: int) -> Dataset:
    """Class 1 has `label_attribute`, and bias 1 has `bias_attribute`."""
    label, bias = chosen_attributes(settings)
    attributes_path, partition_path, folder = _find_parts(root)
    attributes = read_table(attributes_path, "image_id", {label: (-1, 1), bias: (-1, 1)})
    split = _partition(attributes, partition_path)
    kept, notes = _at_hand(attributes, split, folder, settings.verify_checksums)
    size, framing = stored_size(settings.image_size)

    def load(rows: np.ndarray) -> LazyImages:
        return image_files(folder, [attributes.names[row] for row in kept[rows]], size)

    labels, biases = (attributes.columns[name][kept] == 1 for name in (label, bias))
    dataset = assemble(draw_splits(load, labels, biases, split[kept], settings, seed), 2, framing)
    return replace(dataset, test=replace(dataset.test, notes=notes))


def _partition(attributes: Table, path: Path | None) -> np.ndarray:
    """The official one goes by the images' numbers, so the whole table can do without its file."""
    if path is None and len(attributes.names) == _SPLIT_ENDS[-1]:
        return np.digitize(np.arange(len(attributes.names)), _SPLIT_ENDS)
    if path is None:
        raise _lacking(attributes.path.parent, [_PARTITION])
    table = read_table(path, "image_id", {"partition": (0, 1, 2)}, ("image_id", "partition"))
    require_same_images(attributes, table)
    return splits(table, "partition")


def _at_hand(
    table: Table, split: np.ndarray, folder: Path, is_strict: bool
) -> tuple[np.ndarray, tuple[str, ...]]:
    """The rows to use, and a note if they are a subset. A few gaps are a fault of the download."""
    present = {entry.name for entry in entries(folder)}
    kept = np.flatnonzero([name in present for name in table.names])
    if len(kept) == len(split) or (is_strict and len(kept) > _LARGEST_SUBSET * len(split)):
        return np.arange(len(split)), ()
    counts = np.bincount(split[kept], minlength=3)
    held = "{:,} for training, {:,} for validation and {:,} for the test".format(*counts)
    if not counts.all():
        raise UserError(f"{folder} has too few of CelebA's images: {held}. Unpack more of them.")
    note = (
        f"This is a subset of CelebA, with {len(kept):,} of its {len(split):,} images: {held}. "
        "Published figures are for all of them."
    )
    _log.warning("%s", note)
    return kept, (note,)


def _find_parts(root: Path) -> tuple[Path, Path | None, Path]:
    found = {part: locate(root, _HOME, name) for part, name in _PARTS.items()}
    attributes, partition, folder = found.values()
    if not (attributes and folder):
        raise _lacking(root / "celeba", [part for part, path in found.items() if not path])
    while (folder / _IMAGES).is_dir():
        folder /= _IMAGES
    return attributes, partition, folder


def _lacking(home: Path, parts: Sequence[str]) -> UserError:
    return UserError(
        f"CelebA is {'missing from' if len(parts) == len(_PARTS) else 'incomplete in'} {home}. "
        "Put these there:\n"
        + "".join(f"  {part}\n" for part in parts)
        + "They come from https://mmlab.ie.cuhk.edu.hk/projects/CelebA.html or "
        "https://www.kaggle.com/datasets/jessicali9530/celeba-dataset. "
        "Or set data.root or ULA_DATA_DIR to a folder that has celeba/."
    )
