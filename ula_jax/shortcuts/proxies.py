"""Simple models that read whatever is loudest in one view of the examples."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ula_jax.shortcuts.heads import Scaling, scaling_of
from ula_jax.shortcuts.rows import folds_of

_MOST_FITTED = 20_000
DIRECTIONS, _MOST_DIRECTIONS, _EXAMPLES_PER_DIRECTION = 64, 256, 20
_SPARE_DIRECTIONS, _POWER_STEPS = 10, 2
_SHRINKAGE, _ROUNDS = 0.002, 8  # For `DIRECTIONS`; with more, each direction is fainter.


class Fit(NamedTuple):
    """A proxy to try. It counts only if `least_conflicts` of the examples contradict its cue."""

    shrinkage: float
    rounds: int
    least_conflicts: float = 0.0


_OF_LOUD_CLUSTERS = Fit(0.03, 6)
# In the last layer, the loudest clusters are mostly kinds of a class, or alike classes together.
# One that runs right through two classes, as gender does through hair colours, is a cue.
_OF_BROAD_CLUSTERS = Fit(0.03, 10, least_conflicts=0.15)


class View(NamedTuple):
    """A layer's principal components, and the proxies to try on them."""

    layer: int
    points: np.ndarray
    fits: list[Fit]


def views_of(layers: Sequence[np.ndarray], classes: int, rng: np.random.Generator) -> list[View]:
    """One for each layer, and then a second of the last, whose features keep their own scales.

    A cue is often the loudest thing in the features, which scaling each of them would hide.
    """
    count = int(np.clip(len(layers[0]) // _EXAMPLES_PER_DIRECTION, DIRECTIONS, _MOST_DIRECTIONS))
    of_labels, of_clusters = (
        Fit(_SHRINKAGE * DIRECTIONS / count, rounds) for rounds in (0, _ROUNDS)
    )
    count, last, views = max(count, 3 * classes // 2), len(layers) - 1, []
    for layer, rows in enumerate(layers):
        loudest = (
            [_OF_BROAD_CLUSTERS] * (classes == 2)
            if layer == last
            else [_OF_LOUD_CLUSTERS] * (layer < 2)
        )
        fits = [of_labels, of_clusters, *loudest]
        views.append(View(layer, principal(rows, scaling_of(rows), count, rng), fits))
    loud = principal(layers[-1], scaling_of(layers[-1], each=False), DIRECTIONS, rng)
    return [*views, View(last, loud, [Fit(_SHRINKAGE, _ROUNDS)])]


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

    It is fitted again to its own guesses, `rounds` times. That moves it from the labels to the
    clusters that lie nearest to them, which follow the cue if there is one.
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
        values, before = (points @ kernel + bias).argmax(axis=1), values
        if np.array_equal(values, before):
            break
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
    """[N, width] logits, each from a discriminant that lacked its fold."""
    logits = np.zeros((len(points), width), np.float32)
    for fold in np.unique(folds):
        if len(taught := np.flatnonzero((folds != fold) & (weights > 0))):
            taught = taught[:: 1 + len(taught) // _MOST_FITTED]
            given = points[taught], values[taught], weights[taught]
            kernel, bias = discriminant(*given, width, shrinkage, rounds)
            logits[folds == fold] = points[folds == fold] @ kernel + bias
    return logits


def plain_guesses(view: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """[N, K] held-out logits of a class-balanced discriminant on the view's loudest directions."""
    points, even = (
        principal(view, scaling_of(view), DIRECTIONS, rng),
        1 / np.bincount(labels)[labels],
    )
    folds = folds_of(labels, np.arange(len(labels)), 6, rng)
    return held_out_guesses(points, labels, even, folds, int(labels.max()) + 1, 0.03, 0)
