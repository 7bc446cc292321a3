"""Which examples are copies of each other, and which show the same object or scene.

Images go by their sketches alone: rough outlines propose pairs, which are then laid over each other
and compared in detail. A sketch is 32 rows of grey, and one of colours.
"""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.fft import dct
from scipy.ndimage import gaussian_filter1d
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ula_jax.shortcuts import rows
from ula_jax.shortcuts.discriminants import principal

_SIDE, _COLOUR_SIDE, _TURNS = 32, 4, 8
# A cut is a start and an end, as shares of a side. A box is a cut down and a cut across.
_CUTS = np.array([(start, 10 - end) for start in range(4) for end in range(4 - start)], "f4") / 10
_BOXES = np.array([(down, across) for down in _CUTS for across in _CUTS])
_WAVES, _NEAREST, _LARGEST_CELL = 7, 4, 8192  # Of the search by outlines.
_BLOCK, _SUBPIXELS, _STEPS = 128, 32, 3
# Correlations that save work. An image has eight candidates at most, and the bar rises after four.
_ALIKE_IN_OUTLINE, _ALIKE_AT_HALF_SIZE = (0.75,) * 4 + (0.85,) * 4, 0.9
_LEAST_EVIDENCE = 55  # About one handwritten digit in a thousand reaches it with another.
_MOST_LOCAL_MISMATCH, _MOST_TINT = 0.3, 8  # Beyond either, it is another shot and no copy.
_CROWD, _CROWD_SHARE, _FEW = 512, 0.05, 10


class Looks(NamedTuple):
    """[N, D] last-layer features, and the images' sketches. Only embeddings go by features."""

    features: np.ndarray | None
    sketches: np.ndarray | None = None


class Alike(NamedTuple):
    """[N] numbers from 0. `groups` are equal for pictures of one object or scene, as for copies."""

    copies: np.ndarray
    groups: np.ndarray


def copies_among(looks: Looks) -> np.ndarray:
    """[N] numbers from 0, equal for copies."""
    if looks.sketches is not None:
        return alike(looks.sketches).copies
    assert looks.features is not None
    if (looks.features == looks.features[:1]).all():
        return np.zeros(len(looks.features), int)
    return rows.copies(principal(looks.features), np.random.default_rng(0))


def copies_across(known: Looks, other: Looks) -> np.ndarray:
    """For each row of `other`, a `known` row that it is a copy of, or -1."""
    pairs = zip(known, other, strict=True)
    both = Looks(*(None if a is None or b is None else np.concatenate([a, b]) for a, b in pairs))
    numbers, count = copies_among(both), _count(known)
    first = np.unique(numbers, return_index=True)[1][numbers[count:]]
    return np.where(first < count, first, -1)


def _count(looks: Looks) -> int:
    return next(len(each) for each in looks if each is not None)


