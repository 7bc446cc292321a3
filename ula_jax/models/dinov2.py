"""DINOv2's vision transformer (Oquab et al., 2023), as `transformers` computes it."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from ula_jax.errors import UserError
from ula_jax.models.normalization import standardize_pixels
from ula_jax.models.summaries import sow_summary
from ula_jax.models.transformer import INITIAL, attend, dense, norm, patches

PATCH = 14
_SUMMARIZED_BLOCKS = (1, 3, 6, 9, 11)


class _Block(nn.Module):
    heads: int
    class_token_only: bool
    dtype: DTypeLike

    @nn.compact
    def __call__(self, tokens: jax.Array) -> jax.Array:
        width = tokens.shape[-1]
        seen = asking = norm(tokens, "norm1").astype(self.dtype)
        if self.class_token_only:
            tokens, asking = tokens[:, :1], seen[:, :1]
        queries = dense(asking, width, "query")
        keys, values = dense(seen, width, "key"), dense(seen, width, "value")
        update = dense(attend(queries, keys, values, self.heads), width, "output")
        tokens += update * self.param("layer_scale1", nn.initializers.ones, (width,))
        hidden = _gelu(dense(norm(tokens, "norm2").astype(self.dtype), 4 * width, "fc1"))
        update = dense(hidden, width, "fc2")
        return tokens + update * self.param("layer_scale2", nn.initializers.ones, (width,))


class DINOv2(nn.Module):
    """Maps images in [0, 1], of any size from 14 pixels, to the class token after the last norm.

    Attributes:
        width: the features of a token.
        depth: the number of blocks.
        heads: the number of attention heads, which divides `width`.
        grid: the side, in patches, of the stored position embeddings.
        dtype: that of the blocks' products. The tokens, norms and softmax are float32.
    """

    width: int
    depth: int
    heads: int
    grid: int = 37
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        count, rows, columns = images.shape[0], images.shape[1] // PATCH, images.shape[2] // PATCH
        if not rows or not columns:
            raise UserError(
                f"DINOv2 needs images of at least {PATCH} by {PATCH} pixels, but got "
                f"{images.shape[1]} by {images.shape[2]}. Use larger images, or a ResNet."
            )
        pixels = standardize_pixels(images[:, : rows * PATCH, : columns * PATCH])
        tokens = dense(patches(pixels, PATCH), self.width, "projection")

        class_token = self.param("cls_token", INITIAL, (1, 1, self.width))
        positions = self.param("position_embeddings", INITIAL, (1, 1 + self.grid**2, self.width))
        stored = positions[0, 1:].reshape(self.grid, self.grid, self.width)
        down, across = bicubic(self.grid, rows), bicubic(self.grid, columns)
        tokens += jnp.einsum("ra,cb,abd->rcd", down, across, stored).reshape(-1, self.width)
        class_tokens = jnp.broadcast_to(class_token + positions[:, :1], (count, 1, self.width))
        tokens = jnp.concatenate([class_tokens, tokens], axis=1)

        for index in range(self.depth):
            last = index == self.depth - 1
            tokens = _Block(self.heads, last, self.dtype, name=f"layer_{index}")(tokens)
            if index + 1 in _SUMMARIZED_BLOCKS and not last:
                sow_summary(self, tokens[:, 1:], (1,))
        return norm(tokens[:, 0], "layernorm")


def _gelu(inputs: jax.Array) -> jax.Array:
    """The exact one. `jax.nn.gelu` goes through `erfc`, which is slower on a CPU."""
    return 0.5 * inputs * (1 + jax.lax.erf(inputs * 0.5**0.5))


def bicubic(source: int, target: int) -> np.ndarray:
    """[target, source]: PyTorch's bicubic resize, whose kernel and edges differ from JAX's."""
    centres = (np.arange(target) + 0.5) * source / target - 0.5
    taps = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
    x, a = np.abs(taps - centres[:, None]), -0.75
    weights = np.where(x <= 1, ((a + 2) * x - (a + 3)) * x**2 + 1, a * (((x - 5) * x + 8) * x - 4))
    matrix = np.zeros((target, source), np.float32)
    np.add.at(matrix, (np.arange(target)[:, None], taps.clip(0, source - 1)), weights)
    return matrix


def dinov2_small() -> DINOv2:
    return DINOv2(width=384, depth=12, heads=6)
