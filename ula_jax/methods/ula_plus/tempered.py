"""How uLA+ fine-tunes: rare cells are drawn more often, warped, and adjusted for what is left."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from ula_jax.data.augment.warp import Warp, apply_warps, sample_warps
from ula_jax.features.trunk import are_activations
from ula_jax.methods.classifier import Adjustment, adjusted_finetuning, varied
from ula_jax.methods.method import Inputs
from ula_jax.shortcuts.finding import Finding
from ula_jax.shortcuts.noise import Noise
from ula_jax.shortcuts.rules import RULES
from ula_jax.training.mesh import replicate
from ula_jax.training.stage import Metrics, Objective, Stage
from ula_jax.training.supervised import SupervisedBatch, SupervisedState, Variation

# So few that the network is all but excused from a class that a bias value never comes with.
_MADE_UP_EXAMPLES = 1e-4


class BiasValues(NamedTuple):
    """Each example's estimated bias, from 0 to below `width`."""

    train: np.ndarray
    validation: np.ndarray
    width: int


class Warped(Variation):
    """Without warps, the few examples that are drawn so often would be learnt by heart."""

    largest: Warp

    def step(
        self, state: SupervisedState, batch: SupervisedBatch, key: jax.Array
    ) -> tuple[SupervisedState, Metrics]:
        warps = sample_warps(jax.random.fold_in(key, 3000), len(batch.labels), self.largest)
        return self.plain.step(state, batch._replace(inputs=apply_warps(batch.inputs, warps)), key)


def tempered_finetuning(
    inputs: Inputs,
    bias: BiasValues,
    finding: Finding | None = None,
    name: str = "finetune",
    step: Callable[..., Objective] = lambda plain: plain,
) -> Stage:
    """A `finding` says how far to correct, and has its own prior for when nothing is resampled.

    `step` gives another step in place of the plain one.
    """
    plus, labels = inputs.settings.plus, np.asarray(inputs.data.train.labels)
    shape, strength = (inputs.data.num_classes, bias.width), finding.strength if finding else 1.0
    weights, log_prior = temper(labels, bias.train, shape, strength * plus.power)
    log_prior = finding.log_prior if finding and not plus.power else strength * log_prior
    adjustment = Adjustment(*replicate([bias.train, bias.validation, log_prior]))
    stage = varied(adjusted_finetuning(inputs, adjustment, name), step)
    largest = Warp(plus.rotation, plus.zoom, plus.shift, plus.shift)
    if any(largest) and not are_activations(stage.examples.inputs):
        stage = varied(stage, lambda plain: Warped(plain, largest))
    sampling = replicate(weights) if plus.power else None
    return dataclasses.replace(stage, sampling=sampling, section="finetune")


def relabelled(inputs: Inputs, noise: Noise | None) -> Inputs:
    """With the likelier class in place of each label, unless hardly any is wrong."""
    if noise is None or noise.rate < RULES.least_rate:
        return inputs
    data = inputs.data
    train, validation = replicate(np.split(noise.likelier, [len(data.train.labels)]))
    data = data._replace(
        train=data.train._replace(labels=train),
        validation=data.validation._replace(labels=validation),
    )
    return dataclasses.replace(inputs, data=data)


def temper(
    labels: np.ndarray, bias: np.ndarray, shape: tuple[int, int], power: float
) -> tuple[np.ndarray, np.ndarray]:
    """[N] weights of p(class | bias)^-power, and [K, L] log p(class | bias) as they draw it."""
    counts = np.zeros(shape)
    np.add.at(counts, (labels, bias), 1)
    # One more in each cell bounds the weight of a lone example, which may be mislabelled.
    weights = _conditional(counts + 1) ** -power
    drawn = _conditional((counts + _MADE_UP_EXAMPLES) * weights)
    return weights[labels, bias].astype(np.float32), np.log(drawn).astype(np.float32)


def _conditional(counts: np.ndarray) -> np.ndarray:
    return counts / counts.sum(axis=0)
