"""Linear discriminants on a view's principal components. They are cheap enough to try by dozens."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ula_jax.shortcuts.heads import scaling_of
from ula_jax.shortcuts.rows import folds_of
from ula_jax.shortcuts.rules import RULES

_MOST_FITTED, _BLOCK, _FEW_VALUES = 20_000, 4096, 16
_SPARE_DIRECTIONS, _POWER_STEPS = 10, 2  # As Halko et al. (2011) advise.
LIGHT_SHRINKAGE = 0.002  # For reading known values as well as a view allows.
Linear = tuple[np.ndarray, np.ndarray]  # A kernel and a bias.
Fit = Callable[[np.ndarray, np.ndarray, np.ndarray], Linear]  # Of points, values and weights.


class Projection(NamedTuple):
    """Takes a view to its loudest directions, on a scale at which all of it has a variance of 1."""

    centre: np.ndarray  # [D]
    basis: np.ndarray  # [D, directions]

    def __call__(self, view: np.ndarray) -> np.ndarray:
        blocks = np.array_split(view, 1 + len(view) // _BLOCK)
        return np.vstack([(block - self.centre) @ self.basis for block in blocks])

    def before(self, kernel: np.ndarray, bias: np.ndarray) -> Linear:
        """The same model, for the view itself."""
        whole = self.basis @ kernel
        return whole.astype(np.float32), (bias - self.centre @ whole).astype(np.float32)


def projection_of(
    view: np.ndarray, count: int = RULES.least_directions, *, each: bool = True
) -> Projection:
    """With `each`, every feature is first given the same spread."""
    (centre, spread), width = scaling_of(view, each=each), view.shape[1]
    sample = (view[:: 1 + len(view) // _MOST_FITTED] - centre) / spread
    shape = width, min(width, count + _SPARE_DIRECTIONS)
    basis = np.random.default_rng(0).standard_normal(shape, np.float32)
    for _ in range(_POWER_STEPS):
        basis = np.linalg.qr(sample.T @ (sample @ basis))[0]
    along = sample @ basis
    basis = basis @ np.linalg.eigh(along.T @ along)[1][:, ::-1][:, :count]
    return Projection(centre, basis / (spread[:, None] * np.float32(width**0.5)))


def principal(view: np.ndarray, count: int = RULES.least_directions) -> np.ndarray:
    return projection_of(view, count)(view)


def quietness_of(points: np.ndarray) -> np.ndarray:
    """[N, 1]: the usual squared length of a row, over its own."""
    loudness = np.square(points).sum(axis=1, keepdims=True) + 1e-12
    return np.median(loudness) / loudness


def means_of(
    points: np.ndarray, values: np.ndarray, weights: np.ndarray, width: int
) -> tuple[np.ndarray, np.ndarray]:
    """[width, D]: each value's mean. And [width]: its weight."""
    where = values, np.arange(len(values))
    if width <= _FEW_VALUES:  # A sparse array takes longer to build than to multiply.
        members: Any = np.zeros((width, len(values)), np.float32)
        members[where] = weights
    else:
        members = csr_array((weights.astype(np.float32), where), (width, len(values)))
    sizes = members.sum(axis=1)
    return members @ points / np.maximum(sizes, 1e-12)[:, None], sizes


def discriminant(width: int, shrinkage: float, rounds: int = 0) -> Fit:
    """Among `width` values. A high `shrinkage` makes it heed only the loudest directions.

    It is fitted again to its own guesses, `rounds` times. That moves it from the labels to the
    clusters that lie nearest to them, which follow the cue if there is one.
    """

    def fit(points: np.ndarray, values: np.ndarray, weights: np.ndarray) -> Linear:
        weights = (weights / weights.sum()).astype(np.float32)
        scatter = (points.T * weights) @ points + shrinkage * np.eye(points.shape[1], dtype="f4")
        for _ in range(1 + rounds):
            means, sizes = means_of(points, values, weights, width)
            kernel = np.linalg.solve(scatter - (means.T * sizes) @ means, means.T)
            # A value that has lost its members stays out of reach.
            bias = np.where(sizes > 0, -(means * kernel.T).sum(axis=1) / 2, -1e4).astype("f4")
            values, before = (points @ kernel + bias).argmax(axis=1), values
            if np.array_equal(values, before):
                break
        return kernel, bias

    return fit


def fitted(fit: Fit, points: np.ndarray, values: np.ndarray, weights: np.ndarray) -> Linear:
    """On as many of the rows with a weight as it takes."""
    taught = np.flatnonzero(weights > 0)
    taught = taught[:: 1 + len(taught) // _MOST_FITTED]
    return fit(points[taught], values[taught], weights[taught])


def held_out(
    fit: Fit, points: np.ndarray, values: np.ndarray, weights: np.ndarray, folds: np.ndarray
) -> np.ndarray:
    """[N, width] logits, each from a fit that lacked its fold."""
    parts = []
    for fold in np.unique(folds):
        is_out = folds == fold
        others = weights * ~is_out if weights[~is_out].any() else weights
        kernel, bias = fitted(fit, points, values, others)
        parts.append(points[is_out] @ kernel + bias)
    return np.vstack(parts, dtype=np.float32)[np.argsort(np.argsort(folds, kind="stable"))]


def plain_guesses(view: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """[N, K] held-out logits of a class-balanced discriminant on the view's loudest directions."""
    fit = discriminant(int(labels.max()) + 1, RULES.shrinkage)
    folds = folds_of(labels, np.arange(len(labels)), 6, rng)
    return held_out(fit, principal(view), labels, 1 / np.bincount(labels)[labels], folds)
