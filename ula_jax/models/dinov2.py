"""DINOv2's vision transformer (Oquab et al., 2023), as `transformers` computes it."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from ula_jax.errors import UserError
from ula_jax.models.cut import Cut, uncut
from ula_jax.models.gates import gates_of
from ula_jax.models.normalization import standardize_pixels
from ula_jax.models.summaries import sow_parts, sow_summary
from ula_jax.models.transformer import INITIAL, attend, dense, norm, patches

PATCH = 14
_SUMMARIZED_BLOCKS = (1, 3, 6, 9, 11)
ATTENTION = "attention"  # If it is mutable, this collection gets the last block's.
SUBJECT_SHARE = 1 / 8  # Of the patches.
LEAST_WEIGHT = 1e-9  # For an image whose patches all get the same attention.


class _Block(nn.Module):
    heads: int
    class_token_only: bool
    dtype: DTypeLike

    @nn.compact
    def __call__(self, tokens: jax.Array, gates: jax.Array | None) -> tuple[jax.Array, jax.Array]:
        """The new tokens, and [N, patches]: the class token's attention, averaged over heads."""
        width = tokens.shape[-1]
        seen = asking = norm(tokens, "norm1").astype(self.dtype)
        if self.class_token_only:
            tokens, asking = tokens[:, :1], seen[:, :1]
        queries = dense(asking, width, "query")
        keys, values = dense(seen, width, "key"), dense(seen, width, "value")
        if gates is not None:
            values *= jnp.pad(gates, ((0, 0), (1, 0), (0, 0)), constant_values=1)
        mixed, attention = attend(queries, keys, values, self.heads)
        update = dense(mixed, width, "output")
        tokens += update * self.param("layer_scale1", nn.initializers.ones, (width,))
        hidden = _gelu(dense(norm(tokens, "norm2").astype(self.dtype), 4 * width, "fc1"))
        update = dense(hidden, width, "fc2")
        tokens += update * self.param("layer_scale2", nn.initializers.ones, (width,))
        return tokens, attention[:, :, 0, 1:].mean(axis=1)


class DINOv2(nn.Module):
    """Maps images in [0, 1], of any size from 14 pixels, to the class token after the last norm.

    Attributes:
        width: the features of a token.
        depth: the number of blocks.
        heads: the number of attention heads, which divides `width`.
        grid: the side, in patches, of the stored position embeddings.
        dtype: that of the blocks' products. The tokens, norms and softmax are float32.
        with_parts: whether the image's subject and its background follow the class token.
        cut: which blocks train, and which a call computes.
    """

    width: int
    depth: int
    heads: int
    grid: int = 37
    dtype: DTypeLike = jnp.float32
    with_parts: bool = False
    cut: Cut = uncut()

    @property
    def block_names(self) -> list[str]:
        return [f"layer_{index}" for index in range(self.depth)]

    @property
    def part_blocks(self) -> tuple[int, int]:
        """The blocks that read the subject's tokens, and the background's.

        The last block mixes the scene into every token, and the later ones the subject too.
        """
        return self.depth - 1, 3 * self.depth // 4

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        cut = self.cut
        if self.with_parts:  # The tail has to see the tokens that they are read from.
            cut = cut._replace(blocks=max(cut.blocks, self.depth - min(self.part_blocks)))
        tokens = images.astype(jnp.float32) if cut.part == "tail" else self._embedded(images)
        read, gates = {}, None
        if cut.part != "tail":
            gates = gates_of(self, images.shape[0], *(side // PATCH for side in images.shape[1:3]))
            gates = None if gates is None else gates.reshape(len(gates), -1, 1)
        for index in cut.computed(self.depth):
            read[index] = tokens[:, 1:] if gates is None else tokens[:, 1:] * gates
            last = index == self.depth - 1
            # Gates in earlier blocks too gave maps that were less faithful.
            block = _Block(self.heads, last, self.dtype, name=f"layer_{index}")
            tokens, attention = block(tokens, gates if last else None)
            if index + 1 in _SUMMARIZED_BLOCKS and not last:
                sow_summary(self, tokens[:, 1:], (1,))
        if cut.part == "trunk":
            return tokens
        features = norm(tokens[:, 0], "layernorm")
        if self.is_mutable_collection(ATTENTION) and not self.is_initializing():
            self.sow(ATTENTION, "patches", attention)
        if cut.part == "tail" and not self.with_parts:
            return features
        parts = [
            jnp.einsum("np,npd->nd", weights, read[index], precision="highest")
            for weights, index in zip(part_weights(attention), self.part_blocks, strict=True)
        ]
        sow_parts(self, parts)
        return jnp.concatenate([features, *parts], axis=1) if self.with_parts else features

    @nn.nowrap
    def _embedded(self, images: jax.Array) -> jax.Array:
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
        return jnp.concatenate([class_tokens, tokens], axis=1)


def part_weights(attention: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Each patch's share of the subject and of the background, by its attention [N, patches].

    A share falls to 0 at the edge of its part, so that rounding cannot move a patch across it.
    """
    edge, middle = (jnp.sort(attention)[:, rank, None] for rank in part_ranks(attention.shape[1]))
    subject, background = (
        jnp.maximum(excess, 0) + LEAST_WEIGHT for excess in (attention - edge, middle - attention)
    )
    return subject / subject.sum(1, keepdims=True), background / background.sum(1, keepdims=True)


def part_ranks(patches: int) -> tuple[int, int]:
    """From the least attended: the last patch outside the subject, and the background's edge."""
    return max(patches - 1 - math.ceil(SUBJECT_SHARE * patches), 0), patches // 2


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
