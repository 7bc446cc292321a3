"""uLA, exactly as in the paper: a linear probe learns the shortcut, and stands in for the bias."""

import dataclasses
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from ula_jax.config.parsing import changed
from ula_jax.config.settings import NO_AUGMENTATION, Settings
from ula_jax.data.batching import batch_shape
from ula_jax.errors import UserError
from ula_jax.features.extract import features_of
from ula_jax.groups import soft_confusion
from ula_jax.losses import log_conditional
from ula_jax.methods.classifier import (
    Adjustment,
    adjusted_finetuning,
    classifier_stage,
    head_inputs,
    on_trunk,
    varied,
)
from ula_jax.methods.method import PROBE, Inputs, Method, Proxy
from ula_jax.models import Classifier
from ula_jax.models.forward import Weights
from ula_jax.training.inference import outputs
from ula_jax.training.mesh import replicate
from ula_jax.training.stage import Metrics, Stage
from ula_jax.training.statistics import with_statistics_of
from ula_jax.training.supervised import FrozenBackbone, SupervisedBatch, SupervisedState, Variation

_MEMORY = 0.999  # Of the counts, from one step to the next.


class AskingEachView(Variation):
    """The proxy guesses from the very view that the network gets, which may have lost the cue.

    The state's `extra` is a moving sum of Eq. 5 over those views.
    """

    proxy: FrozenBackbone
    tau: float

    def step(
        self, state: SupervisedState, batch: SupervisedBatch, key: jax.Array
    ) -> tuple[SupervisedState, Metrics]:
        logits = self.proxy(self.plain.views_of(batch.inputs, key))
        joint = soft_confusion(logits, batch.labels, logits.shape[1], self.tau)
        joint += _MEMORY * state.extra
        return self.plain.replace(log_prior=log_conditional(joint)).step(
            state._replace(extra=joint), batch._replace(offset_index=logits.argmax(axis=1)), key
        )


class Stopping(Variation):
    """Leaves the state as it is after so many `steps`."""

    steps: int

    def step(
        self, state: SupervisedState, batch: SupervisedBatch, key: jax.Array
    ) -> tuple[SupervisedState, Metrics]:
        new, metrics = self.plain.step(state, batch, key)
        return optax.tree.where(state.steps_taken < self.steps, new, state), metrics


class Probe(NamedTuple):
    """The proxy's weights, with its backbone's, and its logits for the central views."""

    weights: Weights
    train: jax.Array
    validation: jax.Array


def final_stage(inputs: Inputs) -> Stage:
    """Counts the proxy's guesses (Eq. 5), and has fine-tuning adjust for them (Eq. 6)."""
    data, proxy, recipe = inputs.data, inputs.proxy, inputs.settings.finetune
    assert proxy is not None
    train, validation = replicate(np.split(proxy.logits, [len(data.train.labels)]))
    joint = soft_confusion(train, data.train.labels, data.num_classes, recipe.tau)
    adjustment = Adjustment(train.argmax(axis=1), validation.argmax(axis=1), log_conditional(joint))
    stage = adjusted_finetuning(inputs, adjustment)
    if not (inputs.settings.probe.each_view and recipe.augment.changes_images):
        return stage
    network = Classifier(on_trunk(inputs, recipe).backbone, data.num_classes)
    asked = FrozenBackbone(network, inputs.once(fitted_probe).weights)
    return varied(
        stage,
        lambda plain: AskingEachView(plain, asked, recipe.tau),
        extra=lambda: jnp.zeros(joint.shape),
    )


def fitted_probe(inputs: Inputs) -> Probe:
    """Fits a linear head on the frozen backbone."""
    settings = inputs.settings
    if settings.probe.adapt_statistics and inputs.pretrained.stats:
        inputs = _with_adapted_statistics(inputs)
    # The probe shares fine-tuning's optimiser, batch size and weight decay.
    recipe = dataclasses.replace(
        settings.finetune,
        epochs=settings.probe.epochs,
        learning_rate=settings.probe.learning_rate,
        head_rate_factor=1.0,
        keep_every=0,
        augment=settings.finetune.augment if settings.probe.augment else NO_AUGMENTATION,
    )
    data, frozen = head_inputs(inputs, recipe.augment)
    if not frozen:  # Any views are among the features already.
        recipe = dataclasses.replace(recipe, augment=NO_AUGMENTATION)
    if steps := settings.probe.steps:
        epochs = -(-steps // batch_shape(len(data.train.labels), recipe.batch_size)[0])
        recipe = dataclasses.replace(recipe, epochs=epochs, schedule="constant")
    stage = classifier_stage("probe", data, recipe, settings.seed, backbone=None, frozen=frozen)
    stage = varied(stage, lambda plain: Stopping(plain, steps)) if steps else stage
    head = Weights(inputs.run(stage).params)
    whole = head.with_part("backbone", inputs.pretrained)
    params, stats = whole if frozen else head
    proxy = Classifier(frozen.network if frozen else None, data.num_classes)
    train, validation = (
        jnp.asarray(outputs(proxy, params, split.inputs, recipe.batch_size, stats, data.framing))
        for split in (data.train, data.validation)
    )
    return Probe(whole, train, validation)


def _with_adapted_statistics(inputs: Inputs) -> Inputs:
    """The authors' probe runs batch norm in training mode. Fixed statistics can be cached."""
    network, data = inputs.backbone, inputs.data
    weights = with_statistics_of(network, inputs.pretrained, data.train.inputs, data.framing)
    splits = [data.train.inputs, data.validation.inputs]
    views = partial(features_of, network, weights, splits, data.framing)
    uncut = changed(inputs.settings, {"finetune.trained_blocks": 0})  # Its trunk differs too.
    return dataclasses.replace(inputs, settings=uncut, pretrained=weights, views=views)


def proxy(inputs: Inputs) -> Proxy:
    probe = inputs.once(fitted_probe)
    return Proxy(np.concatenate([probe.train, probe.validation]), PROBE)


def _check(settings: Settings) -> None:
    probe = settings.probe
    if probe.each_view and probe.adapt_statistics and settings.finetune.caches_trunk:
        raise UserError(
            "With probe.each_view and probe.adapt_statistics, the proxy cannot use the cached "
            "trunk. Turn one of them off, or set finetune.cached_views=0."
        )


def adjustment_space(settings: Settings) -> dict[str, str]:
    """What sLA searches too. The ranges are our own, and not those of the paper's Table 8."""
    kept = settings.pretrain.kept_epochs if settings.pretrain.method != "none" else []
    checkpoints = {"pretrain.checkpoint": ", ".join(map(str, kept))} if len(kept) > 1 else {}
    return {"finetune.eta": "0.5 to 2.5", **checkpoints}


def space(settings: Settings) -> dict[str, str]:
    unit = "steps" if settings.probe.steps else "epochs"
    length = getattr(settings.probe, unit)
    proxies = {
        "finetune.tau": "log 0.25 to 2",
        f"probe.{unit}": f"{-(-length // 5)} to {2 * length}",
    }
    return adjustment_space(settings) | proxies


METHOD = Method(
    title="uLA",
    pretrains=True,
    uses_bias_labels=False,
    final_stage=final_stage,
    proxy=proxy,
    rule="cells",
    space=space,
    reads=("finetune.eta", "finetune.tau", "probe."),
    check=_check,
)
