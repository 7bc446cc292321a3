"""From a run's selected weights to the models that it stores, which are calibrated."""

import dataclasses

import flax.linen as nn
import jax
import numpy as np

from ula_jax.audit.pools import data_pool
from ula_jax.data.blanking import regions_in
from ula_jax.data.images import LazyImages
from ula_jax.evaluation import logits_for
from ula_jax.features.extract import features_of
from ula_jax.methods import method_of
from ula_jax.methods.method import Inputs
from ula_jax.model import BALANCED, ERM, OURS, Model
from ula_jax.models import Classifier
from ula_jax.models.forward import Weights
from ula_jax.runs.selecting import Selected, Trained
from ula_jax.runs.start import Run, caches_features
from ula_jax.shortcuts.calibration import calibration_for
from ula_jax.shortcuts.familiarity import Familiar, evenly
from ula_jax.shortcuts.heads import Head
from ula_jax.training import hosts
from ula_jax.training.feed import Streamed
from ula_jax.training.mesh import replicate


def models_of(run: Run, trained: Trained, erm: Trained | None) -> dict[str, Model]:
    """The run's own first. Class-balanced ERM is among them where the finder has fitted it."""
    models = {OURS: _familiar(run, trained, classifier(run, trained))}
    if erm:
        models[ERM] = classifier(run, erm)
    if erm and isinstance(erm.final, Head) and (finding := trained.finding):
        models[BALANCED] = with_head(run, erm.inputs, finding.balanced)
    return models


def classifier(run: Run, trained: Trained, selected: Selected | None = None) -> Model:
    inputs, weights = trained.inputs, (selected or trained.selected[0]).weights
    if isinstance(trained.final, Head):
        return with_head(run, inputs, trained.final)
    if inputs.settings.finetune.freeze_backbone:
        weights = weights.with_part("backbone", inputs.pretrained)
    model = _model(run, method_of(inputs.settings).final_backbone(inputs.backbone), weights)
    if not run.dataset.catalog:
        return model
    held = run.dataset.training.validation
    logits = logits_on(trained, model, held.images)
    return _calibrated(model, logits, held.labels, np.ones(len(logits)))


def with_head(run: Run, inputs: Inputs, head: Head) -> Model:
    """One of the finder's, on the frozen backbone."""
    backbone, finding = inputs.backbone, inputs.proxy and inputs.proxy.finding
    if len(head.kernel) > inputs.layers()[-1].shape[1]:
        backbone = backbone.clone(with_parts=True)
    weights = replicate(Weights({"head": head.params})).with_part("backbone", inputs.pretrained)
    model, labels = _model(run, backbone, weights), run.dataset.training.labels()
    if not run.dataset.catalog:
        return model
    return _calibrated(
        model, head.logits, labels, finding.weights if finding else np.ones(len(labels))
    )


def logits_on(trained: Trained, model: Model, images: np.ndarray | LazyImages) -> np.ndarray:
    """Through whatever the run has cached."""
    settings = trained.inputs.settings
    return logits_for(
        model.network,
        model.weights,
        images,
        getattr(trained.final, "batch_size", settings.finetune.batch_size),
        framing=model.framing,
        workers=settings.data.workers,
        cached=caches_features(settings),
        recipe=settings.finetune,
    )


def _model(run: Run, backbone: nn.Module, weights: Weights) -> Model:
    names, shape = run.dataset.names(), run.dataset.training.train.images.shape[1:]
    given = names.class_names, shape, Classifier(backbone, len(names.class_names)), weights
    masks = regions_in(run.settings.data.mask)
    return Model(*given, run.data.framing, masks=masks, feature_names=names.feature_names)


def _calibrated(model: Model, logits: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> Model:
    """The scale goes into the head, and changes no prediction. The `logits` are held out."""

    def fitted() -> list[float]:
        scale, shifts = calibration_for(logits, labels, weights)
        return [scale, *shifts.tolist()]

    (scale, *shifts), params = hosts.on_first(fitted), model.weights.params
    head = replicate({n: np.float32(scale) * a for n, a in jax.device_get(params["head"]).items()})
    scaled = model.weights._replace(params={**params, "head": head})
    return dataclasses.replace(model, weights=scaled, shifts=shifts)


def _familiar(run: Run, trained: Trained, model: Model) -> Model:
    if not (pool := data_pool(run.dataset)):
        return model
    finding = trained.finding
    rows = np.flatnonzero(finding.counted) if finding else np.arange(len(pool))
    inputs = pool.inputs_of(rows := rows[evenly(len(rows))])
    if isinstance(inputs, LazyImages) and not caches_features(run.settings):
        inputs = dataclasses.replace(inputs, digests=None)
    assert model.network.backbone is not None
    backbone = model.network.backbone, model.weights.part("backbone")
    features = features_of(*backbone, [Streamed(inputs, run.settings.data.workers)], model.framing)
    units = finding.units if finding else np.unique(pool.about.identities, return_inverse=True)[1]
    return dataclasses.replace(model, familiar=Familiar.of(features.last, units[rows]))
