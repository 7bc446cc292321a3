"""Statistics over the cells (class, bias value): N examples, K classes, L bias values."""

from collections.abc import Hashable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ula_jax._arrays import as_float, as_indices, check_shape, in_range

# Already a hard argmax in float32, and the derivative, which divides by tau squared, is finite.
_SMALLEST_TAU = 1e-12


class GroupAccuracy(NamedTuple):
    """Accuracy by cell. Empty cells are left out of `balanced` and `worst`.

    Attributes:
        balanced: the mean of the cells' accuracies, or 0 if every cell is empty.
        worst: their minimum, or 0 if every cell is empty.
        per_group: [K, L] accuracies, 0 in an empty cell.
        counts: [K, L] examples in each cell.
    """

    balanced: jax.Array
    worst: jax.Array
    per_group: jax.Array
    counts: jax.Array


@partial(jax.jit, static_argnames=("num_classes", "axis_name"))
def soft_confusion(
    bias_logits: ArrayLike,
    labels: ArrayLike,
    num_classes: int,
    tau: ArrayLike = 1.0,
    *,
    mask: ArrayLike | None = None,
    axis_name: Hashable | None = None,
) -> jax.Array:
    """Estimates the joint distribution of class and bias from a proxy's logits (Eq. 5).

    joint[y, b] = mean over n of 1[labels[n] = y] * softmax(bias_logits[n] / tau)[b]

    Args:
        bias_logits: [N, L] outputs of the bias proxy.
        labels: [N] integer classes. Examples with a label outside 0..K-1 are left out.
        num_classes: K.
        tau: a positive temperature. Towards 0, the result is the hard confusion matrix.
        mask: [N], false for examples to leave out, such as padding.
        axis_name: the `pmap`, `shard_map` or `vmap` axis over which the examples are split.

    Returns:
        [K, L], summing to 1, or all 0 if every example is left out.

    >>> soft_confusion(jnp.array([[0.0, 0.0], [0.0, 99.0]]), jnp.array([0, 1]), 2).tolist()
    [[0.25, 0.25], [0.0, 0.5]]
    """
    logits = as_float(bias_logits)
    check_shape("bias_logits", logits, ("N", "L"))
    labels = as_indices("labels", labels, logits.shape[:1])
    counted = _counted(in_range(labels, num_classes), mask)[:, None]

    logits = jnp.where(counted, logits, 0)  # Padding may hold NaN.
    # Shifting before dividing keeps a tiny tau from overflowing.
    gaps = logits - jax.lax.stop_gradient(logits.max(axis=1, keepdims=True))
    weights = jnp.exp(gaps / jnp.maximum(as_float(tau), _SMALLEST_TAU))
    probabilities = weights / weights.sum(axis=1, keepdims=True)
    members = jax.nn.one_hot(labels, num_classes, dtype=logits.dtype) * counted
    mass = _total(jnp.matmul(members.T, probabilities, precision="highest"), axis_name)
    return mass / jnp.where(mass.sum() > 0, mass.sum(), 1)


@partial(jax.jit, static_argnames=("num_classes", "num_bias", "axis_name"))
def group_accuracy(
    predictions: ArrayLike,
    labels: ArrayLike,
    bias: ArrayLike,
    num_classes: int,
    num_bias: int,
    *,
    mask: ArrayLike | None = None,
    axis_name: Hashable | None = None,
) -> GroupAccuracy:
    """Scores predictions in each cell (label, bias).

    With true bias labels, this is the group-balanced and worst-group accuracy (Eq. 3).
    With a proxy's predictions as `bias`, it is the label-free selection score (Eq. 7).

    Args:
        predictions: [N] predicted classes.
        labels: [N] true classes. Examples with a label outside 0..K-1 are left out.
        bias: [N] bias values. Examples with a value outside 0..L-1 are left out.
        num_classes: K.
        num_bias: L.
        mask: [N], false for examples to leave out, such as padding.
        axis_name: the `pmap`, `shard_map` or `vmap` axis over which the examples are split.

    >>> labels, bias = jnp.array([0, 0, 0, 1]), jnp.array([0, 0, 0, 0])
    >>> score = group_accuracy(jnp.array([0, 0, 0, 0]), labels, bias, 2, 2)
    >>> float(score.balanced), float(score.worst), score.counts.tolist()
    (0.5, 0.0, [[3, 0], [1, 0]])
    """
    labels = as_indices("labels", labels, ("N",))
    predictions = as_indices("predictions", predictions, labels.shape)
    bias = as_indices("bias", bias, labels.shape)
    counted = _counted(in_range(labels, num_classes) & in_range(bias, num_bias), mask)

    def tally(included: jax.Array) -> jax.Array:
        cells = jnp.zeros((num_classes, num_bias), jnp.int32)
        return _total(cells.at[labels, bias].add(included.astype(jnp.int32)), axis_name)

    counts = tally(counted)
    per_group = as_float(tally(counted & (predictions == labels))) / jnp.maximum(counts, 1)
    occupied = counts > 0
    return GroupAccuracy(
        balanced=per_group.sum() / jnp.maximum(occupied.sum(), 1),
        worst=jnp.where(occupied, per_group, per_group.max()).min(),
        per_group=per_group,
        counts=counts,
    )


def _counted(valid: jax.Array, mask: ArrayLike | None) -> jax.Array:
    if mask is None:
        return valid
    mask = jnp.asarray(mask, dtype=bool)
    check_shape("mask", mask, valid.shape)
    return valid & mask


def _total(local: jax.Array, axis_name: Hashable | None) -> jax.Array:
    return local if axis_name is None else jax.lax.psum(local, axis_name)
