"""Changes of colour, as torchvision defines them, to images [N, height, width, 3] in [0, 1]."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

BRIGHTNESS, CONTRAST, SATURATION, HUE = range(4)
NO_JITTER = (1.0, 1.0, 1.0, 0.0)
_JITTER_STRENGTHS = (0.4, 0.4, 0.4, 0.1)


class Jitter(NamedTuple):
    """Both [N, 4]. `amounts` holds three factors and the hue's shift, in turns.

    `order` lists the four operations, by their place in `amounts`, from first to last.
    """

    amounts: jax.Array
    order: jax.Array


def sample_jitter(key: jax.Array, applied: jax.Array) -> Jitter:
    """Uniform amounts in a uniform order. Where `applied` is false they change nothing."""
    offsets, ranks = jax.random.uniform(key, (2, len(applied), 4), minval=-1)
    offsets = jnp.where(applied[:, None], offsets * jnp.array(_JITTER_STRENGTHS), 0)
    return Jitter(jnp.array(NO_JITTER) + offsets, ranks.argsort(axis=1))


def apply_jitter(images: jax.Array, jitter: Jitter) -> jax.Array:
    """Every view takes one path: three blends, the hue, three blends. Three of the six idle."""
    factors = jnp.take_along_axis(jitter.amounts, jitter.order, axis=1)
    hue_step = (jitter.order == HUE).argmax(axis=1)
    planes = jnp.moveaxis(images, 3, 0)
    for step in (0, 1, 2):
        factor = jnp.where(step < hue_step, factors[:, step], 1)
        planes = _blend(planes, jitter.order[:, step], factor)
    planes = _shift_hue(planes, jitter.amounts[:, HUE])
    for step in (1, 2, 3):
        factor = jnp.where(step > hue_step, factors[:, step], 1)
        planes = _blend(planes, jitter.order[:, step], factor)
    return jnp.moveaxis(planes, 0, 3)


def to_grey(images: jax.Array, applied: jax.Array) -> jax.Array:
    grey = _luma(jnp.moveaxis(images, 3, 0))[..., None]
    return jnp.where(applied[:, None, None, None], grey, images)


def solarize(images: jax.Array, applied: jax.Array) -> jax.Array:
    """Inverts the values from a half upwards."""
    return jnp.where(applied[:, None, None, None], jnp.minimum(images, 1 - images), images)


def _luma(planes: jax.Array) -> jax.Array:
    red, green, blue = planes
    return 0.2989 * red + 0.587 * green + 0.114 * blue


def _blend(planes: jax.Array, operation: jax.Array, factor: jax.Array) -> jax.Array:
    """Brightness blends with black, contrast with the mean grey, saturation with the grey."""
    operation, factor, grey = operation[:, None, None], factor[:, None, None], _luma(planes)
    level = jnp.where(operation == CONTRAST, grey.mean(axis=(1, 2), keepdims=True), 0)
    other = jnp.where(operation == SATURATION, grey, level)
    return jnp.clip(factor * planes + (1 - factor) * other, 0, 1)


def _shift_hue(planes: jax.Array, turns: jax.Array) -> jax.Array:
    red, green, blue = planes
    value = jnp.maximum(jnp.maximum(red, green), blue)
    chroma = value - jnp.minimum(jnp.minimum(red, green), blue)
    scaled_hue = jnp.where(
        value == red,
        green - blue,
        jnp.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma),
    )
    hue = scaled_hue / jnp.where(chroma > 0, 6 * chroma, 1) + turns[:, None, None]
    # A channel is full within a sixth of a turn of its own hue, and lowest beyond a third.
    away = hue - jnp.arange(3)[:, None, None, None] / 3
    return value - chroma * jnp.clip(6 * jnp.abs(away - jnp.round(away)) - 1, 0, 1)
