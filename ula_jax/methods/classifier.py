"""Builds the stages that train a classifier: the probe, and each method's fine-tuning."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import numpy as np

from ula_jax.config.settings import NO_AUGMENTATION, AugmentSettings, FinetuneSettings
from ula_jax.data.batching import batch_shape
from ula_jax.data.types import AS_STORED
from ula_jax.features.extract import features_of, is_cached
from ula_jax.features.trunk import Activations, Trunk, are_activations
from ula_jax.groups import group_accuracy
from ula_jax.methods.method import Inputs
from ula_jax.models import Classifier
from ula_jax.models.cut import cut, trained_names
from ula_jax.models.forward import Weights
from ula_jax.training.epoch import loops_quickly
from ula_jax.training.feed import Streamed, blank_example, is_streamed
from ula_jax.training.inference import accuracy, predictions
from ula_jax.training.mesh import replicate
from ula_jax.training.resident import ResidentData, Split
from ula_jax.training.stage import Metrics, Objective, Params, SplitName, Stage, stage_keys
from ula_jax.training.supervised import (
    AdjustedCrossEntropy,
    FrozenBackbone,
    SupervisedBatch,
    SupervisedState,
    TaggedBatch,
    initial_state,
)

# Adam's first steps move every weight by the whole rate, which throws a fitted head far off.
_WARMUP_OF_LAST_BLOCKS = 100


class Adjustment(NamedTuple):
    """A bias value per example, true or estimated, and what each value says about the class."""

    train_bias: jax.Array  # [N]
    validation_bias: jax.Array  # [M]
    log_prior: jax.Array  # [K, L]


def adjusted_finetuning(
    inputs: Inputs,
    adjustment: Adjustment | None,
    name: str = "finetune",
    recipe: FinetuneSettings | None = None,
) -> Stage:
    """Fine-tunes the backbone (Eq. 6), and selects by the adjustment's cells (Eq. 7).

    Without an adjustment, it selects by accuracy. Another `name` gives other first weights and
    batches, and `recipe` stands in for the run's.
    """
    settings, recipe = inputs.settings, recipe or inputs.settings.finetune
    select_by = settings.selection.criterion if adjustment else "accuracy"
    build = partial(classifier_stage, name, adjustment=adjustment, select_by=select_by)
    if recipe.freeze_backbone:
        data, frozen = head_inputs(inputs, recipe.augment)
        return build(data, recipe, settings.seed, backbone=None, frozen=frozen)
    inputs = on_trunk(inputs, recipe)
    if are_activations(inputs.data.train.inputs):  # Its views are drawn already.
        recipe = dataclasses.replace(recipe, augment=NO_AUGMENTATION)
    first = Weights(None) if recipe.start == "scratch" else inputs.pretrained
    return build(
        inputs.data,
        recipe,
        settings.seed,
        backbone=inputs.backbone,
        pretrained=first.params,
        pretrained_stats=first.stats,
    )


def on_trunk(inputs: Inputs, recipe: FinetuneSettings) -> Inputs:
    """With the backbone cut as `recipe` says and, if they are cached, its trunk's activations."""
    if not recipe.trained_blocks or trained_names(inputs.backbone):
        return inputs
    data, kept = inputs.data, inputs.once(_cached_trunk) if recipe.caches_trunk else None
    if kept:
        train, validation = map(Split, kept, (data.train.labels, data.validation.labels))
        data = ResidentData(train, validation, data.num_classes)
    backbone = cut(inputs.backbone, recipe.trained_blocks, "tail" if kept else "both")
    return dataclasses.replace(inputs, data=data, backbone=backbone)


def _cached_trunk(inputs: Inputs) -> list[Streamed] | None:
    data = inputs.data
    trunk = Trunk(inputs.backbone, inputs.pretrained, data.framing, inputs.settings.finetune)
    return trunk.for_training(data.train.inputs, data.validation.inputs)


def varied(
    stage: Stage,
    variation: Callable[..., Objective],
    *,
    extra: Callable[[], Any] = lambda: None,
    tags: np.ndarray | None = None,
) -> Stage:
    """Gives plain fine-tuning a method's step, `variation(plain step)`.

    The state starts with `extra()`, and a batch is a `TaggedBatch` if there are `tags`.
    """
    inputs, labels, _ = examples = stage.examples
    return dataclasses.replace(
        stage,
        objective=variation(stage.objective),
        initial_state=lambda: stage.initial_state()._replace(extra=extra()),
        examples=examples if tags is None else TaggedBatch(inputs, labels, replicate(tags)),
    )


def head_inputs(
    inputs: Inputs, views: AugmentSettings
) -> tuple[ResidentData, FrozenBackbone | None]:
    """What a head alone trains on: images and the backbone to pass them through, or features."""
    tail = on_trunk(inputs, inputs.settings.finetune)
    if are_activations(tail.data.train.inputs):
        return _tail_features(tail, views.changes_images), None
    images = inputs.data.train.inputs
    if views.changes_images or (is_streamed(images) and not is_cached(images)):
        return inputs.data, FrozenBackbone(inputs.backbone, inputs.pretrained)
    # Every epoch would compute the same features, and there is room to keep them.
    return inputs.features(), None


