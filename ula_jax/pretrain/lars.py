"""LARS as the paper's recipe has it, which `optax.lars` is not.

The local rate is clipped, one-dimensional parameters get neither decay nor scaling, and the
global rate applies after momentum.
"""

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from ula_jax.training.stage import Params

_MOMENTUM = 0.9


def lars_update(
    params: Params,
    velocity: Params,
    grads: Params,
    rate: ArrayLike,
    weight_decay: ArrayLike,
    trust_coefficient: ArrayLike,
) -> tuple[Params, Params]:
    """Returns the new parameters and the new velocity, which starts as zeros."""

    def adapt(param: jax.Array, grad: jax.Array) -> jax.Array:
        if param.ndim <= 1:
            return grad
        param_norm, grad_norm = jnp.linalg.norm(param.ravel()), jnp.linalg.norm(grad.ravel())
        local_rate = trust_coefficient * param_norm / (grad_norm + weight_decay * param_norm + 1e-8)
        adapted = jnp.minimum(local_rate / rate, 1) * (grad + weight_decay * param)
        # Weights that start at zero would otherwise never move.
        return jnp.where((param_norm > 0) & (grad_norm > 0), adapted, grad)

    velocity = optax.tree.add_scale(jax.tree.map(adapt, params, grads), _MOMENTUM, velocity)
    return optax.tree.add_scale(params, -jnp.asarray(rate), velocity), velocity
