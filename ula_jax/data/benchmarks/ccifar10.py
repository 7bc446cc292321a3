"""Corrupts CIFAR-10 by the protocol of Nam et al. (2020), "Learning from Failure"."""

import hashlib

import numpy as np

from ula_jax.config.settings import DataSettings
from ula_jax.data.benchmarks.colored import Digits, biased_colors, hold_out, unbiased_colors
from ula_jax.data.benchmarks.corruptions import CORRUPTIONS, corrupt
from ula_jax.data.benchmarks.subsets import at_most
from ula_jax.data.cache import cached_arrays
from ula_jax.data.types import BiasLabels, Dataset, EvaluationData, Examples, TrainingData

_FORMAT_VERSION = 1  # Raise it with any change to the generated data.


def corrupted_cifar10(
    development: Digits, test: Digits, settings: DataSettings, seed: int
) -> Dataset:
    """Biased training and validation sets from `development`, and an unbiased test set."""
    recipe = {
        "version": _FORMAT_VERSION,
        "source": [_digest(development), _digest(test)],
        "conflict_ratio": settings.conflict_ratio,
        "sizes": [settings.train_size, settings.validation_size, settings.test_size],
        "seed": seed,
    }
    arrays = cached_arrays("ccifar10", recipe, lambda: _generate(development, test, settings, seed))

    def examples(split: str) -> Examples:
        return Examples(arrays[f"{split}_images"], arrays[f"{split}_labels"])

    count = len(CORRUPTIONS)
    return Dataset(
        training=TrainingData(examples("train"), examples("validation"), num_classes=count),
        bias_labels=BiasLabels(arrays["train_bias"], arrays["validation_bias"], count),
        test=EvaluationData(examples("test"), arrays["test_bias"], count),
    )


def _generate(
    development: Digits, test: Digits, settings: DataSettings, seed: int
) -> dict[str, np.ndarray]:
    # A stream each, so that no split's corruptions depend on another's size.
    split_rng, train_rng, validation_rng, test_rng = np.random.default_rng(seed).spawn(4)
    train, validation = hold_out(development, settings.validation_size, split_rng)
    arrays = {}
    for split, clean, size, rng in (
        ("train", train, settings.train_size, train_rng),
        ("validation", validation, 0, validation_rng),
        ("test", test, settings.test_size, test_rng),
    ):
        # The subset comes first, so that the counts of conflicting images are exact within it.
        images, labels = clean.take(at_most(size, len(clean.labels), rng))
        if split == "test":
            bias = unbiased_colors(labels, rng)
        else:
            bias = biased_colors(labels, settings.conflict_ratio, rng)
        arrays[f"{split}_images"] = corrupt(images, bias, rng)
        arrays[f"{split}_labels"] = labels.astype(np.int32)
        arrays[f"{split}_bias"] = bias
    return arrays


def _digest(split: Digits) -> str:
    digest = hashlib.sha256(np.ascontiguousarray(split.images).data)
    digest.update(split.labels.astype("<i4").tobytes())
    return digest.hexdigest()
