"""A factor for each patch of an image. Its gradient says how much that patch speaks for a class."""

import flax.linen as nn
import jax
import jax.numpy as jnp

GATES = "gates"


def gates_of(module: nn.Module, count: int, rows: int, columns: int) -> jax.Array | None:
    """[count, rows, columns], if a caller has given them, or asks for ones in that shape."""
    if module.is_initializing():
        return None
    if module.is_mutable_collection(GATES):
        module.put_variable(GATES, "patches", jnp.ones((count, rows, columns)))
    return module.get_variable(GATES, "patches")
