"""Applies a network to a whole split."""

from functools import partial
from itertools import islice
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from ula_jax.data.augment.views import central_view
from ula_jax.data.types import AS_STORED, Framing
from ula_jax.models.forward import Weights, apply_frozen
from ula_jax.training.feed import Streamed, batches
from ula_jax.training.mesh import keep_replicated, split_batch
from ula_jax.training.stage import Params
from ula_jax.training.stopping import Pace


def outputs(
    network: nn.Module,
    params: Params,
    inputs: jax.Array | Streamed,
    batch_size: int,
    stats: Any = None,
    framing: Framing = AS_STORED,
) -> jax.Array:
    """The network's output for each row of `inputs`, exactly once and in order."""
    count, weights = len(inputs), Weights(params, stats)
    batch_size = min(batch_size, count)
    # The last batch is filled up with repeats, which are cut off again below.
    plan = np.arange(-(-count // batch_size) * batch_size).reshape(-1, batch_size) % count
    parts: list[jax.Array] = []
    feed = batches(inputs, plan)
    for spell in Pace().spells(0, len(plan)):
        for batch in islice(feed, len(spell)):
            parts.append(_apply(network, weights, batch, framing))
            jax.block_until_ready(parts[-2:-1])  # Or waiting batches would fill the device.
        jax.block_until_ready(parts[-1])
    return jnp.concatenate(parts)[:count]


def predictions(
    network: nn.Module,
    params: Params,
    inputs: jax.Array | Streamed,
    batch_size: int,
    stats: Any = None,
    framing: Framing = AS_STORED,
) -> jax.Array:
    """The most likely class of each row of `inputs`."""
    return outputs(network, params, inputs, batch_size, stats, framing).argmax(axis=1)


@jax.jit
def accuracy(predicted: jax.Array, labels: jax.Array) -> jax.Array:
    return (predicted == labels).mean()


@partial(jax.jit, static_argnames=("network", "framing"))
def _apply(network: nn.Module, weights: Weights, batch: jax.Array, framing: Framing) -> jax.Array:
    views = central_view(split_batch(batch), framing)
    return keep_replicated(apply_frozen(network, weights, views))
