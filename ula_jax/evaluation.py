"""The final evaluation: the only reader of the test set."""

from typing import Any

import numpy as np

from ula_jax.data.types import EvaluationData
from ula_jax.groups import group_accuracy
from ula_jax.models import Classifier
from ula_jax.training.inference import predictions
from ula_jax.training.mesh import replicate
from ula_jax.training.stage import Params


def evaluate(
    network: Classifier, params: Params, data: EvaluationData, batch_size: int
) -> dict[str, Any]:
    """The "test" object of results.json."""
    labels = data.examples.labels
    predicted = predictions(network, params, replicate(data.examples.images), batch_size)
    groups = group_accuracy(predicted, labels, data.bias, network.num_classes, data.num_bias)
    counts, accuracies = np.asarray(groups.counts), np.asarray(groups.per_group)
    return {
        "accuracy": float(np.mean(np.asarray(predicted) == labels)),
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
