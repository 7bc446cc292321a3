"""Colours grey digits by the protocol of Nam et al. (2020), "Learning from Failure"."""

from typing import NamedTuple

import numpy as np

from ula_jax.data.types import BiasLabels, Dataset, EvaluationData, Examples, TrainingData
from ula_jax.errors import UserError

# Row k is the usual colour of digit k.
COLORS = np.array(
    [
        [0.9837, 0.3125, 0.1686],
        [0.9905, 0.9156, 0.3515],
        [0.6730, 0.4611, 0.5798],
        [0.7833, 0.8316, 0.6013],
        [0.0880, 0.7780, 0.9818],
        [0.3214, 0.9611, 0.4464],
        [0.0246, 0.2357, 0.7587],
        [0.5552, 0.1016, 0.7618],
        [0.2077, 0.3929, 0.0187],
        [0.8337, 0.2024, 0.2669],
    ],
    dtype=np.float32,
)
_COLOR_NOISE = 0.005
_PAINT_CHUNK = 2048  # Bounds the float copy of the images.


class Digits(NamedTuple):
    """Images, as uint8 [N, height, width] or [N, height, width, 3], and their classes [N]."""

    images: np.ndarray
    labels: np.ndarray

    def take(self, indices: np.ndarray) -> "Digits":
        return Digits(self.images[indices], self.labels[indices])


def hold_out(digits: Digits, size: int, rng: np.random.Generator) -> tuple[Digits, Digits]:
    """Splits at random into the rest, and a validation set of `size`."""
    if size >= len(digits.labels):
        raise UserError(
            f"data.validation_size is {size:,}, which leaves none of the "
            f"{len(digits.labels):,} images for training. Lower it."
        )
    order = rng.permutation(len(digits.labels))
    return digits.take(order[size:]), digits.take(order[:size])


def colored_digits(
    development: Digits, test: Digits, conflict_ratio: float, validation_size: int, seed: int
) -> Dataset:
    """Biased training and validation sets from `development`, and an unbiased test set."""
    # A stream each, so that no split's colours depend on another's size.
    split_rng, train_rng, validation_rng, test_rng = np.random.default_rng(seed).spawn(4)
    train, validation = hold_out(development, validation_size, split_rng)
    train_bias = biased_colors(train.labels, conflict_ratio, train_rng)
    validation_bias = biased_colors(validation.labels, conflict_ratio, validation_rng)
    return Dataset(
        training=TrainingData(
            train=paint(train, train_bias, train_rng),
            validation=paint(validation, validation_bias, validation_rng),
            num_classes=len(COLORS),
        ),
        bias_labels=BiasLabels(train_bias, validation_bias, len(COLORS)),
        test=unbiased(test, test_rng),
    )


def unbiased(digits: Digits, rng: np.random.Generator) -> EvaluationData:
    """Paints each class evenly in all the colours."""
    colors = unbiased_colors(digits.labels, rng)
    return EvaluationData(paint(digits, colors, rng), colors, len(COLORS))


def unbiased_colors(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Spreads each class evenly over all the colours."""
    colors = np.empty(len(labels), np.int32)
    for digit in range(len(COLORS)):
        members = rng.permutation(np.flatnonzero(labels == digit))
        colors[members] = np.resize(rng.permutation(len(COLORS)), len(members))
    return colors


def biased_colors(labels: np.ndarray, ratio: float, rng: np.random.Generator) -> np.ndarray:
    """Each digit's own colour, but for a rounded `ratio` of it, spread evenly over the others."""
    colors = labels.astype(np.int32)
    for digit in range(len(COLORS)):
        members = rng.permutation(np.flatnonzero(labels == digit))
        conflicting = members[: round(ratio * len(members))]
        others = rng.permutation(np.delete(np.arange(len(COLORS)), digit))
        colors[conflicting] = np.resize(others, len(conflicting))
    return colors


def paint(digits: Digits, colors: np.ndarray, rng: np.random.Generator) -> Examples:
    """Multiplies each grey image by its colour, which is jittered a little."""
    noise = rng.standard_normal((len(colors), 3), dtype=np.float32)
    tints = np.clip(COLORS[colors] + _COLOR_NOISE * noise, 0, 1)
    images = np.empty((*digits.images.shape, 3), np.uint8)
    for start in range(0, len(images), _PAINT_CHUNK):
        rows = slice(start, start + _PAINT_CHUNK)
        for channel in range(3):
            tint = tints[rows, channel, None, None]
            images[rows, :, :, channel] = np.rint(digits.images[rows] * tint)
    return Examples(images, digits.labels.astype(np.int32))
