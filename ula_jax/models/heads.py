"""What sits on top of a backbone."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from ula_jax.models.mlp import Linear


class Classifier(nn.Module):
    """A linear head on `backbone`, or directly on its input if there is none."""

    backbone: nn.Module | None
    num_classes: int

    @nn.compact
    def __call__(self, inputs: jax.Array) -> jax.Array:
        features = inputs if self.backbone is None else self.backbone(inputs)
        return Linear(self.num_classes, name="head")(features)


class Projector(nn.Module):
    """MoCo's head on `backbone`. Returns the features, and their embedding on the unit sphere."""

    backbone: nn.Module
    width: int
    embedding_size: int

    @nn.compact
    def __call__(self, images: jax.Array) -> tuple[jax.Array, jax.Array]:
        features = self.backbone(images)
        hidden = nn.relu(Linear(self.width, name="hidden")(features))
        return features, unit_vectors(Linear(self.embedding_size, name="embedding")(hidden))


def unit_vectors(vectors: jax.Array) -> jax.Array:
    return vectors * jax.lax.rsqrt(jnp.square(vectors).sum(axis=-1, keepdims=True) + 1e-24)
