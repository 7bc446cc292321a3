"""Reads Waterbirds (Sagawa et al. 2020). The label is the bird, and the bias its background."""

from pathlib import Path

import numpy as np

from ula_jax.config.settings import DataSettings
from ula_jax.data.benchmarks.image_files import image_files
from ula_jax.data.benchmarks.splits import (
    assemble,
    draw_splits,
)
from ula_jax.data.benchmarks.tables import Table, read_table, splits
from ula_jax.data.files import entries, locate, matching
from ula_jax.data.images import LazyImages
from ula_jax.data.types import Dataset, Framing
from ula_jax.errors import UserError

_URL = "https://nlp.stanford.edu/data/dro/waterbird_complete95_forest2water2.tar.gz"
_SIDE, _CROP = 256, 224


def read_waterbirds(root: Path, settings: DataSettings, seed: int) -> Dataset:
    """Class 1 is a waterbird, and bias 1 is water."""
    path = locate(root, r"waterbird.*", r"metadata\.csv")
    if path is None:
        raise UserError(
            f"Waterbirds is missing from {root / 'waterbirds'}. Download\n  {_URL}\n"
            "and unpack it there, so that it holds metadata.csv and the folders of images. "
            "Or set data.root or ULA_DATA_DIR to a folder that has waterbirds/."
        )
    table = read_table(path, "img_filename", {"y": (0, 1), "place": (0, 1), "split": (0, 1, 2)})
    if settings.verify_checksums:
        _require_a_row_for_each_image(table)
    crop = settings.image_size or _CROP
    side = round(crop * _SIDE / _CROP)

    def load(rows: np.ndarray) -> LazyImages:
        return image_files(path.parent, [table.names[row] for row in rows], (side, side))

    columns = table.columns["y"], table.columns["place"], splits(table, "split")
    return assemble(draw_splits(load, *columns, settings, seed), 2, Framing(crop=crop))


def _require_a_row_for_each_image(table: Table) -> None:
    """Nothing in the table itself shows that it has lost its last rows."""
    on_disk = {
        f"{species.name}/{entry.name}"
        for species in matching(table.path.parent, r"\d+\..+")
        for entry in entries(species)
        if entry.name.endswith(".jpg")
    }
    if len(on_disk) > len(table.names):
        unlisted = on_disk.difference(table.names)
        raise UserError(
            f"{table.path} ends at line {table.lines.max()} with no row for {len(unlisted):,} of "
            f"the images beside it, such as {min(unlisted)}. If it is cut off, download it again. "
            "To leave images out on purpose, pass --config.data.verify_checksums=false."
        )
