"""Tells wrong labels from rare examples, by a model of how labels go wrong.

A label is right with the chance 1 - rate, and otherwise any other class. A wrong one has
everything against it: the cue, a head that ignores the cue, and the labels of its neighbours.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy  # It loads `optimize` on first use, which a prediction does not wait for.
from scipy.special import expit, softmax

_MOST_CELLS = 400_000  # Examples times classes, for fitting a few numbers.
_MOST_RATE = 0.35  # Above it, a task that is merely hard would pass for a mislabelled one.
_MOST_NEIGHBOURED, _BLOCK = 6000, 1024


class Noise(NamedTuple):
    rate: float
    doubt: np.ndarray  # [N]: the chance that the label is wrong.
    likelier: np.ndarray  # [N]: the likeliest class, given the label too.

    @classmethod
    def none(cls, labels: np.ndarray) -> "Noise":
        return cls(0.0, np.zeros(len(labels), np.float32), labels)


class Estimate(NamedTuple):
    """`blind` [N, K] has the logits of the true class, less all that the cue says of it.

    `gain` works out what wrong labels add to the log-likelihood.
    """

    noise: Noise
    blind: np.ndarray
    gain: Callable[[], float]

    def sparing(self, labels: np.ndarray, least_odds: float) -> Noise:
        """No label is given up for being rare alone: `blind` has to be against it too."""
        against = self.blind.max(axis=1) - self.blind[np.arange(len(labels)), labels]
        is_spared, (rate, doubt, likelier) = against < np.log(least_odds), self.noise
        doubt = np.where(is_spared, np.minimum(doubt, 0.5), doubt)
        return Noise(rate, doubt, np.where(is_spared, labels, likelier).astype(np.int32))


def estimate(
    opinions: Sequence[np.ndarray], offsets: np.ndarray, labels: np.ndarray, weights: np.ndarray
) -> Estimate:
    """From some `opinions`, which are held-out logits, and the `offsets` that the cue suggests.

    The rate, a scale for each of those [N, K], and a shift for each class are fitted by likelihood.
    """
    classes, rows = offsets.shape[1], slice(None, None, 1 + offsets.size // _MOST_CELLS)
    terms = np.stack([offsets, *opinions], dtype=np.float32)
    terms -= terms.mean(axis=2, keepdims=True)
    share, count = weights[rows] / weights[rows].sum(), len(terms)

    def chances(values: np.ndarray, rows: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Of each true class before and after the label is seen, and of that label."""
        _, scales, shifts = np.split(values.astype("f4"), [1, 1 + count])
        rate = _MOST_RATE * expit(values[0])
        before = softmax(np.tensordot(scales, terms[:, rows], 1) + shifts, axis=1).astype(float)
        after, own = before * (rate / (classes - 1)), (np.arange(len(before)), labels[rows])
        after[own] = before[own] * (1 - rate)
        seen = after.sum(axis=1)
        return before, after / seen[:, None], seen

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        before, after, seen = chances(values, rows)
        rate, doubt = _MOST_RATE * expit(values[0]), 1 - after[np.arange(len(after)), labels[rows]]
        pull = share[:, None] * (before - after)
        by_rate = (rate - share @ doubt) * (1 - rate / _MOST_RATE) / (1 - rate)
        by_scales = np.tensordot(terms[:, rows], pull.astype("f4"))
        return -share @ np.log(seen), np.r_[by_rate, by_scales, pull.sum(0)]

    def fitted(most_log_odds: float) -> Any:
        first = np.r_[min(-2, most_log_odds), 1, np.full(count - 1, 1 / (count - 1)), [0] * classes]
        bounds = [(-8, most_log_odds), *[(0, 20)] * count, *[(-5, 5)] * classes]
        return scipy.optimize.minimize(
            loss, first, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxiter": 60}
        )

    best = fitted(8)
    before, after, _ = chances(best.x, slice(None))
    doubt = (1 - after[np.arange(len(labels)), labels]).astype(np.float32)
    rate = float(np.average(doubt, weights=weights))
    return Estimate(
        Noise(rate, doubt, after.argmax(axis=1).astype(np.int32)),
        (np.log(before + 1e-30) - offsets).astype(np.float32),
        lambda: float((fitted(-8).fun - best.fun) * weights.sum()),
    )


def neighbours_votes(
    points: np.ndarray, labels: np.ndarray, units: np.ndarray, classes: int, count: int
) -> np.ndarray:
    """[N, K] logits from the labels of the nearest examples of other units, by their angle."""
    points = points / np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-12)
    known = np.arange(0, len(points), 1 + len(points) // _MOST_NEIGHBOURED)
    count, votes = min(count, len(known) - 1), np.zeros((len(points), classes), np.float32)
    for rows in np.array_split(np.arange(len(points)), 1 + len(points) // _BLOCK):
        apart = np.where(units[rows, None] == units[known], np.inf, -points[rows] @ points[known].T)
        nearest = known[np.argpartition(apart, count, axis=1)[:, :count]]
        np.add.at(votes, (rows[:, None], labels[nearest]), 1)
    return np.log(votes + 1 / classes)
