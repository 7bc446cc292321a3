"""How uLA+ fine-tunes: rare cells are drawn more often, warped, and adjusted for what is left."""

import dataclasses
from typing import NamedTuple

import jax
import numpy as np

from ula_jax.data.augment.warp import Warp, apply_warps, sample_warps
from ula_jax.methods.classifier import Adjustment, adjusted_finetuning, varied
from ula_jax.methods.method import Inputs
from ula_jax.training.mesh import replicate
from ula_jax.training.stage import Metrics, Stage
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
    inputs: Inputs, bias: BiasValues, unsampled_prior: np.ndarray | None = None
) -> Stage:
    """`unsampled_prior` is a proxy's own log p(class | bias), for when nothing is resampled."""
    plus, labels = inputs.settings.plus, np.asarray(inputs.data.train.labels)
    shape = inputs.data.num_classes, bias.width
    weights, log_prior = temper(labels, bias.train, shape, plus.power)
    if unsampled_prior is not None and not plus.power:
        log_prior = unsampled_prior
    adjustment = Adjustment(*replicate([bias.train, bias.validation, log_prior]))
    stage = adjusted_finetuning(inputs, adjustment)
    if any(largest := Warp(plus.rotation, plus.zoom, plus.shift, plus.shift)):
        stage = varied(stage, lambda plain: Warped(plain, largest))
    return dataclasses.replace(stage, sampling=replicate(weights) if plus.power else None)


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
