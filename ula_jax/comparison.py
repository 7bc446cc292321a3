"""The scores beyond accuracy, and how sure a difference between two models is."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from ula_jax import metrics
from ula_jax.data.types import EvaluationData

_DRAWS, _MOST_CELLS = 400, 40_000_000  # The second bounds draws times examples times classes.
_LEAST_DRAWS, _MOST_BIAS_VALUES = 100, 50
_OVERALL = (
    "accuracy",
    "class_balanced_accuracy",
    "auroc",
    "average_precision",
    "calibration_error",
)


class Answers(NamedTuple):
    """A model's [N] classes and [N, K] probabilities."""

    predicted: np.ndarray
    chances: np.ndarray

    @classmethod
    def of(cls, logits: np.ndarray, shifts: Sequence[float] = ()) -> "Answers":
        chances = softmax(logits + np.array([*shifts] or [0.0]), axis=1) if len(logits) else logits
        return cls(logits.argmax(axis=1), chances)


def beyond_accuracy(answers: Answers, data: EvaluationData) -> dict[str, Any]:
    """More keys for the "test" object of results.json."""
    labels, (rows, values, _) = data.examples.labels, data.memberships()
    if not len(labels):
        return dict.fromkeys(_OVERALL[2:])
    whole = np.ones((1, len(labels)))
    overall = _figures(answers, labels, whole)

    def of_class(label: int) -> dict[str, Any]:
        own, named = labels == label, answers.predicted == label
        area, precision = metrics.ranking(answers.chances[:, label], own, whole)[:, 0]
        return {
            "label": label,
            "count": int(own.sum()),
            "precision": float(own[named].mean()) if named.any() else None,
            "recall": float(named[own].mean()),
            "auroc": _number(area),
            "average_precision": _number(precision),
        }

    def of_value(value: int) -> dict[str, Any]:
        own = rows[values == value]
        figures = _figures(Answers(*(each[own] for each in answers)), labels[own], whole[:, own])
        return {"bias": value, "count": len(own)} | {n: _number(f[0]) for n, f in figures.items()}

    return {name: _number(overall[name][0]) for name in _OVERALL[2:]} | {
        "by_class": list(map(of_class, _known(answers, labels))),
        "by_bias": list(map(of_value, np.unique(values).tolist()[:_MOST_BIAS_VALUES])),
    }


def differences(ours: Answers, theirs: Answers, data: EvaluationData) -> dict[str, Any]:
    """Ours less theirs, each with a 95% interval from the same draws of the test for both."""
    labels, (rows, values, width) = data.examples.labels, data.memberships()
    if not len(labels):
        return {}
    count = min(_DRAWS, _MOST_CELLS // ours.chances.size)
    ranks = count >= _LEAST_DRAWS
    draws = np.random.default_rng(0).poisson(size=(max(count, _LEAST_DRAWS), len(labels)))
    draws = np.vstack([np.ones(len(labels)), draws[draws.any(axis=1)]], dtype=np.float32)

    def figures(answers: Answers) -> dict[str, np.ndarray]:
        found, hits = _figures(answers, labels, draws, ranks), answers.predicted == labels
        if len(rows):
            groups = metrics.shares(hits[rows], labels[rows] * width + values, draws[:, rows])
            found["worst_group_accuracy"] = np.fmin.reduce(groups)
        return found

    other = figures(theirs)
    gaps = {name: figure - other[name] for name, figure in figures(ours).items()}
    return {
        name: {
            "difference": float(gap[0]),
            "interval": np.nanquantile(gap, [0.025, 0.975]).tolist(),
        }
        for name, gap in gaps.items()
        if np.isfinite(gap[0])
    }


def _figures(
    answers: Answers, labels: np.ndarray, draws: np.ndarray, ranks: bool = True
) -> dict[str, np.ndarray]:
    """The two that rank are means over the classes, each against the rest."""
    hits, known = answers.predicted == labels, _known(answers, labels) * ranks
    ranked = [metrics.ranking(answers.chances[:, k], labels == k, draws) for k in known]
    with warnings.catch_warnings(action="ignore"):  # Of a mean over no class.
        balanced = np.nanmean(metrics.shares(hits, labels, draws), axis=0)
        area, precision = np.nanmean(ranked or np.full((1, 2, len(draws)), np.nan), axis=0)
    error = metrics.calibration_error(answers.chances, labels, draws)
    figures = draws @ hits / draws.sum(axis=1), balanced, area, precision, error
    return dict(zip(_OVERALL, figures, strict=True))


def _known(answers: Answers, labels: np.ndarray) -> list[int]:
    return np.unique(labels[labels < answers.chances.shape[1]]).tolist()


def _number(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None
