"""Disentangled feature augmentation (Lee et al., 2021).

One encoder learns the bias and one the rest. Swapping the former's features among a batch makes
examples that contradict the shortcut.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient

from ula_jax.config.settings import Fraction, Positive
from ula_jax.methods.biased import (
    GceSettings,
    Memory,
    generalized_cross_entropy,
    relative_difficulty,
    unvisited_losses,
)
from ula_jax.methods.classifier import adjusted_finetuning, on_trunk, varied
from ula_jax.methods.method import Inputs, Method
from ula_jax.models import Classifier, Twin
from ula_jax.models.forward import Weights
from ula_jax.training.epoch import loops_quickly
from ula_jax.training.stage import Metrics, Params, Stage, stage_keys
from ula_jax.training.supervised import (
    SupervisedState,
    TaggedBatch,
    Variation,
    cross_entropy,
    initial_state,
    step_metrics,
)


@dataclasses.dataclass(frozen=True)
class DfaSettings:
    bias_weight: Positive = 10.0
    swap_after: Fraction = 0.2


class Dfa(Variation):
    """The network is a `Twin` under the debiased head. The biased "network" is the other head."""

    all_labels: jax.Array
    q: float
    bias_weight: float
    first_swap: float

    def step(
        self, state: SupervisedState, batch: TaggedBatch, key: jax.Array
    ) -> tuple[SupervisedState, Metrics]:
        plain, labels, memory = self.plain, batch.labels, state.extra
        inputs, encoders = plain.inputs(batch.inputs, key), plain.network.backbone
        assert encoders is not None
        swap = swap_order(key, len(labels))

        def loss(params: Params, bias_params: Params) -> tuple[jax.Array, Any]:
            weights = Weights(params, state.stats)
            features, stats = plain.forward(encoders, weights.part("backbone"), inputs, key)
            intrinsic, bias = jnp.split(features, 2, axis=1)

            def logits(bias: jax.Array) -> tuple[jax.Array, jax.Array]:
                # Each head reads both encoders, and teaches only its own.
                return (
                    self._head(params, intrinsic, stop_gradient(bias)),
                    self._head(bias_params, stop_gradient(intrinsic), bias),
                )

            debiased, biased = logits(bias)
            difficulty, table = relative_difficulty(
                memory.table, self.all_labels, batch, biased, debiased
            )

            def both(debiased: jax.Array, biased: jax.Array, bias_labels: jax.Array) -> jax.Array:
                gce = generalized_cross_entropy(biased, bias_labels, self.q)
                return (
                    difficulty * cross_entropy(debiased, labels) + self.bias_weight * gce
                ).mean()

            swapped = both(*logits(bias[swap]), labels[swap])
            total = (
                both(debiased, biased, labels) + (state.steps_taken >= self.first_swap) * swapped
            )
            stats = weights.with_part("backbone", Weights({}, stats)).stats
            return total, (stats, table, step_metrics(total, debiased, labels))

        (grads, bias_grads), (stats, table, metrics) = jax.grad(loss, (0, 1), has_aux=True)(
            state.params, memory.biased.params
        )
        memory = Memory(plain.descend(memory.biased, bias_grads), table)
        return plain.descend(state._replace(stats=stats, extra=memory), grads), metrics

    def _head(self, params: Params, intrinsic: jax.Array, bias: jax.Array) -> Any:
        head = Classifier(None, self.plain.network.num_classes)
        features = jnp.concatenate([intrinsic, bias], axis=1)
        return head.apply({"params": {"head": params["head"]}}, features)


def swap_order(key: jax.Array, count: int) -> jax.Array:
    return jax.random.permutation(jax.random.fold_in(key, 2000), count)


def final_stage(inputs: Inputs) -> Stage:
    settings, labels = inputs.settings, inputs.data.train.labels
    inputs = on_trunk(inputs, settings.finetune)
    params, stats = (
        None if part is None else {"intrinsic": part, "bias": part} for part in inputs.pretrained
    )
    twins = dataclasses.replace(
        inputs, backbone=Twin.of(inputs.backbone), pretrained=Weights(params, stats)
    )
    stage = dataclasses.replace(
        adjusted_finetuning(twins, None), fused=loops_quickly(inputs.backbone)
    )

    def memory() -> Memory:
        width, classes = jax.eval_shape(stage.initial_state).params["head"]["kernel"].shape
        key, blank = stage_keys(settings.seed, "biased")[0], np.zeros((1, width), np.float32)
        optimizer = settings.finetune.optimizer
        head = initial_state(Classifier(None, classes), key, blank, optimizer=optimizer)
        return Memory(head, unvisited_losses(len(labels)))

    own = settings.dfa
    return varied(
        stage,
        lambda plain: Dfa(
            plain, labels, settings.gce.q, own.bias_weight, own.swap_after * plain.total_steps
        ),
        extra=memory,
        tags=np.arange(len(labels), dtype=np.int32),
    )


METHOD = Method(
    title="DFA",
    pretrains=False,
    uses_bias_labels=False,
    final_stage=final_stage,
    rule="cells",
    final_backbone=Twin.of,
    trains_backbone=True,
    settings={"gce": GceSettings, "dfa": DfaSettings},
)
