"""Reads a cue apart from the class, in features that show both.

An example is taken to be its class's mean, plus that of its value of the cue, plus noise. The few
that contradict the cue tell the two apart.
"""

import numpy as np

from ula_jax.shortcuts.discriminants import Fit, Linear, means_of

_STARTS, _STEPS, _REFITS = 16, 12, 3
_FAR = 2.0  # Standard deviations.
_SHRINKAGE, _CLASS_WEIGHT = 0.01, 10


def blind_reader(classes: int, first: Fit) -> Fit:
    """Of the cue that the `first` proxy reads, with what that has learnt of the class taken out."""

    def fit(points: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> Linear:
        kernel, bias = first(points, labels, weights)
        values = (points @ kernel + bias).argmax(axis=1)
        return _blind(points, labels, values, classes)

    return fit


def bump_reader(points: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> Linear:
    """The same for a cue that is fainter than the difference of two classes.

    The examples of one class that contradict it lie off their class in some direction, and those
    of the other in just the opposite one. A rare kind lies off in a direction of its own.
    """
    return _blind(points, labels, labels ^ (_offsets(points, labels) > _FAR), 2)


def _blind(points: np.ndarray, labels: np.ndarray, values: np.ndarray, classes: int) -> Linear:
    own, ones = np.eye(classes, dtype=np.float32), np.ones(len(labels))
    for _ in range(_REFITS):
        design = np.hstack([own[labels], own[values]])
        # Where no example tells them apart, the cue is given all of the difference.
        ridge = np.diag(np.r_[np.ones(classes), np.full(classes, 1e-3)])
        effects = np.linalg.solve(design.T @ design + ridge, design.T @ points)
        whitening = _whitening(points - design @ effects.astype(np.float32))
        of_class, of_cue = np.split(effects @ whitening, 2)
        centre = means_of(points, labels, ones, classes)[0].mean(axis=0) @ whitening
        of_class, of_cue = of_class - of_class.mean(axis=0), of_cue - of_cue.mean(axis=0)
        # A class's own mean is then as good as noise.
        spread = np.eye(len(whitening)) + of_class.T @ of_class * _CLASS_WEIGHT
        kernel = np.linalg.solve(spread, of_cue.T)
        bias = -centre @ kernel - (of_cue * kernel.T).sum(axis=1) / 2
        kernel = whitening @ kernel
        values = (points @ kernel + bias + _FAR * own[labels]).argmax(axis=1)
    return kernel.astype(np.float32), bias.astype(np.float32)


def _offsets(points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """[N]: how far each example lies along the direction of the bumps, in standard deviations."""
    means = means_of(points, labels, np.ones(len(labels)), 2)[0]
    towards = (points - means[labels]) * np.float32(1 - 2 * labels[:, None])
    whitening = _whitening(towards).astype(np.float32)
    towards, gap = towards @ whitening, (means[1] - means[0]) @ whitening
    sides = [towards[labels == label] for label in (0, 1)]
    # It starts from the examples that lie nearest to the other class.
    directions = _unit(np.vstack([gap, *(s[np.argsort(-s @ gap)[:_STARTS]] for s in sides)]).T)
    for _ in range(_STEPS):
        first, second = (_unit(s.T @ np.clip(s @ directions - 1, 0, _FAR)) for s in sides)
        directions = _unit(first + second)
    return towards @ directions[:, np.argmax((first * second).sum(axis=0) * (gap @ directions))]


def _whitening(rows: np.ndarray) -> np.ndarray:
    scatter = (rows.T @ rows).astype(float) / len(rows)
    scatter += (_SHRINKAGE * scatter.diagonal().mean() or 1) * np.eye(len(scatter))
    return np.linalg.inv(np.linalg.cholesky(scatter)).T


def _unit(columns: np.ndarray) -> np.ndarray:
    return columns / np.maximum(np.linalg.norm(columns, axis=0), 1e-12)
