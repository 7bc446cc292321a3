"""The log-sum-exp over a long queue of negatives, which dominates a MoCo step.

At the paper's sizes the logits fill 32 MiB, and autodiff would sweep them several times.
Here a block of them at a time stays in cache, and gives both the value and the gradient.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

_BLOCK = 1024


class _Sums(NamedTuple):
    peak: jax.Array  # [N] the largest logit so far; both sums are scaled by exp(-peak)
    mass: jax.Array  # [N] sum of exp(logit)
    moment: jax.Array  # [N, D] sum of exp(logit) * negative


def _block_sums(queries: jax.Array, block: jax.Array) -> _Sums:
    logits = queries @ block.T
    peak = jax.lax.stop_gradient(logits.max(axis=1))
    weights = jnp.exp(logits - peak[:, None])
    return _Sums(peak, weights.sum(axis=1), weights @ block)


def _merge(a: _Sums, b: _Sums) -> _Sums:
    peak = jnp.maximum(a.peak, b.peak)
    scale_a, scale_b = jnp.exp(a.peak - peak), jnp.exp(b.peak - peak)
    return _Sums(
        peak,
        scale_a * a.mass + scale_b * b.mass,
        scale_a[:, None] * a.moment + scale_b[:, None] * b.moment,
    )


def _blockwise_sums(queries: jax.Array, negatives: jax.Array) -> _Sums:
    whole_blocks = (len(negatives) - 1) // _BLOCK

    def add_block(index: jax.Array, sums: _Sums) -> _Sums:
        block = jax.lax.dynamic_slice_in_dim(negatives, index * _BLOCK, _BLOCK)
        return _merge(sums, _block_sums(queries, block))

    rest = _block_sums(queries, negatives[whole_blocks * _BLOCK :])
    return jax.lax.fori_loop(0, whole_blocks, add_block, rest) if whole_blocks else rest


def _sums(queries: jax.Array, negatives: jax.Array) -> _Sums:
    # An accelerator has the bandwidth for one large product, and pays for each trip of a loop.
    return jax.lax.platform_dependent(queries, negatives, cpu=_blockwise_sums, default=_block_sums)


@jax.custom_jvp
def log_partition(queries: jax.Array, negatives: jax.Array) -> jax.Array:
    """logsumexp(queries @ negatives.T, axis=1), for [N, D] and [M, D] with M > 0."""
    sums = _sums(queries, negatives)
    return sums.peak + jnp.log(sums.mass)


def _log_partition_jvp(
    primals: tuple[jax.Array, jax.Array], tangents: tuple[Any, Any]
) -> tuple[jax.Array, jax.Array]:
    (queries, negatives), (d_queries, d_negatives) = primals, tangents
    sums = _sums(queries, negatives)
    value = sums.peak + jnp.log(sums.mass)
    terms = []
    if not isinstance(d_queries, SymbolicZero):
        terms.append(sums.moment / sums.mass[:, None] * d_queries)
    if not isinstance(d_negatives, SymbolicZero):
        terms.append(jax.nn.softmax(queries @ negatives.T) @ d_negatives * queries)
    return value, sum(terms[1:], terms[0]).sum(axis=1)


log_partition.defjvp(_log_partition_jvp, symbolic_zeros=True)
