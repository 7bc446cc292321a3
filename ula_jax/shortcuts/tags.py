"""Spreads the few values of a cue that a user has filled in over all the examples."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax

from ula_jax.shortcuts.proxies import View, discriminant, held_out_guesses, plain_guesses
from ula_jax.shortcuts.rows import folds_of

_SOUND = 0.95
_SHRINKAGES, _ROUNDS, _FOLDS = (0.03, 0.003), 3, 6


class Spread(NamedTuple):
    layer: int
    tagged: int
    values: np.ndarray  # [N]
    accuracy: float  # On the tagged examples, each held out, with all values counting equally.


def worth_tagging(
    layers: Sequence[np.ndarray],
    labels: np.ndarray,
    order: np.ndarray,
    count: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """`count` of the rows `order`: half that a simple model takes for another class, and half any.

    The first kind has the examples that contradict a cue, which a random few would lack. Each
    class has its turn, and the second kind is taken from the start of `order`.
    """
    logits = plain_guesses(layers[len(layers) // 2], labels, rng)
    fit = log_softmax(logits, axis=1)[order, labels[order]]
    odd = _in_turns(order[np.argsort(fit, kind="stable")], labels)[: count // 2]
    return np.sort(np.r_[odd, _in_turns(order[~np.isin(order, odd)], labels)[: count - len(odd)]])


def _in_turns(rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The first of each class, then the second of each, and so on."""
    by_class = np.argsort(labels[rows], kind="stable")
    sorted_labels = labels[rows][by_class]
    turns = np.arange(len(rows)) - np.searchsorted(sorted_labels, sorted_labels)
    return rows[by_class][np.argsort(turns, kind="stable")]


def spread(
    views: list[View],
    tags: np.ndarray,
    labels: np.ndarray,
    units: np.ndarray,
    rng: np.random.Generator,
    are_guesses: bool = False,
) -> Spread:
    """`tags` is -1 where unknown. The view that predicts the known ones best predicts the rest.

    If they `are_guesses`, which lean towards the class, the view overrules them too, unless it
    agrees with nearly all.
    """
    known, width = np.flatnonzero(tags >= 0), int(tags.max()) + 1
    given, folds = tags[known], folds_of(tags[known], units[known], _FOLDS, rng)
    # Tags that go against their class are few, and are all that tells the cue from the class.
    cells = np.unique(labels[known] * width + given, return_inverse=True)[1]
    weights = 1 / np.sqrt(np.bincount(cells)[cells] * np.bincount(given)[given])

    def accuracy(points: np.ndarray, shrinkage: float) -> float:
        logits = held_out_guesses(points[known], given, weights, folds, width, shrinkage, 0)
        return float(np.average(logits.argmax(axis=1) == given, weights=weights))

    trials = [
        (accuracy(points, s), view, s)
        for view, (_, points, _) in enumerate(views)
        for s in _SHRINKAGES
    ]
    # Of equals, the middle one: shallow views see too little, and deep ones the class.
    best, view, shrinkage = max(trials, key=lambda t: (t[0], -abs(t[1] - 0.55 * (len(views) - 1))))
    points, taught = views[view].points, (views[view].points[known], given, weights)
    for step in range(1 + _ROUNDS):  # The untagged examples then sharpen the borders.
        kernel, bias = discriminant(*taught, width, shrinkage if not step else _SHRINKAGES[-1], 0)
        values = np.where(tags >= 0, tags, (points @ kernel + bias).argmax(axis=1))
        taught = points, values, 1 / np.bincount(values)[values]
    if are_guesses and best < _SOUND:
        kernel, bias = discriminant(*taught, width, _SHRINKAGES[-1], _ROUNDS)
        values = (points @ kernel + bias).argmax(axis=1)
    return Spread(views[view].layer, len(known), values.astype(np.int32), best)
