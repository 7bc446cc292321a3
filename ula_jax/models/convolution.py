"""A convolution whose gradient is fast on a CPU too."""

import math
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp

_CHUNK_PIXELS = 2048


class Conv(nn.Module):
    """A square convolution without bias, padded and initialised as in torchvision's ResNets."""

    features: int
    size: int
    stride: int = 1
    padding: int | None = None  # Half the size by default.

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        initializer = nn.initializers.variance_scaling(2, "fan_out", "normal")
        shape = (self.size, self.size, images.shape[-1], self.features)
        padding = self.size // 2 if self.padding is None else self.padding
        return convolve(images, self.param("kernel", initializer, shape), self.stride, padding)


def convolve(images: jax.Array, kernel: jax.Array, stride: int, padding: int) -> jax.Array:
    """Images [N, height, width, in] and a kernel [size, size, in, out], with zero padding."""
    return jax.lax.platform_dependent(
        images,
        kernel,
        cpu=lambda *operands: _on_cpu(*operands, stride, padding),
        default=lambda *operands: _direct(*operands, stride, padding),
    )


def _direct(images: jax.Array, kernel: jax.Array, stride: int, padding: int) -> jax.Array:
    return jax.lax.conv_general_dilated(
        images,
        kernel,
        (stride, stride),
        ((padding, padding),) * 2,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
    )


@partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def _on_cpu(images: jax.Array, kernel: jax.Array, stride: int, padding: int) -> jax.Array:
    return _direct(images, kernel, stride, padding)


def _forward(images, kernel, stride, padding):
    return _direct(images, kernel, stride, padding), (images, kernel)


def _backward(stride, padding, saved, slope):
    images, kernel = saved
    size = len(kernel)
    (to_images,) = jax.linear_transpose(lambda x: _direct(x, kernel, stride, padding), images)(
        slope
    )
    height, width = slope.shape[1:3]

    def chunk(images, slope):
        padded = jnp.pad(images, ((0, 0), (padding,) * 2, (padding,) * 2, (0, 0)))
        patches = jnp.concatenate(
            [
                padded[
                    :,
                    a : a + stride * (height - 1) + 1 : stride,
                    b : b + stride * (width - 1) + 1 : stride,
                ]
                for a in range(size)
                for b in range(size)
            ],
            -1,
        )
        return jnp.einsum("nhwi,nhwo->io", patches, slope).reshape(kernel.shape)

    count = len(images)
    per = max(
        d
        for d in range(1, count + 1)
        if count % d == 0 and (d == 1 or d * height * width <= _CHUNK_PIXELS)
    )
    parts = [a.reshape(-1, per, *a.shape[1:]) for a in (images, slope)]
    total, _ = jax.lax.scan(
        lambda total, part: (total + chunk(*part), None), jnp.zeros_like(kernel), parts
    )
    return to_images, total


_on_cpu.defvjp(_forward, _backward)
