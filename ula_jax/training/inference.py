"""Applies a network to a whole split."""

from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from ula_jax.data.batching import as_inputs, take_rows
from ula_jax.training.mesh import keep_replicated, split_batch
from ula_jax.training.stage import Params


@partial(jax.jit, static_argnames=("network", "batch_size"))
def outputs(network: nn.Module, params: Params, inputs: jax.Array, batch_size: int) -> jax.Array:
    """The network's output for each row of `inputs`, exactly once and in order."""
    count = len(inputs)
    batch_size = min(batch_size, count)
    # The last batch is filled up with repeats, which are cut off again below.
    batches = jnp.arange(-(-count // batch_size) * batch_size).reshape(-1, batch_size) % count

    def apply(indices: jax.Array) -> Any:
        batch = split_batch(take_rows(inputs, indices))
        return network.apply({"params": params}, as_inputs(batch))

    padded = jax.lax.map(apply, batches)
    return keep_replicated(padded.reshape(-1, *padded.shape[2:])[:count])


@partial(jax.jit, static_argnames=("network", "batch_size"))
def predictions(
    network: nn.Module, params: Params, inputs: jax.Array, batch_size: int
) -> jax.Array:
    """The most likely class of each row of `inputs`."""
    return outputs(network, params, inputs, batch_size).argmax(axis=1)


@jax.jit
def accuracy(predicted: jax.Array, labels: jax.Array) -> jax.Array:
    return (predicted == labels).mean()
