"""Where a model that someone else trained goes wrong, from its predictions alone."""

import warnings

import numpy as np
from scipy.cluster.vq import kmeans2
from scipy.stats import beta

from ula_jax.shortcuts.evidence import LEAST_MEMBERS
from ula_jax.shortcuts.field import is_clear_drop

_PER_CLUSTER, _MOST_CLUSTERS, _MOST_CLASSES = 40, 8, 50
_LEAST_MISTAKES, _LEAST_EXCESS = 3, 0.1


def worst_slices(
    points: np.ndarray, labels: np.ndarray, against: np.ndarray, hits: np.ndarray
) -> list[np.ndarray]:
    """The rows of each cluster of alike examples with many mistakes, the surest to be bad first.

    A cluster has one class, and is wholly with the cue or `against` it.
    """
    found, mistakes = [], np.bincount(labels, ~hits)
    for label in np.argsort(-mistakes, kind="stable")[:_MOST_CLASSES]:
        for side in (against, ~against):
            rows = np.flatnonzero((labels == label) & side)
            if len(rows) >= LEAST_MEMBERS and mistakes[label] >= _LEAST_MISTAKES:
                found += [rows[part] for part in _clusters(points[rows])]
    bad = [
        rows
        for rows in found
        if len(rows) >= LEAST_MEMBERS
        and np.sum(~hits[rows]) >= _LEAST_MISTAKES
        and hits[rows].mean() < hits.mean()
    ]
    return sorted(bad, key=lambda rows: at_best(int(hits[rows].sum()), len(rows)))


def at_best(correct: int, count: int) -> float:
    """The highest accuracy that such a result leaves plausible."""
    return float(beta.ppf(0.975, correct + 0.5, count - correct + 0.5))


def leans_on_cue(
    hits: np.ndarray, unswayed_hits: np.ndarray, labels: np.ndarray, against: np.ndarray
) -> bool:
    """Whether a model loses clearly more where the cue is `against` the class than is natural.

    Such examples are often hard too. A model that ignores the cue shows how much that explains.
    """

    def promised(model: np.ndarray) -> float:
        sizes = np.bincount(labels[~against], minlength=labels.max() + 1)
        right = np.bincount(labels[~against], model[~against], len(sizes))
        return float(((right + model.mean()) / (sizes + 1))[labels[against]].mean())

    if min(against.sum(), (~against).sum()) < LEAST_MEMBERS:
        return False
    fair = promised(hits) - max(promised(unswayed_hits) - unswayed_hits[against].mean(), 0)
    found = float(hits[against].mean())
    is_clear = is_clear_drop(fair, int((~against).sum()), found, int(against.sum()))
    return is_clear and bool(fair - found >= _LEAST_EXCESS)


def _clusters(points: np.ndarray) -> list[np.ndarray]:
    count = int(np.clip(len(points) // _PER_CLUSTER, 1, _MOST_CLUSTERS))
    with warnings.catch_warnings(action="ignore"):  # Of clusters that end up empty.
        numbers = kmeans2(points.astype(np.float64), count, minit="points", seed=0)[1]
    return [np.flatnonzero(numbers == number) for number in range(count)]
