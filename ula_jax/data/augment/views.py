"""What a network sees of an image: random views to train on, and a central one to evaluate.

Drawing a view's parameters is apart from applying them, and both run on the device.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from ula_jax.config.settings import AugmentSettings
from ula_jax.data.augment.photometric import Jitter, apply_jitter, sample_jitter, solarize, to_grey
from ula_jax.data.augment.resampling import (
    blur_matrix,
    resample,
    resample_by_channel,
    resize_matrix,
)
from ula_jax.data.augment.warp import Warp, apply_warps, sample_warps
from ula_jax.data.batching import as_inputs
from ula_jax.data.types import AS_STORED, Framing

_MAX_ASPECT = 4 / 3
_CROP_ATTEMPTS = 10
_BLUR_SIGMAS = (0.1, 2.0)


class Views(NamedTuple):
    """Crops, in pixels, and blurs, where a sigma of 0 is none. An image's views are adjacent."""

    top: jax.Array
    left: jax.Array
    height: jax.Array
    width: jax.Array
    sigma: jax.Array


class Effects(NamedTuple):
    """Each view's jitter, and which views get the other operations. None leaves one out."""

    jitter: Jitter | None = None
    grey: jax.Array | None = None
    solarize: jax.Array | None = None
    flip: jax.Array | None = None


NO_EFFECTS = Effects()


def augment(
    key: jax.Array,
    images: jax.Array,
    settings: AugmentSettings,
    views_per_image: int,
    framing: Framing = AS_STORED,
    *,
    bicubic: bool = True,
) -> jax.Array:
    """Random views, in [0, 1], of `images` [N, height, width, channels]. See `apply_views`."""
    count, height, width, _ = images.shape
    if any(largest := Warp(settings.rotation, settings.zoom, settings.shift, settings.shift)):
        images = apply_warps(images, sample_warps(jax.random.fold_in(key, 3001), count, largest))
    return apply_views(
        images,
        sample_views(key, count * views_per_image, height, width, settings),
        sample_effects(jax.random.fold_in(key, 1), count * views_per_image, settings),
        framing.size or framing.crop,
        bicubic=bicubic,
        blur=settings.blur_probability > 0,
    )


def central_view(inputs: jax.Array, framing: Framing = AS_STORED) -> jax.Array:
    """The central square, resized (bilinear), in [0, 1]. As stored, features pass unchanged."""
    if framing.crop:
        top, left = (round((side - framing.crop) / 2) for side in inputs.shape[1:3])
        inputs = jax.lax.slice_in_dim(inputs, top, top + framing.crop, axis=1)
        inputs = jax.lax.slice_in_dim(inputs, left, left + framing.crop, axis=2)
    inputs = as_inputs(inputs)
    if framing.size:
        shape = len(inputs), framing.size, framing.size, inputs.shape[3]
        inputs = jnp.clip(jax.image.resize(inputs, shape, "bilinear"), 0, 1)
    return inputs


def sample_views(
    key: jax.Array, count: int, full_height: int, full_width: int, settings: AugmentSettings
) -> Views:
    """Each crop is the first of ten random boxes that fits, or else the largest central one."""
    draws = jax.random.uniform(key, (2 * _CROP_ATTEMPTS + 4, count))
    areas, aspects = draws[:_CROP_ATTEMPTS], draws[_CROP_ATTEMPTS:-4]
    top, left, blurred, sigma = draws[-4:]

    areas = full_height * full_width * _stretch(areas, settings.min_crop_area, 1)
    aspects = jnp.exp(_stretch(aspects, math.log(settings.min_aspect), math.log(_MAX_ASPECT)))
    heights, widths = jnp.round(jnp.sqrt(areas / aspects)), jnp.round(jnp.sqrt(areas * aspects))
    fits = (heights >= 1) & (heights <= full_height) & (widths >= 1) & (widths <= full_width)
    first = fits.argmax(axis=0), jnp.arange(count)
    found = fits[first]
    height = jnp.where(
        found, heights[first], min(full_height, round(full_width / settings.min_aspect))
    )
    width = jnp.where(found, widths[first], min(full_width, round(full_height * _MAX_ASPECT)))
    return Views(
        top=jnp.floor(
            jnp.where(found, top * (full_height - height + 1), (full_height - height) / 2)
        ),
        left=jnp.floor(jnp.where(found, left * (full_width - width + 1), (full_width - width) / 2)),
        height=height,
        width=width,
        sigma=jnp.where(blurred < settings.blur_probability, _stretch(sigma, *_BLUR_SIGMAS), 0),
    )


def sample_effects(key: jax.Array, count: int, settings: AugmentSettings) -> Effects:
    """Independent draws for each view. An operation of probability 0 is None."""
    probabilities = (
        settings.jitter_probability,
        settings.grey_probability,
        settings.solarize_probability,
        settings.flip_probability,
    )
    coin_key, jitter_key = jax.random.split(key)
    coins = jax.random.uniform(coin_key, (len(probabilities), count))
    jittered, grey, solarized, flipped = (
        coin < probability if probability else None
        for coin, probability in zip(coins, probabilities, strict=True)
    )
    jitter = None if jittered is None else sample_jitter(jitter_key, jittered)
    return Effects(jitter, grey, solarized, flipped)


def apply_views(
    images: jax.Array,
    views: Views,
    effects: Effects = NO_EFFECTS,
    size: int = 0,
    *,
    bicubic: bool = True,
    blur: bool = True,
) -> jax.Array:
    """An image per view: cropped, resized, jittered, greyed, blurred, solarized and flipped.

    A `size` of 0 is the images' own. Flip and grey commute with their neighbours, so they run
    where they are cheapest. Without jitter, the blur joins the resize and one clip follows both.
    """
    height, width = images.shape[1:3]
    rows = resize_matrix(views.top, views.height, height, size or height, bicubic)
    columns = resize_matrix(views.left, views.width, width, size or width, bicubic)
    if effects.flip is not None:
        columns = jnp.where(effects.flip[:, None, None], columns[:, ::-1], columns)
    blurs = [blur_matrix(views.sigma, size or side) for side in (height, width) if blur]

    if effects.jitter is not None:
        images = apply_jitter(resample(images, rows, columns), effects.jitter)
        images = resample_by_channel(images, *blurs) if blur else images
    elif blur:
        images = resample(images, blurs[0] @ rows, blurs[1] @ columns)
    else:
        images = resample(images, rows, columns)

    if effects.grey is not None:
        images = to_grey(images, effects.grey)
    return images if effects.solarize is None else solarize(images, effects.solarize)


def _stretch(uniform: jax.Array, low: float, high: float) -> jax.Array:
    return low + (high - low) * uniform
