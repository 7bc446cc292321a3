"""Pretraining on the class labels, which the paper's Table 5 compares self-supervision with."""

from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct

from ula_jax.config.settings import AugmentSettings, PretrainSettings
from ula_jax.data.types import Framing
from ula_jax.models import Classifier
from ula_jax.models.forward import Weights, apply_training
from ula_jax.models.heads import NormalizedProjector
from ula_jax.pretrain.common import Pretraining, pretraining_stage
from ula_jax.training.resident import ResidentData, Split
from ula_jax.training.stage import Metrics, Params, Stage
from ula_jax.training.supervised import cross_entropy


class LabelledState(NamedTuple):
    step: jax.Array
    params: Params
    stats: Any
    velocity: Params
    probe_params: Params


class Labelled(Pretraining, struct.PyTreeNode):
    """Cross-entropy, with the views and the optimiser of the other objectives."""

    encoder: NormalizedProjector = struct.field(pytree_node=False)
    probe: Classifier = struct.field(pytree_node=False)
    views: AugmentSettings = struct.field(pytree_node=False)
    framing: Framing = struct.field(pytree_node=False)
    peak_rate: float
    weight_decay: float
    trust_coefficient: float
    warmup_steps: float
    total_steps: float

    def start(self, weights: Weights, key: jax.Array, **shared: Any) -> LabelledState:
        return LabelledState(**shared)

    def step(
        self, state: LabelledState, batch: Split, key: jax.Array
    ) -> tuple[LabelledState, Metrics]:
        views = self.two_views(batch, key)

        def loss(params: Params) -> tuple[jax.Array, Any]:
            weights = Weights(params, state.stats)
            (features, logits), stats = apply_training(self.encoder, weights, views, key)
            return cross_entropy(logits, jnp.repeat(batch.labels, 2)).mean(), (features, stats)

        return self.descend(state, batch.labels, loss)


def supervised_stage(
    backbone: nn.Module,
    data: ResidentData,
    settings: PretrainSettings,
    seed: int,
    start_from: Weights | None = None,
) -> Stage:
    build = partial(Labelled, encoder=NormalizedProjector(backbone, (data.num_classes,)))
    return pretraining_stage(build, backbone, data, settings, seed, start_from)
