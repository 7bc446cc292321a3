"""Compares other data with the training data: by accuracy, and by looks."""

from collections.abc import Sequence

import numpy as np
from scipy.stats import hypergeom

from ula_jax.shortcuts.discriminants import discriminant, held_out, principal
from ula_jax.shortcuts.naming import FALSE_ALARM, Sample, Score, score_of

_LEAST_DROP, _LEAST_ERRORS = 0.05, 3.0  # Of accuracy, and in standard errors.
_LEAST_COLLAPSE = 0.2  # Of one class's accuracy.
_SHRINKAGE = 0.01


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


def has_collapsed(held_out: Sequence[int], here: Sequence[int], classes: int) -> bool:
    """Whether one of so many `classes` has lost much of its accuracy, by Fisher's test.

    Each side has a number right, and a count.

    >>> has_collapsed((120, 121), (0, 83), 3), has_collapsed((120, 121), (2, 3), 3)
    (True, False)
    """
    (before, known), (correct, count) = held_out, here
    chance = hypergeom.cdf(correct, known + count, before + correct, count)
    loss = before / max(known, 1) - correct / max(count, 1)
    return bool(count and loss >= _LEAST_COLLAPSE and chance * classes < FALSE_ALARM)


def looks_of(layers: Sequence[np.ndarray], count: int) -> np.ndarray:
    """[N, 2 · count] at most: a middle layer, for the scene, beside the last, for the object."""
    chosen = sorted({len(layers) // 2, len(layers) - 1})
    return np.hstack([principal(layers[at], count) for at in chosen])


def strangeness(points: np.ndarray, is_new: np.ndarray) -> tuple[np.ndarray, Score]:
    """How much each row looks like the new ones, held out, and how well that tells them apart."""
    targets, folds, _ = Sample.of(is_new)
    even = 1 / np.bincount(targets)[targets]
    margins = np.diff(held_out(discriminant(2, _SHRINKAGE), points, targets, even, folds))[:, 0]
    counts = (np.sum(each) for side in (is_new, ~is_new) for each in (side & (margins > 0), side))
    return margins, score_of(*counts)
