"""What the objectives share: two views, LARS, the online probe, and the stage."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from ula_jax.config.settings import AugmentSettings, PretrainSettings
from ula_jax.data.augment.views import augment, central_view
from ula_jax.data.batching import batch_shape
from ula_jax.data.types import Framing
from ula_jax.models import Classifier
from ula_jax.models.forward import Weights, initialize
from ula_jax.pretrain.lars import lars_update
from ula_jax.training.epoch import loops_quickly
from ula_jax.training.feed import blank_example
from ula_jax.training.inference import accuracy, predictions
from ula_jax.training.resident import ResidentData, Split
from ula_jax.training.schedules import cosine, warmup_cosine
from ula_jax.training.stage import Metrics, Params, Stage, stage_keys

_FIRST_RATE = 1e-5
_PROBE_RATE = 4.0


class Pretraining:
    """The base of an objective that has the fields below.

    Its state has `step`, `params`, `stats`, `velocity` and `probe_params`. Its encoder returns
    the features of its submodule `backbone` first. A linear probe watches those features, and
    has no effect on the encoder.
    """

    metric_names: ClassVar[tuple[str, ...]] = ("loss", "online_probe_loss")

    encoder: Any
    probe: Classifier
    views: AugmentSettings
    framing: Framing
    peak_rate: float
    weight_decay: float
    trust_coefficient: float
    warmup_steps: float
    total_steps: float

    def step(self, state: Any, batch: Split, key: jax.Array) -> tuple[Any, Metrics]:
        raise NotImplementedError

    def start(self, weights: Weights, key: jax.Array, **shared: Any) -> Any:
        """The state of step 0, from the encoder's weights and the fields that all states have."""
        raise NotImplementedError

    def two_views(self, batch: Split, key: jax.Array) -> jax.Array:
        """One batch, with an image's views side by side so that they stay on its device."""
        return augment(key, jnp.asarray(batch.inputs), self.views, 2, self.framing)

    def descend(
        self, state: Any, labels: jax.Array, loss: Callable[[Params], tuple[jax.Array, Any]]
    ) -> tuple[Any, Metrics]:
        """Updates the encoder and the probe. `loss` also returns (features, new statistics)."""
        (value, (features, stats)), grads = jax.value_and_grad(loss, has_aux=True)(state.params)
        rate = warmup_cosine(
            state.step, self.warmup_steps, self.total_steps, _FIRST_RATE, self.peak_rate
        )
        params, velocity = lars_update(
            state.params, state.velocity, grads, rate, self.weight_decay, self.trust_coefficient
        )
        probe_params, probe_loss = self._probe_step(state, features, jnp.repeat(labels, 2))
        state = state._replace(
            step=state.step + 1,
            params=params,
            stats=stats,
            velocity=velocity,
            probe_params=probe_params,
        )
        return state, {"loss": value, "online_probe_loss": probe_loss}

    def follow(
        self, old: Params, online: Params, step: jax.Array, momenta: tuple[float, float]
    ) -> Params:
        """Moves a momentum encoder's parameters towards those that `online` has of them."""
        momentum = cosine(step, self.total_steps, *momenta)
        return optax.incremental_update({name: online[name] for name in old}, old, 1 - momentum)

    def _probe_step(
        self, state: Any, features: jax.Array, labels: jax.Array
    ) -> tuple[Params, jax.Array]:
        def probe_loss(params: Params) -> jax.Array:
            logits = self.probe.apply({"params": params}, features)
            return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

        loss, grads = jax.value_and_grad(probe_loss)(state.probe_params)
        # Dividing by the features' energy keeps one rate stable at any scale of features.
        energy = 1 + jnp.square(features).sum(axis=1).mean()
        rate = cosine(state.step, self.total_steps, _PROBE_RATE, 0) / energy
        return optax.tree.add_scale(state.probe_params, -rate, grads), loss


def pretraining_stage(
    build: Callable[..., Pretraining],
    backbone: nn.Module,
    data: ResidentData,
    settings: PretrainSettings,
    seed: int,
    start_from: Weights | None,
) -> Stage:
    """`build` takes the fields of `Pretraining` but for the encoder, and gives the objective."""
    steps, batch_size = batch_shape(len(data.train.labels), settings.batch_size)
    init_key, epochs_key = stage_keys(seed, "pretrain")
    objective = build(
        probe=Classifier(None, data.num_classes),
        views=settings.augment,
        framing=data.framing,
        peak_rate=settings.learning_rate * max(1, batch_size / 256),
        weight_decay=settings.weight_decay,
        trust_coefficient=settings.trust_coefficient,
        warmup_steps=float(steps * min(settings.warmup_epochs, settings.epochs / 2)),
        total_steps=float(steps * settings.epochs),
    )

    def validate(state: Any) -> Metrics:
        encoder = Weights(state.params, state.stats)
        params, stats = Weights(state.probe_params).with_part("backbone", encoder.part("backbone"))
        network, (inputs, labels) = Classifier(backbone, data.num_classes), data.validation
        predicted = predictions(network, params, inputs, batch_size, stats, data.framing)
        return {"validation_accuracy": accuracy(predicted, labels)}

    return Stage(
        name="pretrain",
        objective=objective,
        initial_state=partial(
            _initial_state, objective, init_key, blank_example(data.train.inputs), start_from
        ),
        examples=data.train,
        epochs=settings.epochs,
        batch_size=batch_size,
        key=epochs_key,
        validate=validate,
        keep_every=settings.keep_every,
        fused=loops_quickly(backbone),
    )


@jax.jit
def _initial_state(
    objective: Pretraining, key: jax.Array, images: jax.Array, start_from: Weights | None
) -> Any:
    encoder_key, probe_key, own_key = jax.random.split(key, 3)
    example = central_view(images, objective.framing)
    (features, *_), weights = initialize(objective.encoder, encoder_key, example)
    if start_from is not None:
        weights = weights.with_part("backbone", jax.tree.map(jnp.copy, start_from))
    return objective.start(
        jax.tree.map(jnp.copy, weights),
        own_key,
        step=jnp.zeros((), jnp.int32),
        params=weights.params,
        stats=weights.stats,
        velocity=optax.tree.zeros_like(weights.params),
        probe_params=objective.probe.init(probe_key, features)["params"],
    )
