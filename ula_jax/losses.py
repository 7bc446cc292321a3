"""Per-example losses: N examples, K classes, L bias values."""

import math

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ula_jax._arrays import as_float, as_indices, check_shape, in_range
from ula_jax._partition import log_partition

# Stands in for a probability of 0. Low enough to change no estimate, and high enough that the
# derivative of its logarithm leaves float32 some headroom.
_FLOOR = 1e-30


@jax.jit
def log_conditional(joint: ArrayLike) -> jax.Array:
    """Turns a joint distribution of class and bias into log p(class | bias).

    result[y, b] = log(joint[y, b] / sum over y' of joint[y', b])

    The result and its gradient are finite everywhere: probabilities are floored at 1e-30,
    and a bias value with no mass gets the uniform distribution.

    Args:
        joint: [K, L] probabilities or counts.

    Returns:
        [K, L], the `log_prior` of `logit_adjusted_loss`.

    >>> log_prior = log_conditional(jnp.array([[3.0, 0.0], [1.0, 0.0]]))
    >>> [round(p, 2) for p in jnp.exp(log_prior).ravel().tolist()]
    [0.75, 0.5, 0.25, 0.5]
    """
    joint = as_float(joint)
    check_shape("joint", joint, ("K", "L"))
    empty = joint <= _FLOOR
    joint = jnp.where(empty.all(axis=0), 1, jnp.where(empty, 0, joint))
    # A difference of logarithms, since a quotient's derivative squares the column's mass.
    log_joint = jnp.where(joint == 0, -jnp.inf, jnp.log(jnp.where(joint == 0, 1, joint)))
    log_prior = log_joint - jnp.log(joint.sum(axis=0))
    return jnp.maximum(log_prior, math.log(_FLOOR))


@jax.jit
def logit_adjusted_loss(
    logits: ArrayLike,
    labels: ArrayLike,
    bias: ArrayLike,
    log_prior: ArrayLike,
    eta: ArrayLike = 1.0,
) -> jax.Array:
    """Cross-entropy after adding what the bias alone says about the class (Eq. 6).

    loss[n] = -log softmax(logits[n] + eta * log_prior[:, bias[n]])[labels[n]]

    The network gains nothing by repeating what the offset already knows. Train with this
    loss, and predict from the plain logits.

    Args:
        logits: [N, K] outputs of the network.
        labels: [N] integer classes.
        bias: [N] integer bias values: a proxy's predictions (uLA) or true labels (sLA).
        log_prior: [K, L] log p(class | bias). Minus infinity counts as log(1e-30).
        eta: the strength of the adjustment; 0 is plain cross-entropy.

    Returns:
        [N] losses, NaN where a label or a bias value is out of range.

    >>> log_prior = jnp.log(jnp.array([[0.9, 0.1], [0.1, 0.9]]))
    >>> labels, bias = jnp.array([0, 0]), jnp.array([0, 1])
    >>> losses = logit_adjusted_loss(jnp.zeros((2, 2)), labels, bias, log_prior)
    >>> [round(loss, 3) for loss in losses.tolist()]  # The conflicting example costs more.
    [0.105, 2.303]
    """
    logits, log_prior = as_float(logits), as_float(log_prior)
    check_shape("logits", logits, ("N", "K"))
    check_shape("log_prior", log_prior, (logits.shape[1], "L"))
    labels = as_indices("labels", labels, logits.shape[:1])
    bias = as_indices("bias", bias, logits.shape[:1])

    log_prior = jnp.where(jnp.isneginf(log_prior), math.log(_FLOOR), log_prior)
    # Beside a huge logit, float32 would round the offset and the logarithm away.
    shifted = logits - jax.lax.stop_gradient(logits.max(axis=1, keepdims=True))
    adjusted = shifted + as_float(eta) * log_prior.T[bias]
    adjusted -= jax.lax.stop_gradient(adjusted.max(axis=1, keepdims=True))
    own = jnp.take_along_axis(adjusted, labels[:, None], axis=1, mode="clip")[:, 0]
    valid = in_range(labels, log_prior.shape[0]) & in_range(bias, log_prior.shape[1])
    return jnp.where(valid, jax.nn.logsumexp(adjusted, axis=1) - own, jnp.nan)


@jax.jit
def info_nce(
    queries: ArrayLike, keys: ArrayLike, negatives: ArrayLike, temperature: ArrayLike
) -> jax.Array:
    """The contrastive loss: each query has to tell its own key from the negatives (Eq. 25).

    loss[n] = -log softmax([q[n] . keys[n], q[n] . negatives[0], ...] / temperature)[0]

    It is differentiable in every argument. For MoCo, stop the gradient of the keys yourself.

    Args:
        queries: [N, D] unit vectors.
        keys: [N, D] unit vectors, the positive for each query.
        negatives: [M, D] unit vectors, shared by all queries.
        temperature: a positive scalar.

    Returns:
        [N] losses.

    >>> east, north = jnp.array([[1.0, 0.0]]), jnp.array([[0.0, 1.0]])
    >>> round(float(info_nce(east, east, north, 1.0)[0]), 4)  # log(1 + 1/e)
    0.3133
    """
    queries, keys, negatives = as_float(queries), as_float(keys), as_float(negatives)
    check_shape("queries", queries, ("N", "D"))
    check_shape("keys", keys, queries.shape)
    check_shape("negatives", negatives, ("M", queries.shape[1]))

    scaled = queries / as_float(temperature)
    positive = (scaled * keys).sum(axis=1)
    if negatives.shape[0] == 0:
        return jnp.zeros_like(positive)
    return jax.nn.softplus(log_partition(scaled, negatives) - positive)
