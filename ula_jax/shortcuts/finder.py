"""From features and class labels to a finding. docs/finder.md walks through the steps."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.stats import binom

from ula_jax.errors import UserError
from ula_jax.shortcuts import rows
from ula_jax.shortcuts.candidates import Candidate, P, best_of, candidates
from ula_jax.shortcuts.corrections import (
    FOLDS,
    Examples,
    Q,
    corrected,
    final_heads,
    log_prior,
    ordinary,
    wrong_labels,
)
from ula_jax.shortcuts.evidence import LEAST_MEMBERS
from ula_jax.shortcuts.finding import Finding, Head, Kind
from ula_jax.shortcuts.heads import Task, plain_recipe, scaling_of
from ula_jax.shortcuts.noise import Noise, calibrated
from ula_jax.shortcuts.proxies import principal
from ula_jax.shortcuts.tags import spread

_log = logging.getLogger(__name__)
LEAST_PER_CLASS, LEAST_MISTAKES = 100, 30
CORRECTIONS = ("auto", "always", "never")
_DIRECTIONS, _MOST_CLASSES = 64, 2000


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
            f"Give features [N, D] and labels [N], not {list(features.shape)} and {list(labels.shape)}."
        )
    if labels.dtype.kind not in "iub" or not 0 <= labels.min() < labels.max() < _MOST_CLASSES:
        raise UserError(
            f"The labels have to be whole numbers from 0 to below {_MOST_CLASSES:,}, of two classes or "
            "more. np.unique(labels, return_inverse=True)[1] numbers them."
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
        correct: "auto" goes by the evidence; "always" and "never" overrule it.
    """
    rng, is_outlier = np.random.default_rng(seed), rows.outliers(layers[-1], labels)
    kept = np.flatnonzero(~is_outlier) if is_outlier.any() else slice(None)
    features, given, labels = layers[-1], labels, labels[kept]
    directions = max(_DIRECTIONS, 3 * classes // 2)
    views = [principal(v, scaling_of(v), directions, rng) for v in (each[kept] for each in layers)]
    copies = rows.copies(views[-1][:, :_DIRECTIONS], rng)
    examples = _examples(
        features[kept], labels, classes, copies, groups if groups is None else groups[kept], rng
    )

    found = candidates(views, examples, rng)
    proxy = best_of(found)
    view, bias, logits, evidence = (
        proxy.view,
        _values(proxy, examples),
        calibrated(proxy.logits, labels),
        proxy.strength,
    )
    tagging = None if tags is None else spread(views, tags[kept], labels, examples.units, rng)
    width = int(bias.max()) + 1
    if tagging:
        view, bias, width = tagging.view, tagging.values, int(tagging.values.max()) + 1
        logits = log_prior(labels, bias, examples.weights, (classes, width)).T[bias]
    called_for = 1.0 if tagging or correct == "always" else evidence
    strength = 0.0 if correct == "never" else called_for

    _log.info("Checking the labels, and fitting the heads")
    usual = ordinary(examples, rng)
    noise = wrong_labels(examples, usual, bias, width, called_for, rng)
    doubt = noise.doubt * (noise.rate >= Q["least"])
    plain = plain_recipe(usual.penalty, len(labels), classes)._replace(weights=examples.weights)
    recipe = (
        plain if correct == "never" else corrected(examples, usual, bias, width, strength, doubt)
    )
    is_plain = recipe is plain or not (strength or usual.balances or doubt.any())
    heads = final_heads(examples, [plain] if is_plain else [plain, recipe], rng)

    def whole(values: np.ndarray, default: Any) -> np.ndarray:
        """With rows for the outliers too."""
        filled = np.array(np.broadcast_to(default, (len(given), *values.shape[1:])), values.dtype)
        filled[kept] = values
        return filled

    erm, head = (
        each._replace(
            predictions=whole(
                each.predictions,
                (features @ each.kernel + each.bias).argmax(axis=1) if is_outlier.any() else 0,
            )
        )
        for each in (heads[0], heads[-1])
    )
    is_at_chance = _is_at_chance(heads[0], examples)
    used = (
        "adjusted"
        if strength
        else "plain"
        if is_plain
        else "class_balanced"
        if usual.balances
        else "cleaned"
    )
    firsts = np.unique(copies * classes + labels, return_index=True)[1]
    return Finding(
        kind=_kind(found, evidence, examples, is_at_chance),
        bias=whole(recipe.bias, 0),
        log_prior=recipe.offsets.astype(np.float32),
        strength=strength,
        proxy_logits=whole(logits, 0),
        head=head,
        plain=erm,
        noise=Noise(noise.rate, whole(noise.doubt, 0), whole(noise.likelier, given)),
        counted=whole(np.isin(np.arange(len(labels)), firsts), False),
        figures={
            "proxy": {"layer": view, "layers": len(layers), "evidence": proxy.support},
            "head": {"kind": used, "penalty": recipe.penalty, "eta": strength},
            "baseline": {"penalty": usual.penalty, "eta": 0.0},
            "correct": correct,
            "called_for": evidence,
            "cued_classes": np.flatnonzero(proxy.evidence.weight > P["none"]).tolist()
            if evidence
            else [],
            "wrong_label_rate": noise.rate,
            "at_chance": is_at_chance,
            "copies": len(labels) - int(copies.max()) - 1,
            "outliers": np.flatnonzero(is_outlier).tolist(),
            "tags": tagging
            and {"count": int(np.sum(np.asarray(tags) >= 0)), "accuracy": tagging.accuracy},
        },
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


def _values(proxy: Candidate, examples: Examples) -> np.ndarray:
    """The proxy's guesses. Those that have proved to be no cue's become one value."""
    guesses, evidence = proxy.logits.argmax(axis=1), proxy.evidence
    is_cleared = (evidence.mistakes >= LEAST_MISTAKES) & (evidence.weight < P["merge"])
    if not proxy.strength or is_cleared.all():
        return guesses.astype(np.int32)
    return np.where(is_cleared[guesses], is_cleared.argmax(), guesses).astype(np.int32)


def _is_at_chance(plain: Head, examples: Examples) -> bool:
    """Whether its guesses agree with the labels no more often than unrelated ones would."""
    labels, weights = examples.task.labels, examples.weights
    shares = [
        np.bincount(each, weights, examples.classes) / weights.sum()
        for each in (labels, plain.predictions)
    ]
    count, accuracy = round(weights.sum()), np.average(plain.predictions == labels, weights=weights)
    return bool(accuracy * count <= binom.ppf(0.99, count, shares[0] @ shares[1]))


def _kind(found: list[Candidate], strength: float, examples: Examples, is_at_chance: bool) -> Kind:
    sizes = np.bincount(examples.task.labels, examples.weights)
    if strength >= 0.5:
        return "shortcut"
    if np.median(sizes[sizes >= min(LEAST_MEMBERS, sizes.max())]) < LEAST_PER_CLASS:
        return "too_thin"
    if is_at_chance:
        return "unlearnable"
    explains_all = any(
        c.accuracy >= 0.95 and c.evidence.mistakes.sum() < max(LEAST_MISTAKES, 0.005 * sizes.sum())
        for c in found
    )
    if strength or explains_all:
        return "too_thin"
    return "unlearnable" if max(each.firmness for each in found) > 4 * P["full"] else "none_found"
