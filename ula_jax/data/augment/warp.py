"""Turns, scales and moves images by a little. It invents no colour: the edges are extended."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.ndimage import map_coordinates

from ula_jax.data.batching import as_inputs


class Warp(NamedTuple):
    """A warp for each image or, as scalars, the largest one either way.

    Attributes:
        rotation: anticlockwise, in degrees.
        zoom: how much more of the image comes into view, as a share of its side.
        down: how far the view moves, as a share of the height.
        right: likewise, of the width.
    """

    rotation: jax.Array | float
    zoom: jax.Array | float
    down: jax.Array | float
    right: jax.Array | float


def sample_warps(key: jax.Array, count: int, largest: Warp) -> Warp:
    draws = jax.random.uniform(key, (len(largest), count), minval=-1)
    return Warp(*(draw * limit for draw, limit in zip(draws, largest, strict=True)))


def apply_warps(images: jax.Array, warps: Warp) -> jax.Array:
    """`images` [N, height, width, channels], resampled bilinearly about the centre, in [0, 1]."""
    angles, scales = jnp.deg2rad(warps.rotation), 1 + warps.zoom
    # Or XLA would compute the sines anew for every pixel.
    cosines, sines = jax.lax.optimization_barrier(
        (scales * jnp.cos(angles), scales * jnp.sin(angles))
    )
    return jax.vmap(_warp)(as_inputs(images), cosines, sines, warps.down, warps.right)


def _warp(
    image: jax.Array,
    cosine: jax.Array,
    sine: jax.Array,
    down: jax.Array | float,
    right: jax.Array | float,
) -> jax.Array:
    height, width, _ = image.shape
    middle_row, middle_column = (height - 1) / 2, (width - 1) / 2
    rows, columns = jnp.arange(height)[:, None] - middle_row, jnp.arange(width) - middle_column
    sources = (
        cosine * rows + sine * columns + middle_row + down * height,
        cosine * columns - sine * rows + middle_column + right * width,
    )
    sample = partial(map_coordinates, coordinates=sources, order=1, mode="nearest")
    return jax.vmap(sample, in_axes=2, out_axes=2)(image)
