"""Chooses a proxy, and then a head, by cross-validation on features and class labels alone."""

from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from ula_jax.shortcuts.findings import (
    LEAST_ACCURACY,
    Findings,
    Judged,
    Kind,
    Trial,
    class_balanced_accuracy,
    has_small_classes,
    judge,
    log_prior,
    try_head,
    without_shortcut,
)
from ula_jax.shortcuts.heads import Heads, Recipe, Task, fit, held_out_logits, scaling_of

FOLDS = 3
_PROXIES = [Recipe(penalty, power=1.0) for penalty in (5.0, 0.3)]
_UNADJUSTED = [Recipe(penalty, eta) for eta in (0.0, 1.0) for penalty in (0.003, 0.03, 0.3)]
_ADJUSTED = [
    Recipe(penalty, *correction)
    for correction in ((1.0, 0.0), (0.65, 0.5))
    for penalty in (0.03, 0.2, 1.0)
]
_LEAST_BALANCING_GAIN = 0.01
_MOST_TRIALS = 3


class Head(NamedTuple):
    """A recipe, what it learns from, and how it did."""

    recipe: Recipe
    task: Task
    predictions: np.ndarray  # [N], each from the fold that left the example out.
    params: dict[str, np.ndarray]  # The mean of the folds' heads.


class _Candidate(NamedTuple):
    layer: int
    task: Task
    heads: Heads
    index: int  # type: ignore[assignment]
    judged: Judged


class Survey(NamedTuple):
    findings: Findings
    proxy_logits: np.ndarray  # [N, K], held out and calibrated.
    proxy_layer: int
    plain: Head
    chosen: Head
    conviction: float

    def summary(self) -> dict[str, Any]:
        """The "search" object of results.json."""
        return {
            "proxy": {"layer": self.proxy_layer, "conviction": self.conviction},
            "head": {"kind": self.findings.head, **self.chosen.recipe._asdict()},
            "baseline": self.plain.recipe._asdict(),
        }


def survey(layers: list[np.ndarray], labels: np.ndarray, classes: int, seed: int) -> Survey:
    """`layers` has [N, D] summaries, from the shallowest, and last the features for the head."""
    rng, no_guess = np.random.default_rng(seed), np.zeros_like(labels)
    prior, folds = log_prior(labels, no_guess, classes), _folds(labels, rng)
    tasks = [Task(layer, scaling_of(layer), labels, folds, no_guess, prior) for layer in layers]
    candidates = _candidates(tasks, rng)
    plain, unadjusted = _unadjusted_heads(tasks[-1], rng)

    # If a proxy explains everything, the errors of a more complex one are no evidence of a cue.
    simpler = list(takewhile(lambda each: not each.judged.explains_all, candidates))
    ranked = sorted(simpler, key=lambda each: _promise(each.judged), reverse=True)
    kind: Kind = "shortcut"
    for proxy in [each for each in ranked if each.judged.suspect][:_MOST_TRIALS]:
        chosen, trial = _adjusted_head(tasks[-1], proxy.judged, unadjusted, rng)
        if trial.succeeds:
            break
    else:
        proxy = candidates[len(simpler)] if len(simpler) < len(candidates) else ranked[0]
        kind = without_shortcut(proxy.judged, labels)
        # Where a cue may explain everything, a held-out gain may come from the cue alone.
        chosen = plain if proxy.judged.explains_all else unadjusted

    wrong = proxy.judged.guesses != labels
    hits = np.array([head.predictions == labels for head in (plain, chosen)])
    scores = [
        tuple(hits[:, rows].mean(axis=1).tolist()) if rows.any() else () for rows in (wrong, ~wrong)
    ]
    used: Any = (
        "adjusted" if kind == "shortcut" else "plain" if chosen is plain else "class_balanced"
    )
    small = has_small_classes(labels)
    findings = Findings(kind, len(labels), int(wrong.sum()), scores[0], scores[1], used, small)
    logits = _calibrated(held_out_logits(proxy.task, proxy.heads, proxy.index), labels)
    return Survey(findings, logits, proxy.layer, plain, chosen, proxy.judged.conviction)


