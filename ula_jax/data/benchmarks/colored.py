"""Colours grey digits as in "Learning from Failure" (Nam et al. 2020), or systematically."""

import numpy as np

from ula_jax.config.settings import DataSettings
from ula_jax.data.benchmarks.splits import (
    LabelledImages,
    assemble,
    hold_out,
)
from ula_jax.data.benchmarks.systematic import seen_groups
from ula_jax.data.types import Dataset, Examples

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


def colored_digits(
    development: LabelledImages, test: LabelledImages, settings: DataSettings, seed: int
) -> Dataset:
    """Biased training and validation sets from `development`, and an unbiased test set."""
    rng = np.random.default_rng(seed)
    wanted = settings.train_size and settings.train_size + settings.validation_size
    development, test = development.sample(wanted, rng), test.sample(settings.test_size, rng)
    # A stream each, so that no split's colours depend on another's size.
    split_rng, *rngs = np.random.default_rng(seed).spawn(4)
    parts = hold_out(development, settings.validation_size, split_rng)
    colors = [biased_colors(parts[at].labels, settings.conflict_ratio, rngs[at]) for at in (0, 1)]
    return _painted([*parts, test], [*colors, unbiased_colors(test.labels, rngs[2])], rngs)


def systematic_digits(
    development: LabelledImages, test: LabelledImages, settings: DataSettings, seed: int
) -> Dataset:
    """Training and validation sets in `colors_per_class` colours a digit, and a test set in all."""
    band_rng, split_rng, *rngs = np.random.default_rng(seed).spawn(5)
    seen = seen_groups(len(COLORS), settings.colors_per_class, band_rng)
    train, validation = hold_out(development, settings.validation_size, split_rng)
    parts = train.sample(settings.train_size, rngs[0]), validation
    test = test.sample(settings.test_size, rngs[2])
    colors = [_seen_colors(parts[at].labels, seen, rngs[at]) for at in (0, 1)]
    return _painted([*parts, test], [*colors, unbiased_colors(test.labels, rngs[2])], rngs)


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


def paint(digits: LabelledImages, colors: np.ndarray, rng: np.random.Generator) -> Examples:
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


def _painted(
    parts: list[LabelledImages], colors: list[np.ndarray], rngs: list[np.random.Generator]
) -> Dataset:
    return assemble(zip(map(paint, parts, colors, rngs), colors, strict=True), len(COLORS))


def _seen_colors(labels: np.ndarray, seen: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Spreads each digit evenly over the colours that it is seen in."""
    seen_colors, seen_digits = np.divmod(seen, len(COLORS))
    colors = np.empty(len(labels), np.int32)
    for digit in range(len(COLORS)):
        members = rng.permutation(np.flatnonzero(labels == digit))
        colors[members] = np.resize(seen_colors[seen_digits == digit], len(members))
    return colors
