"""A systematic split of coloured digits: each is seen in a few colours, and tested in all."""

import numpy as np

from ula_jax.config.settings import DataSettings
from ula_jax.data.benchmarks.colored import COLORS, Digits, hold_out, paint, unbiased
from ula_jax.data.benchmarks.subsets import at_most
from ula_jax.data.benchmarks.systematic import seen_groups
from ula_jax.data.types import BiasLabels, Dataset, TrainingData


def systematic_digits(
    development: Digits, test: Digits, settings: DataSettings, seed: int
) -> Dataset:
    """Training and validation sets in `colors_per_class` colours a digit, and a test set in all."""
    band_rng, split_rng, train_rng, validation_rng, test_rng = np.random.default_rng(seed).spawn(5)
    seen = seen_groups(len(COLORS), settings.colors_per_class, band_rng)
    train, validation = hold_out(development, settings.validation_size, split_rng)
    train = train.take(at_most(settings.train_size, len(train.labels), train_rng))
    test = test.take(at_most(settings.test_size, len(test.labels), test_rng))
    train_bias = _seen_colors(train.labels, seen, train_rng)
    validation_bias = _seen_colors(validation.labels, seen, validation_rng)
    return Dataset(
        training=TrainingData(
            train=paint(train, train_bias, train_rng),
            validation=paint(validation, validation_bias, validation_rng),
            num_classes=len(COLORS),
        ),
        bias_labels=BiasLabels(train_bias, validation_bias, len(COLORS)),
        test=unbiased(test, test_rng),
    )


def _seen_colors(labels: np.ndarray, seen: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Spreads each digit evenly over the colours that it is seen in."""
    seen_colors, seen_digits = np.divmod(seen, len(COLORS))
    colors = np.empty(len(labels), np.int32)
    for digit in range(len(COLORS)):
        members = rng.permutation(np.flatnonzero(labels == digit))
        colors[members] = np.resize(seen_colors[seen_digits == digit], len(members))
    return colors
