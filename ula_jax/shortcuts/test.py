"""The second step: which proxy reads a cue, and what else bears that out."""

import logging
from collections.abc import Iterable, Sequence
from typing import NamedTuple, get_args

import numpy as np

from ula_jax.shortcuts import noise
from ula_jax.shortcuts.adjustment import adjusting, adjustment_for, speaks_against, tried
from ula_jax.shortcuts.cue import Cue, Grounds, Standing, Witness
from ula_jax.shortcuts.discriminants import quietness_of
from ula_jax.shortcuts.evidence import Evidence, chance_of, weigh
from ula_jax.shortcuts.examples import Examples
from ula_jax.shortcuts.heads import margins_of
from ula_jax.shortcuts.likeness import likeness_of
from ula_jax.shortcuts.naming import Sample, follows_the_cue
from ula_jax.shortcuts.propose import Proposal, View
from ula_jax.shortcuts.rules import LEAST_MEMBERS

_log = logging.getLogger(__name__)
_MOST_TRIED_OUTPUTS = 160  # Proxies times classes.


class Setting(NamedTuple):
    """What a cue is tested against.

    Attributes:
        last: the view of the last features.
        logits: [N, K], held out, of the head that would be used without the cue.
        properties: [N] values of each plain property of the images.
        known: the values of each cue that the head ignores already.
    """

    last: View
    logits: np.ndarray
    properties: Sequence[np.ndarray] = ()
    known: Sequence[np.ndarray] = ()


