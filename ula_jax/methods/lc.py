"""Logit correction (Liu et al., 2023): offsets from a biased network that trains alongside."""

import dataclasses
from typing import Annotated

import jax
import jax.numpy as jnp
from flax import struct

from ula_jax.config.settings import EpochsOrZero, Legal, Positive
from ula_jax.groups import soft_confusion
from ula_jax.methods.biased import GceSettings, Memory, biased_state, generalized_cross_entropy
from ula_jax.methods.classifier import adjusted_finetuning, varied
from ula_jax.methods.method import Inputs, Method
from ula_jax.training.stage import Metrics, Stage
from ula_jax.training.supervised import (
    AdjustedCrossEntropy,
    SupervisedBatch,
    SupervisedState,
    Variation,
    cross_entropy,
)

_PRIOR_FLOOR = 1e-4


@dataclasses.dataclass(frozen=True)
class LcSettings:
    mixup: bool = True
    ramp_epochs: EpochsOrZero = 2
    momentum: Annotated[float, Legal(lambda value: 0 <= value < 1, "from 0 to below 1")] = 0.5
    temperature: Positive = 1.0
    biased_rate_factor: Positive = 1.0


class LogitCorrection(Variation):
    """The table is a moving average of p(class, the biased network's guess)."""

    q: float
    momentum: float
    temperature: float
    biased_rate_factor: float
    ramp_steps: float
    mixup: bool = struct.field(pytree_node=False)

    def step(
        self, state: SupervisedState, batch: SupervisedBatch, key: jax.Array
    ) -> tuple[SupervisedState, Metrics]:
        inputs, labels = self.plain.inputs(batch.inputs, key), batch.labels
        biased, joint = state.extra

        def biased_loss(logits: jax.Array) -> tuple[jax.Array, jax.Array]:
            return generalized_cross_entropy(logits, labels, self.q).mean(), logits

        biased, _, biased_logits = self.plain.learn(
            biased, inputs, labels, key, biased_loss, self.biased_rate_factor
        )
        seen = soft_confusion(biased_logits, labels, len(joint), self.temperature)
        joint, guesses = self.momentum * joint + (1 - self.momentum) * seen, biased_logits.argmax(1)
        priors = joint.T[guesses] / joint.sum(axis=0)[guesses, None]
        if self.mixup:
            partners, share = group_mixup(
                key, labels, guesses != labels, ramp(state.steps_taken, self.ramp_steps)
            )
            inputs, priors = (share * own + (1 - share) * own[partners] for own in (inputs, priors))

        def corrected_loss(logits: jax.Array) -> tuple[jax.Array, None]:
            return cross_entropy(logits + jnp.log(priors + _PRIOR_FLOOR), labels).mean(), None

        new, metrics, _ = self.plain.learn(state, inputs, labels, key, corrected_loss)
        return new._replace(extra=Memory(biased, joint)), metrics


def ramp(step: jax.Array, steps: float) -> jax.Array:
    """Rises from almost 0 to 0.5, which it reaches after `steps`."""
    risen = jnp.where(step < steps, step / jnp.maximum(steps, 1), 1)
    return 0.5 * jnp.exp(-5 * (1 - risen) ** 2)


def group_mixup(
    key: jax.Array, labels: jax.Array, is_minority: jax.Array, strength: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Each example's partner, and the share of the blend that an example keeps.

    The partner is a minority example of the same class or, if the batch has none, any classmate.
    """
    partner_key, share_key = jax.random.split(jax.random.fold_in(key, 2000))
    # In this order a class's examples are adjacent, and its minority comes first.
    order = jnp.argsort(2 * labels + ~is_minority)
    first = (labels[None] < labels[:, None]).sum(axis=1)
    classmates = labels[None] == labels[:, None]
    minority = (classmates & is_minority).sum(axis=1)
    choices = jnp.where(minority > 0, minority, classmates.sum(axis=1))
    partners = order[first + jax.random.randint(partner_key, labels.shape, 0, choices)]
    return partners, 1 - strength * (1 + jax.random.uniform(share_key))


def final_stage(inputs: Inputs) -> Stage:
    settings, own, classes = inputs.settings, inputs.settings.lc, inputs.data.num_classes

    def objective(plain: AdjustedCrossEntropy) -> LogitCorrection:
        return LogitCorrection(
            plain,
            q=settings.gce.q,
            momentum=own.momentum,
            temperature=own.temperature,
            biased_rate_factor=own.biased_rate_factor,
            ramp_steps=plain.total_steps * own.ramp_epochs / settings.finetune.epochs,
            mixup=own.mixup,
        )

    return varied(
        adjusted_finetuning(inputs, None),
        objective,
        extra=lambda: Memory(biased_state(inputs), jnp.zeros((classes, classes))),
    )


METHOD = Method(
    title="LC",
    pretrains=False,
    uses_bias_labels=False,
    final_stage=final_stage,
    rule="cells",
    space=lambda _: {"lc.momentum": "0.5, 0.9, 0.99"},
    settings={"gce": GceSettings, "lc": LcSettings},
)
