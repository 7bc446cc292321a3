"""The layers that DINOv2 and SigLIP have in common. Each adds itself to the calling module."""

import flax.linen as nn
import jax
import jax.numpy as jnp

INITIAL = nn.initializers.normal(0.02)


def dense(inputs: jax.Array, features: int, name: str) -> jax.Array:
    rows = inputs.reshape(-1, inputs.shape[-1])
    outputs = nn.Dense(features, dtype=inputs.dtype, kernel_init=INITIAL, name=name)(rows)
    return outputs.reshape(*inputs.shape[:-1], features)


def norm(tokens: jax.Array, name: str) -> jax.Array:
    return nn.LayerNorm(1e-6, use_fast_variance=False, name=name)(tokens)


def attend(
    queries: jax.Array, keys: jax.Array, values: jax.Array, heads: int
) -> tuple[jax.Array, jax.Array]:
    """The mixed values, and the attention [N, heads, queries, keys]."""

    def by_head(tokens: jax.Array) -> jax.Array:
        return tokens.reshape(*tokens.shape[:2], heads, -1).swapaxes(1, 2)

    scale = (queries.shape[-1] // heads) ** -0.5
    scores = by_head(queries * scale) @ by_head(keys).swapaxes(2, 3)
    attention = jax.nn.softmax(scores.astype(jnp.float32))
    mixed = attention.astype(values.dtype) @ by_head(values)
    return mixed.swapaxes(1, 2).reshape(queries.shape), attention


def patches(pixels: jax.Array, side: int) -> jax.Array:
    """[N, patches, side * side * 3], row by row. The image's sides are multiples of `side`."""
    count, rows, columns = pixels.shape[0], pixels.shape[1] // side, pixels.shape[2] // side
    cut = pixels.reshape(count, rows, side, columns, -1).swapaxes(2, 3)
    return cut.reshape(count, rows * columns, -1)
