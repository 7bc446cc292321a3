"""Draws the part of a benchmark that a run uses, and makes a `Dataset` of it."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ula_jax.config.settings import DataSettings
from ula_jax.data.images import LazyImages
from ula_jax.data.types import (
    AS_STORED,
    BiasLabels,
    Dataset,
    EvaluationData,
    Examples,
    Framing,
    TrainingData,
)
from ula_jax.errors import UserError

_MOST_DRAWN = 0.2  # Of the training rows, for validation.
Split = tuple[Examples, np.ndarray]  # With the bias of each.


class LabelledImages(NamedTuple):
    """Images, as uint8 [N, height, width] or [N, height, width, 3], and their classes [N]."""

    images: np.ndarray
    labels: np.ndarray

    def take(self, indices: np.ndarray) -> "LabelledImages":
        return LabelledImages(self.images[indices], self.labels[indices])

    def sample(self, size: int, rng: np.random.Generator) -> "LabelledImages":
        return self.take(at_most(size, len(self.labels), rng))


CleanImages = tuple[LabelledImages, LabelledImages]  # For development, and for the test.


def at_most(size: int, available: int, rng: np.random.Generator) -> np.ndarray:
    """`size` of the rows, in order, chosen blind to any label. A size of 0 takes them all."""
    if not 0 < size < available:
        return np.arange(available)
    return np.sort(rng.choice(available, size, replace=False))


def hold_out(images: LabelledImages, size: int, rng: np.random.Generator) -> CleanImages:
    """Splits at random into the rest, and a validation set of `size`."""
    if size >= len(images.labels):
        raise UserError(
            f"data.validation_size is {size:,}, which leaves none of the "
            f"{len(images.labels):,} images for training. Lower it."
        )
    order = rng.permutation(len(images.labels))
    return images.take(order[size:]), images.take(order[:size])


def rows_in_use(counts: Sequence[int], settings: DataSettings, seed: int) -> Iterator[np.ndarray]:
    """Those of the training, the validation and the test split, which have `counts` rows."""
    sizes = (settings.train_size, settings.validation_size, settings.test_size)
    return map(at_most, sizes, counts, np.random.default_rng(seed).spawn(3))


def draw_splits(
    load: Callable[[np.ndarray], np.ndarray | LazyImages],
    labels: np.ndarray,
    bias: np.ndarray,
    split: np.ndarray,
    settings: DataSettings,
    seed: int,
) -> Iterator[Split]:
    """Draws a run's rows from `split` 0 (training), 1 and 2 (test), and has `load` fetch them."""
    if settings.validation_from == "train":
        split = _with_drawn_validation(split, settings.validation_size, seed)
    for part, used in enumerate(rows_in_use(np.bincount(split).tolist(), settings, seed)):
        rows = np.flatnonzero(split == part)[used]
        yield Examples(load(rows), labels[rows].astype(np.int32)), bias[rows].astype(np.int32)


def _with_drawn_validation(split: np.ndarray, size: int, seed: int) -> np.ndarray:
    """The given validation rows get a number that no split has."""
    training, rng = np.flatnonzero(split == 0), np.random.default_rng([seed, 1])
    redrawn = np.where(split == 1, 3, split)
    redrawn[rng.permutation(training)[: min(size, math.ceil(_MOST_DRAWN * len(training)))]] = 1
    return redrawn


def assemble(splits: Iterable[Split], num_classes: int, framing: Framing = AS_STORED) -> Dataset:
    """From training, validation and test. The bias has as many values as there are classes."""
    (train, train_bias), (validation, validation_bias), (test, test_bias) = splits
    return Dataset(
        TrainingData(train, validation, num_classes, framing),
        BiasLabels(train_bias, validation_bias, num_classes),
        EvaluationData(test, test_bias, num_classes),
    )
