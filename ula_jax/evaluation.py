"""The final evaluation: the only reader of the test set."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from ula_jax.data.images import LazyImages
from ula_jax.data.types import AS_STORED, EvaluationData, Framing
from ula_jax.groups import group_accuracy
from ula_jax.models import Classifier
from ula_jax.training.feed import Streamed
from ula_jax.training.inference import predictions
from ula_jax.training.stage import Params


def evaluate(
    network: Classifier,
    params: Params,
    data: EvaluationData,
    batch_size: int,
    *,
    stats: Any = None,
    framing: Framing = AS_STORED,
    workers: int = 0,
    training_groups: np.ndarray | None = None,
) -> dict[str, Any]:
    """The "test" object of results.json. `training_groups` counts the training set's, [K, L]."""
    images, labels = data.examples.images, data.examples.labels
    inputs = Streamed(images, workers) if isinstance(images, LazyImages) else jnp.asarray(images)
    predicted = predictions(network, params, inputs, batch_size, stats, framing)
    groups = group_accuracy(predicted, labels, data.bias, network.num_classes, data.num_bias)
    counts, accuracies = np.asarray(groups.counts), np.asarray(groups.per_group)
    return {
        "accuracy": float(np.mean(np.asarray(predicted) == labels)),
        "iid_accuracy": iid_accuracy(accuracies, counts, training_groups),
        "group_balanced_accuracy": float(groups.balanced),
        "worst_group_accuracy": float(groups.worst),
        "groups": [
            {
                "label": label,
                "bias": bias,
                "count": int(count),
                "accuracy": float(accuracies[label, bias]) if count else None,
            }
            for (label, bias), count in np.ndenumerate(counts)
        ],
    }


def iid_accuracy(
    accuracies: np.ndarray, counts: np.ndarray, training_groups: np.ndarray | None
) -> float | None:
    """Weights each test group by its share of the training set. None if one was not tested."""
    if training_groups is None or training_groups[counts == 0].any():
        return None
    return float(np.average(accuracies[counts > 0], weights=training_groups[counts > 0]))
