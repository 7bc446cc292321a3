"""Fits the two heads that a finding has: ordinary training's, and the one that ignores the cue."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ula_jax.shortcuts import noise
from ula_jax.shortcuts.evidence import by_guess, cell_counts, log_shares
from ula_jax.shortcuts.finding import Head
from ula_jax.shortcuts.heads import (
    Recipe,
    Task,
    batches,
    fit,
    held_out_logits,
    steps_for,
)
from ula_jax.shortcuts.noise import Noise

FOLDS = 3
_PENALTY_TIMES_EXAMPLES, _MOST_PENALTY = 350, 0.3
_NOISE_ROUNDS, _MOST_FITTED_OUTPUTS, _FIRM_SHARE = 3, 200, 0.85
_PLAIN_PENALTIES = (0.003, 0.03, 0.3)
_LEAST_BALANCING_GAIN = 0.01


class Mix(NamedTuple):
    """A full correction: `eta` of log p(class | bias) as an offset, and weights of p^-`power`."""

    penalty_factor: float
    eta: float
    power: float


# The first is the best on average, and serves where there is no time to try them all.
MIXES = (Mix(3, 0.85, 0.2), Mix(1, 0.72, 0.33), Mix(1, 1, 0), Mix(3, 1, 0), Mix(8, 0.72, 0.33))


class Examples(NamedTuple):
    """What the finder learns from.

    Attributes:
        task: the features and the labels, in `FOLDS` folds.
        classes: how many there are.
        weights: [N], which make a set of copies count once.
        copies: [N] numbers, equal for copies.
        units: [N] numbers, equal for copies and within a group.
        fine_folds: [N], twice as many folds, for the cheap proxies.
    """

    task: Task
    classes: int
    weights: np.ndarray
    copies: np.ndarray
    units: np.ndarray
    fine_folds: np.ndarray


class Ordinary(NamedTuple):
    """ERM's penalty, and whether rare classes gain from counting as much as common ones."""

    penalty: float
    balances: bool
    balanced_penalty: float
    predictions: np.ndarray  # [N]: those of ERM, held out.


def log_prior(
    labels: np.ndarray, bias: np.ndarray, weights: np.ndarray, shape: tuple[int, int]
) -> np.ndarray:
    """[K, L] log p(class | bias). Two made-up examples for each bias value keep it finite."""
    return log_shares(cell_counts(labels, bias, weights, shape) + min(1, 2 / shape[0]))


