"""The third step: the heads, and how much of a correction earns its price."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from ula_jax.shortcuts import noise
from ula_jax.shortcuts.adjustment import adjusting, adjustment_for, speaks_against, tried
from ula_jax.shortcuts.cue import Cue
from ula_jax.shortcuts.examples import Examples
from ula_jax.shortcuts.features import Features
from ula_jax.shortcuts.finding import Point
from ula_jax.shortcuts.heads import Head, Recipe, heads_of, margins_of
from ula_jax.shortcuts.noise import Noise
from ula_jax.shortcuts.subject import subject_head

_STEPS, _SHOWN_STEPS = 30, 10


class Baselines(NamedTuple):
    """Plain training with its `penalty`, and the same with all classes counting equally."""

    plain: Head
    penalty: float
    balanced: Head
    is_balanced: bool  # Whether that clearly pays.


class Fitted(NamedTuple):
    """`kind` names what most sets the head apart from plain training's."""

    head: Head
    kind: str
    strength: float
    trade_off: list[Point]
    noise: Noise
    trust: np.ndarray  # [N]: the examples' weights, less their labels' doubt.


def fit_head(
    features: Features,
    examples: Examples,
    baselines: Baselines,
    cues: Sequence[Cue],
    points: np.ndarray,
    rng: np.random.Generator,
    *,
    of_subject: bool,
    strength: float | None,
    checks_labels: bool,
) -> Fitted:
    """A head that ignores the `cues`, at a `strength`. None takes as much as is cheap.

    With `of_subject`, it ignores the background too. `points` are the last features' components.
    """
    values, found = [cue.values for cue in cues], Noise.none(examples.labels)
    if checks_labels:
        found = _wrong_labels(examples, baselines.balanced, values, points, rng)
    examples = examples._replace(weights=examples.weights * (1 - found.doubt))
    if found.rate:
        baselines = baselines_of(examples, rng)
    start = baselines.balanced if baselines.is_balanced else baselines.plain
    kind = "class_balanced" if baselines.is_balanced else "cleaned" if found.rate else "plain"
    if not (cues or of_subject):
        return Fitted(start, kind, 0.0, [], found, examples.weights)

    if of_subject:
        # Adjusting for the background as well would correct twice.
        others = [cue.values for cue in cues if not cue.is_background]
        full = subject_head(features, examples, adjusting(others, examples, examples.weights), rng)
        full = full.scaled(start.spread / (full.spread or 1))
    else:
        (full,) = heads_of(examples.task, [adjusting(values, examples, examples.weights)], rng)
        full = _fairest(start, full.scaled(start.spread / (full.spread or 1)), cues, examples)
    if strength is None:
        strength = _cheap_strength(start, full, baselines.balanced, examples)
    strengths = [*np.linspace(0, 1, _SHOWN_STEPS + 1).tolist(), strength]
    trade_off = [_point(mixed(start, full, s), s, cues, examples) for s in strengths]
    if not strength:
        return Fitted(start, kind, 0.0, trade_off, found, examples.weights)
    kind = "subject" if of_subject else "adjusted"
    return Fitted(mixed(start, full, strength), kind, strength, trade_off, found, examples.weights)


def baselines_of(examples: Examples, rng: np.random.Generator) -> Baselines:
    """Each has the penalty that suits it best."""
    weights, sizes, penalties = examples.weights, examples.sizes, examples.rules.penalties
    values, log_prior = adjustment_for([], examples, weights)
    is_uneven = bool(np.ptp(np.log(sizes[sizes > 0])) > 0.1)
    offsets = [0 * log_prior, log_prior][: 1 + is_uneven]
    recipes = [Recipe(penalty, each, values, weights) for each in offsets for penalty in penalties]
    heads = heads_of(examples.task, recipes, rng)

    def hits(head: Head) -> np.ndarray:
        return np.float32(head.predictions == examples.labels)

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
    """The mix of the two that does best on both sides of the cues: the full correction.

    A corrected head may lean the other way, or still a little this way.
    """
    against, labels = [speaks_against(cue.values, examples) for cue in cues], examples.labels
    is_clear = np.all([cue.firm | ~each for cue, each in zip(cues, against, strict=True)], axis=0)
    # An example's side is the first cue that is against it.
    sides, weights = (
        np.argmax([*against, np.ones(len(labels))], axis=0),
        examples.weights * is_clear,
    )
    sizes = np.bincount(sides, weights)

    def merit(share: float) -> float:
        margins = margins_of((1 - share) * start.logits + share * corrected.logits, labels)
        # Near misses count in part, which steadies a side of a few examples.
        hits = expit(margins / (examples.rules.softness * (margins.std() or 1)))
        accuracies = np.bincount(sides, weights * hits)[sizes > 0] / sizes[sizes > 0]
        return float(accuracies.mean() + accuracies.min())

    shares = np.linspace(0, examples.rules.farthest_mix, _STEPS + 1).tolist()
    return mixed(start, corrected, max(shares, key=merit))


def _cheap_strength(start: Head, full: Head, fair: Head, examples: Examples) -> float:
    """The highest that costs little against a `fair` baseline, even at a standard error more."""
    before, strength = np.float32(fair.predictions == examples.labels), 0.0
    for further in np.linspace(0, 1, _STEPS + 1)[1:].tolist():
        lost = before - (mixed(start, full, further).predictions == examples.labels)
        if sum(examples.mean_of(lost, examples.even)) > examples.rules.cheap_price:
            break
        strength = round(further, 2)
    return strength


def _point(head: Head, strength: float, cues: Sequence[Cue], examples: Examples) -> Point:
    hits, sides = head.predictions == examples.labels, [False, False]
    if against := [speaks_against(cue.values, examples) for cue in cues]:
        firmly = [cue.firm & each for cue, each in zip(cues, against, strict=True)]
        sides = [~np.any(against, axis=0), np.any(firmly, axis=0)]
    explained, contradicting = (
        examples.mean_of(hits, examples.even * side)[0] if np.any(side) else None for side in sides
    )
    return Point(round(strength, 2), examples.accuracy_of(head.logits)[0], explained, contradicting)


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
    loudness = np.square(points).sum(axis=1, keepdims=True) + 1e-12
    quietness = np.median(loudness) / loudness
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
