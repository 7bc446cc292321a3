"""The paper's equations in float64, example by example, sharing no code with the package."""

import numpy as np
from scipy.special import log_softmax, softmax


def soft_confusion(logits, labels, num_classes, tau):
    joint = np.zeros((num_classes, logits.shape[1]))
    for row, label in zip(np.float64(logits), labels, strict=True):
        joint[label] += softmax(row / tau) / len(labels)
    return joint


def log_conditional(joint):
    joint = np.float64(joint)
    return np.log(joint / joint.sum(axis=0))


def logit_adjusted_loss(logits, labels, bias, log_prior, eta):
    return np.array(
        [
            -log_softmax(row + eta * np.float64(log_prior)[:, value])[label]
            for row, label, value in zip(np.float64(logits), labels, bias, strict=True)
        ]
    )


def info_nce(queries, keys, negatives, temperature):
    return np.array(
        [
            -log_softmax(np.vstack([key, np.float64(negatives)]) @ query / temperature)[0]
            for query, key in zip(np.float64(queries), np.float64(keys), strict=True)
        ]
    )


def cell_accuracies(predictions, labels, bias):
    """{(label, bias): accuracy} for the cells that have an example."""
    hits = {}
    for prediction, label, value in zip(predictions, labels, bias, strict=True):
        hits.setdefault((int(label), int(value)), []).append(prediction == label)
    return {cell: np.mean(values) for cell, values in hits.items()}


def gradient(function, point, step=1e-6):
    """Central differences of a scalar function."""
    point = np.array(point, np.float64)
    slopes = np.zeros_like(point)
    for index in np.ndindex(point.shape):
        nudge = np.zeros_like(point)
        nudge[index] = step
        slopes[index] = (function(point + nudge) - function(point - nudge)) / (2 * step)
    return slopes


def unit_vectors(rng, *shape):
    vectors = rng.normal(size=shape)
    return np.float32(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True))
