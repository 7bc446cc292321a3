"""Simple models that read whatever is loudest in one view of the examples."""

import numpy as np
from scipy.sparse import csr_array

from ula_jax.shortcuts.heads import Scaling

_MOST_FITTED = 20_000
_SPARE_DIRECTIONS, _POWER_STEPS = 10, 2


def principal(
    view: np.ndarray, scaling: Scaling, count: int, rng: np.random.Generator
) -> np.ndarray:
    """[N, count]: the rows along their loudest directions, in a view whose variance is 1 in all."""
    sample = (view[:: 1 + len(view) // _MOST_FITTED] - scaling.centre) / scaling.spread
    width = view.shape[1]
    basis = rng.standard_normal((width, min(width, count + _SPARE_DIRECTIONS)), np.float32)
    for _ in range(_POWER_STEPS):
        basis = np.linalg.qr(sample.T @ (sample @ basis))[0]
    along = sample @ basis
    basis = basis @ np.linalg.eigh(along.T @ along)[1][:, ::-1][:, :count] / np.float32(width**0.5)
    blocks = np.array_split(view, 1 + len(view) // 4096)
    return np.vstack([(block - scaling.centre) / scaling.spread @ basis for block in blocks])


def discriminant(
    points: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
    width: int,
    shrinkage: float,
    rounds: int,
) -> tuple[np.ndarray, np.ndarray]:
    """The kernel and the bias of a linear discriminant among `width` values.

    With `rounds`, it is fitted again so often to its own guesses. It then drifts from the labels to
    the clusters that lie nearest to them, which follow the cue if there is one.
    """
    weights = (weights / weights.sum()).astype(np.float32)
    scatter = (points.T * weights) @ points + shrinkage * np.eye(points.shape[1], dtype=np.float32)
    for _ in range(1 + rounds):
        members = csr_array((weights, (values, np.arange(len(values)))), (width, len(values)))
        sizes = members.sum(axis=1)
        means = members @ points / np.maximum(sizes, 1e-12)[:, None]
        kernel = np.linalg.solve(scatter - (means.T * sizes) @ means, means.T)
        # A value that has lost its members stays out of reach.
        bias = np.where(sizes > 0, -(means * kernel.T).sum(axis=1) / 2, -1e4).astype(np.float32)
        values = (points @ kernel + bias).argmax(axis=1)
    return kernel, bias


def held_out_guesses(
    points: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
    folds: np.ndarray,
    width: int,
    shrinkage: float,
    rounds: int,
) -> np.ndarray:
    """[N, width] logits, each from a discriminant that lacked its fold. Weight 0 teaches nothing."""
    logits = np.zeros((len(points), width), np.float32)
    for fold in np.unique(folds):
        if len(taught := np.flatnonzero((folds != fold) & (weights > 0))):
            taught = taught[:: 1 + len(taught) // _MOST_FITTED]
            given = points[taught], values[taught], weights[taught]
            kernel, bias = discriminant(*given, width, shrinkage, rounds)
            logits[folds == fold] = points[folds == fold] @ kernel + bias
    return logits