def _tail_features(tail: Inputs, of_every_view: bool) -> ResidentData:
    def features(split: Split) -> Split:
        kept = split.inputs
        assert isinstance(kept, Streamed)
        assert isinstance(kept.images, Activations)
        views = kept.views if of_every_view else 1
        wanted = Streamed(kept.images.every(kept.views // views), kept.workers)
        rows = features_of(tail.backbone, tail.pretrained, [wanted], AS_STORED).last
        return Split(Streamed(rows, 0, views) if views > 1 else replicate(rows), split.labels)

    data = tail.data
    return ResidentData(features(data.train), features(data.validation), data.num_classes)


def classifier_stage(
    name: str,
    data: ResidentData,
    settings: FinetuneSettings,
    seed: int,
    *,
    backbone: nn.Module | None,
    pretrained: Params | None = None,
    pretrained_stats: Any = None,
    frozen: FrozenBackbone | None = None,
    adjustment: Adjustment | None = None,
    select_by: str | None = None,
) -> Stage:
    """Trains a fresh head: with `backbone`, on a `frozen` one, or on the inputs themselves.

    Without an `adjustment` the loss is plain cross-entropy, and the one score is "accuracy".
    With one, the validation cells also give the scores "balanced" and "worst".
    """
    network = Classifier(backbone, data.num_classes)
    whole = Classifier(frozen.network, data.num_classes) if frozen else network
    steps, batch_size = batch_shape(len(data.train.labels), settings.batch_size)
    init_key, epochs_key = stage_keys(seed, name)

    def predict(state: SupervisedState, split: SplitName) -> jax.Array:
        inputs = getattr(data, split).inputs
        weights = Weights(state.params, state.stats)
        params, stats = weights.with_part("backbone", frozen.weights) if frozen else weights
        return predictions(whole, params, inputs, batch_size, stats, data.framing)

    def validate(state: SupervisedState) -> Metrics:
        return validation_scores(predict(state, "validation"), data.validation.labels, adjustment)

    train_bias, _, log_prior = adjustment or _no_adjustment(data)
    warms_up = settings.optimizer != "sgd" and trained_names(backbone)
    objective = AdjustedCrossEntropy(
        network=network,
        log_prior=log_prior,
        eta=settings.eta,
        learning_rate=settings.learning_rate,
        weight_decay=settings.weight_decay,
        total_steps=float(steps * settings.epochs),
        last_rate=settings.learning_rate if settings.schedule == "constant" else 0.0,
        views=settings.augment,
        framing=data.framing,
        frozen=frozen,
        head_rate_factor=settings.head_rate_factor,
        freeze_statistics=settings.freeze_statistics,
        coupled_decay=settings.optimizer == "adam",
        warmup_steps=_WARMUP_OF_LAST_BLOCKS if warms_up else 0,
    )
    return Stage(
        name=name,
        objective=objective,
        initial_state=lambda: initial_state(
            network,
            init_key,
            blank_example(data.train.inputs),
            pretrained,
            pretrained_stats,
            framing=data.framing,
            optimizer=settings.optimizer,
            frozen=frozen,
        ),
        examples=SupervisedBatch(*data.train, replicate(train_bias)),  # type: ignore[arg-type]
        epochs=settings.epochs,
        batch_size=batch_size,
        key=epochs_key,
        validate=validate,
        select_by=select_by and f"validation_{select_by}",
        keep_every=settings.keep_every or None,
        fused=loops_quickly(whole.backbone),
        predict=predict,
    )


def validation_scores(predicted: Any, labels: Any, adjustment: Adjustment | None) -> Metrics:
    scores = {"validation_accuracy": accuracy(predicted, labels)}
    if adjustment is not None:
        bias, shape = adjustment.validation_bias, adjustment.log_prior.shape
        cells = group_accuracy(predicted, labels, bias, *shape)
        scores |= {"validation_balanced": cells.balanced, "validation_worst": cells.worst}
    return scores


def class_balance(data: ResidentData) -> Adjustment:
    """Makes every class count equally, in the loss and in selection. Its cells are the classes."""
    counts = 1 + np.bincount(data.train.labels, minlength=data.num_classes)
    log_prior = np.log(counts / counts.sum(), dtype=np.float32)[:, None]
    return _no_adjustment(data)._replace(log_prior=jax.device_put(log_prior))


def _no_adjustment(data: ResidentData) -> Adjustment:
    """Offsets of zero, shaped like a proxy's so that ERM and uLA share one compiled step."""
    return Adjustment(
        train_bias=jax.device_put(np.zeros(data.train.labels.shape, np.int32)),
        validation_bias=jax.device_put(np.zeros(data.validation.labels.shape, np.int32)),
        log_prior=jax.device_put(np.zeros((data.num_classes,) * 2, np.float32)),
    )
