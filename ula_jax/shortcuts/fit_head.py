"""The third step: the heads, and how much of a correction earns its price."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ula_jax.shortcuts import noise
from ula_jax.shortcuts.adjustment import adjusting, adjustment_for, speaks_against, tried
from ula_jax.shortcuts.cue import Cue
from ula_jax.shortcuts.discriminants import quietness_of
from ula_jax.shortcuts.examples import Examples
from ula_jax.shortcuts.features import Features
from ula_jax.shortcuts.finding import Point
from ula_jax.shortcuts.heads import Head, Recipe, heads_of
from ula_jax.shortcuts.noise import Noise
from ula_jax.shortcuts.rules import LEAST_MEMBERS
from ula_jax.shortcuts.subject import subject_head

_STEPS, _SHOWN_STEPS = 30, 10


class Baselines(NamedTuple):
    """Plain training with its `penalty`, and the same with all classes counting equally."""

    plain: Head
    penalty: float
    balanced: Head
    is_balanced: bool  # Whether that clearly pays.


class Choice(NamedTuple):
    """The heads on offer: each mix from `start`, with no correction, to the `full` one.

    Attributes:
        examples: their weights are less their labels' doubt.
        baselines: fitted with those weights.
        noise: which labels look wrong.
        cues: what the correction is for.
        full: None if there is nothing to correct for.
    """

    examples: Examples
    baselines: Baselines
    noise: Noise
    cues: Sequence[Cue] = ()
    full: Head | None = None

    @property
    def trust(self) -> np.ndarray:
        return self.examples.weights

    @property
    def start(self) -> Head:
        return self.baselines.balanced if self.baselines.is_balanced else self.baselines.plain

    def head_at(self, strength: float) -> tuple[Head, str]:
        """With a name for what most sets it apart from plain training's."""
        if self.full and strength:
            reads_parts = len(self.full.kernel) > len(self.start.kernel)
            return mixed(self.start, self.full, strength), "subject" if reads_parts else "adjusted"
        if self.baselines.is_balanced:
            return self.start, "class_balanced"
        return self.start, "cleaned" if self.noise.rate else "plain"

    def trade_off(self, strength: float) -> list[Point]:
        """At even steps, and then at that `strength`."""
        strengths = [*np.linspace(0, 1, _SHOWN_STEPS + 1).tolist(), strength]
        return [self._point(each) for each in strengths if self.full]

    @property
    def earns_its_price(self) -> bool:
        """Whether the full correction is cheap, or well grounded and gains.

        Clusters within the classes can pass for a cue in the last features. If only those bear it
        out, the gain also has to exceed the loss.
        """
        (gain, price), rules = self._gain_and_price(1), self.examples.rules
        grounds = [cue.grounds for cue in self.cues[:1]]
        is_sure = all(each.chance < rules.dear_alarm for each in grounds)
        may_be_clusters = any(each.witness == "both_sides" for each in grounds)
        least_gain = rules.least_return * max(price, 0) if may_be_clusters else 0
        return (is_sure and gain > least_gain) or self.cheap_strength == 1

    @property
    def cheap_strength(self) -> float:
        """The highest that gains, and costs little against class-balanced ERM at the worst."""
        examples, strength = self.examples, 0.0
        before = np.float32(self.baselines.balanced.predictions == examples.labels)
        for further in np.linspace(0, 1, _STEPS + 1)[1:].tolist() if self.full else ():
            lost = before - (self.head_at(further)[0].predictions == examples.labels)
            if sum(examples.mean_of(lost, examples.even)) > examples.rules.cheap_price:
                break
            strength = round(further, 2)
        return strength if self._gain_and_price(strength)[0] > 0 else 0.0

    def _gain_and_price(self, strength: float) -> tuple[float, float]:
        """In accuracy, against the cues and with them."""
        before, after = self._point(0), self._point(strength)
        gain = (after.contradicting or 0) - (before.contradicting or 0)
        return gain, (before.explained or 0) - (after.explained or 0)

    def _point(self, strength: float) -> Point:
        (head, _), examples = self.head_at(strength), self.examples
        hits, sides = head.predictions == examples.labels, [np.array(False)] * 2
        if against := [speaks_against(cue.values, examples) for cue in self.cues]:
            firmly = [cue.firm & each for cue, each in zip(self.cues, against, strict=True)]
            sides = [~np.any(against, axis=0), np.any(firmly, axis=0)]
        explained, contradicting = (
            float(_by_class(hits, side, examples).mean()) if np.any(side) else None
            for side in sides
        )
        accuracy = examples.accuracy_of(head.logits)[0]
        return Point(round(strength, 2), accuracy, explained, contradicting)


