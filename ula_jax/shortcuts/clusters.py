"""Bias values that need not be classes: clusters of examples that a proxy sees alike."""

import warnings

import numpy as np
from scipy.cluster.vq import kmeans2, vq

from ula_jax.shortcuts.heads import Scaling, Task, batches, fit, plain_recipe, scaling_of

_PENALTY, _LEAST_SPREAD = 0.01, 0.05
_ROUNDS, _MOST_FITTED = 30, 50_000


def probe_logits(
    features: np.ndarray, labels: np.ndarray, classes: int, rng: np.random.Generator
) -> np.ndarray:
    """A linear probe's logits for all `features`. It learns from the first, which have `labels`."""
    taught = features[: len(labels)]
    centre, spread = scaling_of(taught)
    # A network's units share one scale, so one that hardly moves is noise and is not magnified.
    floor = _LEAST_SPREAD * np.median(taught.std(axis=0)) or scaling_of(taught, each=False).spread
    task = Task(taught, Scaling(centre, np.maximum(spread, floor)), labels, np.ones_like(labels))
    recipe = plain_recipe(_PENALTY, len(labels), classes)
    kernel, bias = fit(task, [recipe], 1, batches(len(labels), rng))
    return features @ kernel[:, 0, 0] + bias[0, 0]


def cluster(
    logits: np.ndarray, taught: int, per_class: int, rng: np.random.Generator
) -> np.ndarray:
    """[N] clusters, numbered from 0, by k-means on the directions of the first `taught` logits.

    A cue shows in all the logits, even where the rest of the image decides which is highest.
    With `per_class` 0, or with two classes, the clusters are the proxy's guesses.
    """
    guesses = logits.argmax(axis=1).astype(np.int32)
    if not per_class or logits.shape[1] <= 2:
        return guesses
    centred = logits - logits.mean(axis=1, keepdims=True)
    directions = centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-12)
    rows = rng.permutation(taught)
    seeds = [rows[guesses[rows] == guess][:per_class] for guess in np.unique(guesses[rows])]
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # Of an empty cluster.
        centres, _ = kmeans2(
            directions[rows[:_MOST_FITTED]],
            directions[np.concatenate(seeds)],
            _ROUNDS,
            minit="matrix",
        )
    return vq(directions, centres)[0].astype(np.int32)
