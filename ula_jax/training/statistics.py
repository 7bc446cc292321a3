"""Fits a frozen network's batch statistics to new data, as running it in training mode would."""

from functools import partial
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from ula_jax.data.augment.views import central_view
from ula_jax.data.types import Framing
from ula_jax.models.forward import Weights, apply_training
from ula_jax.training.feed import Streamed, batches
from ula_jax.training.mesh import keep_replicated, split_batch

_STEPS, _BATCH_SIZE = 40, 16  # At a momentum of 0.9, that leaves 1.5% of the old statistics.


def with_statistics_of(
    network: nn.Module, weights: Weights, images: jax.Array | Streamed, framing: Framing
) -> Weights:
    """The batches depend on no seed, so every run gets the same, and finds its features cached."""
    order = np.random.default_rng(0).permutation(len(images))
    for batch in batches(images, np.resize(order, (_STEPS, _BATCH_SIZE))):
        stats = jax.block_until_ready(_moved(network, framing, weights, batch))
        weights = weights._replace(stats=stats)
    return weights


@partial(jax.jit, static_argnums=(0, 1))
def _moved(network: nn.Module, framing: Framing, weights: Weights, batch: jax.Array) -> Any:
    views = central_view(split_batch(batch), framing)
    return keep_replicated(apply_training(network, weights, views, jax.random.key(0))[1])
