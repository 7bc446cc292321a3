"""Fits the two heads that a finding has: ordinary training's, and the one that ignores the cue."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax

from ula_jax.shortcuts import noise
from ula_jax.shortcuts.evidence import cell_counts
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
TRIAL_PENALTY = 0.3
Q = dict(penalty=0.3, rounds=2, least=0.01, made=2, eta=1.0)
_PLAIN_PENALTIES = (0.003, 0.03, 0.3)
_LEAST_BALANCING_GAIN = 0.01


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


def log_prior(
    labels: np.ndarray, bias: np.ndarray, weights: np.ndarray, shape: tuple[int, int]
) -> np.ndarray:
    """[K, L] log p(class | bias). Two made-up examples for each bias value keep it finite."""
    counts = cell_counts(labels, bias, weights, shape) + min(1, Q["made"] / shape[0])
    return np.log(counts / counts.sum(axis=0)).astype(np.float32)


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
    hits = np.array([each.argmax(axis=1) == labels for each in tried(examples, recipes, rng)])
    plain = int((hits[:3] @ weights).argmax())
    # A class of a few examples has too loose an accuracy to count in full.
    merits = np.average(hits, axis=1, weights=weights / np.maximum(sizes, 20)[labels])
    if is_uneven and merits[3:].max() > merits[plain] + _LEAST_BALANCING_GAIN:
        return Ordinary(_PLAIN_PENALTIES[plain], True, _PLAIN_PENALTIES[merits[3:].argmax()])
    return Ordinary(_PLAIN_PENALTIES[plain], False, _PLAIN_PENALTIES[plain])


def corrected(
    examples: Examples,
    usual: Ordinary,
    bias: np.ndarray,
    width: int,
    strength: float,
    doubt: np.ndarray,
) -> Recipe:
    """Moves from the ordinary head, at `strength` 0, to the one that ignores `bias`, at 1."""
    labels, weights = examples.task.labels, examples.weights * (1 - doubt)
    by_class = log_prior(labels, np.zeros_like(labels), weights, (examples.classes, 1))
    by_bias = log_prior(labels, bias, weights, (examples.classes, width))
    offsets = log_softmax(
        Q["eta"] * strength * by_bias + (1 - strength) * usual.balances * by_class, axis=0
    )
    penalty = Q["penalty"] ** strength * usual.balanced_penalty ** (1 - strength)
    return Recipe(penalty, offsets.astype(np.float32), bias, weights)


def wrong_labels(
    examples: Examples,
    usual: Ordinary,
    bias: np.ndarray,
    width: int,
    strength: float,
    rng: np.random.Generator,
) -> Noise:
    """Each round's head learns less from the labels that the round before doubted."""
    labels, found = examples.task.labels, Noise.none(examples.task.labels)
    for _ in range(Q["rounds"]):
        recipe = corrected(examples, usual, bias, width, strength, found.doubt)
        (logits,) = tried(examples, [recipe], rng)
        found = noise.estimate(logits, recipe.offsets.T[bias], labels, examples.weights)
        if found.rate < Q["least"]:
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
