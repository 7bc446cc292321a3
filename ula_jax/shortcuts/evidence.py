"""Weighs, for each of a proxy's guesses, whether its mistakes are those of a cue.

A mistake has one of three sources. A borderline example gives a narrow one. A wrong label gives a
firm one, and a head that ignores the proxy disputes that label too. An example that contradicts a
cue gives a firm one, and that head upholds its label. docs/finder.md has the formulas.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import expit, gammaincc, logit, ndtr, ndtri

from ula_jax.shortcuts.rules import LEAST_MEMBERS

# Where a mistake's margin ranks among the margins of the right guesses.
_DEPTHS = np.array([0.0, 0.03, 0.1, 0.25, 0.5, 1.0])
_SHARES = np.diff(_DEPTHS)
_ROUNDS, _SIMULATED_GUESSES = 60, 400


class Evidence(NamedTuple):
    """Each has an entry for every guess that the proxy can make."""

    weight: np.ndarray  # The log of how much likelier its mistakes are with a cue than without.
    mistakes: np.ndarray
    sources: np.ndarray  # The chance of each kind of mistake, from each source.
    usual: np.ndarray  # The share of firm ones that needs no cue.
    without_cue: np.ndarray  # The same, from the best mix that data without a cue could have.


def cell_counts(
    labels: np.ndarray, values: np.ndarray, weights: np.ndarray, shape: tuple[int, int]
) -> np.ndarray:
    return np.bincount(labels * shape[1] + values, weights, shape[0] * shape[1]).reshape(shape)


def log_shares(counts: np.ndarray) -> np.ndarray:
    """log p(class | value), from [K, L] counts that are all above 0."""
    return np.log(counts / counts.sum(axis=0)).astype(np.float32)


def weigh(
    proxy: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    head: np.ndarray | None,
    allowance: float,
    most_allowance: float,
) -> Evidence:
    """From the held-out logits of a `proxy`, and of a `head` that was adjusted for its guesses.

    Without a head, no label is taken to be wrong, which gives the most that the evidence could be.
    Even without a cue, some mistakes are firm, and more so for a guess that is often wrong.
    """
    classes, guesses = proxy.shape[1], proxy.argmax(axis=1)
    counts = cell_counts(labels, guesses, weights, (classes, classes))
    # A guess belongs to the classes that get it more often than any other.
    usual, (recall, mistakes) = counts.argmax(axis=1), np.zeros((2, classes))
    owned = np.bincount(usual, counts.sum(axis=1), classes)
    found, sources = (
        np.zeros((classes, 2, len(_SHARES))),
        np.ones((classes, 3, 2, len(_SHARES))),
    )
    for guess, rows in by_guess(proxy):
        right = weights[rows] * (usual[labels[rows]] == guess)
        wrong, others = weights[rows] - right, counts.sum() - owned[guess]
        recall[guess], mistakes[guess] = (right.sum() + 0.5) / (owned[guess] + 1), wrong.sum()
        if min(right.sum(), others) < LEAST_MEMBERS or not wrong.any():
            continue
        depths = np.digitize(np.cumsum(right) / right.sum(), _DEPTHS[1:-1])
        upheld, by_chance = np.ones(len(rows), bool), np.zeros(len(_SHARES))
        if head is not None:
            prefers = head[rows] > head[rows][:, usual == guess].max(axis=1, keepdims=True)
            upheld = prefers[np.arange(len(rows)), labels[rows]]
            # How often it would uphold a wrong label: as often as it errs so on the right guesses.
            errs = right * (prefers @ np.bincount(labels[rows], wrong / wrong.sum(), classes))
            overall = (errs.sum() + 1) / (right.sum() + 2)
            by_depth = (np.bincount(depths, each, len(_SHARES)) for each in (errs, right))
            by_chance = np.maximum(next(by_depth) / (next(by_depth) + LEAST_MEMBERS / 2), overall)
        found[guess] = cell_counts(upheld, depths, wrong, found.shape[1:])
        narrow = ordinary_depths(recall[guess], (wrong.sum() + 0.5) / (others + 1))
        borderline = (wrong @ upheld + 0.5) / (wrong.sum() + 1), narrow
        mislabelled, conflicting = (
            (by_chance, _SHARES),
            (np.maximum(by_chance, 1 - by_chance), _SHARES),
        )
        for source, (chance, spread) in enumerate([borderline, mislabelled, conflicting]):
            sources[guess, source] = (1 - chance) * spread, chance * spread
    flat = sources.reshape(classes, 3, -1)
    upheld = found[:, 1].sum(axis=1)
    usual = allowance * upheld / np.maximum(counts.sum(axis=0), 1)
    usual = np.minimum(usual, most_allowance)[:, None]
    weight, without_cue = _ratio(found.reshape(classes, -1), flat, usual)
    return Evidence(weight, mistakes, flat, usual, without_cue)


def chance_of(evidence: Evidence, total: float, rng: np.random.Generator) -> float:
    """That of so much `total` evidence without a cue.

    Such a likelihood ratio follows a gamma distribution. Its mean comes from mistakes that are
    drawn afresh without a cue, and is at least that of one free parameter.
    """
    draws = 1 + _SIMULATED_GUESSES // len(evidence.weight)
    counts = np.rint(evidence.mistakes).astype(int)
    drawn = rng.multinomial(counts, evidence.without_cue, (draws, len(counts)))
    sources = np.tile(evidence.sources, (draws, 1, 1))
    mean = (
        _ratio(np.concatenate(drawn), sources, np.tile(evidence.usual, (draws, 1)))[0].sum() / draws
    )
    return float(gammaincc(max(mean, 0.5), total))


def depths_of(logits: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """[N]: the share of the right guesses of the same class that have a narrower margin."""
    depths = np.zeros(len(labels))
    for guess, rows in by_guess(logits):
        right = weights[rows] * (labels[rows] == guess)
        depths[rows] = np.cumsum(right) / (right.sum() or 1)
    return depths


def ordinary_depths(recall: float, false_rate: float) -> np.ndarray:
    """The share of an ordinary classifier's mistakes at each depth.

    Its scores for two classes differ by a shift. Their tails are between normal and logistic ones.
    """
    kept = recall * (1 - _DEPTHS)
    left = [
        cdf(inv(false_rate) + inv(kept) - inv(recall))
        for cdf, inv in ((ndtr, ndtri), (expit, logit))
    ]
    return -np.diff(np.mean(left, axis=0)) / false_rate


def by_guess(logits: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """The rows of each guess, from the narrowest."""
    guesses, margins = (
        logits.argmax(axis=1),
        np.ptp(np.partition(logits, -2, axis=1)[:, -2:], axis=1),
    )
    return enumerate(np.split(np.lexsort((margins, guesses)), np.cumsum(np.bincount(guesses))[:-1]))


def _ratio(
    counts: np.ndarray, sources: np.ndarray, share: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each guess, the log-likelihood ratio of its `counts`, and the best mix without a cue."""
    borderline, mislabelled, conflicting = sources.swapaxes(0, 1)
    usual = np.stack([borderline, mislabelled, (1 - share) * borderline + share * conflicting], 1)
    without, with_cue = _best_mix(counts, usual), _best_mix(counts, sources)
    return np.maximum((counts * np.log(with_cue / without)).sum(axis=1), 0), without


def _best_mix(counts: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """By expectation and maximisation, for each guess."""
    sources = (sources + 1e-12) / (sources + 1e-12).sum(axis=2, keepdims=True)
    shares = np.ones(sources.shape[:2]) / sources.shape[1]
    for _ in range(_ROUNDS):
        mixed = np.einsum("gs,gsc->gc", shares, sources)
        shares = shares * np.einsum("gsc,gc->gs", sources, counts / mixed) + 1e-9
        shares /= shares.sum(axis=1, keepdims=True)
    return np.einsum("gs,gsc->gc", shares, sources)
