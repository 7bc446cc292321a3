"""What a backbone's early layers see of an image: colour, texture and marks, but little shape."""

from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from ula_jax.models.convolution import PREPARED
from ula_jax.models.forward import Weights, mode, variables

_COLLECTION = "summaries"


def sow_summary(module: nn.Module, activations: jax.Array, positions: tuple[int, ...]) -> None:
    """Records each channel's mean, spread and peak over the axes `positions`, if that is wanted."""
    if module.is_mutable_collection(_COLLECTION) and not module.is_initializing():
        exact = activations.astype(jnp.float32)
        statistics = [reduce(exact, positions) for reduce in (jnp.mean, jnp.std, jnp.max)]
        module.sow(_COLLECTION, "layers", jnp.concatenate(statistics, axis=-1))


def sow_parts(module: nn.Module, parts: Sequence[jax.Array]) -> None:
    """Records the subject and the background, if that is wanted."""
    if module.is_mutable_collection(_COLLECTION) and not module.is_initializing():
        for part in parts:
            module.sow(_COLLECTION, "parts", part)


def layer_features(
    network: nn.Module, weights: Weights, images: jax.Array, prepared: Any = None
) -> tuple[list[jax.Array], list[jax.Array]]:
    """[N, D] for each summary that the frozen `network` records and its output; and for each part.

    `prepared`, from `prepare_kernels`, changes only the speed and the rounding.
    """
    collections = variables(weights) | (prepared or {})
    output, recorded = network.apply(
        collections, images, **mode(network, False), mutable=[_COLLECTION]
    )
    sown = recorded.get(_COLLECTION, {})
    return [*sown.get("layers", ()), output], [*sown.get("parts", ())]


def prepare_kernels(network: nn.Module, weights: Weights, images: jax.Array) -> Any:
    """What a CPU can work out once for all batches like `images`. Call it under `jit`."""
    return network.apply(variables(weights), images, **mode(network, False), mutable=[PREPARED])[1]
