"""uLA+ on a backbone that has seen other data: the finder decides what to correct for."""

import dataclasses

import numpy as np

from ula_jax.methods.classifier import adjusted_finetuning
from ula_jax.methods.method import Inputs, Proxy
from ula_jax.methods.ula_plus.settings import form
from ula_jax.methods.ula_plus.tempered import BiasValues, tempered_finetuning
from ula_jax.shortcuts.finding import Head
from ula_jax.training.stage import Stage


def found_proxy(inputs: Inputs) -> Proxy:
    finding = inputs.find()
    return Proxy(finding.proxy_logits, f"a simple linear model on {finding.seen_in}", finding)


def _fine_tuning(inputs: Inputs) -> Stage:
    finding = inputs.find()
    if not finding.strength:
        return _from_head(adjusted_finetuning(inputs, None), finding.head)
    train, validation = np.split(finding.bias, [len(inputs.data.train.labels)])
    bias = BiasValues(train, validation, finding.log_prior.shape[1])
    return _from_head(tempered_finetuning(inputs, bias, finding.log_prior), finding.head)


def _plain_fine_tuning(inputs: Inputs) -> Stage:
    settings = inputs.settings
    recipe = dataclasses.replace(settings.finetune, learning_rate=settings.baseline.learning_rate)
    return _from_head(adjusted_finetuning(inputs, None, recipe=recipe), inputs.find().plain)


def _from_head(stage: Stage, head: Head) -> Stage:
    """A fresh head's first, large gradients would spoil the pretrained features."""

    def initial_state() -> object:
        state = stage.initial_state()
        return state._replace(params={**state.params, "head": head.params})

    return dataclasses.replace(stage, initial_state=initial_state)


FINE_TUNED = form(
    proxy=found_proxy,
    final_stage=_fine_tuning,
    baseline_stage=_plain_fine_tuning,
    reads=("finetune.eta",),
    ignores=("plus.clusters", "baseline.weight_decay"),
)
_OF_TRAINING = (
    "epochs batch_size learning_rate weight_decay optimizer schedule head_rate_factor keep_every "
    "freeze_statistics"
)
HEAD_ALONE = form(
    proxy=found_proxy,
    final_stage=lambda inputs: inputs.find().head,
    baseline_stage=lambda inputs: inputs.find().plain,
    ignores=(
        *(f"finetune.{name}" for name in _OF_TRAINING.split()),
        *(f"plus.{name}" for name in ("clusters", "power", "rotation", "zoom", "shift")),
        "baseline.learning_rate",
        "baseline.weight_decay",
    ),
)
