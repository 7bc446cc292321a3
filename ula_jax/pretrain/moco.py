"""MoCo v2+: each view's query has to find the other view's key among a queue of older keys."""

from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct

from ula_jax.config.settings import AugmentSettings, PretrainSettings
from ula_jax.data.types import AS_STORED, Framing
from ula_jax.losses import info_nce
from ula_jax.models import Classifier, Projector
from ula_jax.models.forward import Weights, apply_training
from ula_jax.models.heads import unit_vectors
from ula_jax.pretrain.common import Pretraining, pretraining_stage
from ula_jax.training.resident import ResidentData, Split
from ula_jax.training.stage import Metrics, Params, Stage


class MoCoState(NamedTuple):
    step: jax.Array
    params: Params
    velocity: Params
    key_params: Params
    queues: tuple[jax.Array, jax.Array]  # One for each view's keys, [queue size, embedding size].
    queue_position: jax.Array
    probe_params: Params
    stats: Any = None
    key_stats: Any = None  # From the key encoder's own batches, and never copied from `stats`.


class MoCo(Pretraining, struct.PyTreeNode):
    """InfoNCE, averaged over both orders of the views."""

    encoder: Projector = struct.field(pytree_node=False)
    probe: Classifier = struct.field(pytree_node=False)
    views: AugmentSettings = struct.field(pytree_node=False)
    temperature: float
    peak_rate: float
    weight_decay: float
    trust_coefficient: float
    key_momentum: tuple[float, float]
    warmup_steps: float
    total_steps: float
    framing: Framing = struct.field(pytree_node=False, default=AS_STORED)
    queue_size: int = struct.field(pytree_node=False, default=PretrainSettings.queue_size)

    def start(self, weights: Weights, key: jax.Array, **shared: Any) -> MoCoState:
        shape = (2, self.queue_size, self.encoder.embedding_size)
        queues = unit_vectors(jax.random.normal(key, shape))
        return MoCoState(
            key_params=weights.params,
            key_stats=weights.stats,
            queues=(queues[0], queues[1]),
            queue_position=jnp.zeros((), jnp.int32),
            **shared,
        )

    def step(self, state: MoCoState, batch: Split, key: jax.Array) -> tuple[MoCoState, Metrics]:
        views = self.two_views(batch, key)
        (_, keys), key_stats = apply_training(
            self.encoder, Weights(state.key_params, state.key_stats), views, key
        )

        def contrastive_loss(params: Params) -> tuple[jax.Array, Any]:
            weights = Weights(params, state.stats)
            (features, queries), stats = apply_training(self.encoder, weights, views, key)
            forward = info_nce(queries[0::2], keys[1::2], state.queues[1], self.temperature)
            backward = info_nce(queries[1::2], keys[0::2], state.queues[0], self.temperature)
            return (forward + backward).mean() / 2, (features, stats)

        new, metrics = self.descend(state, batch.labels, contrastive_loss)
        # Tying the keys to the loss shows XLA that the queues are read before they are written.
        # Otherwise it copies both of them, twice, in every step.
        tied = jnp.where(jnp.isnan(metrics["loss"]), jnp.nan, keys)
        return new._replace(
            key_params=self.follow(state.key_params, new.params, state.step, self.key_momentum),
            key_stats=key_stats,
            queues=(
                enqueue(state.queues[0], state.queue_position, tied[0::2]),
                enqueue(state.queues[1], state.queue_position, tied[1::2]),
            ),
            queue_position=(state.queue_position + len(batch.labels)) % len(state.queues[0]),
        ), metrics


def enqueue(queue: jax.Array, position: jax.Array, keys: jax.Array) -> jax.Array:
    """Overwrites the oldest keys, wrapping round. Of too many keys, the last ones stay."""
    slots = (position + jnp.arange(len(keys))) % len(queue)
    return queue.at[slots[-len(queue) :]].set(keys[-len(queue) :], unique_indices=True)


def moco_stage(
    backbone: nn.Module,
    data: ResidentData,
    settings: PretrainSettings,
    seed: int,
    start_from: Weights | None = None,
) -> Stage:
    """Pretraining, whose state has the backbone's weights at `params["backbone"]`."""
    build = partial(
        MoCo,
        encoder=Projector(backbone, settings.projector_width, settings.embedding_size),
        temperature=settings.temperature,
        key_momentum=(settings.first_key_momentum, settings.last_key_momentum),
        queue_size=settings.queue_size,
    )
    return pretraining_stage(build, backbone, data, settings, seed, start_from)
