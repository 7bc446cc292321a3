"""Normalisation of pixels and of batches, with the constants that pretrained weights expect."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

# ImageNet's.
PIXEL_MEAN = (0.485, 0.456, 0.406)
PIXEL_STD = (0.229, 0.224, 0.225)
_MOMENTUM, _EPSILON = 0.9, 1e-5


def standardize_pixels(images: jax.Array) -> jax.Array:
    return (images - np.array(PIXEL_MEAN, np.float32)) / np.array(PIXEL_STD, np.float32)


class _TrainingBatchNorm(nn.Module):
    """`nn.BatchNorm` in training, as one product and one sum.

    Flax centres the inputs first, and so keeps a second copy of them for the gradient.
    """

    @nn.compact
    def __call__(self, inputs: jax.Array) -> jax.Array:
        shape, values = inputs.shape[-1:], inputs.astype(jnp.float32)
        rows = values.reshape(-1, *shape)
        mean = rows.mean(axis=0)
        variance = jnp.maximum(jnp.square(rows).mean(axis=0) - jnp.square(mean), 0)
        for name, first, seen in ("mean", jnp.zeros, mean), ("var", jnp.ones, variance):
            running = self.variable("batch_stats", name, first, shape)
            if not self.is_initializing():
                running.value = _MOMENTUM * running.value + (1 - _MOMENTUM) * seen
        slope = self.param("scale", nn.initializers.ones, shape) * jax.lax.rsqrt(
            variance + _EPSILON
        )
        offset = self.param("bias", nn.initializers.zeros, shape) - mean * slope
        return (values * slope + offset).astype(inputs.dtype)


def batch_norm(inputs: jax.Array, train: bool, name: str) -> jax.Array:
    """Adds a layer to the calling module. Only training reads the batch's own statistics.

    Its arithmetic is float32, whatever the type of the result.
    """
    if train:
        return _TrainingBatchNorm(name=name)(inputs)
    return nn.BatchNorm(True, epsilon=_EPSILON, dtype=inputs.dtype, name=name)(inputs)
