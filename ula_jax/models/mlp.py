"""The paper's backbone for coloured MNIST."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from ula_jax.models.cut import Cut, uncut


class Linear(nn.Module):
    """A dense layer that starts as PyTorch's does, since the paper's rates assume that scale."""

    features: int
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, inputs: jax.Array) -> jax.Array:
        fan_in = inputs.shape[-1]

        def uniform(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
            return jax.random.uniform(key, shape, minval=-1, maxval=1) / fan_in**0.5

        kernel = self.param("kernel", uniform, (fan_in, self.features))
        bias = self.param("bias", uniform, (self.features,))
        return inputs.astype(self.dtype) @ kernel.astype(self.dtype) + bias.astype(self.dtype)


class MLP(nn.Module):
    """`depth` layers of `width` units, each followed by ReLU, on the flattened image."""

    width: int
    depth: int
    dtype: DTypeLike = jnp.float32
    cut: Cut = uncut()

    @property
    def block_names(self) -> list[str]:
        return [f"layer_{index}" for index in range(self.depth)]

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        features = images.reshape(len(images), -1)
        for index in self.cut.computed(self.depth):
            features = nn.relu(Linear(self.width, self.dtype, name=f"layer_{index}")(features))
        return features.astype(jnp.float32)
