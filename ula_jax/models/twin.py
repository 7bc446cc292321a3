"""Two encoders side by side, as DFA has them."""

from typing import Self

import flax.linen as nn
import jax
import jax.numpy as jnp

from ula_jax.models.forward import mode


class Twin(nn.Module):
    """A backbone whose features are those of `intrinsic`, and then those of `bias`."""

    intrinsic: nn.Module
    bias: nn.Module

    @classmethod
    def of(cls, backbone: nn.Module) -> Self:
        # One instance in both places would share its weights.
        return cls(backbone.copy(parent=None), backbone.copy(parent=None))

    def __call__(self, images: jax.Array, train: bool = False) -> jax.Array:
        encoders = self.intrinsic, self.bias
        return jnp.concatenate([each(images, **mode(each, train)) for each in encoders], axis=1)
