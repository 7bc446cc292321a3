"""Cropping, resizing and blurring, which are linear and separable.

Two small matrices per view apply them: one mixes the rows and one the columns.
"""

import jax
import jax.numpy as jnp
import numpy as np

from ula_jax.data.batching import as_inputs

_BLUR_RADIUS = 6  # Three of the largest sigma.


def resize_matrix(
    start: jax.Array, length: jax.Array, full: int, size: int, bicubic: bool
) -> jax.Array:
    """[N, size, full]: stretches `length` of the pixels, from `start`, as Pillow does."""
    start, length = start[:, None, None], length[:, None, None]
    source, target = jnp.arange(full) + 0.5, jnp.arange(size) + 0.5
    distance = jnp.abs(start + target[:, None] * length / size - source)
    if full > size:  # Shrinking widens the kernel, against aliasing.
        distance /= jnp.maximum(length / size, 1)
    inside = (source > start) & (source < start + length) & (distance < (2 if bicubic else 1))
    weights = jnp.where(inside, _cubic(distance) if bicubic else 1 - distance, 0)
    return weights / weights.sum(axis=2, keepdims=True)


def blur_matrix(sigma: jax.Array, size: int) -> jax.Array:
    """[N, size, size]: a Gaussian blur that reflects at the edges. A sigma of 0 is none."""
    offsets = np.arange(-_BLUR_RADIUS, _BLUR_RADIUS + 1)
    reflected = np.pad(np.arange(size), _BLUR_RADIUS, "reflect")
    shifts = jax.nn.one_hot(np.lib.stride_tricks.sliding_window_view(reflected, size), size)
    taps = jax.nn.softmax(-0.5 * (offsets / jnp.maximum(sigma, 1e-3)[:, None]) ** 2)
    return jnp.tensordot(taps, shifts, axes=1)


def resample(images: jax.Array, rows: jax.Array, columns: jax.Array) -> jax.Array:
    """An image in [0, 1] for each pair of matrices. The pairs of one image are adjacent."""
    count, height, width, channels = images.shape
    # In this order only the stored bytes are transposed, once for all of an image's views.
    by_column = as_inputs(images.transpose(0, 2, 3, 1)).reshape(count, width, channels * height)
    mixed = columns.reshape(count, -1, width) @ by_column
    mixed = jnp.einsum("nyh,nkh->nyk", rows, mixed.reshape(len(rows), -1, height))
    return jnp.clip(mixed, 0, 1).reshape(*rows.shape[:2], -1, channels)


def resample_by_channel(images: jax.Array, rows: jax.Array, columns: jax.Array) -> jax.Array:
    """`resample` for one pair per image in [0, 1]. After jitter, it is twice as fast on a CPU."""
    planes = jnp.moveaxis(images, 3, 0)
    rows, columns = (jnp.broadcast_to(each, (len(planes), *each.shape)) for each in (rows, columns))
    return jnp.clip(jnp.moveaxis(rows @ planes @ columns.mT, 0, 3), 0, 1)


def _cubic(distance: jax.Array) -> jax.Array:
    """Keys' kernel with a = -0.5, for distances below 2."""
    near = (1.5 * distance - 2.5) * distance**2 + 1
    far = ((2.5 - 0.5 * distance) * distance - 4) * distance + 2
    return jnp.where(distance < 1, near, far)
