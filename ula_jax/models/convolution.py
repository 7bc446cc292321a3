"""A convolution that is fast on a CPU too, where XLA's own has a slow gradient.

Feature maps are [height, width, N, channels]. With the pixels outermost, a window is a few
contiguous blocks, and a product over pixels needs no transposition.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from ula_jax.models.winograd import frozen_kernel, frozen_winograd, winograd

# Beyond this side, Winograd's changes of basis cost more than they save.
_LARGEST_WINOGRAD_MAP = 64
_COLOURS = 3  # So they do for a first layer, which has hardly any products to save.
# Windows and tiles are two to twelve times their maps. Of larger maps, the gradient works them out
# again, which costs no more than the fresh pages that they would be kept in.
_MOST_KEPT_NUMBERS = 2**21
# The collection of kernels in Winograd's basis. `Conv` fills it if it is asked for by name.
PREPARED = "prepared"


class Conv(nn.Module):
    """A square convolution without bias, padded and initialised as in torchvision's ResNets."""

    features: int
    size: int
    stride: int = 1
    padding: int | None = None  # Half the size by default.

    @nn.compact
    def __call__(self, maps: jax.Array, train: bool) -> jax.Array:
        initializer = nn.initializers.variance_scaling(2, "fan_out", "normal")
        shape = (self.size, self.size, maps.shape[-1], self.features)
        padding = self.size // 2 if self.padding is None else self.padding
        kernel = self.param("kernel", initializer, shape).astype(maps.dtype)
        side = min(maps.shape[:2])
        if _suits_winograd(kernel, self.stride, padding) and side > 1:
            if self.is_mutable_collection(PREPARED) and not self.is_initializing():
                self.put_variable(PREPARED, "kernel", frozen_kernel(kernel, side))
            if self.has_variable(PREPARED, "kernel"):
                return frozen_winograd(maps, self.get_variable(PREPARED, "kernel"))
        return convolve(maps, kernel, self.stride, padding, train)


@partial(jax.jit, static_argnames=("stride", "padding", "train"))
def convolve(
    maps: jax.Array, kernel: jax.Array, stride: int, padding: int, train: bool
) -> jax.Array:
    """The kernel is [size, size, in, out].

    On a CPU, `train` gives up a digit or two for speed, and so does taking a gradient.
    """
    on_cpu: Callable[..., jax.Array] = _by_products if train else _precise
    if train and maps.size > _MOST_KEPT_NUMBERS:
        on_cpu = jax.checkpoint(_by_products, static_argnums=(2, 3))
    return jax.lax.platform_dependent(
        maps,
        kernel,
        cpu=lambda maps, kernel: on_cpu(maps, kernel, stride, padding),
        default=lambda maps, kernel: _direct(maps, kernel, stride, padding),
    )


def _suits_winograd(kernel: jax.Array, stride: int, padding: int) -> bool:
    # It loses a digit or two, which bfloat16 cannot spare.
    return (len(kernel), stride, padding) == (3, 1, 1) and kernel.dtype != jnp.bfloat16


def _by_products(maps: jax.Array, kernel: jax.Array, stride: int, padding: int) -> jax.Array:
    side = max(maps.shape[:2])
    pays = 1 < side <= _LARGEST_WINOGRAD_MAP and maps.shape[-1] > _COLOURS
    if _suits_winograd(kernel, stride, padding) and pays:
        return winograd(maps, kernel)
    return _unfolded(maps, kernel, stride, padding)


@partial(jax.custom_jvp, nondiff_argnums=(2, 3))
def _precise(maps: jax.Array, kernel: jax.Array, stride: int, padding: int) -> jax.Array:
    # XLA's forward pass is fast, unless the map is no larger than the kernel.
    is_fast = 1 < len(kernel) < max(maps.shape[:2])
    return (_direct if is_fast else _unfolded)(maps, kernel, stride, padding)


@_precise.defjvp
def _precise_slope(stride: int, padding: int, operands: Any, slopes: Any) -> Any:
    return jax.jvp(partial(_by_products, stride=stride, padding=padding), operands, slopes)


def _direct(maps: jax.Array, kernel: jax.Array, stride: int, padding: int) -> jax.Array:
    return jax.lax.conv_general_dilated(
        maps,
        kernel,
        (stride, stride),
        ((padding, padding),) * 2,
        dimension_numbers=("HWNC", "HWIO", "HWNC"),
    )


def _unfolded(maps: jax.Array, kernel: jax.Array, stride: int, padding: int) -> jax.Array:
    """One product of the windows and the kernel, less the taps that would only meet padding."""
    size, sides = len(kernel), maps.shape[:2]
    spans = [(side + 2 * padding - size) // stride * stride + 1 for side in sides]
    rows, columns = (
        range(max(0, padding - span + 1), min(size, padding + side))
        for side, span in zip(sides, spans, strict=True)
    )
    padded = jnp.pad(maps, ((padding, padding), (padding, padding), (0, 0), (0, 0)))

    def tap(maps: jax.Array, axis: int, at: int) -> jax.Array:
        return jax.lax.slice_in_dim(maps, at, at + spans[axis], stride, axis)

    if maps.shape[-1] > _COLOURS:
        pieces = [tap(tap(padded, 0, row), 1, column) for row in rows for column in columns]
    else:  # Copying three numbers at a time is slow, so do that for one axis only.
        lines = jnp.concatenate([tap(padded, 1, column) for column in columns], axis=-1)
        pieces = [tap(lines, 0, row) for row in rows]
    windows = jnp.concatenate(pieces, axis=-1)
    taps = kernel[rows.start : rows.stop, columns.start : columns.stop]
    product = windows.reshape(-1, windows.shape[-1]) @ taps.reshape(-1, taps.shape[-1])
    return product.reshape(*windows.shape[:3], -1)
