"""MoCo v2+: each view's query has to find the other view's key among a queue of older keys."""

from functools import partial
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax import struct

from ula_jax.config.settings import AugmentSettings, PretrainSettings
from ula_jax.data.augment import augment
from ula_jax.data.batching import as_inputs, batch_shape
from ula_jax.losses import info_nce
from ula_jax.models import Classifier, Projector
from ula_jax.models.heads import unit_vectors
from ula_jax.pretrain.lars import lars_update
from ula_jax.training.inference import accuracy, predictions
from ula_jax.training.resident import ResidentData, Split
from ula_jax.training.schedules import cosine, warmup_cosine
from ula_jax.training.stage import Metrics, Params, Stage, stage_keys

_FIRST_RATE = 1e-5
_PROBE_RATE = 4.0


class MoCoState(NamedTuple):
    step: jax.Array
    params: Params
    velocity: Params
    key_params: Params
    queues: tuple[jax.Array, jax.Array]  # One for each view's keys, [queue size, embedding size].
    queue_position: jax.Array
    probe_params: Params


class MoCo(struct.PyTreeNode):
    """The symmetric loss under LARS. A linear probe watches, and has no effect on the encoder."""

    metric_names: ClassVar[tuple[str, ...]] = ("loss", "online_probe_loss")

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

    def step(self, state: MoCoState, batch: Split, key: jax.Array) -> tuple[MoCoState, Metrics]:
        # Both views go through each network as one batch, an image's two views side by side,
        # so that they stay on the device that has the image.
        views = augment(key, batch.inputs, self.views, views_per_image=2)
        keys = self._encode(state.key_params, views)[1]

        def contrastive_loss(params: Params) -> tuple[jax.Array, jax.Array]:
            features, queries = self._encode(params, views)
            forward = info_nce(queries[0::2], keys[1::2], state.queues[1], self.temperature)
            backward = info_nce(queries[1::2], keys[0::2], state.queues[0], self.temperature)
            return (forward + backward).mean() / 2, features

        (loss, features), grads = jax.value_and_grad(contrastive_loss, has_aux=True)(state.params)
        rate = warmup_cosine(
            state.step, self.warmup_steps, self.total_steps, _FIRST_RATE, self.peak_rate
        )
        params, velocity = lars_update(
            state.params, state.velocity, grads, rate, self.weight_decay, self.trust_coefficient
        )
        momentum = cosine(state.step, self.total_steps, *self.key_momentum)
        probe_params, probe_loss = self._probe_step(state, features, jnp.repeat(batch.labels, 2))
        # Tying the keys to the loss shows XLA that the queues are read before they are written.
        # Otherwise it copies both of them, twice, in every step.
        keys = jnp.where(jnp.isnan(loss), jnp.nan, keys)
        state = MoCoState(
            step=state.step + 1,
            params=params,
            velocity=velocity,
            key_params=optax.incremental_update(params, state.key_params, 1 - momentum),
            queues=(
                enqueue(state.queues[0], state.queue_position, keys[0::2]),
                enqueue(state.queues[1], state.queue_position, keys[1::2]),
            ),
            queue_position=(state.queue_position + len(batch.labels)) % len(state.queues[0]),
            probe_params=probe_params,
        )
        return state, {"loss": loss, "online_probe_loss": probe_loss}

    def _encode(self, params: Params, views: jax.Array) -> Any:
        return self.encoder.apply({"params": params}, views)

    def _probe_step(
        self, state: MoCoState, features: jax.Array, labels: jax.Array
    ) -> tuple[Params, jax.Array]:
        def probe_loss(params: Params) -> jax.Array:
            logits = self.probe.apply({"params": params}, features)
            return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

        loss, grads = jax.value_and_grad(probe_loss)(state.probe_params)
        # Dividing by the features' energy keeps one rate stable at any scale of features.
        energy = 1 + jnp.square(features).sum(axis=1).mean()
        rate = cosine(state.step, self.total_steps, _PROBE_RATE, 0) / energy
        return optax.tree.add_scale(state.probe_params, -rate, grads), loss


def enqueue(queue: jax.Array, position: jax.Array, keys: jax.Array) -> jax.Array:
    """Overwrites the oldest keys, wrapping round. Of too many keys, the last ones stay."""
    slots = (position + jnp.arange(len(keys))) % len(queue)
    return queue.at[slots[-len(queue) :]].set(keys[-len(queue) :], unique_indices=True)


def moco_stage(
    backbone: nn.Module, data: ResidentData, settings: PretrainSettings, seed: int
) -> Stage:
    """Pretraining, whose state has the backbone's weights at `params["backbone"]`."""
    steps, batch_size = batch_shape(len(data.train.labels), settings.batch_size)
    encoder = Projector(backbone, settings.projector_width, settings.embedding_size)
    probe = Classifier(None, data.num_classes)
    init_key, epochs_key = stage_keys(seed, "pretrain")

    def validate(state: MoCoState) -> Metrics:
        network = Classifier(backbone, data.num_classes)
        params = {"backbone": state.params["backbone"], **state.probe_params}
        predicted = predictions(network, params, data.validation.inputs, batch_size)
        return {"validation_accuracy": accuracy(predicted, data.validation.labels)}

    objective = MoCo(
        encoder=encoder,
        probe=probe,
        views=settings.augment,
        temperature=settings.temperature,
        peak_rate=settings.learning_rate * max(1, batch_size / 256),
        weight_decay=settings.weight_decay,
        trust_coefficient=settings.trust_coefficient,
        key_momentum=(settings.first_key_momentum, settings.last_key_momentum),
        warmup_steps=float(steps * min(settings.warmup_epochs, settings.epochs / 2)),
        total_steps=float(steps * settings.epochs),
    )
    return Stage(
        name="pretrain",
        objective=objective,
        initial_state=lambda: _initial_state(
            encoder, probe, settings.queue_size, init_key, data.train.inputs
        ),
        examples=data.train,
        epochs=settings.epochs,
        batch_size=batch_size,
        key=epochs_key,
        validate=validate,
        keep_every=settings.keep_every,
    )


@partial(jax.jit, static_argnames=("encoder", "probe", "queue_size"))
def _initial_state(
    encoder: Projector, probe: Classifier, queue_size: int, key: jax.Array, images: jax.Array
) -> MoCoState:
    encoder_key, probe_key, queue_key = jax.random.split(key, 3)
    (features, _), variables = encoder.init_with_output(encoder_key, as_inputs(images[:1]))
    queues = unit_vectors(jax.random.normal(queue_key, (2, queue_size, encoder.embedding_size)))
    return MoCoState(
        step=jnp.zeros((), jnp.int32),
        params=variables["params"],
        velocity=optax.tree.zeros_like(variables["params"]),
        key_params=jax.tree.map(jnp.copy, variables["params"]),
        queues=(queues[0], queues[1]),
        queue_position=jnp.zeros((), jnp.int32),
        probe_params=probe.init(probe_key, features)["params"],
    )
