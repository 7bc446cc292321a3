"""The supervised step. The probe, ERM, uLA and sLA differ only in its constants."""

from functools import partial
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax import struct

from ula_jax.config.settings import NO_AUGMENTATION, AugmentSettings
from ula_jax.data.augment import augment, central_view
from ula_jax.data.types import AS_STORED, Framing
from ula_jax.losses import logit_adjusted_loss
from ula_jax.models import Classifier
from ula_jax.models.forward import Weights, apply_frozen, apply_training, initialize
from ula_jax.training.inference import accuracy
from ula_jax.training.schedules import cosine
from ula_jax.training.stage import Metrics, Params

_SGD_MOMENTUM = 0.9


class SupervisedBatch(NamedTuple):
    inputs: jax.Array
    labels: jax.Array
    offset_index: jax.Array  # Each example's column of the prior.


class SGDState(NamedTuple):
    count: jax.Array  # type: ignore[assignment]
    velocity: Params


class SupervisedState(NamedTuple):
    """One of `adam` and `sgd` is set, and decides the optimiser."""

    params: Params
    adam: optax.ScaleByAdamState | None
    stats: Any = None
    sgd: SGDState | None = None


class FrozenBackbone(struct.PyTreeNode):
    """Turns images into features. Neither its parameters nor its statistics ever change."""

    network: nn.Module = struct.field(pytree_node=False)
    weights: Weights

    def __call__(self, images: jax.Array) -> jax.Array:
        return apply_frozen(self.network, self.weights, images)


class AdjustedCrossEntropy(struct.PyTreeNode):
    """The logit-adjusted loss, under AdamW or SGD.

    The rate falls on a cosine from `learning_rate` to `last_rate`. If there is a `frozen`
    backbone, `network` gets its features in place of the images.
    """

    metric_names: ClassVar[tuple[str, ...]] = ("loss", "train_accuracy")

    network: Classifier = struct.field(pytree_node=False)
    log_prior: jax.Array
    eta: float
    learning_rate: float
    weight_decay: float
    total_steps: float
    last_rate: float = 0.0
    views: AugmentSettings = struct.field(pytree_node=False, default=NO_AUGMENTATION)
    framing: Framing = struct.field(pytree_node=False, default=AS_STORED)
    frozen: FrozenBackbone | None = None
    head_rate_factor: float = 1.0
    freeze_statistics: bool = struct.field(pytree_node=False, default=False)

    def step(
        self, state: SupervisedState, batch: SupervisedBatch, key: jax.Array
    ) -> tuple[SupervisedState, Metrics]:
        if self.views.changes_images:
            inputs = augment(key, batch.inputs, self.views, 1, self.framing, bicubic=False)
        else:
            inputs = central_view(batch.inputs, self.framing)
        inputs = self.frozen(inputs) if self.frozen else inputs

        def loss(params: Params) -> tuple[jax.Array, tuple[Any, Metrics]]:
            weights = Weights(params, state.stats)
            if self.freeze_statistics:
                logits, stats = apply_frozen(self.network, weights, inputs), state.stats
            else:
                logits, stats = apply_training(self.network, weights, inputs, key)
            mean = logit_adjusted_loss(
                logits, batch.labels, batch.offset_index, self.log_prior, self.eta
            ).mean()
            correct = accuracy(logits.argmax(1), batch.labels)
            return mean, (stats, {"loss": mean, "train_accuracy": correct})

        grads, (stats, metrics) = jax.grad(loss, has_aux=True)(state.params)
        return self._descend(state._replace(stats=stats), grads), metrics

    def _descend(self, state: SupervisedState, grads: Params) -> SupervisedState:
        # As in PyTorch, SGD's decay passes through its momentum, and AdamW's does not.
        if state.sgd is not None:
            count, velocity = state.sgd
            decayed = optax.tree.add_scale(grads, self.weight_decay, state.params)
            directions = optax.tree.add_scale(decayed, _SGD_MOMENTUM, velocity)
            state = state._replace(sgd=SGDState(count + 1, directions))
        else:
            assert state.adam is not None
            count = state.adam.count
            directions, adam = optax.scale_by_adam().update(grads, state.adam)
            directions = optax.tree.add_scale(directions, self.weight_decay, state.params)
            state = state._replace(adam=adam)
        rate = cosine(count, self.total_steps, self.learning_rate, self.last_rate)
        directions = {
            **directions,
            "head": optax.tree.scale(self.head_rate_factor, directions["head"]),
        }
        params = jax.tree.map(lambda param, step: param - rate * step, state.params, directions)
        return state._replace(params=params)


@partial(jax.jit, static_argnames=("network", "framing", "optimizer"))
def initial_state(
    network: Classifier,
    key: jax.Array,
    inputs: jax.Array,
    backbone: Params | None = None,
    backbone_stats: Any = None,
    *,
    framing: Framing = AS_STORED,
    optimizer: str = "adamw",
    frozen: FrozenBackbone | None = None,
) -> SupervisedState:
    """A fresh head, on a copy of the `backbone` weights or else on random ones."""
    example = central_view(inputs[:1], framing)
    _, weights = initialize(network, key, frozen(example) if frozen else example)
    if backbone is not None:
        copied = jax.tree.map(jnp.copy, Weights(backbone, backbone_stats))
        weights = weights.with_part("backbone", copied)
    params, stats = weights
    if optimizer == "sgd":
        sgd = SGDState(jnp.zeros((), jnp.int32), optax.tree.zeros_like(params))
        return SupervisedState(params, None, stats, sgd)
    return SupervisedState(params, optax.scale_by_adam().init(params), stats)
