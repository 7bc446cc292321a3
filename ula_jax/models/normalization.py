"""Batch normalisation with PyTorch's constants."""

import flax.linen as nn
import jax


def batch_norm(inputs: jax.Array, train: bool, name: str) -> jax.Array:
    """Adds a layer to the calling module. Only training reads the batch's own statistics."""
    return nn.BatchNorm(not train, momentum=0.9, epsilon=1e-5, name=name)(inputs)
