"""Spreads the few values of a cue that a user has filled in over all the examples."""

from typing import NamedTuple

import numpy as np

from ula_jax.shortcuts.proxies import View, discriminant, held_out_guesses
from ula_jax.shortcuts.rows import folds_of

_SHRINKAGES, _ROUNDS, _FOLDS = (0.03, 0.003), 3, 6


class Spread(NamedTuple):
    layer: int
    tagged: int
    values: np.ndarray  # [N]
    accuracy: float  # On the tagged examples, each held out, with all values counting equally.


def spread(
    views: list[View],
    tags: np.ndarray,
    labels: np.ndarray,
    units: np.ndarray,
    rng: np.random.Generator,
) -> Spread:
    """`tags` is -1 where unknown. The view that predicts the known ones best predicts the rest."""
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
    return Spread(views[view].layer, len(known), values.astype(np.int32), best)
