"""uLA with safeguards: a search picks the proxy and the head, or finds that ERM should stay."""

import dataclasses
import logging

import jax
import numpy as np

from ula_jax.methods.classifier import Adjustment, adjusted_finetuning, validation_scores
from ula_jax.methods.method import Inputs, Method, Proxy
from ula_jax.survey.refit import refit_stage
from ula_jax.survey.search import Head, Survey, survey
from ula_jax.training.mesh import replicate
from ula_jax.training.stage import Metrics, Params, SplitName, Stage

_log = logging.getLogger(__name__)


def final_stage(inputs: Inputs) -> Stage:
    return _stage(inputs, inputs.once(_survey).chosen, inputs.settings.finetune.learning_rate)


def baseline_stage(inputs: Inputs) -> Stage:
    return _stage(inputs, inputs.once(_survey).plain, inputs.settings.baseline.learning_rate)


def proxy(inputs: Inputs) -> Proxy:
    found, last = inputs.once(_survey), len(inputs.layers) - 1
    if found.proxy_layer == last:
        seen = "the same features as the final model"
    elif found.proxy_layer <= last // 3:
        seen = "the backbone's first layers, which see colour and fine texture but little shape"
    else:
        seen = "the backbone's middle layers, which see textures and small parts"
    return Proxy(found.proxy_logits, f"a simple linear model on {seen}", found)


def _survey(inputs: Inputs) -> Survey:
    data, layers = inputs.data, inputs.layers
    labels = np.concatenate([data.train.labels, data.validation.labels]).astype(np.int32)
    _log.info("Looking for a shortcut")
    with inputs.timing("search"):
        return survey(layers, labels, data.num_classes, inputs.settings.seed)


def _stage(inputs: Inputs, head: Head, learning_rate: float) -> Stage:
    settings, size, task = inputs.settings, len(inputs.data.train.labels), head.task
    adjustment = None
    if head.recipe.eta:
        adjustment = Adjustment(*replicate([*np.split(task.guesses, [size]), task.log_prior]))

    if settings.finetune.reuses_features:

        def predict(params: Params, split: SplitName) -> jax.Array:
            kernel, bias = jax.device_get([params["head"]["kernel"], params["head"]["bias"]])
            features = task.features[:size] if split == "train" else task.features[size:]
            return (features @ kernel + bias).argmax(axis=1)

        def validate(params: Params) -> Metrics:
            return validation_scores(predict(params, "validation"), task.labels[size:], adjustment)

        score = settings.selection.criterion if adjustment else "accuracy"
        stage = refit_stage(head, size, settings.finetune.epochs, settings.seed, validate, score)
        return dataclasses.replace(stage, predict=lambda state, split: predict(state.params, split))

    # A fresh head's first, large gradients would spoil the pretrained features.
    finetune = dataclasses.replace(settings.finetune, learning_rate=learning_rate)
    own = dataclasses.replace(inputs, settings=dataclasses.replace(settings, finetune=finetune))
    stage = adjusted_finetuning(own, adjustment)

    def from_fitted_head() -> object:
        state = stage.initial_state()
        return state._replace(params={**state.params, "head": head.params})

    return dataclasses.replace(stage, initial_state=from_fitted_head)


METHOD = Method(
    title="uLA+",
    pretrains=True,
    uses_bias_labels=False,
    final_stage=final_stage,
    proxy=proxy,
    baseline_stage=baseline_stage,
    reads=("finetune.eta",),
)