def fit_head(
    features: Features,
    examples: Examples,
    baselines: Baselines,
    cues: Sequence[Cue],
    points: np.ndarray,
    rng: np.random.Generator,
    *,
    of_subject: bool,
    checks_labels: bool,
) -> Choice:
    """Heads that ignore the `cues` and, with `of_subject`, the background too.

    `points` are the last features' components.
    """
    values, found = [cue.values for cue in cues], Noise.none(examples.labels)
    if checks_labels:
        found = _wrong_labels(examples, baselines.balanced, values, points, rng)
    examples = examples._replace(weights=examples.weights * (1 - found.doubt))
    choice = Choice(examples, baselines_of(examples, rng) if found.rate else baselines, found, cues)
    if not (cues or of_subject):
        return choice

    if of_subject:
        # Adjusting for the background as well would correct twice.
        others = [cue.values for cue in cues if not cue.is_background]
        full = subject_head(features, examples, adjusting(others, examples, examples.weights), rng)
    else:
        (full,) = heads_of(examples.task, [adjusting(values, examples, examples.weights)], rng)
    full = full.scaled(choice.start.spread / (full.spread or 1))
    return choice._replace(
        full=full if of_subject else _fairest(choice.start, full, cues, examples)
    )


def baselines_of(examples: Examples, rng: np.random.Generator) -> Baselines:
    """Each has the penalty that suits it best."""
    weights, sizes, penalties = examples.weights, examples.sizes, examples.rules.penalties
    values, log_prior = adjustment_for([], examples, weights)
    is_uneven = bool(np.ptp(np.log(sizes[sizes > 0])) > 0.1)
    offsets = [0 * log_prior, log_prior][: 1 + is_uneven]
    recipes = [Recipe(penalty, each, values, weights) for each in offsets for penalty in penalties]
    heads = heads_of(examples.task, recipes, rng)

    def hits(head: Head) -> np.ndarray:
        return (head.predictions == examples.labels).astype(np.float32)

    best = int(np.argmax([hits(head) @ weights for head in heads[: len(penalties)]]))
    plain = heads[best]
    balanced = max(heads[len(penalties) :] or [plain], key=lambda head: hits(head) @ examples.even)
    gain, error = examples.mean_of(hits(balanced) - hits(plain), examples.even)
    return Baselines(
        plain, penalties[best], balanced, gain > examples.rules.balancing_errors * error
    )


def mixed(one: Head, other: Head, share: float) -> Head:
    """A head that reads more features than the other has those after the ones that they share."""
    width = max(len(one.kernel), len(other.kernel))
    kernels = [np.pad(h.kernel, ((0, width - len(h.kernel)), (0, 0))) for h in (one, other)]
    pairs = kernels, (one.bias, other.bias), (one.logits, other.logits)
    return Head(*(np.float32(1 - share) * a + np.float32(share) * b for a, b in pairs))


def _fairest(start: Head, corrected: Head, cues: Sequence[Cue], examples: Examples) -> Head:
    """The full correction: the mix of the two that does best in each class, on both sides.

    A corrected head may lean the other way, or still a little this way.
    """
    against = np.column_stack([speaks_against(cue.values, examples) for cue in cues])
    sides = np.unique(against, axis=0, return_inverse=True)[1].ravel()

    def merit(share: float) -> float:
        hits = mixed(start, corrected, share).predictions == examples.labels
        cells = [_by_class(hits, sides == side, examples) for side in range(sides.max() + 1)]
        return float(np.mean(cells) + np.min(cells))

    shares = np.linspace(0, examples.rules.farthest_mix, _STEPS + 1).tolist()
    return mixed(start, corrected, max(shares, key=merit))


def _by_class(hits: np.ndarray, rows: np.ndarray, examples: Examples) -> np.ndarray:
    """[K] accuracies among the `rows`. A class with few of them is taken to be like the others."""
    right, sizes = (
        np.bincount(examples.labels, examples.weights * each, examples.classes)
        for each in (rows & hits, rows)
    )
    return (right + LEAST_MEMBERS * right.sum() / (sizes.sum() or 1)) / (sizes + LEAST_MEMBERS)


def _wrong_labels(
    examples: Examples,
    head: Head,
    cues: Sequence[np.ndarray],
    points: np.ndarray,
    rng: np.random.Generator,
) -> Noise:
    """With cues, each round's head learns less from the labels that the round before doubted."""
    labels, weights, rules = examples.labels, examples.weights, examples.rules
    points, logits, trust = points[:, : rules.least_directions], head.logits, weights
    # A row that is loud in every direction has large logits, and is no surer for that.
    quietness = quietness_of(points)
    votes = [
        noise.neighbours_votes(points, labels, examples.units, examples.classes, rules.neighbours)
    ] * bool(rules.neighbours)
    for _ in range(rules.noise_rounds if cues else 1):
        if cues:
            (logits,) = tried(examples, [adjusting(cues, examples, trust)], rng)
        offsets = adjustment_for(cues, examples, trust).offsets
        found = noise.estimate([logits, logits * quietness, *votes], offsets, labels, weights)
        if found.noise.rate < rules.least_rate or found.gain() < -np.log(rules.false_alarm):
            return Noise.none(labels)
        trust = weights * (1 - found.noise.doubt)
    return found.sparing(labels, rules.least_odds)