def alike(sketches: np.ndarray) -> Alike:
    flat = np.ascontiguousarray(sketches).reshape(len(sketches), (_SIDE + 1) * _SIDE)
    _, first, identity = np.unique(flat.view(f"V{flat.shape[1]}")[:, 0], True, True)
    if len(first) < 2:
        return Alike(identity, identity)
    distinct = sketches[first]
    crowd = _unit(_detail(_grey(distinct[:: 1 + len(distinct) // _CROWD]), _SIDE))
    links = np.hstack([_confirmed(distinct, crowd, *each) for each in _candidates(distinct)])
    numbers = _chained(links[:2, links[2] == 1], len(first), np.arange(len(first)))
    return Alike(numbers[identity], _chained(links[:2], len(first), numbers)[identity])


def _chained(links: np.ndarray, count: int, otherwise: np.ndarray) -> np.ndarray:
    """A chain through much of the data is a kind of picture, and its rows stay as `otherwise`."""
    graph = coo_array((np.ones(links.shape[1], bool), tuple(links)), (count, count))
    chains = connected_components(graph, directed=False)[1]
    is_kind = np.bincount(chains)[chains] > max(2 * _CROWD_SHARE * count, _FEW)
    return np.unique(np.where(is_kind, -1 - otherwise, chains), return_inverse=True)[1]


def _candidates(sketches: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
    """Blocks of wholes, parts, turns and boxes. The turned part resembles the whole's box."""
    blocks = _blocks(np.arange(_TURNS * len(sketches)))
    turned = (_turned(_grey(sketches[block // _TURNS]), block % _TURNS) for block in blocks)
    entries = np.concatenate([_outlines(images, _CUTS[:1]) for images in turned])
    # An outline is compared only with the entries near the same centre, which keeps this quick.
    rng = np.random.default_rng(0)
    centres = rng.choice(entries, 2 * int(len(entries) ** 0.5), replace=False)
    for _ in range(3):
        sample = rng.choice(entries, 30 * len(centres))
        np.add.at(centres, _nearest(sample, centres, 1)[0][:, 0], sample)
        centres = _unit(centres)
    homes = _rows_of_each(_nearest(entries, centres, _NEAREST)[0].ravel(), len(centres))
    cells = [home[:: 1 + len(home) // _LARGEST_CELL] // _NEAREST for home in homes]
    for wholes in _blocks(np.arange(len(sketches)), 16 * _BLOCK):
        asked = _outlines(_grey(sketches[wholes]), _CUTS)
        found, scores = (np.zeros((len(asked), _NEAREST), kind) for kind in (int, "f4"))
        askers = _rows_of_each(_nearest(asked, centres, 1)[0][:, 0], len(centres))
        for cell, asking in zip(cells, askers, strict=True):
            if len(cell) and len(asking):
                nearest, scores[asking] = _nearest(asked[asking], entries[cell], _NEAREST)
                found[asking] = cell[nearest]
        found, found_turns = np.divmod(found.reshape(len(wholes), -1), _TURNS)
        scores = scores.reshape(found.shape)
        parts = wholes  # No image is its own candidate, and none is proposed twice.
        for bar in _ALIKE_IN_OUTLINE:
            scores[found == parts[:, None]] = 0
            best = scores.argmax(axis=1)
            parts, turns = (each[np.arange(len(wholes)), best] for each in (found, found_turns))
            for kept in _blocks(np.flatnonzero(scores.max(axis=1) > bar)):
                yield wholes[kept], parts[kept], turns[kept], _BOXES[best[kept] // _NEAREST]


def _confirmed(sketches: np.ndarray, crowd: np.ndarray, *candidates: np.ndarray) -> np.ndarray:
    """[3, L]: the two rows of each pair that shows the same, and whether they are copies."""
    wholes, parts, turns, boxes = candidates
    whole, part = _grey(sketches[wholes]), _turned(_grey(sketches[parts]), turns)
    boxes, ours, theirs = _overlaid(whole, part, boxes, _SIDE // 2)
    kept = np.vecdot(ours, theirs) > _ALIKE_AT_HALF_SIZE
    wholes, parts, whole, part = wholes[kept], parts[kept], whole[kept], part[kept]
    boxes, ours, theirs = _overlaid(whole, part, boxes[kept], _SIDE)
    # A stroke on blank paper matches another by chance far sooner than a whole scene does.
    pixels = np.vecdot(ours, theirs) ** 2 / (np.square(ours * theirs).sum(axis=1) + 1e-9)
    # Where all share a backdrop, a match has to be much closer than the crowd is.
    crowd_mismatches = np.sort(1 - _unit(_detail(whole, _SIDE)) @ crowd.T)
    rank = max(_FEW, int(_CROWD_SHARE * len(crowd)))
    usual = crowd_mismatches[:, rank] if rank < len(crowd) else 1
    times_closer = (usual + 1e-4) / (1 - np.vecdot(ours, theirs) + 1e-4)
    is_same = np.sqrt(pixels) * np.log(times_closer) > _LEAST_EVIDENCE
    errors = np.square(ours - theirs).reshape(-1, _SIDE, _SIDE) * _SIDE**2 / 2
    local = _filtered(errors, _blur(2, _SIDE)).max(axis=(1, 2))
    tints = _cut(_planes(sketches[wholes]), boxes[:, None]) - _planes(sketches[parts])
    tint = np.abs(tints.mean(axis=(2, 3))).max(axis=1)
    is_copy = (local < _MOST_LOCAL_MISMATCH) & (tint < _MOST_TINT)
    return np.stack([wholes, parts, is_copy])[:, is_same]


def _overlaid(
    whole: np.ndarray, part: np.ndarray, boxes: np.ndarray, side: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Moves the boxes' edges until the details fit (Lucas and Kanade, 1981), and gives both."""
    target, ramp = _detail(part, side), _places(_CUTS[0], side)
    down, across = np.gradient(target, 1 / side, axis=(1, 2)) * _overlap(boxes, side)
    edges = down * (1 - ramp[:, None]), down * ramp[:, None], across * (1 - ramp), across * ramp
    slopes = np.stack(edges, axis=1).reshape(-1, 4, side**2)
    solver = np.linalg.inv(slopes @ slopes.mT + side**2 * np.eye(4, dtype="f4")) @ slopes
    for _ in range(_STEPS):
        error = (target - _detail(_cut(whole, boxes), side)) * _overlap(boxes, side)
        boxes = boxes + (solver @ error.reshape(-1, side**2, 1)).reshape(-1, 2, 2) * np.diff(boxes)
        boxes = boxes.clip(np.array([-0.15, 0.6], "f4"), np.array([0.4, 1.15], "f4"))
    overlap = _overlap(boxes, side)
    return boxes, _unit(_detail(_cut(whole, boxes), side) * overlap), _unit(target * overlap)


def _overlap(boxes: np.ndarray, side: int) -> np.ndarray:
    """[P, side, side] weights, which fade out at the edge of either picture."""
    off_centre = np.maximum(*(np.abs(_places(each, side) - 0.5) for each in (boxes, _CUTS[0])))
    weights = ((0.5 - off_centre) * side - 0.2).clip(0, 1)
    return weights[:, 0, :, None] * weights[:, 1, None, :]


def _outlines(images: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """[N · cuts², waves²]: the longest waves in each box. The shorter, fainter ones gain."""
    waves = dct(_cutters(cuts), axis=1, norm="ortho")[:, :_WAVES].reshape(-1, _SIDE)
    spectra = _filtered(images, waves).reshape(-1, len(cuts), _WAVES, len(cuts), _WAVES)
    weighted = spectra.swapaxes(2, 3) * np.hypot(*np.indices((_WAVES, _WAVES), "f4")) ** 0.5
    return _unit(weighted.reshape(-1, _WAVES**2))


def _detail(images: np.ndarray, side: int) -> np.ndarray:
    """Fine structure at an even contrast, so that neither the light nor one strong edge decides."""
    shrinker = _blur((_SIDE / side) ** 0.5, _SIDE).reshape(side, -1, _SIDE).mean(axis=1)
    small = _filtered(images, shrinker)
    fine = small - _filtered(small, _blur(1, side))
    energy = _filtered(np.square(fine), _blur(2, side))
    return fine / np.sqrt(energy + 0.1 * energy.mean(axis=(1, 2), keepdims=True) + 0.05)


def _grey(sketches: np.ndarray) -> np.ndarray:
    return sketches[:, :_SIDE].astype("f4")


def _planes(sketches: np.ndarray) -> np.ndarray:
    """[N, 3, side, side]: grey, blueness and redness."""
    coarse = np.arange(_SIDE) * _COLOUR_SIDE // _SIDE
    colours = np.moveaxis(sketches[:, _SIDE].reshape(-1, _COLOUR_SIDE, _COLOUR_SIDE, 2), 3, 1)
    return np.hstack([_grey(sketches)[:, None], colours[:, :, coarse[:, None], coarse]])


def _turned(images: np.ndarray, turns: np.ndarray) -> np.ndarray:
    for bit, turn in enumerate((np.fliplr, lambda each: each[..., ::-1], np.matrix_transpose)):
        images = np.where(turns[:, None, None] >> bit & 1, turn(images), images)
    return images


def _cut(images: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    return _cutters(boxes[..., 0, :]) @ images @ _cutters(boxes[..., 1, :]).mT


def _cutters(cuts: np.ndarray) -> np.ndarray:
    """[..., side, side] matrices, each of which stretches a cut to the whole side."""
    steps = np.rint((_places(cuts, _SIDE) * _SIDE - 0.5) * _SUBPIXELS).astype(int)
    return _lanczos().take(steps, axis=0, mode="clip")


def _places(cuts: np.ndarray, side: int) -> np.ndarray:
    return cuts[..., :1] + np.diff(cuts) * (np.arange(side, dtype="f4") + 0.5) / side


@cache
def _lanczos() -> np.ndarray:
    away = np.arange((_SIDE - 1) * _SUBPIXELS + 1)[:, None] / _SUBPIXELS - np.arange(_SIDE)
    weights = np.sinc(away) * np.sinc(away / 3) * (np.abs(away) < 3)
    return (weights / weights.sum(axis=1, keepdims=True)).astype("f4")


@cache
def _blur(sigma: float, side: int) -> np.ndarray:
    return gaussian_filter1d(np.eye(side, dtype="f4"), sigma, axis=0)


def _filtered(images: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return matrix @ images @ np.ascontiguousarray(matrix.T)


def _unit(arrays: np.ndarray) -> np.ndarray:
    """Each as a vector of length 1, unless it is blank."""
    flat = arrays.reshape(len(arrays), np.prod(arrays.shape[1:]))
    return flat / np.sqrt(np.vecdot(flat, flat) + 1e-4)[:, None]


def _nearest(asked: np.ndarray, known: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """[A, count] rows of `known`, and their likeness."""
    found, scores = (np.zeros((len(asked), count), kind) for kind in (int, "f4"))
    for block in _blocks(np.arange(len(asked)), 4 * _BLOCK):
        likeness, each = asked[block] @ known.T, np.arange(len(block))
        for rank in range(count):
            found[block, rank] = best = likeness.argmax(axis=1)
            scores[block, rank], likeness[each, best] = likeness[each, best], -1
    return found, scores


def _rows_of_each(numbers: np.ndarray, count: int) -> list[np.ndarray]:
    ends = np.bincount(numbers, minlength=count).cumsum()
    return np.split(np.argsort(numbers, kind="stable"), ends[:-1])


def _blocks(numbers: np.ndarray, size: int = _BLOCK) -> list[np.ndarray]:
    return np.array_split(numbers, 1 + len(numbers) // size)
