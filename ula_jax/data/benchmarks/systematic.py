"""Systematic splits (Appendix D.1): a class is seen in a few colours, and tested in all.

There are as many colours as classes, and group `colour * num_classes + class` is one pair.
"""

from typing import NamedTuple

import numpy as np

from ula_jax.errors import UserError


class Splits(NamedTuple):
    """The rows of each split, in increasing order."""

    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray


def seen_groups(num_classes: int, colors_per_class: int, rng: np.random.Generator) -> np.ndarray:
    """A cyclic band of groups, after classes and colours are both permuted.

    They come one diagonal after another, and a diagonal has each class and each colour once. So
    examples that are dealt to them in turn have uniform marginals, however many there are.
    """
    if colors_per_class > num_classes:
        raise UserError(
            f"data.colors_per_class is {colors_per_class}, but this data set has only "
            f"{num_classes} colours. Set it from 1 to {num_classes}."
        )
    classes, colors = rng.permutation(num_classes), rng.permutation(num_classes)
    return np.concatenate(
        [np.roll(colors, -shift) * num_classes + classes for shift in range(colors_per_class)]
    )


def systematic_splits(
    num_classes: int, group_size: int, colors_per_class: int, sizes: tuple[int, int, int], seed: int
) -> Splits:
    """Disjoint splits of `sizes`, from rows that are sorted by group, `group_size` to each."""
    band_rng, test_rng, row_rng = np.random.default_rng(seed).spawn(3)
    seen = seen_groups(num_classes, colors_per_class, band_rng)
    everything = seen_groups(num_classes, num_classes, test_rng)
    train, validation, test = (
        _deal(size, groups, num_classes**2)
        for size, groups in zip(sizes, (seen, seen, everything), strict=True)
    )
    if (needed := (train + validation + test).max()) > group_size:
        raise UserError(
            f"{sizes[0]:,} training, {sizes[1]:,} validation and {sizes[2]:,} test images need "
            f"{needed:,} images of one class in one colour when data.colors_per_class is "
            f"{colors_per_class}, but there are {group_size:,}. Lower data.train_size, "
            "data.validation_size or data.test_size, or raise data.colors_per_class."
        )
    # The test set draws first, so that it is the same for any band and any training size.
    ends = np.cumsum([test, validation, train], axis=0)
    drawn = [
        np.split(group * group_size + row_rng.permutation(group_size), ends[:, group])
        for group in range(num_classes**2)
    ]
    test, validation, train, _ = (np.sort(np.concatenate(p)) for p in zip(*drawn, strict=True))
    return Splits(train, validation, test)


def _deal(size: int, groups: np.ndarray, num_groups: int) -> np.ndarray:
    """How many of `size` examples each group gets, when they go to `groups` in turn."""
    each, rest = divmod(size, len(groups))
    counts = np.zeros(num_groups, np.int64)
    counts[groups] = each + (np.arange(len(groups)) < rest)
    return counts
