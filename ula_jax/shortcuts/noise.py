"""Tells wrong labels from examples that contradict a cue, by a model of how labels go wrong.

A label is right with the chance 1 - rate, and otherwise any other class. A wrong one contradicts
both the cue and a head that ignores it. A right one that contradicts the cue has the head on
its side.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy  # It loads `optimize` on first use, which a prediction does not wait for.
from scipy.special import expit, log_softmax, softmax

_MOST_CELLS = 400_000  # Examples times classes, for fitting a few numbers.
_MOST_RATE = 0.35  # Above it, a task that is merely hard would pass for a mislabelled one.
_FIRST_RATE = 0.03
LEAST_RATE = 0.01  # Below it, the doubted examples are more often hard ones than mislabelled.


class Noise(NamedTuple):
    rate: float
    doubt: np.ndarray  # [N]: the chance that the label is wrong.
    likelier: np.ndarray  # [N]: the likeliest class, given the label too.

    @classmethod
    def none(cls, labels: np.ndarray) -> "Noise":
        return cls(0.0, np.zeros(len(labels), np.float32), labels)


def calibrated(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """A strong penalty flattens the logits. This restores a scale that reads as probability."""
    rows = np.arange(0, len(labels), 1 + logits.size // _MOST_CELLS)

    def loss(log_scale: float) -> float:
        chances = log_softmax(logits[rows] * np.exp(log_scale), axis=1)
        return -chances[np.arange(len(rows)), labels[rows]].mean()

    best = scipy.optimize.minimize_scalar(
        loss, bounds=(-4, 4), method="bounded", options={"xatol": 0.02}
    )
    return logits * np.float32(np.exp(best.x))


def estimate(
    logits: np.ndarray,
    offsets: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    least_gain: float = 0.0,
) -> Noise:
    """From a head's held-out `logits`, and the `offsets` [N, K] that say what the cue suggests.

    The rate, a scale for each of the two, and a shift for each class are fitted by likelihood. No
    label is doubted unless that adds `least_gain` to the log-likelihood.
    """
    classes, rows = logits.shape[1], slice(None, None, 1 + logits.size // _MOST_CELLS)
    terms = np.stack([logits, offsets]).astype(np.float32)
    terms -= terms.mean(axis=2, keepdims=True)
    share = weights[rows] / weights[rows].sum()

    def chances(values: np.ndarray, rows: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Of each true class before and after the label is seen, and of that label."""
        rate, scales, shifts = _MOST_RATE * expit(values[0]), values[1:3], values[3:]
        before = softmax(np.tensordot(scales.astype("f4"), terms[:, rows], 1) + shifts, axis=1)
        after, own = before * (rate / (classes - 1)), (np.arange(len(before)), labels[rows])
        after[own] = before[own] * (1 - rate)
        seen = after.sum(axis=1)
        return before, after / seen[:, None], seen

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        before, after, seen = chances(values, rows)
        rate, doubt = _MOST_RATE * expit(values[0]), 1 - after[np.arange(len(after)), labels[rows]]
        pull = share[:, None] * (before - after)
        by_rate = (rate - share @ doubt) * (1 - rate / _MOST_RATE) / (1 - rate)
        return -share @ np.log(seen), np.r_[
            by_rate, np.tensordot(terms[:, rows], pull), pull.sum(0)
        ]

    first = np.r_[np.log(_FIRST_RATE / (_MOST_RATE - _FIRST_RATE)), 1.5, 1.0, np.zeros(classes)]

    def fitted(most_log_odds: float) -> Any:
        bounds = [(-8, most_log_odds), (0, 20), (0, 3), *[(-5, 5)] * classes]
        return scipy.optimize.minimize(
            loss, first, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxiter": 40}
        )

    best = fitted(8)
    if least_gain and (fitted(-8).fun - best.fun) * weights.sum() < least_gain:
        return Noise.none(labels)
    after = chances(best.x, slice(None))[1]
    doubt = (1 - after[np.arange(len(after)), labels]).astype(np.float32)
    return Noise(
        float(np.average(doubt, weights=weights)), doubt, after.argmax(axis=1).astype(np.int32)
    )
