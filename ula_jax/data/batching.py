"""Cuts arrays that stay on the device into batches."""

from typing import Any

import jax
import jax.numpy as jnp


def count_rows(arrays: Any) -> int:
    return len(jax.tree.leaves(arrays)[0])


def take_rows(arrays: Any, indices: jax.Array) -> Any:
    return jax.tree.map(lambda array: array.at[indices].get(mode="promise_in_bounds"), arrays)


def batch_shape(num_examples: int, batch_size: int) -> tuple[int, int]:
    """An epoch's steps and their size. Training leaves out the last, partial batch."""
    batch_size = min(batch_size, num_examples)
    return num_examples // batch_size, batch_size


def shuffled_batches(key: jax.Array, num_examples: int, batch_size: int) -> jax.Array:
    """[steps, batch size] example indices for one epoch."""
    steps, batch_size = batch_shape(num_examples, batch_size)
    order = jax.random.permutation(key, num_examples)
    return order[: steps * batch_size].reshape(steps, batch_size)


def weighted_batches(key: jax.Array, weights: jax.Array, batch_size: int) -> jax.Array:
    """As many indices as `shuffled_batches` has, each drawn in proportion to `weights`."""
    return jax.random.choice(key, len(weights), batch_shape(len(weights), batch_size), p=weights)


def as_inputs(batch: jax.Array) -> jax.Array:
    """Scales stored pixels to [0, 1]. Features are floats already, and pass unchanged."""
    return batch.astype(jnp.float32) / 255 if batch.dtype == jnp.uint8 else batch
