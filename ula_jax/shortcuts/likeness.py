"""Tells a cue from a rare kind: with a cue, the classes differ in the same way at each value."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, triu

from ula_jax.shortcuts.discriminants import means_of

_SHRINKAGE, _MOST_PAIRS = 0.05, 500


class Likeness(NamedTuple):
    """`errors` says by how many standard errors the `cosine` is above 0."""

    cosine: float
    errors: float


def likeness_of(
    points: np.ndarray,
    logits: np.ndarray,
    labels: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
) -> Likeness:
    """Compares each two values, over the classes that have both. Noise adds to no length.

    What the proxy's `logits` tell of the `points` is left out, as it may only cut up one quantity.
    """
    logits = np.maximum(logits - logits.max(axis=1, keepdims=True), -1e3)
    logits -= logits.mean(axis=1, keepdims=True)
    logits -= logits.mean(axis=0)
    points = points - logits @ np.linalg.lstsq(logits, points, rcond=1e-4)[0]
    width = int(values.max()) + 1
    cells, cell_of = np.unique(labels.astype(np.int64) * width + values, return_inverse=True)
    means, sizes = means_of(points, cell_of, weights, len(cells))
    residuals = points - means[cell_of]
    scatter = np.float64((residuals.T * weights) @ residuals) / max(weights.sum(), 1e-9)
    spreads, axes = np.linalg.eigh(scatter)
    damped = spreads + (_SHRINKAGE * spreads.mean() or 1)
    means, noise = means @ axes / np.sqrt(damped), float(np.sum(spreads / damped))
    # The variance of each cell's mean, over that of one example.
    wobble = np.bincount(cell_of, np.square(weights)) / np.maximum(sizes, 1e-9) ** 2

    kept = np.flatnonzero(sizes >= 0.5)
    table = csr_array((kept + 1, np.divmod(cells[kept], width)), (labels.max() + 1, width))
    has = (table > 0).astype(np.int32)
    pairs, table = triu(has.T @ has, 1).tocoo(), table.toarray() - 1
    product, variance, squares = 0.0, 0.0, np.zeros(2)
    for at in np.argsort(-pairs.data, kind="stable")[:_MOST_PAIRS]:
        both = table[:, [pairs.row[at], pairs.col[at]]]
        both = both[both.min(axis=1) >= 0]  # [classes, 2] cells.
        trust = 1 / wobble[both].sum(axis=1)
        shares = trust / trust.sum()
        centred = means[both] - np.tensordot(shares, means[both], 1)
        lengths = np.square(centred).sum(axis=2)
        product += trust @ (centred[:, 0] * centred[:, 1]).sum(axis=1)
        squares += trust @ (lengths - noise * wobble[both] * (1 - shares[:, None]))
        variance += np.square(trust) @ (lengths * wobble[both][:, ::-1]).sum(axis=1)
    if not (variance and squares.min() > 0):
        return Likeness(0.0, 0.0)
    return Likeness(float(min(product / squares.prod() ** 0.5, 1)), float(product / variance**0.5))
