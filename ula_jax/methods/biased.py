"""What LfF, DFA and LC share: a network that is meant to learn the bias, and what it tells."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp

from ula_jax.config.settings import Share
from ula_jax.methods.classifier import adjusted_finetuning
from ula_jax.methods.method import Inputs
from ula_jax.training.supervised import SupervisedState, TaggedBatch, cross_entropy

_MOMENTUM = 0.7
_UNVISITED = -1.0
_TINY = 1e-8


@dataclasses.dataclass(frozen=True)
class GceSettings:
    q: Share = 0.7


class Memory(NamedTuple):
    """A state's `extra`: the biased network's own state, and the method's table."""

    biased: SupervisedState
    table: jax.Array


def biased_state(inputs: Inputs) -> SupervisedState:
    """A second network, with first weights of its own."""
    return adjusted_finetuning(inputs, None, "biased").initial_state()


def generalized_cross_entropy(logits: jax.Array, labels: jax.Array, q: float) -> jax.Array:
    """[N]. Its gradient is that of 1 - p^q, which favours the examples that are easy already."""
    losses = cross_entropy(logits, labels)
    return q * jax.lax.stop_gradient(jnp.exp(-q * losses)) * losses


def unvisited_losses(count: int) -> jax.Array:
    """[N, 2]: a moving average of each example's loss under the biased network and the other."""
    return jnp.full((count, 2), _UNVISITED, jnp.float32)


def relative_difficulty(
    table: jax.Array, all_labels: jax.Array, batch: TaggedBatch, biased: jax.Array, other: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Each example's weight, which is near 1 where only the biased network fails, and the table.

    The batch's tags are rows of the table. `biased` and `other` are the two networks' logits.
    """
    losses = jnp.stack([cross_entropy(each, batch.labels) for each in (biased, other)], axis=1)
    losses, before = jax.lax.stop_gradient(losses), table[batch.tags]
    averages = jnp.where(before < 0, losses, _MOMENTUM * before + (1 - _MOMENTUM) * losses)
    table = table.at[batch.tags].set(averages)
    largest = jax.ops.segment_max(table, all_labels, num_segments=biased.shape[1])
    scaled = averages / jnp.maximum(largest[batch.labels], _TINY)
    return scaled[:, 0] / (scaled.sum(axis=1) + _TINY), table
