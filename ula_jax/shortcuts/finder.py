"""From features and class labels to a finding. docs/finder.md walks through the steps."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import log_softmax
from scipy.stats import binom

from ula_jax.errors import UserError
from ula_jax.shortcuts import rows
from ula_jax.shortcuts.candidates import (
    FULL_SUPPORT,
    SOME_SUPPORT,
    Candidate,
    best_of,
    candidates,
    values_of,
)
from ula_jax.shortcuts.corrections import (
    FOLDS,
    MIXES,
    Examples,
    best_mix,
    corrected,
    final_heads,
    log_prior,
    ordinary,
    wrong_labels,
)
from ula_jax.shortcuts.evidence import LEAST_MEMBERS
from ula_jax.shortcuts.finding import Finding, Kind
from ula_jax.shortcuts.heads import Task, plain_recipe, scaling_of
from ula_jax.shortcuts.noise import LEAST_RATE, Noise, calibrated
from ula_jax.shortcuts.proxies import DIRECTIONS, views_of
from ula_jax.shortcuts.tags import spread

_log = logging.getLogger(__name__)
LEAST_PER_CLASS, LEAST_MISTAKES = 100, 30
CORRECTIONS = ("auto", "always", "never")
_MOST_CLASSES = 2000


def find_shortcut(
    features: Any, labels: Any, *, group: Any = None, seed: int = 0, correct: str = "auto"
) -> Finding:
    """Looks for a shortcut in frozen features, by their class labels alone. It writes nothing.

    Args:
        features: [N, D] numbers, such as a pretrained network's embeddings.
        labels: [N] classes, numbered from 0 as for `logit_adjusted_loss`.
        group: [N] values, such as patients. Examples that share one stay in one fold.
        seed: fixes the folds and the batches.
        correct: "auto" corrects as far as the evidence calls for; "always" and "never" overrule it.

    Returns:
        A finding. Its `bias` and `log_prior` go straight into `logit_adjusted_loss`, and adjust
        for no cue where there is no evidence of one. Its `kind` is the verdict.

    Raises:
        UserError: for arrays of another shape or type, or with values that are not finite.
    """
    try:
        features, labels = np.asarray(features, np.float32), np.asarray(labels)
    except (TypeError, ValueError) as error:
        raise UserError(f"The features have to be an array [N, D] of numbers: {error}") from None
    if features.ndim != 2 or not features.size or labels.shape != features.shape[:1]:
        raise UserError(
            f"Give features [N, D] and labels [N], not {list(features.shape)} and "
            f"{list(labels.shape)}."
        )
    if labels.dtype.kind not in "iub" or not 0 <= labels.min() < labels.max() < _MOST_CLASSES:
        raise UserError(
            f"The labels have to be whole numbers from 0 to below {_MOST_CLASSES:,}, of two "
            "classes or more. np.unique(labels, return_inverse=True)[1] numbers them."
        )
    if len(faulty := np.flatnonzero(~np.isfinite(features).all(axis=1))):
        raise UserError(f"Row {faulty[0]} of the features is not finite.")
    if group is not None and np.shape(group) != labels.shape:
        raise UserError(
            f"Give a group for each of the {len(labels):,} rows, not {list(np.shape(group))}."
        )
    if correct not in CORRECTIONS:
        raise UserError(f"correct must be one of {', '.join(CORRECTIONS)}, not {correct!r}.")
    groups = None if group is None else _numbered(np.asarray(group).astype(str))
    return find(
        [features],
        labels.astype(np.int32),
        int(labels.max()) + 1,
        seed,
        groups=groups,
        correct=correct,
    )


def find(
    layers: Sequence[np.ndarray],
    labels: np.ndarray,
    classes: int,
    seed: int = 0,
    *,
    groups: np.ndarray | None = None,
    tags: np.ndarray | None = None,
    tags_are_guesses: bool = False,
    correct: str = "auto",
) -> Finding:
    """Looks for a shortcut, and fits a head past it.

    Args:
        layers: [N, D] views of the examples, from the shallowest. The head gets the last.
        labels: [N] classes, numbered from 0 to below `classes`.
        classes: how many there are.
        seed: fixes the folds and the batches.
        groups: [N] numbers. Examples with the same one stay in one fold.
        tags: [N] known values of the cue, and -1 for the rest. They replace the search for it.
        tags_are_guesses: whether a model gave them, so that some are wrong.
        correct: "auto" goes by the evidence; "always" and "never" overrule it.
    """
    is_outlier = rows.outliers(layers[-1], labels)
    if not is_outlier.any():
        return _find(layers, labels, classes, seed, groups, tags, tags_are_guesses, correct)
    kept = np.flatnonzero(~is_outlier)
    groups, tags = (None if each is None else each[kept] for each in (groups, tags))
    found = _find(
        [each[kept] for each in layers],
        labels[kept],
        classes,
        seed,
        groups,
        tags,
        tags_are_guesses,
        correct,
    )
    return _with_outliers(found, is_outlier, labels)


def _find(
    layers: Sequence[np.ndarray],
    labels: np.ndarray,
    classes: int,
    seed: int,
    groups: np.ndarray | None,
    tags: np.ndarray | None,
    tags_are_guesses: bool,
    correct: str,
) -> Finding:
    rng = np.random.default_rng(seed)
    views = views_of(layers, classes, rng)
    copies = rows.copies(views[len(layers) - 1].points[:, :DIRECTIONS], rng)
    examples = _examples(layers[-1], labels, classes, copies, groups, rng)

    _log.info("Fitting plain training, to compare with")
    usual = ordinary(examples, rng)
    found = candidates(views, examples, usual.predictions == labels, rng)
    proxy = best_of(found)
    layer, logits, bias = proxy.layer, calibrated(proxy.logits, labels), values_of(proxy)
    tagging = (
        None if tags is None else spread(views, tags, labels, examples.units, rng, tags_are_guesses)
    )
    if tagging:
        layer, bias = tagging.layer, tagging.values
        logits = log_prior(labels, bias, examples.weights, (classes, bias.max() + 1)).T[bias]
    wanted = 1.0 if tagging or correct == "always" else proxy.strength

    _log.info("Checking the labels, and fitting the final heads")
    is_at_chance = _is_at_chance(usual.predictions, examples)
    noise = Noise.none(labels) if is_at_chance else wrong_labels(examples, usual, bias, wanted, rng)
    strength, doubt = wanted * (correct != "never"), noise.doubt * (noise.rate >= LEAST_RATE)
    changes = {"adjusted": strength, "class_balanced": usual.balances, "cleaned": doubt.any()}
    used = next(
        (name for name, is_made in changes.items() if is_made and correct != "never"), "plain"
    )
    recipes = [plain_recipe(usual.penalty, len(labels), classes)._replace(weights=examples.weights)]
    if used != "plain":
        mix = best_mix(examples, logits, bias, doubt, rng) if strength else MIXES[0]
        recipes.append(corrected(examples, usual, bias, strength, doubt, mix))
    heads = final_heads(examples, recipes, rng)

    cued = proxy.evidence.weight > SOME_SUPPORT
    prior = log_prior(
        labels, bias, examples.weights * (1 - doubt), (classes, max(classes, bias.max() + 1))
    )
    return Finding(
        kind=_kind(found, proxy, examples, is_at_chance),
        bias=bias.astype(np.int32),
        log_prior=log_softmax(strength * prior, axis=0).astype(np.float32),
        strength=strength,
        proxy_logits=logits,
        head=heads[-1],
        plain=heads[0],
        noise=noise,
        counted=np.isin(
            np.arange(len(labels)), np.unique(copies * classes + labels, return_index=True)[1]
        ),
        figures={
            "proxy": {"layer": layer, "layers": len(layers), "support": proxy.support},
            "head": {"kind": used, "penalty": recipes[-1].penalty, "strength": strength},
            "baseline": {"penalty": usual.penalty},
            "correct": correct,
            "cued_classes": np.flatnonzero(cued & (proxy.strength > 0)).tolist(),
            "at_chance": is_at_chance,
            "copies": len(labels) - int(copies.max()) - 1,
            "outliers": [],
            "tags": tagging and {"count": tagging.tagged, "accuracy": tagging.accuracy},
        },
    )


def _with_outliers(found: Finding, is_outlier: np.ndarray, labels: np.ndarray) -> Finding:
    """Gives them rows that say nothing, and do not count."""

    def whole(values: np.ndarray, default: Any = 0) -> np.ndarray:
        filled = np.array(np.broadcast_to(default, (len(labels), *values.shape[1:])), values.dtype)
        filled[~is_outlier] = values
        return filled

    return dataclasses.replace(
        found,
        bias=whole(found.bias),
        proxy_logits=whole(found.proxy_logits),
        head=found.head._replace(predictions=whole(found.head.predictions)),
        plain=found.plain._replace(predictions=whole(found.plain.predictions)),
        noise=Noise(
            found.noise.rate, whole(found.noise.doubt), whole(found.noise.likelier, labels)
        ),
        counted=whole(found.counted),
        figures=found.figures | {"outliers": np.flatnonzero(is_outlier).tolist()},
    )


def _numbered(groups: np.ndarray) -> np.ndarray:
    """A row whose group is missing is one of its own."""
    numbers = np.unique(groups, return_inverse=True)[1]
    return np.where(
        np.isin(groups, ["", "nan", "None", "<NA>"]), -1 - np.arange(len(groups)), numbers
    )


def _examples(
    features: np.ndarray,
    labels: np.ndarray,
    classes: int,
    copies: np.ndarray,
    groups: np.ndarray | None,
    rng: np.random.Generator,
) -> Examples:
    units = copies if groups is None else rows.joined(copies, groups)
    folds = rows.folds_of(labels, units, 2 * FOLDS, rng)
    task = Task(features, scaling_of(features), labels, folds % FOLDS)
    return Examples(task, classes, 1 / np.bincount(copies)[copies], copies, units, folds)


def _is_at_chance(predictions: np.ndarray, examples: Examples) -> bool:
    """Whether ERM's guesses agree with the labels no more often than unrelated ones would."""
    labels, weights = examples.task.labels, examples.weights
    shares = [
        np.bincount(each, weights, examples.classes) / weights.sum()
        for each in (labels, predictions)
    ]
    count, accuracy = round(weights.sum()), np.average(predictions == labels, weights=weights)
    return bool(accuracy * count <= binom.ppf(0.99, count, shares[0] @ shares[1]))


def _kind(found: list[Candidate], proxy: Candidate, examples: Examples, is_at_chance: bool) -> Kind:
    sizes = np.bincount(examples.task.labels, examples.weights)
    if proxy.strength >= 0.5:
        return "shortcut"
    if np.median(sizes[sizes >= min(LEAST_MEMBERS, sizes.max())]) < LEAST_PER_CLASS:
        return "too_thin"
    if is_at_chance:
        return "unlearnable"
    explains_all = any(
        c.accuracy >= 0.95 and c.evidence.mistakes.sum() < max(LEAST_MISTAKES, 0.005 * sizes.sum())
        for c in found
    )
    if proxy.support > SOME_SUPPORT / 2 or explains_all:
        return "too_thin"
    return (
        "unlearnable" if max(each.firmness for each in found) > 4 * FULL_SUPPORT else "none_found"
    )
