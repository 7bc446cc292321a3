"""Tests whether one plain property, such as brightness, tells some examples from the others.

A property's values are put in bins, and each example is judged by the bins' counts without its
fold. Accuracies count both sides equally, so 0.5 is chance.
"""

from typing import NamedTuple

import numpy as np
from scipy.stats import binom, hypergeom

from ula_jax.shortcuts.rows import folds_of
from ula_jax.shortcuts.rules import LEAST_MEMBERS

FALSE_ALARM = 0.01  # The chance that luck alone names anything, of all that is tried.
_FOLDS, _MOST_BINS, _MOST_CATEGORIES = 5, 64, 256


class Score(NamedTuple):
    accuracy: np.ndarray
    chance: np.ndarray  # Of doing as well by luck.

    def passes(self, least_accuracy: float, tried: int) -> np.ndarray:
        """Bonferroni's correction allows for the number of things `tried`."""
        return (self.accuracy >= least_accuracy) & (self.chance * tried < FALSE_ALARM)


class Sample(NamedTuple):
    """Examples by their `targets`. Those of a unit, such as a patient, count as one together."""

    targets: np.ndarray
    folds: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, targets: np.ndarray, units: np.ndarray | None = None) -> "Sample":
        targets, units = (
            targets.astype(np.int64),
            np.arange(len(targets)) if units is None else units,
        )
        pairs = np.unique(units * (targets.max() + 1) + targets, return_inverse=True)[1]
        folds = folds_of(targets, units, _FOLDS, np.random.default_rng(0))
        return cls(targets, folds, 1 / np.bincount(pairs)[pairs])


def binned(values: np.ndarray, most: int = _MOST_BINS) -> np.ndarray:
    """[N] numbers from 0. Missing numbers share one, and so do the rarest texts.

    >>> binned(np.array([3.0, 1.0, np.nan, 2.0, 4.0]), 2).tolist()
    [1, 0, 2, 0, 1]
    """
    if values.dtype.kind != "f":
        _, index, counts = np.unique(values, return_inverse=True, return_counts=True)
        common = np.argsort(-counts, kind="stable")[:_MOST_CATEGORIES]
        codes = np.where(np.isin(index, common[counts[common] > 1]), index, -1)
    elif len(edges := np.unique(known := values[~np.isnan(values)])):
        count = min(most, round(2 * len(known) ** 0.5))
        if len(edges) > count:
            edges = np.quantile(known, np.arange(1, count) / count, method="lower")
        codes = np.where(np.isnan(values), len(values), np.searchsorted(edges, values))
    else:
        codes = np.zeros(len(values), int)
    return np.unique(codes, return_inverse=True)[1]


def one_against_the_rest(values: np.ndarray, sample: Sample) -> Score:
    """For each target, how well `values` tell its examples from all the others."""
    counts = _by_fold(binned(values), sample)
    others = counts.sum(axis=2, keepdims=True) - counts
    says = _shares_without_fold(counts) > _shares_without_fold(others)
    return score_of(
        *(each.sum(axis=(0, 1)) for each in (counts * says, counts, others * says, others))
    )


def score_of(hits: np.ndarray, size: np.ndarray, alarms: np.ndarray, rest: np.ndarray) -> Score:
    """Fisher's test of a rule that picks `hits` of `size` examples, and `alarms` of the `rest`."""
    is_enough = np.minimum(size, rest) >= LEAST_MEMBERS
    accuracy = (1 + hits / np.maximum(size, 1) - alarms / np.maximum(rest, 1)) / 2
    hits, size, alarms, rest = (np.rint(each) for each in (hits, size, alarms, rest))
    chance = hypergeom.sf(hits - 1, size + rest, size, hits + alarms)
    return Score(np.where(is_enough, accuracy, 0.5), np.where(is_enough, chance, 1))


def follows_the_cue(values: np.ndarray, guesses: Sample, labels: np.ndarray) -> Score:
    """How well `values` tell, within a class, the examples that the cue points elsewhere.

    A property of the class itself is the same on both sides, and so scores 0.5.
    """
    cue, rows = guesses.targets, np.arange(len(labels))
    against, classes = cue != labels, max(cue.max(), labels.max()) + 1
    peers = np.bincount(labels[~against], minlength=classes)
    asked = against & (peers >= LEAST_MEMBERS)[labels]  # The others have none to be compared with.
    sizes = np.bincount(labels[asked], guesses.weights[asked], classes)
    if sizes.sum() < LEAST_MEMBERS:
        return Score(np.array(0.5), np.array(1.0))
    cells = np.unique(labels * classes + cue, return_inverse=True)[1]
    evened = guesses._replace(weights=guesses.weights / np.sqrt(np.bincount(cells)[cells]))
    bins = binned(values, _MOST_BINS // 4)
    shares = _shares_without_fold(_by_fold(bins, evened, classes))
    # An example that agrees with the cue is asked about a guess that others of its class get.
    rival, rng = cue.copy(), np.random.default_rng(0)
    for label in np.flatnonzero(sizes):
        agreeing = rows[(labels == label) & ~against]
        rival[agreeing] = rng.choice(cue[(labels == label) & against], len(agreeing))
    strays = shares[guesses.folds, bins, rival] > shares[guesses.folds, bins, labels]
    usual = np.bincount(labels[~against], strays[~against], classes) + 0.5
    base = np.average(usual / (peers + 1), weights=sizes)
    hits = guesses.weights[asked] @ strays[asked]
    chance = binom.sf(round(hits) - 1, round(sizes.sum()), base)
    return Score(np.array((1 + hits / sizes.sum() - base) / 2), np.array(chance))


def _by_fold(bins: np.ndarray, sample: Sample, targets: int = 0) -> np.ndarray:
    """[folds, bins, targets] counts."""
    shape = _FOLDS, bins.max() + 1, targets or sample.targets.max() + 1
    cells = np.ravel_multi_index((sample.folds, bins, sample.targets), shape)
    return np.bincount(cells, sample.weights, int(np.prod(shape))).reshape(shape)


def _shares_without_fold(counts: np.ndarray) -> np.ndarray:
    taught = np.maximum(counts.sum(axis=0) - counts, 0)
    return taught / np.maximum(taught.sum(axis=1, keepdims=True), 1e-12)
