"""Compares other data with the training data: by accuracy, by looks, and by the cue."""

from collections.abc import Sequence

import numpy as np

from ula_jax.shortcuts import rows
from ula_jax.shortcuts.heads import scaling_of
from ula_jax.shortcuts.naming import Sample, Score, score_of
from ula_jax.shortcuts.proxies import DIRECTIONS, discriminant, held_out_guesses, principal

_LEAST_DROP, _LEAST_ERRORS = 0.05, 3.0  # Of accuracy, and in standard errors.
_SHRINKAGE = 0.01
_MOST_FITTED = 5000


def expected_accuracy(known_hits: np.ndarray, known: np.ndarray, labels: np.ndarray) -> float:
    """What the hits among the `known` labels promise for examples with the mix of `labels`."""
    classes = max(known.max(), labels.max()) + 1
    hits, sizes = (np.bincount(known, weights, classes) for weights in (known_hits, None))
    return float(np.where(sizes, hits / np.maximum(sizes, 1), known_hits.mean())[labels].mean())


def is_clear_drop(expected: float, known: int, accuracy: float, count: int) -> bool:
    """Whether `accuracy` on `count` examples is well below what `known` others led one to expect.

    >>> is_clear_drop(0.976, 2000, 0.658, 200), is_clear_drop(0.95, 2000, 0.85, 20)
    (True, False)
    """
    # One more of each outcome keeps the spread above 0.
    pairs = [((share * n + 1) / (n + 2), n) for share, n in ((expected, known), (accuracy, count))]
    error = sum(share * (1 - share) / n for share, n in pairs) ** 0.5
    return bool(expected - accuracy >= max(_LEAST_DROP, _LEAST_ERRORS * error))


def looks_of(layers: Sequence[np.ndarray], count: int = DIRECTIONS) -> np.ndarray:
    """[N, 2 · count] at most: a middle layer, for the scene, beside the last, for the object."""
    chosen, rng = sorted({len(layers) // 2, len(layers) - 1}), np.random.default_rng(0)
    return np.hstack([principal(layers[at], scaling_of(layers[at]), count, rng) for at in chosen])


def strangeness(points: np.ndarray, is_new: np.ndarray) -> tuple[np.ndarray, Score]:
    """How much each row looks like the new ones, held out, and how well that tells them apart."""
    targets, folds, _ = Sample.of(is_new)
    even = 1 / np.bincount(targets)[targets]
    margins = np.diff(held_out_guesses(points, targets, even, folds, 2, _SHRINKAGE, 0))[:, 0]
    counts = (np.sum(each) for side in (is_new, ~is_new) for each in (side & (margins > 0), side))
    return margins, score_of(*counts)


def read_cue(known: np.ndarray, guesses: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The guess for each row of `other`, by a model of the `guesses` for the `known` rows."""
    step = 1 + len(known) // _MOST_FITTED
    joined, guesses = np.vstack([known[::step], other]), guesses[::step]
    points = principal(joined, scaling_of(joined), DIRECTIONS, np.random.default_rng(0))
    taught = points[: len(guesses)], guesses, 1 / np.bincount(guesses)[guesses]
    kernel, bias = discriminant(*taught, int(guesses.max()) + 1, _SHRINKAGE / 5, 0)
    return (points[len(guesses) :] @ kernel + bias).argmax(axis=1)


def copies_across(known: np.ndarray, other: np.ndarray) -> np.ndarray:
    """For each row of `other`, a `known` row that it is a copy or a near-copy of, or -1."""
    joined, rng = np.vstack([known, other]), np.random.default_rng(0)
    numbers = rows.copies(principal(joined, scaling_of(joined), DIRECTIONS, rng), rng)
    first = np.unique(numbers, return_index=True)[1][numbers[len(known) :]]
    return np.where(first < len(known), first, -1)


def nearest_others(features: np.ndarray, asked: np.ndarray) -> np.ndarray:
    """For each of the rows `asked`, the other row that lies closest."""
    norms, nearest = np.einsum("nd,nd->n", features, features), []
    for block in np.array_split(asked, 1 + len(asked) // 64):
        distances = norms - 2 * features[block] @ features.T
        distances[np.arange(len(block)), block] = np.inf
        nearest.append(distances.argmin(axis=1))
    return np.concatenate(nearest)
