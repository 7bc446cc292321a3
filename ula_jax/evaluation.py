"""A finished model's scores on a test set."""

from typing import Any

import numpy as np

from ula_jax.comparison import Answers, beyond_accuracy
from ula_jax.config.settings import FinetuneSettings
from ula_jax.data.images import LazyImages, cacheable
from ula_jax.data.types import AS_STORED, UNKNOWN_BIAS, EvaluationData, Framing
from ula_jax.features.extract import class_logits
from ula_jax.features.trunk import past_the_trunk
from ula_jax.models import Classifier
from ula_jax.models.forward import Weights
from ula_jax.training.feed import Streamed
from ula_jax.training.mesh import replicate
from ula_jax.training.stage import Params


def evaluate(
    network: Classifier,
    params: Params,
    data: EvaluationData,
    batch_size: int,
    *,
    stats: Any = None,
    training_groups: np.ndarray | None = None,
    **options: Any,
) -> dict[str, Any]:
    """The "test" object of results.json. The `options` are those of `logits_for`."""
    logits = logits_for(
        network, Weights(params, stats), data.examples.images, batch_size, **options
    )
    return scores(Answers.of(logits), data, training_groups)


def logits_for(
    network: Classifier,
    weights: Weights,
    images: np.ndarray | LazyImages,
    batch_size: int,
    *,
    framing: Framing = AS_STORED,
    workers: int = 0,
    cached: bool = False,
    recipe: FinetuneSettings | None = None,
) -> np.ndarray:
    """`cached` takes the images' features from the cache, and adds the missing ones.

    So does a `recipe` that caches a trunk's activations.
    """
    if not len(images):
        return np.zeros((0, network.num_classes), np.float32)
    images = cacheable(images) if cached else images
    inputs = Streamed(images, workers) if isinstance(images, LazyImages) else replicate(images)
    network, inputs, framing = past_the_trunk(network, weights, inputs, framing, recipe)
    return class_logits(network, weights, inputs, batch_size, framing, cached)


def scores(
    answers: Answers, data: EvaluationData, training_groups: np.ndarray | None = None
) -> dict[str, Any]:
    """Empty classes and groups count in no mean. What has no examples at all is None.

    A class that the model lacks counts as wrong in every figure, and has no entry in "groups".
    `training_groups` counts the training set's, [K, L].
    """
    labels, known = data.examples.labels, data.bias != UNKNOWN_BIAS
    correct, num_classes = answers.predicted == labels, answers.chances.shape[1]
    tested = max(num_classes, labels.max(initial=0) + 1)
    class_counts, by_class = _tally(labels, correct, (tested,))
    rows, values, width = data.memberships()
    counts, by_group = _tally(labels[rows] * width + values, correct[rows], (tested, width))
    # Weighting needs each example in just one cell, which overlapping groups do not give.
    cells = labels[known] * data.num_bias + data.bias[known]
    sizes, by_cell = _tally(cells, correct[known], (tested, data.num_bias))
    return {
        "accuracy": _summary(np.mean, correct),
        "iid_accuracy": iid_accuracy(by_cell[:num_classes], sizes[:num_classes], training_groups),
        "class_balanced_accuracy": _summary(np.mean, by_class[class_counts > 0]),
        "worst_class_accuracy": _summary(np.min, by_class[class_counts > 0]),
        "group_balanced_accuracy": _summary(np.mean, by_group[counts > 0]),
        "worst_group_accuracy": _summary(np.min, by_group[counts > 0]),
        "worst_group": _worst(np.where(counts > 0, by_group, np.inf)),
        **beyond_accuracy(answers, data),
        "groups": [
            {
                "label": label,
                "bias": bias,
                "count": int(count),
                "accuracy": float(by_group[label, bias]) if count else None,
            }
            for (label, bias), count in np.ndenumerate(counts[:num_classes])
            if known.any()
        ],
        **({"notes": list(data.notes)} if data.notes else {}),
    }


def held_out_scores(
    predicted: np.ndarray, labels: np.ndarray, proxy_logits: np.ndarray | None
) -> dict[str, Any]:
    """Accuracy where a model made a prediction, split by whether the proxy names the class."""
    rows, correct = predicted >= 0, predicted == labels
    summary = {"count": int(rows.sum()), "accuracy": _summary(np.mean, correct[rows])}
    if proxy_logits is not None:
        explained = proxy_logits.argmax(axis=1) == labels
        summary["explained_accuracy"] = _summary(np.mean, correct[rows & explained])
        summary["contradicting_accuracy"] = _summary(np.mean, correct[rows & ~explained])
    return summary


def iid_accuracy(
    accuracies: np.ndarray, counts: np.ndarray, training_groups: np.ndarray | None
) -> float | None:
    """Weights each test group by its share of the training set. None if one was not tested."""
    if training_groups is None or not training_groups.any() or training_groups[counts == 0].any():
        return None
    return float(np.average(accuracies[counts > 0], weights=training_groups[counts > 0]))


def _worst(accuracies: np.ndarray) -> dict[str, int] | None:
    if not np.isfinite(accuracies).any():
        return None
    label, bias = np.unravel_index(accuracies.argmin(), accuracies.shape)
    return {"label": int(label), "bias": int(bias)}


def _tally(
    cells: np.ndarray, correct: np.ndarray, shape: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's size and accuracy."""
    counts, hits = (
        np.bincount(rows, minlength=np.prod(shape)).reshape(shape)
        for rows in (cells, cells[correct])
    )
    return counts, hits / np.maximum(counts, 1)


def _summary(reduce: Any, values: np.ndarray) -> float | None:
    return float(reduce(values)) if len(values) else None
