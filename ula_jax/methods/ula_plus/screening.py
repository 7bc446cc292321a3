"""Finds wrong labels where frozen features cannot: by a short training of the network itself."""

import logging

import jax
import jax.numpy as jnp

from ula_jax.training.stage import Metrics
from ula_jax.training.supervised import SupervisedBatch, SupervisedState, Variation, cross_entropy

_log = logging.getLogger(__name__)
S = dict(first=2, second=6, floor=0.1)


class Doubting(Variation):
    """An example counts as far as its label is likely to be right, by the network's own lights."""

    rate: float
    log_prior: jax.Array  # [K, L] of the true class, as the data has it.

    def step(
        self, state: SupervisedState, batch: SupervisedBatch, key: jax.Array
    ) -> tuple[SupervisedState, Metrics]:
        plain, labels, bias = self.plain, batch.labels, batch.offset_index

        def loss(logits: jax.Array) -> tuple[jax.Array, None]:
            chance = jnp.exp(-cross_entropy(logits + self.log_prior.T[bias], labels))
            right, wrong = (
                (1 - self.rate) * chance,
                self.rate / (logits.shape[1] - 1) * (1 - chance),
            )
            trust = jax.lax.stop_gradient(right / (right + wrong))
            return (trust * cross_entropy(logits + plain.log_prior.T[bias], labels)).mean(), None

        return plain.learn(state, plain.inputs(batch.inputs, key), labels, key, loss)[:2]
