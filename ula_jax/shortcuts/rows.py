"""Which rows count, and which belong together: outliers, copies, groups and folds."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

_FAR, _ABSURD = 20, 1000  # Times the usual distance from the centre.
_MOST_FAR_SHARE = 0.01  # More rows than that may carry a loud cue.
_BLOCK, _SEARCHES, _DIRECTIONS = 4096, 3, 64
_NEAR = 0.5  # Of the distance that one in a hundred unrelated rows has to its nearest.
_CROWD, _VERY_NEAR = 32, 0.25  # A neighbour's rank, and a share of that reach.
_MOST_COPIED_SHARE = 0.1  # A chain of more rows is a cluster, and no set of copies.


def outliers(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """[N]: rows so far from the rest that they are a fault, such as a code for missing values."""
    sample = features[:: 1 + len(features) // _BLOCK]
    centre = np.median(sample, axis=0)
    spread = np.quantile(np.abs(sample - centre), 0.9, axis=0)
    if not spread.any():
        return np.zeros(len(features), bool)
    spread = np.maximum(spread, np.median(spread[spread > 0]) / 4).astype(np.float64)
    blocks = np.array_split(features, 1 + len(features) // _BLOCK)
    distances = np.concatenate([np.linalg.norm((b - centre) / spread, axis=1) for b in blocks])
    usual = max(float(np.median(distances)), 1.0)
    are_few = np.sum(distances > _FAR * usual) <= max(3, _MOST_FAR_SHARE * len(features))
    far = distances > (_FAR if are_few else _ABSURD) * usual
    # A rare class may well lie far away, all of it.
    return far & (2 * np.bincount(labels, far) <= np.bincount(labels))[labels]


def copies(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """[N] numbers, equal for copies and near-copies. `points` has uncorrelated columns."""
    points = points[:, :_DIRECTIONS]
    distinct, identity = np.unique(points, axis=0, return_inverse=True)
    # Shuffling each column leaves rows that are as spread out, but related to no other.
    unrelated = rng.permuted(distinct[rng.permutation(len(distinct))[:_BLOCK]], axis=0)
    reach = _NEAR**2 * np.quantile(_squared_distances(unrelated).min(axis=1), 0.01)
    reach *= (len(unrelated) / len(distinct)) ** (2 / points.shape[1])  # More rows lie closer.
    searches = 1 if len(distinct) <= _BLOCK else _SEARCHES
    everything, links = np.arange(len(distinct)), []
    for block in (b for _ in range(searches) for b in _blocks(distinct, everything, rng)):
        near = coo_array(_near(_squared_distances(distinct[block]), reach))
        links.append(_chain(block, connected_components(near, directed=False)[1]))
    chained = _components(np.hstack(links), len(distinct))[identity]
    is_cluster = np.bincount(chained)[chained] > max(_MOST_COPIED_SHARE * len(points), 10)
    return np.unique(np.where(is_cluster, -1 - identity, chained), return_inverse=True)[1]


def joined(*partitions: np.ndarray) -> np.ndarray:
    """[N] numbers, which are equal for rows that any of the `partitions` puts together."""
    rows = np.arange(len(partitions[0]))
    return _components(np.hstack([_chain(rows, each) for each in partitions]), len(rows))


def folds_of(
    labels: np.ndarray, units: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """[N]. A unit stays in one fold. Each class is dealt out evenly, its largest units first."""
    _, first, unit_of, sizes = np.unique(units, True, True, True)
    order = np.lexsort((rng.random(len(first)), -sizes, labels[first]))
    folds = np.empty(len(first), np.int32)
    folds[order] = np.arange(len(first)) % count
    return folds[unit_of]


def _near(squares: np.ndarray, reach: float) -> np.ndarray:
    """Where rows crowd together, as alike images do, a copy has to stand out from the crowd too."""
    crowded = np.flatnonzero(squares.min(axis=1) < reach)
    rank, limits = min(_CROWD, len(squares) // 4), np.zeros(len(squares), np.float32)
    limits[crowded] = _NEAR**2 * np.partition(squares[crowded], rank, axis=1)[:, rank]
    limits = limits.clip(_VERY_NEAR**2 * reach, reach)
    return (squares < limits) & (squares < limits[:, None])


def _squared_distances(points: np.ndarray) -> np.ndarray:
    """Infinite from a row to itself."""
    norms, squares = np.square(points).sum(axis=1), points @ (-2 * points.T)
    squares += norms
    squares += norms[:, None]
    np.fill_diagonal(squares, np.inf)
    return squares


def _blocks(points: np.ndarray, rows: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Halves the rows along random directions, which seldom parts close ones."""
    if len(rows) <= _BLOCK:
        yield rows
        return
    along = points[rows] @ rng.standard_normal(points.shape[1], np.float32)
    for half in np.array_split(rows[np.argsort(along)], 2):
        yield from _blocks(points, half, rng)


def _chain(rows: np.ndarray, partition: np.ndarray) -> np.ndarray:
    """[2, N]: links from each row to the first of its part."""
    _, first, part_of = np.unique(partition, return_index=True, return_inverse=True)
    return np.stack([rows, rows[first[part_of]]])


def _components(links: np.ndarray, count: int) -> np.ndarray:
    graph = coo_array((np.ones(links.shape[1], bool), tuple(links)), (count, count))
    return connected_components(graph, directed=False)[1]
