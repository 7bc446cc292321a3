"""Spreads the few values of a cue that a user has filled in over all the examples."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax

from ula_jax.shortcuts.adjustment import adjustment_for
from ula_jax.shortcuts.cue import Cue, Grounds, Proxy
from ula_jax.shortcuts.discriminants import LIGHT_SHRINKAGE, discriminant, held_out, plain_guesses
from ula_jax.shortcuts.examples import Examples
from ula_jax.shortcuts.propose import View
from ula_jax.shortcuts.rows import folds_of

_SOUND, _ROUNDS = 0.95, 3


class Spread(NamedTuple):
    cue: Cue
    tagged: int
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
    views: Sequence[View],
    tags: np.ndarray,
    examples: Examples,
    rng: np.random.Generator,
    are_guesses: bool = False,
) -> Spread:
    """`tags` is -1 where unknown. The view that predicts the known ones best predicts the rest.

    If they `are_guesses`, which lean towards the class, the view overrules them too, unless it
    agrees with nearly all.
    """
    known, width, rules = np.flatnonzero(tags >= 0), int(tags.max()) + 1, examples.rules
    given = tags[known]
    folds = folds_of(given, examples.units[known], examples.fine_folds.max() + 1, rng)
    # Tags that go against their class are few, and are all that tells the cue from the class.
    cells = np.unique(examples.labels[known] * width + given, return_inverse=True)[1]
    weights = 1 / np.sqrt(np.bincount(cells)[cells] * np.bincount(given)[given])
    fits = [discriminant(width, each) for each in (rules.shrinkage, LIGHT_SHRINKAGE)]

    def accuracy(view: View, fit: int) -> float:
        logits = held_out(fits[fit], view.points[known], given, weights, folds)
        return float(np.average(logits.argmax(axis=1) == given, weights=weights))

    # Of equals, the middle one: shallow views see too little, and deep ones the class.
    middle = (len(views) - 1) / 2
    trials = [
        (accuracy(v, f), -abs(at - middle), at, f) for at, v in enumerate(views) for f in (0, 1)
    ]
    best, _, at, chosen = max(trials)
    view, (kernel, bias) = views[at], fits[chosen](views[at].points[known], given, weights)
    for _ in range(_ROUNDS):  # The untagged examples then sharpen the borders.
        values = np.where(tags >= 0, tags, (view.points @ kernel + bias).argmax(axis=1))
        kernel, bias = fits[1](view.points, values, 1 / np.bincount(values)[values])
    if are_guesses and best < _SOUND:
        fit = discriminant(width, LIGHT_SHRINKAGE, _ROUNDS)
        kernel, bias = fit(view.points, values, 1 / np.bincount(values)[values])
        values = (view.points @ kernel + bias).argmax(axis=1)

    numbers, log_prior = adjustment_for([values], examples, examples.even * len(values))
    classes = np.zeros(width, np.int32)
    classes[values] = log_prior.argmax(axis=0)[numbers]
    proxy = Proxy(view.number, *view.projection.before(kernel, bias))
    grounds, firm = Grounds("sure", "named"), np.ones(len(values), bool)
    return Spread(
        Cue(proxy, classes, log_prior.T[numbers], values, firm, grounds), len(known), best
    )
