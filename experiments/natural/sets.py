"""The benchmark's sets: which photographs of a pool each takes, and which labels it spoils.

A seed from 100 up is for design: it is scored on held-out training images, and never on a test
image. The sets in `UNSEEN` had no part in choosing the finder's thresholds.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from experiments.natural.pools import ANIMALS, STYLES
from experiments.shortcut_sets import FIRST_DEVELOPMENT_SEED

Columns = Mapping[str, np.ndarray]
Column = Callable[[Columns], np.ndarray]  # -1 leaves an image out.
_MOST_PER_CLASS, _MOST_TESTED_PER_GROUP = 2000, 300


class Pairing(NamedTuple):
    """Class k usually has the cue's value k."""

    pool: str
    label: Column
    cue: Column


class Draw(NamedTuple):
    """Rows of the pool. `labels` and `cue` have a true value for every row of it."""

    train: np.ndarray
    test: np.ndarray
    labels: np.ndarray
    cue: np.ndarray


def _pairing(pool: str, label: str, cue: str) -> Pairing:
    return Pairing(pool, lambda columns: columns[label], lambda columns: columns[cue])


def _styled(animals: str, styles: str) -> Pairing:
    def numbered(column: str, every: tuple[str, ...], chosen: list[str]) -> Column:
        numbers = np.array([chosen.index(name) if name in chosen else -1 for name in every])
        return lambda columns: numbers[columns[column]]

    return Pairing(
        "pacs",
        numbered("animal", ANIMALS, animals.split()),
        numbered("style", STYLES, styles.split()),
    )


DESIGNED_ON = {
    "bird, background": _pairing("waterbirds", "y", "place"),
    "smiling, gender": _pairing("celeba", "Smiling", "Male"),
    "gender, smiling": _pairing("celeba", "Male", "Smiling"),
    "young, gender": _pairing("celeba", "Young", "Male"),
    "dog or horse, painting or cartoon": _styled("dog horse", "art_painting cartoon"),
    "elephant or giraffe, cartoon or sketch": _styled("elephant giraffe", "cartoon sketch"),
    "four animals, four styles": _styled(" ".join(ANIMALS), " ".join(STYLES)),
}
UNSEEN = {
    "dog or cat, coat": _pairing("pets", "dog", "bright"),
    "coat, dog or cat": _pairing("pets", "bright", "dog"),
    "black hair, gender": _pairing("celeba", "Black_Hair", "Male"),
    "open mouth, black hair": _pairing("celeba", "Mouth_Slightly_Open", "Black_Hair"),
    "horse or dog, sketch or painting": _styled("horse dog", "sketch art_painting"),
    "dog or elephant, photo or cartoon": _styled("dog elephant", "photo cartoon"),
}
# These keep the proportions that they were published with.
AS_PUBLISHED = {
    "Waterbirds": DESIGNED_ON["bird, background"],
    "CelebA, blond": _pairing("celeba", "Blond_Hair", "Male"),
}
PAIRINGS = DESIGNED_ON | UNSEEN | AS_PUBLISHED


def draw(pairing: Pairing, columns: Columns, agreement: float | None, seed: int) -> Draw:
    """At `agreement` 0 the cue says nothing of the class. None takes the training split whole."""
    labels, cue, rng = pairing.label(columns), pairing.cue(columns), np.random.default_rng(seed)
    classes, is_used = labels.max() + 1, (labels >= 0) & (cue >= 0)
    groups = np.where(is_used, labels * classes + cue, -1)
    split = columns.get("split", 2 * (np.arange(len(labels)) % 4 == 0))
    if seed >= FIRST_DEVELOPMENT_SEED:
        split = for_design(split, groups, rng)
    test = np.flatnonzero(is_used & (split == 2))
    if agreement is None:
        return Draw(np.flatnonzero(split == 0), test, labels, cue)

    train = []
    for label in range(classes):
        own = [
            np.flatnonzero((groups == label * classes + v) & (split < 2)) for v in range(classes)
        ]
        shares = np.full(classes, (1 - agreement) / (classes - 1) if agreement else 1 / classes)
        shares[label] = agreement or 1 / classes
        size = min(
            _MOST_PER_CLASS,
            *(len(rows) / share for rows, share in zip(own, shares, strict=True) if share),
        )
        train += [
            rng.permutation(rows)[: round(size * share)]
            for rows, share in zip(own, shares, strict=True)
        ]
    return Draw(np.sort(np.concatenate(train)), test, labels, cue)


def spoilt(labels: np.ndarray, share: float, rng: Generator) -> np.ndarray:
    """That share of the labels gets another class, at random."""
    wrong = rng.permutation(len(labels)) < round(share * len(labels))
    classes = labels.max() + 1
    return np.where(wrong, (labels + rng.integers(1, classes, len(labels))) % classes, labels)


def for_design(split: np.ndarray, groups: np.ndarray, rng: Generator) -> np.ndarray:
    """Drops the test split. Tests on the validation split, or else on a quarter of each group."""
    if (split == 1).any():
        return np.choose(split, [0, 2, 3])
    designed = np.where(split == 2, 3, 0)
    for group in np.unique(groups):
        rows = rng.permutation(np.flatnonzero((groups == group) & (split == 0)))
        designed[rows[: min(len(rows) // 4, _MOST_TESTED_PER_GROUP)]] = 2
    return designed
