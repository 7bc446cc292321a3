"""Finds a fixed region of the images, away from their centre, that tells a class by itself."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from ula_jax.shortcuts.naming import Sample, score_of

GRID, MEASURES = 12, 5
Box = tuple[float, float, float, float]  # Left, top, right and bottom, as fractions.
_CENTRE = slice(GRID // 3, GRID - GRID // 3)  # Where the subject may always be.
_LEAST_ACCURACY, _LEAST_RISE, _EDGE_RISE = 0.8, 0.15, 0.35  # The last is a share of the rise.
_MOST_CLASSES, _GRAIN = 50, 1.0  # The second is in shades, of 255.


class Telling(NamedTuple):
    """The `boxes` tell the class `label` from the rest. Both sides count equally in `accuracy`."""

    label: int
    accuracy: float
    boxes: list[Box]


def tile_measures(images: np.ndarray) -> np.ndarray:
    """[N, GRID, GRID, MEASURES]: each tile's colour, its contrast, and its fine detail."""
    pixels = images.astype(np.float32)
    light = pixels.mean(axis=3, keepdims=True)
    detail = sum(np.abs(np.gradient(light, axis=axis)) for axis in (1, 2))
    means = np.concatenate([pixels, np.square(light), detail], axis=3)
    for axis in (1, 2):
        edges = np.arange(GRID + 1) * means.shape[axis] // GRID
        sizes = np.maximum(np.diff(edges), 1).reshape(-1, *[1] * (3 - axis))
        means = np.add.reduceat(means, edges[:-1], axis) / sizes
    means[..., 3] = np.sqrt(np.maximum(means[..., 3] - np.square(means[..., :3].mean(axis=3)), 0))
    return means


def telling_region(measures: np.ndarray, sample: Sample) -> Telling | None:
    """The best. A colour that all the tiles show belongs to no region, and so does not count."""
    tiles, found = np.float64(measures).reshape(len(measures), -1, MEASURES).swapaxes(0, 1), []
    sizes = np.bincount(sample.targets)
    labels = np.argsort(sizes, kind="stable")[-_MOST_CLASSES:] if len(sizes) > 2 else [0]
    for label in map(int, labels):
        inside = sample.targets == label
        says = _held_out(tiles, inside, sample.folds % 2)
        ours, theirs = sample.weights * inside, sample.weights * ~inside
        score = score_of(says @ ours, ours.sum(), says @ theirs, theirs.sum())
        accuracies = score.accuracy.reshape(GRID, GRID)
        best, usual = accuracies.max(), accuracies[_CENTRE, _CENTRE].max()
        # It has to be clearly better than the centre, or to make hardly any of its mistakes.
        is_local = best - usual > np.clip(0.75 * (1 - usual), _LEAST_RISE / 3, _LEAST_RISE)
        if is_local and score.passes(_LEAST_ACCURACY, GRID**2 * len(labels)).any():
            boxes = _boxes(accuracies > usual + _EDGE_RISE * (best - usual))
            is_plainer = len(sizes) == 2 and _is_plainer(tiles[accuracies.argmax()], ~inside)
            found.append(Telling(label + is_plainer, float(best), boxes))
    return max(found, key=lambda each: each.accuracy, default=None)


def _held_out(tiles: np.ndarray, inside: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """[tiles, N]: whether a Gaussian for each side puts an example `inside`.

    Each has a spread of its own, since a mark is known by always being the same.
    """
    says = np.zeros(tiles.shape[:2], bool)
    for is_out in (folds == 0, folds == 1):
        sides = [tiles[:, side & ~is_out] for side in (inside, ~inside)]
        if min(side.shape[1] for side in sides) > MEASURES:
            ours, theirs = (_log_density(side, tiles[:, is_out]) for side in sides)
            says[:, is_out] = ours > theirs
    return says


def _log_density(taught: np.ndarray, asked: np.ndarray) -> np.ndarray:
    mean = taught.mean(axis=1, keepdims=True)
    scatter = (taught - mean).swapaxes(1, 2) @ (taught - mean) / taught.shape[1]
    scatter += _GRAIN**2 * np.eye(MEASURES)
    squares = ((asked - mean) @ np.linalg.inv(scatter) * (asked - mean)).sum(axis=2)
    return -squares - np.linalg.slogdet(scatter)[1][:, None]


def _is_plainer(tile: np.ndarray, side: np.ndarray) -> bool:
    """Of two classes, the mark is on the one whose tile varies less."""
    return bool(tile[side].var(axis=0).sum() < tile[~side].var(axis=0).sum())


def _boxes(tells: np.ndarray) -> list[Box]:
    """One around each patch of tiles, or one along each edge for a frame."""
    spans = [
        (a.start, b.start, a.stop, b.stop) for b, a in ndimage.find_objects(ndimage.label(tells)[0])
    ]
    if any(max(span[:2]) < _CENTRE.stop and min(span[2:]) > _CENTRE.start for span in spans):
        rows, columns = np.nonzero(tells)
        gaps = np.array([columns, rows, GRID - 1 - columns, GRID - 1 - rows])
        left, top, right, bottom = (
            1 + gaps[edge, gaps.argmin(axis=0) == edge].max(initial=-1) for edge in range(4)
        )
        spans = [(0, 0, left, GRID), (0, 0, GRID, top)]
        spans += [(GRID - right, 0, GRID, GRID), (0, GRID - bottom, GRID, GRID)]
    # A sliver of a mark may reach into the next tile.
    margins = np.array([-1, -1, 1, 1]) / 4
    boxes = (np.clip((s + margins) / GRID, 0, 1) for s in spans if s[0] < s[2] and s[1] < s[3])
    return [tuple(box.round(2).tolist()) for box in boxes]
