"""Makes a classifier's probabilities true to how often it is right."""

from typing import NamedTuple

import numpy as np
import scipy  # It loads `optimize` on first use, which a prediction does not wait for.
from scipy.special import log_softmax

_EVEN = 1.5  # The largest class over the smallest.
_MOST_CELLS = 1_000_000  # Examples times classes, for fitting a few numbers.


class Calibration(NamedTuple):
    """The probabilities are the softmax of `scale` · logits + `shifts`."""

    scale: float
    shifts: np.ndarray  # [K]


def calibration_for(logits: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> Calibration:
    """For the classes in the mix that the `labels` have. Even classes need no shifts."""
    sizes = np.bincount(labels, minlength=logits.shape[1]) + 1
    return calibration_of(logits, labels, weights, sizes.max() > _EVEN * sizes.min())


def calibration_of(
    logits: np.ndarray, labels: np.ndarray, weights: np.ndarray, has_shifts: bool
) -> Calibration:
    """By likelihood, from held-out `logits` [N, K]. The shifts restore the classes' own mix.

    As in Platt's method, one made-up example of each class keeps a perfect score from certainty.
    """
    classes, rows = logits.shape[1], slice(None, None, 1 + logits.size // _MOST_CELLS)
    centred = np.maximum(logits[rows] - logits[rows].max(axis=1, keepdims=True), -1e4)
    unit = float(np.median(np.ptp(centred, axis=1))) or 1.0
    centred, shares = np.float64(centred) / unit, weights[rows] / weights[rows].sum()
    doubt = 1 / (weights.sum() + 2)
    targets = np.full(centred.shape, doubt / (classes - 1))
    targets[np.arange(len(targets)), labels[rows]] = 1 - doubt

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        chances = log_softmax(values[0] * centred + values[1:], axis=1)
        pull = shares[:, None] * (np.exp(chances) - targets)
        return -shares @ (targets * chances).sum(axis=1), np.r_[np.vdot(pull, centred), pull.sum(0)]

    bounds = [(0.01, 200), *[(-20 * has_shifts, 20 * has_shifts)] * classes]
    first = np.r_[3.0, np.zeros(classes)]
    best = scipy.optimize.minimize(loss, first, jac=True, method="L-BFGS-B", bounds=bounds).x
    return Calibration(float(best[0] / unit), best[1:].astype(np.float32))
