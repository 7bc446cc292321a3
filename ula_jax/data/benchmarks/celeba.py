"""Reads CelebA (Liu et al. 2015), as its authors or Kaggle distribute it."""

from pathlib import Path

import numpy as np

from ula_jax.config.settings import DataSettings
from ula_jax.data.benchmarks.image_files import image_files
from ula_jax.data.benchmarks.splits import (
    assemble,
    draw_splits,
)
from ula_jax.data.benchmarks.tables import read_table, require_same_images, splits
from ula_jax.data.files import locate
from ula_jax.data.images import LazyImages
from ula_jax.data.types import Dataset, Framing
from ula_jax.errors import UserError

_HEIGHT, _WIDTH = 218, 178
_PAPER_SIZE = 224
_HOME = r"celeba([-_ ](dataset|v\d.*))?"
_IMAGES = "img_align_celeba"
# What a message calls each part, and the pattern that finds it.
_PARTS = {
    "list_attr_celeba.txt (or .csv)": r"list_attr_celeba\.(txt|csv)",
    "list_eval_partition.txt (or .csv)": r"list_eval_partition\.(txt|csv)",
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
    partition = read_table(
        partition_path, "image_id", {"partition": (0, 1, 2)}, ("image_id", "partition")
    )
    require_same_images(attributes, partition)
    size, framing = stored_size(settings.image_size)

    def load(rows: np.ndarray) -> LazyImages:
        return image_files(folder, [attributes.names[row] for row in rows], size)

    labels, biases = (attributes.columns[name] == 1 for name in (label, bias))
    drawn = draw_splits(load, labels, biases, splits(partition, "partition"), settings, seed)
    return assemble(drawn, 2, framing)


def _find_parts(root: Path) -> tuple[Path, Path, Path]:
    found = {part: path for part, name in _PARTS.items() if (path := locate(root, _HOME, name))}
    if len(found) < len(_PARTS):
        raise UserError(
            f"CelebA is {'incomplete in' if found else 'missing from'} {root / 'celeba'}. "
            "Put these there:\n"
            + "".join(f"  {part}\n" for part in _PARTS if part not in found)
            + "They come from https://mmlab.ie.cuhk.edu.hk/projects/CelebA.html or "
            "https://www.kaggle.com/datasets/jessicali9530/celeba-dataset. "
            "Or set data.root or ULA_DATA_DIR to a folder that has celeba/."
        )
    attributes, partition, folder = found.values()
    while (folder / _IMAGES).is_dir():
        folder /= _IMAGES
    return attributes, partition, folder