def _folds(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Deals each class out evenly."""
    folds = np.empty_like(labels)
    folds[np.lexsort((rng.random(len(labels)), labels))] = np.arange(len(labels)) % FOLDS
    return folds


def _candidates(tasks: list[Task], rng: np.random.Generator) -> list[_Candidate]:
    """The proxies, from the simplest."""
    # A cue is often the loudest thing in the features, which scaling each of them would hide.
    loud = tasks[-1]._replace(scaling=scaling_of(tasks[-1].features, each=False))
    candidates = []
    for layer, task in [
        *enumerate(tasks[:-1]),
        (len(tasks) - 1, loud),
        (len(tasks) - 1, tasks[-1]),
    ]:
        heads = fit(task, _PROXIES, FOLDS, rng)
        for index in range(len(_PROXIES)):
            judged = judge(held_out_logits(task, heads, index), task.labels)
            candidates.append(_Candidate(layer, task, heads, index, judged))
    return candidates


def _promise(proxy: Judged) -> tuple[int, float]:
    # Conviction means little in a proxy that mostly guesses.
    return (0, proxy.accuracy) if proxy.accuracy < LEAST_ACCURACY else (1, proxy.conviction)


def _unadjusted_heads(task: Task, rng: np.random.Generator) -> tuple[Head, Head]:
    """ERM's head, and the one to use without a shortcut, which may balance the classes."""
    fitted, labels = fit(task, _UNADJUSTED, FOLDS, rng), task.labels
    heads = [_head(task, fitted, _UNADJUSTED, index) for index in range(len(_UNADJUSTED))]
    plain = max(
        (head for head in heads if not head.recipe.eta),
        key=lambda head: np.mean(head.predictions == labels),
    )

    def merit(head: Head) -> float:
        advantage = _LEAST_BALANCING_GAIN if head is plain else 0.0
        return class_balanced_accuracy(head.predictions, labels) + advantage

    sizes = np.bincount(labels)
    uneven = sizes.max() > 1.2 * sizes[sizes > 0].min()
    return plain, max([plain, *(head for head in heads if head.recipe.eta and uneven)], key=merit)


def _adjusted_head(
    task: Task, proxy: Judged, unadjusted: Head, rng: np.random.Generator
) -> tuple[Head, Trial]:
    prior = log_prior(task.labels, proxy.guesses, len(task.log_prior))
    task = task._replace(guesses=proxy.guesses.astype(task.labels.dtype), log_prior=prior)
    fitted = fit(task, _ADJUSTED, FOLDS, rng)
    trials = [
        try_head(held_out_logits(task, fitted, index), unadjusted.predictions, proxy, task.labels)
        for index in range(len(_ADJUSTED))
    ]
    best = max(range(len(trials)), key=lambda index: trials[index].gain)
    return _head(task, fitted, _ADJUSTED, best), trials[best]


def _head(task: Task, fitted: Heads, recipes: list[Recipe], index: int) -> Head:
    kernel, bias = np.asarray(fitted.kernel[:, :, index]), np.asarray(fitted.bias[:, index])
    params = {"kernel": kernel.mean(axis=1), "bias": bias.mean(axis=0)}
    return Head(recipes[index], task, held_out_logits(task, fitted, index).argmax(axis=1), params)


def _calibrated(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """A strong penalty flattens the logits. This restores a scale that reads as probability."""
    rows = np.arange(0, len(labels), 1 + len(labels) // 10_000)

    def loss(log_scale: float) -> float:
        chances = log_softmax(logits[rows] * np.exp(log_scale), axis=1)
        return -chances[np.arange(len(rows)), labels[rows]].mean()

    best = minimize_scalar(loss, bounds=(-2, 4), method="bounded", options={"xatol": 0.02})
    return logits * np.float32(np.exp(best.x))
