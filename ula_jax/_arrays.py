"""Argument checks shared by the library functions. They run once, when JAX traces a call."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike


def as_float(values: ArrayLike) -> jax.Array:
    """Widens to float32, and leaves float64 as it is."""
    array = jnp.asarray(values)
    return array if array.dtype == jnp.float64 else array.astype(jnp.float32)


def as_indices(name: str, values: ArrayLike, shape: tuple[int | str, ...]) -> jax.Array:
    """Converts to int32. Floats and other shapes are refused: they would broadcast silently."""
    array = jnp.asarray(values)
    if jnp.issubdtype(array.dtype, jnp.inexact):
        raise TypeError(f"{name} must be integers, not {array.dtype}; take the argmax of scores")
    check_shape(name, array, shape)
    return array.astype(jnp.int32)


def check_shape(name: str, array: jax.Array, shape: tuple[int | str, ...]) -> None:
    """Raises ValueError unless `array` has `shape`, in which a letter stands for any size."""
    if array.ndim != len(shape) or any(
        not isinstance(wanted, str) and wanted != size
        for wanted, size in zip(shape, array.shape, strict=True)
    ):
        wanted = ", ".join(map(str, shape))
        raise ValueError(f"{name} must have shape [{wanted}], not {list(array.shape)}")


def in_range(indices: jax.Array, size: int) -> jax.Array:
    return (indices >= 0) & (indices < size)
