"""Recovers the finding of a format-1 run, which was not stored.

An unfinished run's checkpoints depend on it, so this repeats that release's choices draw for draw.
"""

from itertools import takewhile
from typing import NamedTuple

import numpy as np

from ula_jax.config.settings import Settings
from ula_jax.data.batching import batch_shape
from ula_jax.shortcuts import heads
from ula_jax.shortcuts.finding import Finding, Head, Kind
from ula_jax.shortcuts.heads import Recipe, Task, batches, fit, held_out_logits, scaling_of
from ula_jax.shortcuts.noise import Noise, calibrated
from ula_jax.training.epoch import plan_epoch
from ula_jax.training.stage import stage_keys

_FOLDS = 3
# Each is a penalty, the share of the log prior that is an offset, and the power that is a weight.
_PROXIES = [(5.0, 0.0, 1.0), (0.3, 0.0, 1.0)]
_UNADJUSTED = [(penalty, eta, 0.0) for eta in (0.0, 1.0) for penalty in (0.003, 0.03, 0.3)]
_ADJUSTED = [(penalty, *how) for how in ((1.0, 0.0), (0.65, 0.5)) for penalty in (0.03, 0.2, 1.0)]


class _Fitted(NamedTuple):
    terms: tuple[float, float, float]
    recipe: Recipe
    logits: np.ndarray
    head: Head  # The mean of the folds' heads.


class _Proxy(NamedTuple):
    layer: int
    logits: np.ndarray
    firm: np.ndarray  # Where it guessed another class, and not narrowly.
    accuracy: float
    conviction: float
    explains_all: bool
    is_suspect: bool


def format_1_finding(
    layers: list[np.ndarray], labels: np.ndarray, classes: int, settings: Settings, train_size: int
) -> Finding:
    rng, no_guess = np.random.default_rng(settings.seed), np.zeros_like(labels)
    folds = np.empty_like(labels)
    folds[np.lexsort((rng.random(len(labels)), labels))] = np.arange(len(labels)) % _FOLDS
    layers = [*layers[:3], layers[-1]] if len(layers) == 6 else layers  # DINOv2 had fewer.
    *early, task = (Task(layer, scaling_of(layer), labels, folds) for layer in layers)
    loud = task._replace(scaling=scaling_of(task.features, each=False))

    def fitted(
        task: Task, grid: list[tuple[float, float, float]], bias: np.ndarray
    ) -> list[_Fitted]:
        prior = _log_prior(labels, bias, classes)
        recipes = [Recipe(p, e * prior, bias, np.exp(-w * prior[labels, bias])) for p, e, w in grid]
        found = fit(task, recipes, _FOLDS, batches(len(labels), rng))
        every = [held_out_logits(task, found, at) for at in range(len(grid))]
        kernels, offsets = found.kernel.mean(axis=1), found.bias.mean(axis=0)
        return [
            _Fitted(
                grid[at], recipes[at], logits, Head(kernels[:, at], offsets[at], logits.argmax(1))
            )
            for at, logits in enumerate(every)
        ]

    proxies = [
        _judged(min(layer, len(early)), each.logits, labels)
        for layer, view in enumerate([*early, loud, task])
        for each in fitted(view, _PROXIES, no_guess)
    ]
    plain, unadjusted = _unadjusted(fitted(task, _UNADJUSTED, no_guess), labels)
    simpler = list(takewhile(lambda each: not each.explains_all, proxies))
    ranked = sorted(simpler, key=_promise, reverse=True)
    kind: Kind = "shortcut"
    for proxy in [each for each in ranked if each.is_suspect][:3]:
        tried = fitted(task, _ADJUSTED, proxy.logits.argmax(axis=1))
        trials = [(*_trial(each, unadjusted, proxy, labels), each) for each in tried]
        _, succeeds, chosen = max(trials, key=lambda trial: trial[0])
        if succeeds:
            break
    else:
        proxy = proxies[len(simpler)] if len(simpler) < len(proxies) else ranked[0]
        kind, chosen = _kind(proxy, labels), plain if proxy.explains_all else unadjusted

    final = [_refitted(task, each, settings, train_size) for each in (chosen, plain)]
    used = "adjusted" if kind == "shortcut" else "plain" if chosen is plain else "class_balanced"
    names, bias = ("penalty", "eta", "power"), chosen.recipe.bias
    return Finding(
        kind=kind,
        bias=bias,
        log_prior=_log_prior(labels, bias, classes),
        strength=float(bool(chosen.terms[1])),
        proxy_logits=calibrated(proxy.logits, labels),
        head=final[0],
        plain=final[1],
        noise=Noise.none(labels),
        counted=np.ones(len(labels), bool),
        figures={
            "proxy": {"layer": proxy.layer, "layers": len(layers), "conviction": proxy.conviction},
            "head": {"kind": used, **dict(zip(names, chosen.terms, strict=True))},
            "baseline": dict(zip(names, plain.terms, strict=True)),
        },
    )


