"""Tries a few proxies in each view of the examples, and picks the one that reads a cue best."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ula_jax.shortcuts import noise
from ula_jax.shortcuts.corrections import Examples, adjusting, tried
from ula_jax.shortcuts.evidence import LEAST_MEMBERS, Evidence, weigh
from ula_jax.shortcuts.proxies import View, held_out_guesses

_log = logging.getLogger(__name__)
# The support at which a correction begins, and at which it is whole.
SOME_SUPPORT, FULL_SUPPORT = 2.0, 5.0
# The model of mistakes is not exact, and the more of them there are, the more that shows.
_PER_LOST_ACCURACY, _PER_FIRMNESS, _PER_MISTAKE = 25.0, 0.035, 0.002
_SLIGHT_LOSS = 0.04
_RIVAL_SHARE = 0.7
# Over these ranges, any one sign gives a proxy's support from no credit to all of it.
_SECOND_GUESS, _CONFLICT_SHARE, _ACCURACY = (0.5, 2.5), (0.35, 0.7), (0.935, 0.955)
_MOST_RETRIED, _MISTAKES_TO_CLEAR = 4, 100
_MOST_TRIED_OUTPUTS = 160  # Proxies times classes.


class Candidate(NamedTuple):
    """A proxy. `support` is its evidence for a cue, less what speaks against acting on that."""

    layer: int
    logits: np.ndarray  # [N, K], held out.
    accuracy: float  # Class-balanced.
    evidence: Evidence
    firmness: float  # The evidence, were no label wrong.
    support: float = 0.0

    @property
    def strength(self) -> float:
        """How much of a full correction the evidence calls for."""
        return float(np.interp(self.support, (SOME_SUPPORT, FULL_SUPPORT), (0, 1)))


def candidates(
    views: Sequence[View], examples: Examples, erm_hits: np.ndarray, rng: np.random.Generator
) -> list[Candidate]:
    """`erm_hits` marks the examples that ordinary training gets right, held out."""
    labels, classes, weights = examples.task.labels, examples.classes, examples.weights
    sizes = np.bincount(labels, weights, classes)
    # A stray class would count as much as any other, and has nothing to teach.
    even = weights * (sizes >= min(LEAST_MEMBERS, np.sort(sizes)[-2]))[labels] / sizes[labels]
    found = []
    for layer, points, fits in views:
        for shrinkage, rounds, least_conflicts in fits:
            logits = held_out_guesses(
                points, labels, even, examples.fine_folds, classes, shrinkage, rounds
            )
            accuracy = float(np.average(logits.argmax(axis=1) == labels, weights=even))
            evidence = weigh(logits, labels, weights, None)
            if evidence.conflicts.sum() >= least_conflicts * weights.sum():
                found.append(Candidate(layer, logits, accuracy, evidence, _total(evidence.weight)))

    best = max(each.accuracy for each in found)
    worth = [_support(each, each.firmness, best, examples, erm_hits) for each in found]
    ranked = np.argsort(worth)[::-1][: max(2, _MOST_TRIED_OUTPUTS // classes)]
    firm = [at for at in ranked if worth[at] > SOME_SUPPORT]
    _log.info(
        "Fitted %d simple models; the mistakes of %d hint at a shortcut", len(found), len(firm)
    )
    # Wrong labels blur a head. So the most promising get a second one, which doubts those labels.
    trust = dict.fromkeys(firm, weights)
    for is_first in (True, False):
        recipes = [
            adjusting(examples, found[at].logits.argmax(axis=1), each) for at, each in trust.items()
        ]
        heads = dict(
            zip(trust, zip(recipes, tried(examples, recipes, rng), strict=True), strict=True)
        )
        for at, (_, head) in heads.items():
            evidence = weigh(found[at].logits, labels, weights, head)
            support = _support(found[at], _total(evidence.weight), best, examples, erm_hits)
            found[at] = found[at]._replace(evidence=evidence, support=support)
        trust = {}
        for at in sorted(heads, key=lambda at: -found[at].support)[: _MOST_RETRIED * is_first]:
            recipe, head = heads[at]
            doubted = noise.estimate(head, recipe.offsets.T[recipe.bias], labels, weights)
            trust |= {at: weights * (1 - doubted.doubt)} if doubted.rate >= noise.LEAST_RATE else {}
    return found


def best_of(found: Sequence[Candidate]) -> Candidate:
    """The most accurate of those with good support, which gets the support of the best."""
    credited = [each._replace(support=_credited(each)) for each in found]
    most = max(each.support for each in credited)
    # If all are in doubt, the best of them is still the one to correct for, when told to.
    ranked = credited if most > SOME_SUPPORT else found
    if (top := max(each.support for each in ranked)) > SOME_SUPPORT:
        rivals = [each for each in ranked if each.support >= _RIVAL_SHARE * top]
    else:  # The deepest layers know the class too well to stand in for a cue.
        rivals = [each for each in found if each.layer <= 0.65 * found[-1].layer]
    return max(rivals, key=lambda each: each.accuracy)._replace(support=most)


def values_of(proxy: Candidate) -> np.ndarray:
    """[N] values of the cue. If only a few guesses read one, the rest become one value."""
    guesses = proxy.logits.argmax(axis=1)
    weight, mistakes = proxy.evidence.weight, proxy.evidence.mistakes
    rest = weight <= SOME_SUPPORT
    is_cleared = (
        2 * len(rest) <= 3 * rest.sum() < 3 * len(rest)
        and mistakes[rest].sum() >= _MISTAKES_TO_CLEAR
        and _total(weight[rest]) <= SOME_SUPPORT
    )
    return np.where(rest[guesses], rest.argmax(), guesses) if is_cleared else guesses


def _credited(proxy: Candidate) -> float:
    """Look-alikes within a class leave evidence too: in one guess, among many near misses."""
    weight, conflicts, borderline, _, _ = proxy.evidence
    first, second = np.argsort(weight)[::-1][:2]
    share = conflicts[first] / (conflicts[first] + borderline[first] + 1e-9)
    signs = (weight[second], _SECOND_GUESS), (share, _CONFLICT_SHARE), (proxy.accuracy, _ACCURACY)
    credit = max(np.interp(sign, span, (0, 1)) for sign, span in signs)
    return max(float(credit * proxy.support), min(proxy.support, SOME_SUPPORT))


def _total(weights: np.ndarray) -> float:
    """Chance gives each guess a little evidence, which many classes must not add up to a cue."""
    return float(max(weights.max(), weights.sum() - 0.5 * max(int(np.sum(weights > 0.01)) - 2, 0)))


def _support(
    proxy: Candidate, evidence: float, best: float, examples: Examples, erm_hits: np.ndarray
) -> float:
    """A proxy far below the `best` may have drifted to a cluster that no model goes by."""
    mistakes, lost = proxy.logits.argmax(axis=1) != examples.task.labels, best - proxy.accuracy
    heeded: float = (
        np.clip(_leaning(mistakes, erm_hits, examples) / lost, 0, 1) if lost > _SLIGHT_LOSS else 1
    )
    support = evidence * heeded / _overcount(mistakes, examples)
    allowance = (
        _PER_LOST_ACCURACY * lost
        + _PER_FIRMNESS * proxy.firmness
        + _PER_MISTAKE * proxy.evidence.mistakes.sum()
    )
    return max(float(support - allowance), 0.0)


def _leaning(mistakes: np.ndarray, erm_hits: np.ndarray, examples: Examples) -> float:
    """The most accuracy that ordinary training loses, in any class, where the proxy is wrong."""

    def by_class(rows: np.ndarray) -> np.ndarray:
        return np.bincount(examples.task.labels, examples.weights * rows, examples.classes)

    usual = (by_class(~mistakes & erm_hits) + 1) / (by_class(~mistakes) + 1)
    # Three made-up examples keep one unlucky mistake from counting for much.
    return float(
        np.max(usual - (by_class(mistakes & erm_hits) + 3 * usual) / (by_class(mistakes) + 3))
    )


def _overcount(mistakes: np.ndarray, examples: Examples) -> float:
    """How many times over a mistake counts, where the examples of a group err together."""
    residuals = examples.weights * (mistakes - np.average(mistakes, weights=examples.weights))
    together, apart = (
        np.square(np.bincount(by, residuals)).sum() for by in (examples.units, examples.copies)
    )
    return max(1.0, float(together / (apart or 1)))
