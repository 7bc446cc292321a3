"""Weighs, for each of a proxy's guesses, whether its mistakes are those of a cue.

A mistake has one of three sources. A borderline example gives a narrow one. A wrong label gives a
firm one, and a head that ignores the proxy disputes that label too. An example that contradicts a
cue gives a firm one, and that head upholds its label. docs/finder.md has the formulas.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit, ndtr, ndtri

# Where a mistake's margin ranks among the margins of the right guesses.
_DEPTHS = np.array([0.0, 0.03, 0.1, 0.25, 0.5, 1.0])
_SHARES = np.diff(_DEPTHS)
_SPARE, _ROUNDS = 5, 60
LEAST_MEMBERS = 10


class Evidence(NamedTuple):
    """Each has a number for every guess that the proxy can make."""

    weight: np.ndarray  # The log of how much likelier its mistakes are with a cue than without.
    conflicts: np.ndarray  # How many of them the cue accounts for.
    borderline: np.ndarray  # And how many are ordinary. The rest have wrong labels.
    mistakes: np.ndarray
    recall: np.ndarray  # The share of its own classes' examples that get the guess.


def cell_counts(
    labels: np.ndarray, values: np.ndarray, weights: np.ndarray, shape: tuple[int, int]
) -> np.ndarray:
    return np.bincount(labels * shape[1] + values, weights, shape[0] * shape[1]).reshape(shape)


def log_shares(counts: np.ndarray) -> np.ndarray:
    """log p(class | value), from [K, L] counts that are all above 0."""
    return np.log(counts / counts.sum(axis=0)).astype(np.float32)


def weigh(
    proxy: np.ndarray, labels: np.ndarray, weights: np.ndarray, head: np.ndarray | None
) -> Evidence:
    """From the held-out logits of a `proxy`, and of a `head` that was adjusted for its guesses.

    Without a head, no label is taken to be wrong, which gives the most that the evidence could be.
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
            by_chance = np.maximum(next(by_depth) / (next(by_depth) + _SPARE), overall)
        found[guess] = cell_counts(upheld, depths, wrong, found.shape[1:])
        narrow = ordinary_depths(recall[guess], (wrong.sum() + 0.5) / (others + 1))
        borderline = (wrong @ upheld + 0.5) / (wrong.sum() + 1), narrow
        mislabelled, conflicting = (
            (by_chance, _SHARES),
            (np.maximum(by_chance, 1 - by_chance), _SHARES),
        )
        for source, (chance, spread) in enumerate([borderline, mislabelled, conflicting]):
            sources[guess, source] = (1 - chance) * spread, chance * spread
    (without, _), (with_cue, shares) = (_mixture(found, sources[:, :count]) for count in (2, 3))
    ordinary, _, conflicts = shares.T * found.sum(axis=(1, 2))
    return Evidence(np.maximum(with_cue - without, 0), conflicts, ordinary, mistakes, recall)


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


def _mixture(counts: np.ndarray, sources: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each guess, the log-likelihood of its `counts` under the best mix, and that mix."""
    counts, sources = (
        counts.reshape(len(counts), 1, -1),
        sources.reshape(*sources.shape[:2], -1) + 1e-12,
    )
    shares = np.ones((*sources.shape[:2], 1)) / sources.shape[1]
    for _ in range(_ROUNDS):
        mixed = (shares * sources).sum(axis=1, keepdims=True)
        shares = (counts * shares * sources / mixed).sum(axis=2, keepdims=True) + 1e-9
        shares /= shares.sum(axis=1, keepdims=True)
    return (counts * np.log(mixed)).sum(axis=(1, 2)), shares[..., 0]
