"""Calls a network in the same way whether or not it has batch norm, dropout or a `train` flag."""

import inspect
from typing import Any, NamedTuple

import flax.linen as nn
import jax

# The names that Flax modules give the flag, and its value during training.
_WHEN_TRAINING = {
    "train": True,
    "training": True,
    "is_training": True,
    "deterministic": False,
    "use_running_average": False,
}


class Weights(NamedTuple):
    """A network's parameters, and its batch statistics if it has any."""

    params: Any
    stats: Any = None

    def part(self, name: str) -> "Weights":
        """The weights of a submodule."""
        return Weights(self.params.get(name, {}), (self.stats or {}).get(name))

    def with_part(self, name: str, part: "Weights") -> "Weights":
        """These weights, with a submodule's added or replaced."""
        stats = self.stats if part.stats is None else {**(self.stats or {}), name: part.stats}
        return Weights({**self.params, name: part.params}, stats)


def mode(network: nn.Module, train: bool) -> dict[str, Any]:
    """The keywords that tell `network` whether it is training, of those that it takes."""
    taken = inspect.signature(network.__call__).parameters
    return {name: train == value for name, value in _WHEN_TRAINING.items() if name in taken}


def initialize(network: nn.Module, key: jax.Array, inputs: jax.Array) -> tuple[Any, Weights]:
    """The network's first output and its first weights."""
    output, made = network.init_with_output(key, inputs, **mode(network, False))
    return output, Weights(made.get("params", {}), made.get("batch_stats"))


def apply_frozen(
    network: nn.Module, weights: Weights, inputs: jax.Array, prepared: Any = None
) -> Any:
    """Uses the running statistics, so that no example affects another's output.

    `prepared`, from `prepare_kernels`, changes only the speed and the rounding.
    """
    return network.apply(variables(weights) | (prepared or {}), inputs, **mode(network, False))


def apply_training(
    network: nn.Module, weights: Weights, inputs: jax.Array, key: jax.Array | None
) -> tuple[Any, Any]:
    """Uses the batch's statistics. Returns the output and the updated running statistics."""
    output, updated = network.apply(
        variables(weights),
        inputs,
        **mode(network, True),
        # Augmentation draws from the same key, and from the first few keys folded from it.
        rngs={} if key is None else {"dropout": jax.random.fold_in(key, 1000)},
        mutable=["batch_stats"],
    )
    return output, updated.get("batch_stats")


def variables(weights: Weights) -> dict[str, Any]:
    stats = {} if weights.stats is None else {"batch_stats": weights.stats}
    return {"params": weights.params, **stats}