def _log_prior(labels: np.ndarray, bias: np.ndarray, classes: int) -> np.ndarray:
    counts = np.bincount(labels * classes + bias, minlength=classes**2).reshape(classes, classes)
    smoothed = counts + min(1.0, 10 / classes)
    return np.log(smoothed / smoothed.sum(axis=0)).astype(np.float32)


def _balanced(predicted: np.ndarray, labels: np.ndarray) -> float:
    return float(np.average(predicted == labels, weights=1 / np.bincount(labels)[labels]))


def _judged(layer: int, logits: np.ndarray, labels: np.ndarray) -> _Proxy:
    wrong, accuracy = logits.argmax(axis=1) != labels, _balanced(logits.argmax(axis=1), labels)
    margins = np.ptp(np.partition(logits, -2, axis=1)[:, -2:], axis=1)
    usual = 0.0 if wrong.all() else float(np.median(margins[~wrong]))
    ratio = float(np.median(margins[wrong])) / usual if usual and wrong.any() else 0.0
    conviction = ratio - (1 - accuracy) / (1 - 1 / logits.shape[1])
    explains_all = wrong.sum() < max(30, 0.005 * len(labels)) and accuracy >= 0.95
    firm, is_suspect = wrong & (margins > usual / 4), accuracy >= 0.75 and conviction >= 0.15
    return _Proxy(layer, logits, firm, accuracy, conviction, explains_all, is_suspect)


def _promise(proxy: _Proxy) -> tuple[int, float]:
    return (0, proxy.accuracy) if proxy.accuracy < 0.75 else (1, proxy.conviction)


def _unadjusted(tried: list[_Fitted], labels: np.ndarray) -> tuple[_Fitted, _Fitted]:
    plain = max(tried[:3], key=lambda each: np.mean(each.head.predictions == labels))
    sizes = np.bincount(labels)
    rivals = [plain, *tried[3:]] if sizes.max() > 1.2 * sizes[sizes > 0].min() else [plain]
    return plain, max(
        rivals, key=lambda r: _balanced(r.head.predictions, labels) + 0.01 * (r is plain)
    )


def _trial(
    tried: _Fitted, unadjusted: _Fitted, proxy: _Proxy, labels: np.ndarray
) -> tuple[float, bool]:
    guesses, firm = proxy.logits.argmax(axis=1), proxy.firm
    if not (firm.any() and (guesses == labels).any()):
        return 0.0, False
    change = (tried.head.predictions == labels).astype(float) - (
        unadjusted.head.predictions == labels
    )
    share, gain, variance = max(1 / proxy.logits.shape[1], 0.2), 0.0, 0.0
    for rows, part in ((guesses == labels, share), (firm, 1 - share)):
        weights = 1 / np.bincount(labels)[labels[rows]]
        mean = (weights := weights / weights.sum()) @ change[rows]
        gain, variance = (
            gain + part * mean,
            variance + part**2 * weights**2 @ (change[rows] - mean) ** 2,
        )
    sides = np.mean(tried.logits[firm, labels[firm]] > tried.logits[firm, guesses[firm]])
    return gain, firm.sum() >= 15 and gain > 2 * variance**0.5 and sides > 0.5 + firm.sum() ** -0.5


def _kind(shown: _Proxy, labels: np.ndarray) -> Kind:
    sizes = np.bincount(labels)
    if np.median(sizes[sizes > 0]) < 100 or shown.explains_all:
        return "too_thin"
    if not shown.is_suspect:
        return "none_found"
    return "unlearnable" if shown.firm.sum() >= 60 else "too_thin"


def _refitted(task: Task, chosen: _Fitted, settings: Settings, size: int) -> Head:
    """A head alone was fitted again on the training split, in the batches of a stage."""
    if not settings.finetune.reuses_features:
        return chosen.head
    epochs, key = settings.finetune.epochs, stage_keys(settings.seed, "finetune")[1]
    count = size * -(-heads.steps_for(size) * heads.BATCH_SIZE // (epochs * size))
    batch_size = batch_shape(count, heads.BATCH_SIZE)[1]
    plan = np.concatenate([plan_epoch(key, e + 1, count, batch_size)[0] for e in range(epochs)])
    kernel, bias = fit(
        task._replace(folds=np.ones_like(task.folds)), [chosen.recipe], 1, plan % size
    )
    return Head(kernel[:, 0, 0], bias[0, 0], chosen.head.predictions)
