"""uLA+ on a backbone that has seen other data: the finder decides what to correct for."""

import dataclasses

import jax
import numpy as np

from ula_jax.methods.classifier import Adjustment, adjusted_finetuning, class_balance
from ula_jax.methods.method import Inputs, Proxy
from ula_jax.methods.ula_plus.settings import form
from ula_jax.methods.ula_plus.tempered import BiasValues, relabelled, tempered_finetuning
from ula_jax.shortcuts.finding import Finding
from ula_jax.shortcuts.heads import Task, batches, fit, plain_recipe, scaling_of
from ula_jax.training import hosts
from ula_jax.training.mesh import replicate
from ula_jax.training.stage import Stage


def found_proxy(inputs: Inputs) -> Proxy:
    bias = inputs.bias_labels
    tags = None if bias is None else np.concatenate([bias.train, bias.validation])
    finding = inputs.find(tags)
    layer, last = finding.figures["proxy"]["layer"], finding.figures["proxy"]["layers"] - 1
    if layer == last:
        seen = "the same features as the final model"
    elif layer > last:
        seen = "the backgrounds of the images"
    elif layer <= last // 3:
        seen = "the backbone's first layers, which see colour and fine texture but little shape"
    else:
        seen = "the backbone's middle layers, which see textures, scenes and parts"
    return Proxy(finding.proxy_logits, f"a simple linear model on {seen}", finding, finding.noise)


def _finding(inputs: Inputs) -> Finding:
    assert inputs.proxy is not None
    assert inputs.proxy.finding is not None
    return inputs.proxy.finding


def _fine_tuning(inputs: Inputs) -> Stage:
    finding = _finding(inputs)
    if inputs.settings.plus.correct != "never":
        inputs = relabelled(inputs, finding.noise)
    if not finding.strength:
        is_balanced = finding.figures["head"]["kind"] == "class_balanced"
        balance = class_balance(inputs.data) if is_balanced else None
        adjustment = balance if inputs.settings.finetune.trained_blocks else None
        return _from_head(adjusted_finetuning(inputs, adjustment), inputs, balance)
    train, validation = np.split(finding.bias, [len(inputs.data.train.labels)])
    stage = tempered_finetuning(
        inputs, BiasValues(train, validation, finding.log_prior.shape[1]), finding
    )
    return _from_head(stage, inputs, Adjustment(*replicate([train, validation, finding.log_prior])))


def _plain_fine_tuning(inputs: Inputs) -> Stage:
    settings = inputs.settings
    recipe = dataclasses.replace(settings.finetune, learning_rate=settings.baseline.learning_rate)
    return _from_head(adjusted_finetuning(inputs, None, recipe=recipe), inputs, None)


def _from_head(stage: Stage, inputs: Inputs, adjustment: Adjustment | None) -> Stage:
    """A fresh head's first, large gradients would spoil the pretrained features."""
    features, classes = inputs.layers()[-1], inputs.data.num_classes
    shapes = {"kernel": (features.shape[1], classes), "bias": (classes,)}
    head = hosts.arrays_from_first(
        lambda: _head_on_training_rows(inputs, features, adjustment),
        {name: jax.ShapeDtypeStruct(shape, np.float32) for name, shape in shapes.items()},
    )

    def initial_state() -> object:
        state = stage.initial_state()
        return state._replace(params={**state.params, "head": head})

    return dataclasses.replace(stage, initial_state=initial_state)


def _head_on_training_rows(
    inputs: Inputs, features: np.ndarray, adjustment: Adjustment | None
) -> dict[str, np.ndarray]:
    """The finder's own heads have learnt the validation examples, which judge fine-tuning."""
    finding, labels = _finding(inputs), np.asarray(inputs.data.train.labels)
    rows = np.flatnonzero(finding.counted[: len(labels)])
    recipe = plain_recipe(
        finding.figures["baseline"]["penalty"], len(rows), inputs.data.num_classes
    )
    if adjustment:
        bias, _, log_prior = map(np.asarray, adjustment)
        recipe = recipe._replace(offsets=log_prior, bias=bias[rows])
    task = Task(features[rows], scaling_of(features[rows]), labels[rows], np.full(len(rows), -1))
    heads = fit(task, [recipe], 1, batches(len(rows), np.random.default_rng(inputs.settings.seed)))
    return {"kernel": heads.kernel[:, 0, 0], "bias": heads.bias[0, 0]}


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
    final_stage=lambda inputs: _finding(inputs).head,
    baseline_stage=lambda inputs: _finding(inputs).plain,
    ignores=(
        *(f"finetune.{name}" for name in _OF_TRAINING.split()),
        *(f"plus.{name}" for name in ("clusters", "power", "rotation", "zoom", "shift")),
        "baseline.learning_rate",
        "baseline.weight_decay",
    ),
)
