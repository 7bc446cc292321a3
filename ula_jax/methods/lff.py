"""Learning from Failure (Nam et al., 2020): examples count as far as a biased network fails."""

import jax
import numpy as np

from ula_jax.methods.biased import (
    GceSettings,
    Memory,
    biased_state,
    generalized_cross_entropy,
    relative_difficulty,
    unvisited_losses,
)
from ula_jax.methods.classifier import adjusted_finetuning, varied
from ula_jax.methods.method import Inputs, Method
from ula_jax.training.stage import Metrics, Stage
from ula_jax.training.supervised import SupervisedState, TaggedBatch, Variation, cross_entropy


class LfF(Variation):
    """Both networks take a step on each batch, whose tags are rows of the training set."""

    all_labels: jax.Array
    q: float

    def step(
        self, state: SupervisedState, batch: TaggedBatch, key: jax.Array
    ) -> tuple[SupervisedState, Metrics]:
        inputs, labels = self.plain.inputs(batch.inputs, key), batch.labels

        def biased_loss(logits: jax.Array) -> tuple[jax.Array, jax.Array]:
            return generalized_cross_entropy(logits, labels, self.q).mean(), logits

        biased, _, guesses = self.plain.learn(state.extra.biased, inputs, labels, key, biased_loss)

        def weighted_loss(logits: jax.Array) -> tuple[jax.Array, jax.Array]:
            weights, table = relative_difficulty(
                state.extra.table, self.all_labels, batch, guesses, logits
            )
            return (weights * cross_entropy(logits, labels)).mean(), table

        new, metrics, table = self.plain.learn(state, inputs, labels, key, weighted_loss)
        return new._replace(extra=Memory(biased, table)), metrics


def final_stage(inputs: Inputs) -> Stage:
    labels = inputs.data.train.labels
    return varied(
        adjusted_finetuning(inputs, None),
        lambda plain: LfF(plain, labels, inputs.settings.gce.q),
        extra=lambda: Memory(biased_state(inputs), unvisited_losses(len(labels))),
        tags=np.arange(len(labels), dtype=np.int32),
    )


METHOD = Method(
    title="LfF",
    pretrains=False,
    uses_bias_labels=False,
    final_stage=final_stage,
    rule="cells",
    settings={"gce": GceSettings},
)
