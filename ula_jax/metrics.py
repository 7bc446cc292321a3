"""Scores of a classifier's probabilities. Each takes [B, N] `draws`, and gives a figure for each.

A draw says how many times each example counts, so a bootstrap is one call.
"""

import numpy as np

_BINS = 10


def ranking(scores: np.ndarray, is_positive: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """[2, B]: the area under the ROC curve, and the average precision. NaN without both sides."""
    order = np.argsort(-scores, kind="stable")
    ties = np.flatnonzero(np.diff(scores[order], prepend=np.inf))
    hits, alarms = (
        np.add.reduceat((draws * side)[:, order], ties, axis=1)
        for side in (is_positive, ~is_positive)
    )
    found, raised = hits.cumsum(axis=1), alarms.cumsum(axis=1)
    positives = np.where(found[:, -1] * raised[:, -1] > 0, found[:, -1], np.nan)
    area = (alarms * (found - hits / 2)).sum(axis=1) / (positives * raised[:, -1])
    return np.stack([area, (hits * found / np.maximum(found + raised, 1)).sum(axis=1) / positives])


def calibration_error(chances: np.ndarray, labels: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """[B]: how far the highest probability is from how often its class is right, in ten ranges."""
    highest, is_right = chances.max(axis=1), chances.argmax(axis=1) == labels
    bins = np.minimum((_BINS * highest).astype(int), _BINS - 1)
    gaps = draws @ ((highest - is_right)[:, None] * np.eye(_BINS)[bins])
    return np.abs(gaps).sum(axis=1) / draws.sum(axis=1)


def shares(hits: np.ndarray, cells: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """[cells that occur, B]: the share of `hits` in each. NaN where a draw has none of a cell."""
    order = np.argsort(cells, kind="stable")
    starts = np.unique(cells[order], return_index=True)[1]
    right, sizes = (np.add.reduceat(each[:, order], starts, 1) for each in (draws * hits, draws))
    return (right / np.where(sizes > 0, sizes, np.nan)).T
