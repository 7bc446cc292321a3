"""Tries a few proxies in each view of the examples, and picks the one that reads a cue best."""

import logging
from typing import NamedTuple

import numpy as np

from ula_jax.shortcuts.corrections import TRIAL_PENALTY, Examples, log_prior, tried
from ula_jax.shortcuts.evidence import LEAST_MEMBERS, Evidence, weigh
from ula_jax.shortcuts.heads import Recipe
from ula_jax.shortcuts.proxies import held_out_guesses

_log = logging.getLogger(__name__)
# The shrinkage and the rounds of each proxy.
KINDS = [(0.002, 0), (0.002, 6), (0.03, 6)]
P = dict(none=2.0, full=5.0, gap=30.0, rival=0.4, merge=0)
_MOST_TRIED_OUTPUTS = 160  # Proxies times classes.


class Candidate(NamedTuple):
    """A proxy. `support` is its evidence for a cue, less what chance could give such a proxy."""

    view: int
    logits: np.ndarray  # [N, K], held out.
    accuracy: float
    evidence: Evidence
    firmness: float  # The evidence, were no label wrong.
    support: float

    @property
    def strength(self) -> float:
        """How much of a full correction the evidence calls for."""
        return float(np.clip((self.support - P["none"]) / (P["full"] - P["none"]), 0, 1))


def candidates(
    views: list[np.ndarray], examples: Examples, rng: np.random.Generator
) -> list[Candidate]:
    """`views` are principal components."""
    labels, classes, weights = examples.task.labels, examples.classes, examples.weights
    sizes = np.bincount(labels, weights, classes)
    # A stray class would count as much as any other, and has nothing to teach.
    even = weights * (sizes >= min(LEAST_MEMBERS, np.sort(sizes)[-2]))[labels] / sizes[labels]
    found = []
    for view, points in enumerate(views):
        for kind in KINDS:
            logits = held_out_guesses(points, labels, even, examples.fine_folds, classes, *kind)
            accuracy = float(np.average(logits.argmax(axis=1) == labels, weights=even))
            evidence = weigh(logits, labels, weights, None)
            found.append(Candidate(view, logits, accuracy, evidence, _total(evidence), 0.0))

    ranked = sorted(range(len(found)), key=lambda at: -found[at].firmness)
    firm = [
        at
        for at in ranked[: max(2, _MOST_TRIED_OUTPUTS // classes)]
        if found[at].firmness > P["none"]
    ]
    _log.info("Tried %d simple models. Testing the %d that err firmly", len(found), len(firm))
    guesses = [found[at].logits.argmax(axis=1) for at in firm]
    recipes = [
        Recipe(TRIAL_PENALTY, log_prior(labels, each, weights, (classes,) * 2), each, weights)
        for each in guesses
    ]
    best = max(each.accuracy for each in found)
    for at, head in zip(firm, tried(examples, recipes, rng), strict=True):
        evidence = weigh(found[at].logits, labels, weights, head)
        overcount = _overcount(found[at].logits.argmax(axis=1) != labels, examples)
        support = _total(evidence) / overcount - P["gap"] * (best - found[at].accuracy)
        found[at] = found[at]._replace(evidence=evidence, support=max(support, 0.0))
    return found


def best_of(found: list[Candidate]) -> Candidate:
    """The most accurate of those with good support, which gets the support of the best."""
    most = max(each.support for each in found)
    if most <= P["none"]:  # The deepest views know the class too well to stand in for a cue.
        shallow = [each for each in found if each.view <= 0.65 * found[-1].view]
        return max(shallow, key=lambda each: each.accuracy)._replace(support=most)
    rivals = [each for each in found if each.support >= P["rival"] * most]
    return max(rivals, key=lambda each: each.accuracy)._replace(support=most)


def _total(evidence: Evidence) -> float:
    """Chance gives each guess a little, which many classes must not add up to a cue."""
    return float(
        max(
            evidence.weight.max(), evidence.weight.sum() - 0.5 * (np.sum(evidence.mistakes > 0) - 2)
        )
    )


def _overcount(mistakes: np.ndarray, examples: Examples) -> float:
    """How many times over a mistake counts, where a patient's or a video's examples err together."""
    residuals = examples.weights * (mistakes - np.average(mistakes, weights=examples.weights))
    together, apart = (
        np.square(np.bincount(by, residuals)).sum() for by in (examples.units, examples.copies)
    )
    return max(1.0, float(together / (apart or 1)))