def tried(
    examples: Examples, recipes: Sequence[Recipe], rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Each recipe's held-out logits, from a short fit."""
    if recipes:
        task, count = examples.task, len(examples.weights)
        heads = fit(task, recipes, FOLDS, batches(count, rng, steps_for(count) // 2))
        yield from (held_out_logits(task, heads, at) for at in range(len(recipes)))


def ordinary(examples: Examples, rng: np.random.Generator) -> Ordinary:
    labels, weights = examples.task.labels, examples.weights
    sizes, zeros = np.bincount(labels, weights, examples.classes), np.zeros_like(labels)
    prior = log_prior(labels, zeros, weights, (examples.classes, 1))
    is_uneven = sizes.max() > 1.2 * sizes[sizes > 0].min()
    recipes = [
        Recipe(p, eta * prior, zeros, weights)
        for eta in range(1 + is_uneven)
        for p in _PLAIN_PENALTIES
    ]
    guesses = np.array([each.argmax(axis=1) for each in tried(examples, recipes, rng)])
    hits = guesses == labels
    plain = int((hits[:3] @ weights).argmax())
    # A class of a few examples has too loose an accuracy to count in full.
    merits = np.average(hits, axis=1, weights=weights / np.maximum(sizes, 20)[labels])
    if is_uneven and merits[3:].max() > merits[plain] + _LEAST_BALANCING_GAIN:
        return Ordinary(
            _PLAIN_PENALTIES[plain], True, _PLAIN_PENALTIES[merits[3:].argmax()], guesses[plain]
        )
    return Ordinary(_PLAIN_PENALTIES[plain], False, _PLAIN_PENALTIES[plain], guesses[plain])


def adjusting(
    examples: Examples, bias: np.ndarray, weights: np.ndarray, mix: Mix = MIXES[0]
) -> Recipe:
    """The recipe of a head that ignores `bias`."""
    labels, width = examples.task.labels, max(examples.classes, int(bias.max()) + 1)
    prior = log_prior(labels, bias, weights, (examples.classes, width))
    penalty = mix.penalty_factor * min(
        _MOST_PENALTY, _PENALTY_TIMES_EXAMPLES / float(weights.sum())
    )
    return Recipe(
        penalty, mix.eta * prior, bias, weights * np.exp(-mix.power * prior[labels, bias])
    )


def corrected(
    examples: Examples,
    usual: Ordinary,
    bias: np.ndarray,
    strength: float,
    doubt: np.ndarray,
    mix: Mix = MIXES[0],
) -> Recipe:
    """Moves from the ordinary head, at `strength` 0, to the one that ignores `bias`, at 1."""
    labels, weights = examples.task.labels, examples.weights * (1 - doubt)
    full, rest = adjusting(examples, bias, weights, mix), 1 - strength
    by_class = log_prior(labels, np.zeros_like(labels), weights, (examples.classes, 1))
    return Recipe(
        full.penalty**strength * usual.balanced_penalty**rest,
        strength * full.offsets + rest * usual.balances * by_class,
        bias,
        full.weights**strength * weights**rest,
    )


def best_mix(
    examples: Examples,
    proxy: np.ndarray,
    bias: np.ndarray,
    doubt: np.ndarray,
    rng: np.random.Generator,
) -> Mix:
    """By held-out accuracy where the `proxy` is right, and where it is firmly wrong."""
    labels, weights, classes = (
        examples.task.labels,
        examples.weights * (1 - doubt),
        examples.classes,
    )
    if classes * len(MIXES) > _MOST_FITTED_OUTPUTS:
        return MIXES[0]
    is_right, is_firm = proxy.argmax(axis=1) == labels, np.zeros(len(labels), bool)
    for _, rows in by_guess(proxy):
        is_firm[rows[int((1 - _FIRM_SHARE) * len(rows)) :]] = True
    # Two classes have four cells. More have too few examples in each, and so pool them by side.
    sides, weights = (
        2 * labels * (classes == 2) + is_right,
        weights * (is_right | is_firm) / np.bincount(labels)[labels],
    )
    sizes = np.bincount(sides, weights)
    shares = np.where(np.arange(len(sizes)) % 2, 1, classes - 1)[sizes > 0]

    def merit(logits: np.ndarray) -> float:
        scores = (
            np.bincount(sides, weights * (logits.argmax(axis=1) == labels))[sizes > 0]
            / sizes[sizes > 0]
        )
        return np.average(scores, weights=shares) + scores.min()

    recipes = [adjusting(examples, bias, examples.weights * (1 - doubt), mix) for mix in MIXES]
    return MIXES[np.argmax(list(map(merit, tried(examples, recipes, rng))))]


def wrong_labels(
    examples: Examples,
    usual: Ordinary,
    bias: np.ndarray,
    strength: float,
    rng: np.random.Generator,
) -> Noise:
    """Each round's head learns less from the labels that the round before doubted."""
    labels, found = examples.task.labels, Noise.none(examples.task.labels)
    for _ in range(_NOISE_ROUNDS):
        recipe = corrected(examples, usual, bias, strength, found.doubt)
        (logits,) = tried(examples, [recipe], rng)
        found = noise.estimate(logits, recipe.offsets.T[bias], labels, examples.weights)
        if found.rate < noise.LEAST_RATE:
            break
    return found


def final_heads(
    examples: Examples, recipes: Sequence[Recipe], rng: np.random.Generator
) -> list[Head]:
    """Each learns from all the examples: the fold past the last leaves none out."""
    task = examples.task
    heads = fit(task, recipes, FOLDS + 1, batches(len(task.labels), rng))
    return [
        Head(
            heads.kernel[:, -1, at],
            heads.bias[-1, at],
            held_out_logits(task, heads, at).argmax(axis=1),
        )
        for at in range(len(recipes))
    ]
