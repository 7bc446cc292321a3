"""The supervised step. The probe, ERM, uLA and sLA differ only in its constants."""

from functools import partial
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import struct

from ula_jax.data.batching import as_inputs
from ula_jax.losses import logit_adjusted_loss
from ula_jax.models import Classifier
from ula_jax.training.inference import accuracy
from ula_jax.training.schedules import cosine
from ula_jax.training.stage import Metrics, Params


class SupervisedBatch(NamedTuple):
    inputs: jax.Array
    labels: jax.Array
    offset_index: jax.Array  # Each example's column of the prior.


class SupervisedState(NamedTuple):
    params: Params
    adam: optax.ScaleByAdamState


class AdjustedCrossEntropy(struct.PyTreeNode):
    """The logit-adjusted loss, under AdamW with a cosine schedule."""

    metric_names: ClassVar[tuple[str, ...]] = ("loss", "train_accuracy")

    network: Classifier = struct.field(pytree_node=False)
    log_prior: jax.Array
    eta: float
    learning_rate: float
    weight_decay: float
    total_steps: float

    def step(
        self, state: SupervisedState, batch: SupervisedBatch, key: jax.Array
    ) -> tuple[SupervisedState, Metrics]:
        def loss(params: Params) -> tuple[jax.Array, Metrics]:
            logits = jnp.asarray(self.network.apply({"params": params}, as_inputs(batch.inputs)))
            mean = logit_adjusted_loss(
                logits, batch.labels, batch.offset_index, self.log_prior, self.eta
            ).mean()
            return mean, {"loss": mean, "train_accuracy": accuracy(logits.argmax(1), batch.labels)}

        grads, metrics = jax.grad(loss, has_aux=True)(state.params)
        rate = cosine(state.adam.count, self.total_steps, self.learning_rate, 0)
        directions, adam = optax.scale_by_adam().update(grads, state.adam)
        params = jax.tree.map(
            lambda param, direction: param - rate * (direction + self.weight_decay * param),
            state.params,
            directions,
        )
        return SupervisedState(params, adam), metrics


@partial(jax.jit, static_argnames="network")
def initial_state(
    network: Classifier, key: jax.Array, inputs: jax.Array, backbone: Params | None = None
) -> SupervisedState:
    """A fresh head, on a copy of the `backbone` weights or else on random ones."""
    params = dict(network.init(key, as_inputs(inputs[:1]))["params"])
    if backbone is not None:
        params["backbone"] = jax.tree.map(jnp.copy, backbone)
    return SupervisedState(params, optax.scale_by_adam().init(params))
