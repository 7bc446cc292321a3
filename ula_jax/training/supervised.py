"""The supervised step. The probe, ERM, uLA and sLA differ only in its constants.

The other methods build their steps from its parts.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax import struct
from flax.traverse_util import flatten_dict, unflatten_dict

from ula_jax.config.settings import NO_AUGMENTATION, AugmentSettings
from ula_jax.data.augment.views import augment, central_view
from ula_jax.data.types import AS_STORED, Framing
from ula_jax.losses import logit_adjusted_loss
from ula_jax.models import Classifier
from ula_jax.models.cut import trained_names
from ula_jax.models.forward import Weights, apply_frozen, apply_training, initialize
from ula_jax.training.inference import accuracy
from ula_jax.training.schedules import cosine
from ula_jax.training.stage import Metrics, Params

_SGD_MOMENTUM = 0.9


class SupervisedBatch(NamedTuple):
    inputs: jax.Array
    labels: jax.Array
    offset_index: jax.Array  # Each example's column of the prior.


class TaggedBatch(NamedTuple):
    inputs: jax.Array
    labels: jax.Array
    tags: jax.Array  # What a method knows each example by, such as its row or its group.


class SGDState(NamedTuple):
    count: jax.Array  # type: ignore[assignment]
    velocity: Params


class SupervisedState(NamedTuple):
    """One of `adam` and `sgd` is set, and decides the optimiser. `extra` is a method's own."""

    params: Params
    adam: optax.ScaleByAdamState | None
    stats: Any = None
    sgd: SGDState | None = None
    extra: Any = None

    @property
    def steps_taken(self) -> jax.Array:
        optimizer = self.sgd or self.adam
        assert optimizer is not None
        return optimizer.count


class FrozenBackbone(struct.PyTreeNode):
    """Turns images into features. Neither its parameters nor its statistics ever change."""

    network: nn.Module = struct.field(pytree_node=False)
    weights: Weights

    def __call__(self, images: jax.Array) -> jax.Array:
        return apply_frozen(self.network, self.weights, images)


class AdjustedCrossEntropy(struct.PyTreeNode):
    """The logit-adjusted loss, under AdamW, Adam (`coupled_decay`) or SGD.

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
    coupled_decay: bool = struct.field(pytree_node=False, default=False)
    warmup_steps: int = struct.field(pytree_node=False, default=0)  # Of the backbone's rate.

    def step(
        self, state: SupervisedState, batch: SupervisedBatch, key: jax.Array
    ) -> tuple[SupervisedState, Metrics]:
        def loss(logits: jax.Array) -> tuple[jax.Array, None]:
            offsets = batch.offset_index, self.log_prior, self.eta
            return logit_adjusted_loss(logits, batch.labels, *offsets).mean(), None

        return self.learn(state, self.inputs(batch.inputs, key), batch.labels, key, loss)[:2]

    def inputs(self, stored: jax.Array, key: jax.Array) -> jax.Array:
        """What `network` gets of a batch."""
        views = self.views_of(stored, key)
        return self.frozen(views) if self.frozen else views

    def views_of(self, stored: jax.Array, key: jax.Array) -> jax.Array:
        if self.views.changes_images:
            return augment(key, stored, self.views, 1, self.framing, bicubic=False)
        return central_view(stored, self.framing)

    def forward(
        self, network: nn.Module, weights: Weights, inputs: jax.Array, key: jax.Array
    ) -> tuple[jax.Array, Any]:
        """The output in training, and the batch statistics after it."""
        if self.freeze_statistics:
            return apply_frozen(network, weights, inputs), weights.stats
        return apply_training(network, weights, inputs, key)

    def learn(
        self,
        state: SupervisedState,
        inputs: jax.Array,
        labels: jax.Array,
        key: jax.Array,
        loss: Callable[[jax.Array], tuple[jax.Array, Any]],
        rate_factor: float = 1.0,
    ) -> tuple[SupervisedState, Metrics, Any]:
        """One update on `loss(logits)`, which gives a scalar and whatever is to be passed on."""

        def of_params(params: Params) -> tuple[jax.Array, Any]:
            logits, stats = self.forward(self.network, Weights(params, state.stats), inputs, key)
            mean, passed = loss(logits)
            return mean, (stats, step_metrics(mean, logits, labels), passed)

        grads, (stats, metrics, passed) = jax.grad(of_params, has_aux=True)(state.params)
        return self.descend(state._replace(stats=stats), grads, rate_factor), metrics, passed

    def descend(
        self, state: SupervisedState, grads: Params, rate_factor: float = 1.0
    ) -> SupervisedState:
        rate = cosine(state.steps_taken, self.total_steps, self.learning_rate, self.last_rate)
        rate = rate * rate_factor
        warmth = jnp.minimum(1, (state.steps_taken + 1) / max(self.warmup_steps, 1))
        trained, grads = (_trained(self.network, each) for each in (state.params, grads))
        # As in PyTorch, the decay of SGD and Adam passes through their moments, and AdamW's not.
        decayed = optax.tree.add_scale(grads, self.weight_decay, trained)
        if state.sgd is not None:
            count, velocity = state.sgd
            directions = optax.tree.add_scale(decayed, _SGD_MOMENTUM, velocity)
            state = state._replace(sgd=SGDState(count + 1, directions))
        else:
            given = decayed if self.coupled_decay else grads
            directions, adam = optax.scale_by_adam().update(given, state.adam)
            if not self.coupled_decay:
                directions = optax.tree.add_scale(directions, self.weight_decay, trained)
            state = state._replace(adam=adam)
        directions = {
            name: optax.tree.scale(self.head_rate_factor if name == "head" else warmth, part)
            for name, part in directions.items()
        }
        params = jax.tree.map(lambda param, step: param - rate * step, trained, directions)
        if trained is not state.params:
            params = unflatten_dict(flatten_dict(state.params) | flatten_dict(params))
        return state._replace(params=params)


def _trained(network: Classifier, params: Params) -> Params:
    """Without a frozen trunk's. The compiler then leaves out the work for their gradients."""
    if not (names := set(trained_names(network.backbone))):
        return params
    return unflatten_dict({at: w for at, w in flatten_dict(params).items() if names & set(at)})


def cross_entropy(logits: jax.Array, labels: jax.Array) -> jax.Array:
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels)


def step_metrics(loss: jax.Array, logits: jax.Array, labels: jax.Array) -> Metrics:
    return {"loss": loss, "train_accuracy": accuracy(logits.argmax(1), labels)}


class Variation(struct.PyTreeNode):
    """The base of a method's step. `plain` has the network, the views and the optimiser."""

    metric_names: ClassVar[tuple[str, ...]] = AdjustedCrossEntropy.metric_names

    plain: AdjustedCrossEntropy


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
    (params, stats), trained = weights, _trained(network, weights.params)
    if optimizer == "sgd":
        sgd = SGDState(jnp.zeros((), jnp.int32), optax.tree.zeros_like(trained))
        return SupervisedState(params, None, stats, sgd)
    return SupervisedState(params, optax.scale_by_adam().init(trained), stats)
