"""Schedules as plain functions, whose arguments may be traced."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike


def cosine(step: ArrayLike, steps: ArrayLike, first: ArrayLike, last: ArrayLike) -> jax.Array:
    """Half a cosine wave from `first`, at step 0, to `last`, at `steps`."""
    remaining = (1 + jnp.cos(jnp.pi * jnp.divide(step, steps))) / 2
    return remaining * first + (1 - remaining) * last


def warmup_cosine(
    step: ArrayLike, warmup_steps: ArrayLike, steps: ArrayLike, first: ArrayLike, peak: ArrayLike
) -> jax.Array:
    """A line from `first` up to `peak`, then a cosine down to 0."""
    risen = jnp.divide(step, jnp.maximum(warmup_steps, 1))
    falling = cosine(jnp.subtract(step, warmup_steps), jnp.subtract(steps, warmup_steps), peak, 0)
    return jnp.where(jnp.less(step, warmup_steps), (1 - risen) * first + risen * peak, falling)
