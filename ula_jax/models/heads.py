"""What sits on top of a backbone."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from ula_jax.models.forward import mode
from ula_jax.models.mlp import Linear
from ula_jax.models.normalization import batch_norm


class Classifier(nn.Module):
    """A linear head on `backbone`, or directly on its input if there is none."""

    backbone: nn.Module | None
    num_classes: int

    @nn.compact
    def __call__(self, inputs: jax.Array, train: bool = False) -> jax.Array:
        if self.backbone is not None:
            inputs = self.backbone(inputs, **mode(self.backbone, train))
        return Linear(self.num_classes, name="head")(inputs)


class Projector(nn.Module):
    """MoCo's head on `backbone`. Returns the features, and their embedding on the unit sphere."""

    backbone: nn.Module
    width: int
    embedding_size: int

    @nn.compact
    def __call__(self, images: jax.Array, train: bool = False) -> tuple[jax.Array, jax.Array]:
        features = self.backbone(images, **mode(self.backbone, train))
        dtype = _dtype_of(self.backbone)
        hidden = nn.relu(Linear(self.width, dtype, name="hidden")(features))
        embedding = Linear(self.embedding_size, dtype, name="embedding")(hidden)
        return features, unit_vectors(embedding.astype(jnp.float32))


class NormalizedProjector(nn.Module):
    """The other objectives' head on `backbone`. Returns the features and the head's output.

    The head is an MLP with layers of `sizes`, and then one of `predictor_sizes` if any are given.
    """

    backbone: nn.Module
    sizes: tuple[int, ...]
    predictor_sizes: tuple[int, ...] = ()

    @nn.compact
    def __call__(self, images: jax.Array, train: bool = False) -> tuple[jax.Array, jax.Array]:
        features = self.backbone(images, **mode(self.backbone, train))
        dtype = _dtype_of(self.backbone)
        output = _NormalizedMLP(self.sizes, dtype, name="projector")(features, train)
        if self.predictor_sizes:
            output = _NormalizedMLP(self.predictor_sizes, dtype, name="predictor")(output, train)
        return features, output


class _NormalizedMLP(nn.Module):
    sizes: tuple[int, ...]
    dtype: DTypeLike

    @nn.compact
    def __call__(self, hidden: jax.Array, train: bool) -> jax.Array:
        for index, size in enumerate(self.sizes[:-1]):
            hidden = Linear(size, self.dtype, name=f"layer_{index}")(hidden)
            hidden = nn.relu(batch_norm(hidden, train, f"bn_{index}"))
        return Linear(self.sizes[-1], self.dtype, name="output")(hidden).astype(jnp.float32)


def _dtype_of(backbone: nn.Module) -> DTypeLike:
    return getattr(backbone, "dtype", None) or jnp.float32


def unit_vectors(vectors: jax.Array) -> jax.Array:
    return vectors * jax.lax.rsqrt(jnp.square(vectors).sum(axis=-1, keepdims=True) + 1e-24)