def tested(
    proposals: Iterable[Proposal], examples: Examples, setting: Setting, rng: np.random.Generator
) -> list[Cue]:
    """The promising ones, with their grounds. The best comes first."""
    rules, promising, count = examples.rules, list[tuple[float, int, Proposal]](), 0
    for count, proposal in enumerate(proposals, 1):
        # Were no label wrong, the evidence would be at its most.
        most = _weighed(proposal, None, examples, setting).weight.sum()
        if most > -np.log(rules.false_alarm):
            promising = sorted([*promising, (-most, count, proposal)])
            del promising[max(2, _MOST_TRIED_OUTPUTS // examples.classes) :]
    _log.info("Fitted %d simple models, of which %d are worth a test", count, len(promising))
    kept = [proposal for _, _, proposal in promising]
    values = [[*setting.known, each.logits.argmax(axis=1)] for each in kept]
    cues = [
        _judged(proposal, *blind, count, examples, setting, rng)
        for proposal, blind in zip(kept, blind_heads(values, examples, rng), strict=True)
    ]
    # In the last features, a poorer reading of a rare kind can have a witness by its errors alone.
    cues.sort(key=lambda cue: (cue.grounds.is_leant_on, cue.grounds.evidence), reverse=True)
    rivals = [cue for cue in cues if cue.proxy.view == setting.last.number][1:]
    cues = [cue for cue in cues if not any(cue is each for each in rivals)]
    cues.sort(key=lambda cue: get_args(Standing).index(cue.grounds.standing), reverse=True)
    # Evidence grows with a proxy's own errors too, so of its near equals the most accurate leads.
    equals = [cue for cue in cues if _is_near(cue.grounds, cues[0].grounds, rules.rival_share)]
    best = sorted(equals, key=lambda cue: -examples.accuracy_of(cue.logits)[0])[:1]
    return best + [cue for cue in cues if not any(cue is each for each in best)]


def _is_near(ours: Grounds, best: Grounds, share: float) -> bool:
    return ours.standing == best.standing == "sure" and ours.evidence >= share * best.evidence


def _judged(
    proposal: Proposal,
    blind: np.ndarray,
    trust: np.ndarray,
    tried_count: int,
    examples: Examples,
    setting: Setting,
    rng: np.random.Generator,
) -> Cue:
    labels, rules, cue = examples.labels, examples.rules, proposal.cue(examples)
    evidence = _weighed(proposal, blind, examples, setting)
    total = float(evidence.weight.sum() / _overcount(cue.guesses != labels, examples))
    chance = min(1.0, tried_count * chance_of(evidence, total, rng))
    cue = cue._replace(values=_merged(cue.values, evidence, examples))

    against = cue.firm & speaks_against(cue.values, examples)
    lost, spared = _leaning(setting.logits, against, examples, trust)
    points = setting.last.points[:, : rules.least_directions + examples.classes]
    alike = likeness_of(points, cue.logits, labels, cue.values, trust * cue.firm)
    is_alike = alike.errors >= rules.least_errors and alike.cosine >= rules.least_likeness
    is_earlier = proposal.view.number != setting.last.number
    grounds = Grounds("none", "none", total, chance, alike.cosine, lost >= rules.least_leaning)
    if chance >= rules.false_alarm or not grounds.is_leant_on:
        return cue._replace(grounds=grounds)

    witness: Witness = "none"
    if is_alike and is_earlier:
        witness = "view"
    # The less a head suffers from it, the more alike the two sides have to be.
    elif is_alike and alike.cosine > max(spared, rules.lone_likeness):
        witness = "both_sides"
    elif named := _properties_of(cue, examples, setting.properties):
        witness, grounds = "property", grounds._replace(properties=named)
    if witness != "none" or not rules.needs_witness:
        return cue._replace(grounds=grounds._replace(standing="sure", witness=witness))
    standing: Standing = "possible" if is_alike or is_earlier else "rare_kind"
    return cue._replace(grounds=grounds._replace(standing=standing))


def _weighed(
    proposal: Proposal, blind: np.ndarray | None, examples: Examples, setting: Setting
) -> Evidence:
    """In the last features, a proxy that is often wrong can still read a cue, and read it well."""
    rules, is_last = examples.rules, proposal.view.number == setting.last.number
    # With heavy tails, a row that is loud in every direction errs firmly without any cue.
    damping = (
        np.minimum(quietness_of(proposal.view.points), 1)
        if rules.damps_loud_rows and is_last
        else 1
    )
    given = proposal.logits * damping, examples.labels, examples.weights, blind
    return weigh(*given, rules.allowance, rules.most_allowance if is_last else 1)


def blind_heads(
    cues: Sequence[Sequence[np.ndarray]], examples: Examples, rng: np.random.Generator
) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each set of cues, a head's held-out logits without them, and the trust in each label.

    Wrong labels blur such a head, so one that finds some is fitted again without them.
    """
    labels, weights = examples.labels, examples.weights
    trust, judged = dict.fromkeys(range(len(cues)), weights), {}
    for _ in range(examples.rules.noise_rounds):
        recipes = [adjusting(cues[at], examples, each) for at, each in trust.items()]
        for at, head in zip(list(trust), tried(examples, recipes, rng), strict=True):
            offsets = adjustment_for(cues[at], examples, trust.pop(at)).offsets
            found = noise.estimate([head], offsets, labels, weights)
            if found.noise.rate >= examples.rules.least_rate:
                trust[at] = weights * (1 - found.noise.doubt)
            judged[at] = found.blind, trust.get(at, weights)
    return list(judged.values())


def _leaning(
    logits: np.ndarray, against: np.ndarray, examples: Examples, trust: np.ndarray
) -> tuple[float, float]:
    """The share of its margin that a head loses where the cue is `against` the class.

    And its accuracy there, in the class where that is lowest.
    """
    margins = margins_of(logits, examples.labels)

    def by_class(rows: np.ndarray, values: np.ndarray | float = 1.0) -> np.ndarray:
        return np.bincount(examples.labels, trust * rows * values, examples.classes)

    sizes, hits = by_class(against), by_class(against, margins > 0)
    usual = sizes @ (by_class(~against, margins) / np.maximum(by_class(~against), 1e-9))
    if usual <= 0:
        return 0.0, 1.0
    # A class with few such examples is taken to be like the others.
    steadied = (hits + LEAST_MEMBERS * hits.sum() / sizes.sum()) / (sizes + LEAST_MEMBERS)
    return float(1 - by_class(against, margins).sum() / usual), float(steadied.min())


def _properties_of(cue: Cue, examples: Examples, properties: Sequence[np.ndarray]) -> list[int]:
    sample, labels = Sample.of(cue.guesses[cue.firm], examples.units[cue.firm]), examples.labels
    scores = (follows_the_cue(each[cue.firm], sample, labels[cue.firm]) for each in properties)
    least = examples.rules.cue_accuracy
    return [at for at, score in enumerate(scores) if score.passes(least, len(properties))]


def _merged(guesses: np.ndarray, evidence: Evidence, examples: Examples) -> np.ndarray:
    """If one guess alone reads a cue, as with a mark on one class, the rest become one value."""
    rest = np.arange(examples.classes) != evidence.weight.argmax()
    is_cleared = (
        examples.rules.merges_guesses
        and evidence.weight[rest].sum() < 1
        and evidence.mistakes[rest].sum() >= examples.rules.least_per_class
    )
    return np.where(rest[guesses], rest.argmax(), guesses) if is_cleared else guesses


def _overcount(mistakes: np.ndarray, examples: Examples) -> float:
    """How many times over a mistake counts, where the examples of a group err together."""
    share, error = examples.mean_of(mistakes, examples.weights)
    return max(1.0, error**2 * examples.weights.sum() / (share * (1 - share) or 1))
