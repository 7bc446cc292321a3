"""uLA with a better proxy, tempered resampling and warps, and a search that may keep ERM."""

import dataclasses
import logging

import jax
import numpy as np

from ula_jax.config.settings import FinetuneSettings, Settings
from ula_jax.methods.classifier import Adjustment, adjusted_finetuning, validation_scores
from ula_jax.methods.method import Inputs, Method, Proxy
from ula_jax.methods.tempered import BiasValues, tempered_finetuning
from ula_jax.shortcuts.clusters import cluster, probe_logits
from ula_jax.shortcuts.findings import LEAST_CONTRADICTIONS
from ula_jax.shortcuts.refit import refit_stage
from ula_jax.shortcuts.search import Head, Survey, survey
from ula_jax.training import hosts
from ula_jax.training.mesh import replicate
from ula_jax.training.stage import Metrics, Params, SplitName, Stage

_log = logging.getLogger(__name__)


def _searches(settings: Settings) -> bool:
    """Whether the search decides. Its heads cannot tell what a new backbone has yet to learn."""
    if settings.plus.proxy == "auto":
        return settings.finetune.freeze_backbone or bool(settings.model.weights)
    return settings.plus.proxy == "search"


def final_stage(inputs: Inputs) -> Stage:
    if _searches(inputs.settings):
        return _from_head(inputs, inputs.once(_survey).chosen, inputs.settings.finetune)
    return tempered_finetuning(inputs, inputs.once(clusters))


def baseline_stage(inputs: Inputs) -> Stage | None:
    settings = inputs.settings
    if not _searches(settings):
        return None
    recipe = dataclasses.replace(settings.finetune, learning_rate=settings.baseline.learning_rate)
    return _from_head(inputs, inputs.once(_survey).plain, recipe)


def proxy(inputs: Inputs) -> Proxy:
    if _searches(inputs.settings):
        return searched_proxy(inputs)
    return Proxy(inputs.once(_probe_logits), "a linear probe on the frozen backbone")


def searched_proxy(inputs: Inputs) -> Proxy:
    found, last = inputs.once(_survey), len(inputs.layers) - 1
    if found.proxy_layer == last:
        seen = "the same features as the final model"
    elif found.proxy_layer <= last // 3:
        seen = "the backbone's first layers, which see colour and fine texture but little shape"
    else:
        seen = "the backbone's middle layers, which see textures and small parts"
    return Proxy(found.proxy_logits, f"a simple linear model on {seen}", found)


def clusters(inputs: Inputs) -> BiasValues:
    settings, logits = inputs.settings, inputs.once(_probe_logits)
    size, per_class = len(inputs.data.train.labels), settings.plus.clusters
    values = hosts.arrays_from_first(  # Another processor's rounding may move a border.
        lambda: cluster(logits, size, per_class, np.random.default_rng(settings.seed)),
        jax.ShapeDtypeStruct(logits.shape[:1], np.int32),
    )
    return BiasValues(values[:size], values[size:], max(per_class, 1) * inputs.data.num_classes)


def _probe_logits(inputs: Inputs) -> np.ndarray:
    data, features = inputs.data, inputs.layers[-1]
    labels, rng = np.asarray(data.train.labels), np.random.default_rng(inputs.settings.seed)
    with inputs.timing("proxy"):
        logits = probe_logits(features, labels, data.num_classes, rng)
    if (count := (logits[: len(labels)].argmax(axis=1) != labels).sum()) < LEAST_CONTRADICTIONS:
        _log.warning(
            "Warning: %d training examples contradict the proxy, which leaves little to learn "
            "from. With --config.plus.proxy=search, uLA+ keeps ERM in such a case.",
            count,
        )
    return logits


def _survey(inputs: Inputs) -> Survey:
    data, layers = inputs.data, inputs.layers
    labels = np.concatenate([data.train.labels, data.validation.labels]).astype(np.int32)
    _log.info("Looking for a shortcut")
    with inputs.timing("search"):
        return survey(layers, labels, data.num_classes, inputs.settings.seed)


def _from_head(inputs: Inputs, head: Head, recipe: FinetuneSettings) -> Stage:
    train, validation = np.split(head.task.guesses, [len(inputs.data.train.labels)])
    bias = BiasValues(train, validation, inputs.data.num_classes) if head.recipe.eta else None
    if recipe.reuses_features:
        return _refit(inputs.settings, head, len(train), bias)

    if bias:
        stage = tempered_finetuning(inputs, bias, head.task.log_prior)
    else:
        stage = adjusted_finetuning(inputs, None, recipe=recipe)

    # A fresh head's first, large gradients would spoil the pretrained features.
    def from_fitted_head() -> object:
        state = stage.initial_state()
        return state._replace(params={**state.params, "head": head.params})

    return dataclasses.replace(stage, initial_state=from_fitted_head)


def _refit(settings: Settings, head: Head, size: int, bias: BiasValues | None) -> Stage:
    task, adjustment = head.task, None
    if bias:
        adjustment = Adjustment(*replicate([bias.train, bias.validation, task.log_prior]))

    def predict(params: Params, split: SplitName) -> jax.Array:
        kernel, offset = jax.device_get([params["head"]["kernel"], params["head"]["bias"]])
        features = task.features[:size] if split == "train" else task.features[size:]
        return (features @ kernel + offset).argmax(axis=1)

    def validate(params: Params) -> Metrics:
        return validation_scores(predict(params, "validation"), task.labels[size:], adjustment)

    score = settings.selection.criterion if adjustment else "accuracy"
    stage = refit_stage(head, size, settings.finetune.epochs, settings.seed, validate, score)
    return dataclasses.replace(stage, predict=lambda state, split: predict(state.params, split))


METHOD = Method(
    title="uLA+",
    pretrains=True,
    uses_bias_labels=False,
    final_stage=final_stage,
    proxy=proxy,
    baseline_stage=baseline_stage,
    reads=("finetune.eta", "plus."),
)
