"""Barlow Twins (Zbontar et al., 2021): the views' cross-correlation should be the identity."""

from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct
from jax.typing import ArrayLike

from ula_jax.config.settings import AugmentSettings, PretrainSettings
from ula_jax.data.types import Framing
from ula_jax.models import Classifier
from ula_jax.models.forward import Weights, apply_training
from ula_jax.models.heads import NormalizedProjector
from ula_jax.pretrain.common import Pretraining, pretraining_stage
from ula_jax.training.resident import ResidentData, Split
from ula_jax.training.stage import Metrics, Params, Stage

# LARS leaves the gradients of vectors unscaled, and this loss is a sum over thousands of features.
_LOSS_SCALE = 0.1


class BarlowTwinsState(NamedTuple):
    step: jax.Array
    params: Params
    stats: Any
    velocity: Params
    probe_params: Params


def barlow_twins_loss(one: jax.Array, other: jax.Array, redundancy_weight: ArrayLike) -> jax.Array:
    """A scalar for two views' embeddings [N, D], which it standardises over the batch."""
    one, other = ((z - z.mean(axis=0)) * jax.lax.rsqrt(z.var(axis=0) + 1e-5) for z in (one, other))
    correlation = one.T @ other / len(one)
    diagonal = jnp.diagonal(correlation)
    redundancy = jnp.square(correlation).sum() - jnp.square(diagonal).sum()
    return jnp.square(1 - diagonal).sum() + redundancy_weight * redundancy


class BarlowTwins(Pretraining, struct.PyTreeNode):
    encoder: NormalizedProjector = struct.field(pytree_node=False)
    redundancy_weight: float
    probe: Classifier = struct.field(pytree_node=False)
    views: AugmentSettings = struct.field(pytree_node=False)
    framing: Framing = struct.field(pytree_node=False)
    peak_rate: float
    weight_decay: float
    trust_coefficient: float
    warmup_steps: float
    total_steps: float

    def start(self, weights: Weights, key: jax.Array, **shared: Any) -> BarlowTwinsState:
        return BarlowTwinsState(**shared)

    def step(
        self, state: BarlowTwinsState, batch: Split, key: jax.Array
    ) -> tuple[BarlowTwinsState, Metrics]:
        views = self.two_views(batch, key)

        def loss(params: Params) -> tuple[jax.Array, Any]:
            weights = Weights(params, state.stats)
            (features, embedded), stats = apply_training(self.encoder, weights, views, key)
            value = barlow_twins_loss(embedded[0::2], embedded[1::2], self.redundancy_weight)
            return _LOSS_SCALE * value, (features, stats)

        return self.descend(state, batch.labels, loss)


def barlow_twins_stage(
    backbone: nn.Module,
    data: ResidentData,
    settings: PretrainSettings,
    seed: int,
    start_from: Weights | None = None,
) -> Stage:
    """All three layers of the projector are `projector_width` wide: the loss needs many outputs."""
    build = partial(
        BarlowTwins,
        encoder=NormalizedProjector(backbone, (settings.projector_width,) * 3),
        redundancy_weight=settings.redundancy_weight,
    )
    return pretraining_stage(build, backbone, data, settings, seed, start_from)
