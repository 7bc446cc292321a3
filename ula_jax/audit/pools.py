"""The sets of examples that an audit looks at, and the pictures of those that it shows."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ula_jax.data.formats import has_image_suffix
from ula_jax.data.images import LazyImages
from ula_jax.data.mirror import as_url
from ula_jax.data.pixels import as_pixels
from ula_jax.data.types import UNLABELLED, About, Dataset, EvaluationData
from ula_jax.errors import UserError
from ula_jax.report.thumbnails import PAIRS_SHOWN, thumbnail
from ula_jax.wording import printable

Example = dict[str, Any]  # Its "set", its "row" there, and its "path".
DATA, TEST, FIELD = "data", "test", "field"
_SIDE_OF_NAMED_FILES, _THUMBNAIL_SIDE, _MOST_PAIRS = 224, 128, 1000


@dataclass(frozen=True)
class Pool:
    """`inputs` has the images or the embeddings, in parts. A label may be `UNLABELLED`."""

    name: str
    labels: np.ndarray
    about: About
    inputs: Sequence[np.ndarray | LazyImages]

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def are_images(self) -> bool:
        return len(self.inputs[0].shape) == 4

    def images(self, rows: np.ndarray) -> LazyImages:
        """For embeddings, the files that their names stand for."""
        if not self.are_images:
            size = _SIDE_OF_NAMED_FILES, _SIDE_OF_NAMED_FILES
            paths = [self.file_of(row) or self.about.names[row] for row in rows]
            return LazyImages(lambda at: as_pixels(paths[at], size), (len(rows), *size, 3), "")
        starts = np.cumsum([0, *map(len, self.inputs)])
        parts = np.searchsorted(starts, rows, "right") - 1
        places: list[Any] = [
            (self.inputs[p], row - starts[p]) for p, row in zip(parts, rows, strict=True)
        ]
        digests = [part.digests[row] for part, row in places]
        shape: Any = len(rows), *self.inputs[0].shape[1:]
        return LazyImages(lambda at: places[at][0].read(places[at][1]), shape, "", digests)

    def inputs_of(self, rows: np.ndarray) -> np.ndarray | LazyImages:
        """What a network is given."""
        return self.images(rows) if self.are_images else np.concatenate(self.inputs[:])[rows]  # type: ignore[arg-type]

    def folder(self) -> str | None:
        """Where the names start from, if they are paths."""
        home = self.about.home if self.are_images else self.about.home.parent
        has_files = self.are_images or self.file_of(0)
        return printable(as_url(str(home.absolute()))) if has_files else None

    def file_of(self, row: int) -> str | None:
        """The image that an embedding is named after: beside its file, or from here."""
        name = self.about.names[row]
        paths = (str(home / name) for home in (self.about.home.parent, Path()))
        return next(filter(os.path.isfile, paths), None) if has_image_suffix(name) else None

    def has_pictures(self, rows: np.ndarray) -> np.ndarray:
        return np.array([self.are_images or bool(self.file_of(row)) for row in rows], bool)

    def shuffled(self, rows: np.ndarray) -> np.ndarray:
        """In an order that their content decides, so that other seeds find them in the cache."""
        return rows[np.argsort(self.about.identities[rows], kind="stable")]


@dataclass
class Album:
    """Notes each example that the report names, so that its picture can be made."""

    shown: dict[tuple[str, int], Pool] = field(default_factory=dict)
    special: dict[str, str] = field(default_factory=dict)

    def examples(self, pool: Pool, rows: Sequence[int] | np.ndarray) -> list[Example]:
        self.shown.update({(pool.name, int(row)): pool for row in rows})
        return [named(pool, row) for row in rows]

    def pairs(
        self, pool: Pool, rows: np.ndarray, known: Pool, twins: np.ndarray, classes: Sequence[str]
    ) -> list[list[Example]]:
        """Copies, each beside its twin. Only the first get pictures."""
        self.examples(pool, rows[:PAIRS_SHOWN])
        self.examples(known, twins[:PAIRS_SHOWN])
        return [
            [
                named(p, row) | {"label": classes[p.labels[row]] if p.labels[row] >= 0 else None}
                for p, row in zip((pool, known), pair, strict=True)
            ]
            for pair in zip(rows[:_MOST_PAIRS], twins, strict=False)
        ]

    def drawn(self, key: str, uri: str) -> dict[str, str]:
        """Keeps a picture that is no plain thumbnail. Its example has to get what is returned."""
        self.special[key] = uri
        return {"picture": key}

    def pictures(self) -> dict[str, str]:
        made = {f"{name}/{row}": picture(pool, row) for (name, row), pool in self.shown.items()}
        return {key: uri for key, uri in made.items() if uri} | self.special


def named(pool: Pool, row: int) -> Example:
    return {"set": pool.name, "row": int(row), "path": printable(pool.about.names[row])}


def picture(pool: Pool, row: int, side: int = _THUMBNAIL_SIDE) -> str | None:
    rows, measured = np.array([row]), (p for p in pool.about.properties if not p.is_column)
    aspect = next((float(each.values[row]) for each in measured if each.name == "aspect"), 0.0)
    if not pool.has_pictures(rows)[0]:
        return None
    try:
        return thumbnail(pool.images(rows)[:][0], side, aspect)
    except UserError:
        if pool.are_images:
            raise
        return None  # Embeddings do not depend on the files that they are named after.


def data_pool(dataset: Dataset) -> Pool | None:
    """The training and the validation examples of a user's data. A benchmark has none."""
    data, about = dataset.training, dataset.names().about
    return about and Pool(DATA, data.labels(), about, [data.train.images, data.validation.images])


def other_pool(name: str, data: EvaluationData | None, classes: int) -> Pool | None:
    """A class that training lacks counts as no label."""
    if not (data and data.about and len(data.examples)):
        return None
    labels = np.where(data.examples.labels < classes, data.examples.labels, UNLABELLED)
    return Pool(name, labels, data.about, [data.examples.images])
