"""What a folder, a table and a set of arrays all come down to: a row of text for each example."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

TRAIN, VALIDATION, TEST = range(3)
SPLIT_NAMES = ("training", "validation", "test")
NO_ATTRIBUTE = "none of these"


class Row(NamedTuple):
    """`name` is an image's path or an embedding's name. `line` is 0 outside a table."""

    name: str
    label: str = ""
    split: int = TRAIN
    bias: str = ""
    line: int = 0
    group: str = ""
    others: tuple[str, ...] = ()  # The cells of a table that have no role.
    attributes: tuple[bool, ...] = ()  # Which of the listing's `attributes` it has.


@dataclass(frozen=True)
class Listing:
    """The examples, before any image has been opened.

    Attributes:
        origin: what messages call the data.
        rows: the examples. Data without splits has them all in `TRAIN`.
        inputs: the folder that the rows' names start from, or their embeddings [N, D].
        typed: whether the labels were typed row by row, so that `Cat` beside `cat` is a slip.
        warnings: what the user should hear about.
        reading: how the data was read, as titles with texts. An empty text is not shown.
        other_tests: the names of the splits that come after `TEST`.
        notes: what has to stand beside any figure by group.
        other_headings: those of each row's `others`.
        attributes: the headings of a bias of overlapping yes-or-no columns. A row's `bias` is
            then the first that it has.
        views: further [N, D] features of embeddings, by name.
    """

    origin: str
    rows: Sequence[Row]
    inputs: Path | np.ndarray
    typed: bool = False
    warnings: tuple[str, ...] = ()
    reading: tuple[tuple[str, str], ...] = ()
    other_tests: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    other_headings: tuple[str, ...] = ()
    attributes: tuple[str, ...] = ()
    views: Mapping[str, np.ndarray] = field(default_factory=dict)

    @property
    def noun(self) -> str:
        return "image" if isinstance(self.inputs, Path) else "row"

    @property
    def split_names(self) -> tuple[str, ...]:
        return SPLIT_NAMES + self.other_tests

    def splits(self) -> np.ndarray:
        return np.array([row.split for row in self.rows], np.int32)

    def take(self, chosen: np.ndarray) -> Self:
        inputs = self.inputs if isinstance(self.inputs, Path) else self.inputs[chosen]
        views = {name: view[chosen] for name, view in self.views.items()}
        return replace(self, rows=[self.rows[row] for row in chosen], inputs=inputs, views=views)

    def warn(self, *warnings: str) -> Self:
        return replace(self, warnings=self.warnings + warnings)
