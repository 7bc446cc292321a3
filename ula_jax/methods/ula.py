"""uLA, exactly as in the paper: a linear probe learns the shortcut, and stands in for the bias."""

import dataclasses
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from ula_jax.config.parsing import changed
from ula_jax.config.settings import NO_AUGMENTATION, Settings
from ula_jax.features.extract import features_of
from ula_jax.groups import soft_confusion
from ula_jax.losses import log_conditional
from ula_jax.methods.classifier import (
    Adjustment,
    adjusted_finetuning,
    classifier_stage,
    head_inputs,
)
from ula_jax.methods.method import PROBE, Inputs, Method, Proxy
from ula_jax.models import Classifier
from ula_jax.models.forward import Weights
from ula_jax.training.inference import outputs
from ula_jax.training.mesh import replicate
from ula_jax.training.stage import Stage
from ula_jax.training.statistics import with_statistics_of


def final_stage(inputs: Inputs) -> Stage:
    """Counts the proxy's guesses (Eq. 5), and has fine-tuning adjust for them (Eq. 6)."""
    data, proxy = inputs.data, inputs.proxy
    assert proxy is not None
    train, validation = replicate(np.split(proxy.logits, [len(data.train.labels)]))
    joint = soft_confusion(train, data.train.labels, data.num_classes, inputs.settings.finetune.tau)
    adjustment = Adjustment(train.argmax(axis=1), validation.argmax(axis=1), log_conditional(joint))
    return adjusted_finetuning(inputs, adjustment)


def proxy_logits(inputs: Inputs) -> tuple[jax.Array, jax.Array]:
    """Fits the probe on the frozen backbone. Returns its training and validation logits."""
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
    stage = classifier_stage("probe", data, recipe, settings.seed, backbone=None, frozen=frozen)
    head = Weights(inputs.run(stage).params)
    params, stats = head.with_part("backbone", frozen.weights) if frozen else head
    proxy = Classifier(frozen.network if frozen else None, data.num_classes)
    train, validation = (
        jnp.asarray(outputs(proxy, params, split.inputs, recipe.batch_size, stats, data.framing))
        for split in (data.train, data.validation)
    )
    return train, validation


def _with_adapted_statistics(inputs: Inputs) -> Inputs:
    """The authors' probe runs batch norm in training mode. Fixed statistics can be cached."""
    network, data = inputs.backbone, inputs.data
    weights = with_statistics_of(network, inputs.pretrained, data.train.inputs, data.framing)
    splits = [data.train.inputs, data.validation.inputs]
    views = partial(features_of, network, weights, splits, data.framing)
    uncut = changed(inputs.settings, {"finetune.trained_blocks": 0})  # Its trunk differs too.
    return dataclasses.replace(inputs, settings=uncut, pretrained=weights, views=views)


def proxy(inputs: Inputs) -> Proxy:
    return Proxy(np.concatenate(inputs.once(proxy_logits)), PROBE)


def adjustment_space(settings: Settings) -> dict[str, str]:
    """What sLA searches too. The ranges are our own, and not those of the paper's Table 8."""
    kept = settings.pretrain.kept_epochs if settings.pretrain.method != "none" else []
    checkpoints = {"pretrain.checkpoint": ", ".join(map(str, kept))} if len(kept) > 1 else {}
    return {"finetune.eta": "0.5 to 2.5", **checkpoints}


def space(settings: Settings) -> dict[str, str]:
    epochs = settings.probe.epochs
    proxies = {
        "finetune.tau": "log 0.25 to 2",
        "probe.epochs": f"{-(-epochs // 5)} to {2 * epochs}",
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
)
