"""Tells inputs that are unlike all the training examples."""

from typing import NamedTuple, Self

import numpy as np

from ula_jax.shortcuts.heads import scaling_of

MOST_KNOWN, MARKED_SHARE = 2000, 0.01


class Familiar(NamedTuple):
    """An input is unfamiliar if it lies farther than `limit` from each of the `known` rows."""

    centre: np.ndarray  # [D]
    spread: np.ndarray  # [D]
    known: np.ndarray  # [M, D], standardised.
    limit: np.ndarray  # [1]

    @classmethod
    def of(cls, features: np.ndarray, units: np.ndarray) -> Self:
        """The limit is one that `MARKED_SHARE` of the examples pass, without their own unit."""
        rows = evenly(len(features))
        scaling, units = scaling_of(features), units[rows]
        known = (features[rows] - scaling.centre) / scaling.spread
        apart = np.where(units[:, None] == units, np.inf, _squared_distances(known, known))
        limit = np.quantile(apart.min(axis=1), 1 - MARKED_SHARE, method="higher")
        return cls(*scaling, known.astype(np.float32), np.array([limit], np.float32))

    def distances(self, features: np.ndarray) -> np.ndarray:
        """[N]. Above 1 is unfamiliar."""
        blocks = np.array_split(features, 1 + len(features) // MOST_KNOWN)
        points = ((block - self.centre) / self.spread for block in blocks)
        nearest = [_squared_distances(each, self.known).min(axis=1) for each in points]
        return np.concatenate(nearest) / max(float(self.limit[0]), 1e-3)


def evenly(count: int) -> np.ndarray:
    """The rows that are kept of so many."""
    return np.sort(np.random.default_rng(0).permutation(count)[:MOST_KNOWN])


def _squared_distances(points: np.ndarray, known: np.ndarray) -> np.ndarray:
    points, known = points.astype(float), known.astype(float)
    return np.square(points).sum(axis=1)[:, None] - 2 * points @ known.T + np.square(known).sum(1)
