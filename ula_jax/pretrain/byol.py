"""BYOL (Grill et al., 2020): each view predicts a momentum encoder's embedding of the other."""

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
from ula_jax.models.heads import NormalizedProjector, unit_vectors
from ula_jax.pretrain.common import Pretraining, pretraining_stage
from ula_jax.training.resident import ResidentData, Split
from ula_jax.training.stage import Metrics, Params, Stage


class BYOLState(NamedTuple):
    step: jax.Array
    params: Params
    stats: Any
    velocity: Params
    probe_params: Params
    target_params: Params
    target_stats: Any


def byol_loss(predicted: jax.Array, targets: jax.Array) -> jax.Array:
    """[N]: the squared distance between the directions of two sets of vectors [N, D]."""
    return 2 - 2 * (unit_vectors(predicted) * unit_vectors(targets)).sum(axis=1)


class BYOL(Pretraining, struct.PyTreeNode):
    """The loss is summed over both orders of the views. The target has no predictor."""

    encoder: NormalizedProjector = struct.field(pytree_node=False)
    target_momentum: tuple[float, float]
    probe: Classifier = struct.field(pytree_node=False)
    views: AugmentSettings = struct.field(pytree_node=False)
    framing: Framing = struct.field(pytree_node=False)
    peak_rate: float
    weight_decay: float
    trust_coefficient: float
    warmup_steps: float
    total_steps: float

    def start(self, weights: Weights, key: jax.Array, **shared: Any) -> BYOLState:
        params, stats = (
            {name: part for name, part in tree.items() if name != "predictor"} for tree in weights
        )
        return BYOLState(target_params=params, target_stats=stats, **shared)

    def step(self, state: BYOLState, batch: Split, key: jax.Array) -> tuple[BYOLState, Metrics]:
        views, target = self.two_views(batch, key), self.encoder.clone(predictor_sizes=())
        (_, targets), target_stats = apply_training(
            target, Weights(state.target_params, state.target_stats), views, key
        )

        def loss(params: Params) -> tuple[jax.Array, Any]:
            weights = Weights(params, state.stats)
            (features, predicted), stats = apply_training(self.encoder, weights, views, key)
            forward = byol_loss(predicted[0::2], targets[1::2])
            backward = byol_loss(predicted[1::2], targets[0::2])
            return jnp.mean(forward + backward), (features, stats)

        new, metrics = self.descend(state, batch.labels, loss)
        followed = self.follow(state.target_params, new.params, state.step, self.target_momentum)
        return new._replace(target_params=followed, target_stats=target_stats), metrics


def byol_stage(
    backbone: nn.Module,
    data: ResidentData,
    settings: PretrainSettings,
    seed: int,
    start_from: Weights | None = None,
) -> Stage:
    sizes = (settings.projector_width, settings.embedding_size)
    build = partial(
        BYOL,
        encoder=NormalizedProjector(backbone, sizes, predictor_sizes=sizes),
        target_momentum=(settings.first_key_momentum, settings.last_key_momentum),
    )
    return pretraining_stage(build, backbone, data, settings, seed, start_from)
