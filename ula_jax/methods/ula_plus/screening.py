"""Finds wrong labels where frozen features cannot: by a short training of the network itself."""

import dataclasses
import logging
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from ula_jax.config.parsing import changed
from ula_jax.methods.method import Inputs
from ula_jax.methods.ula_plus.tempered import BiasValues, tempered_finetuning
from ula_jax.models import Classifier
from ula_jax.shortcuts.evidence import cell_counts, log_shares
from ula_jax.shortcuts.noise import Noise, estimate
from ula_jax.shortcuts.rules import RULES
from ula_jax.training import hosts
from ula_jax.training.inference import outputs
from ula_jax.training.mesh import replicate
from ula_jax.training.resident import Split
from ula_jax.training.stage import Metrics, Stage
from ula_jax.training.supervised import (
    AdjustedCrossEntropy,
    SupervisedBatch,
    SupervisedState,
    Variation,
    cross_entropy,
)

_log = logging.getLogger(__name__)
_SCREENING_SHARE, _DOUBTING_SHARE = 0.2, 0.4  # Of fine-tuning's epochs.
# A network that the wrong labels have misled finds about half of them.
_UNDERCOUNT = 2.0
# A network that has learnt little cannot tell wrong labels from right ones, and fits any rate.
_LEAST_GAIN = 3.0
_LEAST_TRUE_SHARE = 0.1  # Of a cell.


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


def wrong_labels(inputs: Inputs, bias: BiasValues) -> Noise:
    """A short training estimates their rate on the validation split, and a second finds them."""
    data, size = inputs.data, len(bias.train)
    labels = np.concatenate([data.train.labels, data.validation.labels]).astype(np.int32)
    values, classes = np.concatenate([bias.train, bias.validation]), data.num_classes
    counts = cell_counts(labels[:size], bias.train, np.ones(size), (classes, bias.width))

    def estimated(
        stage: Stage, log_prior: np.ndarray, splits: Sequence[Split], gain: float
    ) -> Noise:
        params, _, stats, _ = inputs.run(dataclasses.replace(stage, select_by=None))
        network = Classifier(inputs.backbone, classes)
        logits = np.concatenate(
            [
                outputs(network, params, s.inputs, stage.batch_size, stats, data.framing)
                for s in splits
            ]
        )
        offsets, own = log_prior.T[values[-len(logits) :]], labels[-len(logits) :]

        def as_arrays() -> Noise:
            fitted = estimate([logits], offsets, own, np.ones(len(logits)))
            found = fitted.noise if not gain or fitted.gain() >= gain else Noise.none(own)
            return found._replace(rate=np.float32(found.rate))  # type: ignore[arg-type]

        like = Noise.none(own)._replace(rate=np.float32(0))  # type: ignore[arg-type]
        found = hosts.arrays_from_first(as_arrays, like)
        return found._replace(rate=float(found.rate))

    as_labelled = log_shares(counts + 1)
    screening = tempered_finetuning(_shortened(inputs, _SCREENING_SHARE), bias, name="screen")
    rate = _UNDERCOUNT * estimated(screening, as_labelled, [data.validation], _LEAST_GAIN).rate
    if rate < RULES.least_rate:
        return Noise.none(labels)

    _log.info("Some labels look wrong. Training once more, to find them")
    strays = rate / (classes - 1) * (counts.sum(axis=0) - counts)
    true_counts = np.maximum(counts - strays, _LEAST_TRUE_SHARE * counts) + 0.1
    as_drawn = log_shares(true_counts * np.exp(-inputs.settings.plus.power * as_labelled))

    def step(plain: AdjustedCrossEntropy) -> Doubting:
        return Doubting(
            plain.replace(log_prior=replicate(as_drawn)),
            rate,
            replicate(log_shares(true_counts)),
        )

    doubting = tempered_finetuning(_shortened(inputs, _DOUBTING_SHARE), bias, None, "doubt", step)
    return estimated(doubting, log_shares(true_counts), data[:2], 0.0)


def _shortened(inputs: Inputs, share: float) -> Inputs:
    epochs = math.ceil(share * inputs.settings.finetune.epochs)
    fields = {"finetune.epochs": epochs, "finetune.keep_every": 0}
    return dataclasses.replace(inputs, settings=changed(inputs.settings, fields))
