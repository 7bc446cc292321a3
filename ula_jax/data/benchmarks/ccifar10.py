"""Corrupts CIFAR-10 by the protocol of Nam et al. (2020), "Learning from Failure"."""

import hashlib

import numpy as np

from ula_jax.config.settings import DataSettings
from ula_jax.data.benchmarks.colored import biased_colors, unbiased_colors
from ula_jax.data.benchmarks.corruptions import CORRUPTIONS, corrupt
from ula_jax.data.benchmarks.splits import (
    LabelledImages,
    assemble,
    hold_out,
)
from ula_jax.data.cache import cached_arrays
from ula_jax.data.types import Dataset, Examples

_FORMAT_VERSION = 1  # Raise it with any change to the generated data.


def corrupted_cifar10(
    development: LabelledImages, test: LabelledImages, settings: DataSettings, seed: int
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
    splits = (
        (Examples(arrays[f"{split}_images"], arrays[f"{split}_labels"]), arrays[f"{split}_bias"])
        for split in ("train", "validation", "test")
    )
    return assemble(splits, len(CORRUPTIONS))


def _generate(
    development: LabelledImages, test: LabelledImages, settings: DataSettings, seed: int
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
        images, labels = clean.sample(size, rng)
        if split == "test":
            bias = unbiased_colors(labels, rng)
        else:
            bias = biased_colors(labels, settings.conflict_ratio, rng)
        arrays[f"{split}_images"] = corrupt(images, bias, rng)
        arrays[f"{split}_labels"] = labels.astype(np.int32)
        arrays[f"{split}_bias"] = bias
    return arrays


def _digest(split: LabelledImages) -> str:
    digest = hashlib.sha256(np.ascontiguousarray(split.images).data)
    digest.update(split.labels.astype("<i4").tobytes())
    return digest.hexdigest()
