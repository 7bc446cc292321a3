"""Where a model that someone else trained goes wrong, from its predictions alone."""

import warnings

import numpy as np
from scipy.cluster.vq import kmeans2
from scipy.optimize import linear_sum_assignment
from scipy.stats import beta

from ula_jax.shortcuts.drift import is_clear_drop
from ula_jax.shortcuts.rules import LEAST_MEMBERS

_PER_CLUSTER, _MOST_CLUSTERS, _MOST_CLASSES = 40, 8, 50
_LEAST_MISTAKES, _LEAST_EXCESS, _LEAST_MATCHED = 3, 0.1, 0.7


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


def renumbering(predicted: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray | None:
    """[K]: the class that each predicted one stands for, if some are mostly taken for one other."""
    counts = np.bincount(predicted * classes + labels, minlength=classes**2).reshape(classes, -1)
    meant = linear_sum_assignment(counts + np.eye(classes) / 2, maximize=True)[1]
    moved = np.flatnonzero(meant != np.arange(classes))
    matched, total = counts[moved, meant[moved]].sum(), counts[moved].sum()
    is_clear = matched >= LEAST_MEMBERS and matched >= _LEAST_MATCHED * total
    return meant if is_clear else None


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
