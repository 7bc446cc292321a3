"""Random resized crop and Gaussian blur, on the device.

Both are linear and separable, so two small matrices per image apply them: one mixes the rows
and one the columns. Values are clipped to [0, 1] once, after both.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ula_jax.config.settings import AugmentSettings
from ula_jax.data.batching import as_inputs

_ASPECT_RATIOS = (3 / 4, 4 / 3)
_CROP_ATTEMPTS = 10
_BLUR_SIGMAS = (0.1, 2.0)
_BLUR_RADIUS = 6  # Three of the largest sigma.


class Views(NamedTuple):
    """Crops, in pixels, and blurs, where a sigma of 0 is none. An image's views are adjacent."""

    top: jax.Array
    left: jax.Array
    height: jax.Array
    width: jax.Array
    sigma: jax.Array


def augment(
    key: jax.Array, images: jax.Array, settings: AugmentSettings, views_per_image: int
) -> jax.Array:
    """Random views, in [0, 1], of `images` [N, height, width, channels]. See `apply_views`."""
    count, height, width, _ = images.shape
    return apply_views(images, sample_views(key, count * views_per_image, height, width, settings))


def sample_views(
    key: jax.Array, count: int, full_height: int, full_width: int, settings: AugmentSettings
) -> Views:
    """Each crop is the first of ten random boxes that fits, or else the whole image."""
    draws = jax.random.uniform(key, (2 * _CROP_ATTEMPTS + 4, count))
    areas, aspects = draws[:_CROP_ATTEMPTS], draws[_CROP_ATTEMPTS:-4]
    top, left, blurred, sigma = draws[-4:]

    areas = full_height * full_width * _stretch(areas, settings.min_crop_area, 1)
    aspects = jnp.exp(_stretch(aspects, *map(math.log, _ASPECT_RATIOS)))
    heights, widths = jnp.round(jnp.sqrt(areas / aspects)), jnp.round(jnp.sqrt(areas * aspects))
    fits = (heights >= 1) & (heights <= full_height) & (widths >= 1) & (widths <= full_width)
    first = fits.argmax(axis=0), jnp.arange(count)
    height = jnp.where(fits[first], heights[first], full_height)
    width = jnp.where(fits[first], widths[first], full_width)
    return Views(
        top=jnp.floor(top * (full_height - height + 1)),
        left=jnp.floor(left * (full_width - width + 1)),
        height=height,
        width=width,
        sigma=jnp.where(blurred < settings.blur_probability, _stretch(sigma, *_BLUR_SIGMAS), 0),
    )


def apply_views(images: jax.Array, views: Views) -> jax.Array:
    """Crops, enlarges to the original size (bicubic) and blurs. Returns an image per view."""
    count, height, width, channels = images.shape
    rows = _blur_matrix(views.sigma, height) @ _resize_matrix(views.top, views.height, height)
    columns = _blur_matrix(views.sigma, width) @ _resize_matrix(views.left, views.width, width)
    # In this order only the stored bytes are transposed, once for all of an image's views.
    by_column = as_inputs(images.transpose(0, 2, 3, 1)).reshape(count, width, channels * height)
    mixed = columns.reshape(count, -1, width) @ by_column
    mixed = jnp.einsum("nyh,nkh->nyk", rows, mixed.reshape(-1, width * channels, height))
    return jnp.clip(mixed, 0, 1).reshape(-1, height, width, channels)


def _stretch(uniform: jax.Array, low: float, high: float) -> jax.Array:
    return low + (high - low) * uniform


def _resize_matrix(start: jax.Array, length: jax.Array, size: int) -> jax.Array:
    """[N, size, size]: stretches `length` pixels from `start` over all `size`, as Pillow does."""
    start, length = start[:, None, None], length[:, None, None]
    source = jnp.arange(size) + 0.5
    distance = jnp.abs(start + source[:, None] * length / size - source)
    # Keys' cubic kernel with a = -0.5.
    near = (1.5 * distance - 2.5) * distance**2 + 1
    far = ((2.5 - 0.5 * distance) * distance - 4) * distance + 2
    inside = (source > start) & (source < start + length) & (distance < 2)
    weights = jnp.where(inside, jnp.where(distance < 1, near, far), 0)
    return weights / weights.sum(axis=2, keepdims=True)


def _blur_matrix(sigma: jax.Array, size: int) -> jax.Array:
    """[N, size, size]: a Gaussian blur that reflects at the edges."""
    offsets = np.arange(-_BLUR_RADIUS, _BLUR_RADIUS + 1)
    reflected = np.pad(np.eye(size, dtype=np.float32), ((_BLUR_RADIUS,) * 2, (0, 0)), "reflect")
    shifts = np.stack([reflected[tap : tap + size] for tap in range(len(offsets))])
    taps = jax.nn.softmax(-0.5 * (offsets / jnp.maximum(sigma, 1e-3)[:, None]) ** 2)
    return jnp.tensordot(taps, shifts, axes=1)
