"""Each stage reads and writes the statistics that it should."""

import dataclasses

import flax.linen as nn
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests import support
from tests.layouts.weights import random_weights
from ula_jax import pipeline
from ula_jax.config import settings_from
from ula_jax.config.parsing import changed
from ula_jax.config.settings import (
    NO_AUGMENTATION,
    AugmentSettings,
    FinetuneSettings,
    PretrainSettings,
)
from ula_jax.data.sources import load_dataset
from ula_jax.features.extract import features_of
from ula_jax.methods.classifier import classifier_stage
from ula_jax.methods.method import Inputs
from ula_jax.methods.ula import fitted_probe
from ula_jax.models import ResNet
from ula_jax.models.forward import Weights
from ula_jax.models.normalization import batch_norm
from ula_jax.pretrain import PRETRAINING
from ula_jax.training.epoch import EpochRunner
from ula_jax.training.resident import ResidentData, Split
from ula_jax.training.statistics import with_statistics_of

KEY = jax.random.key(0)
IMAGES = np.random.default_rng(0).integers(256, size=(12, 4, 4, 3), dtype=np.uint8)
SPLIT = Split(jax.device_put(IMAGES), jax.device_put(np.arange(12) % 3))
DATA = ResidentData(SPLIT, SPLIT, 3)
PARAMS = {
    "dense": {"kernel": np.float32(np.random.default_rng(1).standard_normal((48, 5)))},
    "bn": {"scale": np.ones(5, np.float32), "bias": np.zeros(5, np.float32)},
}
STATS = {"bn": {"mean": np.full(5, 2, np.float32), "var": np.full(5, 9, np.float32)}}


class Normalized(nn.Module):
    @nn.compact
    def __call__(self, images, train=False):
        hidden = nn.Dense(5, use_bias=False, name="dense")(images.reshape(len(images), -1))
        return batch_norm(hidden, train, "bn")


def test_training_has_the_values_gradients_and_statistics_of_flaxs_layer():
    class Flaxs(nn.Module):
        @nn.compact
        def __call__(self, images, train):
            hidden = nn.Dense(5, use_bias=False, name="dense")(images.reshape(len(images), -1))
            return nn.BatchNorm(not train, momentum=0.9, name="bn")(hidden)

    def outcome(network):
        def loss(params):
            variables = {"params": params, "batch_stats": STATS}
            result, stats = network.apply(variables, IMAGES / 255, True, mutable="batch_stats")
            return jax.numpy.sin(result).sum(), (result, stats)

        affine = {"scale": np.float32([1, 2, -1, 0.5, 3]), "bias": np.arange(5, dtype=np.float32)}
        return jax.tree.leaves(jax.jit(jax.grad(loss, has_aux=True))(PARAMS | {"bn": affine}))

    for ours, theirs in zip(outcome(Normalized()), outcome(Flaxs()), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)


def before_norm(params, images):
    return np.float64(images).reshape(len(images), -1) @ params["dense"]["kernel"]


def with_running_statistics(params, stats, images):
    scaled = (before_norm(params, images) - stats["bn"]["mean"]) / np.sqrt(
        stats["bn"]["var"] + 1e-5
    )
    return scaled * params["bn"]["scale"] + params["bn"]["bias"]


def assert_moved_towards_the_batch(old, new, params, images):
    hidden = before_norm(params, images)
    for name, value in (("mean", hidden.mean(axis=0)), ("var", hidden.var(axis=0))):
        assert_allclose(new["bn"][name], 0.9 * old["bn"][name] + 0.1 * value, atol=1e-5)


@pytest.mark.parametrize(("method", "other"), [("moco", "key"), ("byol", "target")])
def test_a_momentum_encoder_has_statistics_of_its_own(method, other):
    settings = PretrainSettings(warmup_epochs=0, queue_size=8, projector_width=6, embedding_size=4)
    stage = PRETRAINING[method](Normalized(), DATA, settings, 0)
    state = stage.initial_state()
    for field, own in ((f"{other}_params", PARAMS), (f"{other}_stats", STATS)):
        state = state._replace(**{field: getattr(state, field) | {"backbone": own}})
    after, _ = jax.jit(type(stage.objective).step)(stage.objective, state, SPLIT, KEY)
    views = stage.objective.two_views(SPLIT, KEY)
    for prefix in ("", f"{other}_"):
        old, new = (getattr(s, f"{prefix}stats")["backbone"] for s in (state, after))
        assert_moved_towards_the_batch(
            old, new, getattr(state, f"{prefix}params")["backbone"], views
        )


def test_finetuning_continues_from_the_pretrained_statistics():
    start = {"pretrained": PARAMS, "pretrained_stats": STATS}
    stage = classifier_stage("f", DATA, FinetuneSettings(), 0, backbone=Normalized(), **start)
    after, _ = stage.objective.step(stage.initial_state(), stage.examples, KEY)
    assert_moved_towards_the_batch(STATS, after.stats["backbone"], PARAMS, IMAGES / 255)


def test_finetuning_can_keep_the_pretrained_statistics():
    start, settings = (
        {"pretrained": PARAMS, "pretrained_stats": STATS},
        FinetuneSettings(freeze_statistics=True),
    )
    stage = classifier_stage("f", DATA, settings, 0, backbone=Normalized(), **start)
    before = stage.initial_state()
    after, metrics = stage.objective.step(before, stage.examples, KEY)
    jax.tree.map(np.testing.assert_array_equal, after.stats["backbone"], STATS)
    assert (after.params["backbone"]["dense"]["kernel"] != PARAMS["dense"]["kernel"]).all()
    head = before.params["head"]
    logits = with_running_statistics(PARAMS, STATS, IMAGES / 255) @ head["kernel"] + head["bias"]
    assert_allclose(
        metrics["loss"], -jax.nn.log_softmax(logits)[np.arange(12), SPLIT.labels].mean(), 1e-5
    )


def proxy_of(network, weights, fields, views=NO_AUGMENTATION):
    """The proxy's logits for the training set, and its head."""
    heads = []

    def train(stage):
        state, _ = EpochRunner(stage)(stage.initial_state(), 1)
        assert state.stats is None
        heads.append(state.params["head"])
        return state

    def layers():
        return features_of(network, weights, [split.inputs for split in DATA[:2]], DATA.framing)

    finetune = FinetuneSettings(batch_size=5, augment=views)
    settings = changed(dataclasses.replace(settings_from({}), finetune=finetune), fields)
    logits = fitted_probe(Inputs(settings, DATA, network, weights, train, layers, None)).train
    return logits, heads[0]


@pytest.mark.parametrize("adapts", [False, True])
@pytest.mark.parametrize("views", [AugmentSettings(), FinetuneSettings.augment])
def test_the_proxy_is_frozen_with_the_pretrained_or_the_adapted_statistics(views, adapts):
    weights = Weights(PARAMS, STATS)
    logits, head = proxy_of(Normalized(), weights, {"probe.adapt_statistics": adapts}, views)
    if adapts:
        weights = with_statistics_of(Normalized(), weights, SPLIT.inputs, DATA.framing)
    features = with_running_statistics(PARAMS, weights.stats, IMAGES / 255)
    assert_allclose(logits, features @ head["kernel"] + head["bias"], atol=1e-5)


def test_a_probe_stops_within_an_epoch_and_keeps_its_rate_until_then():
    def bias(fields):
        return proxy_of(Normalized(), Weights(PARAMS, STATS), fields)[1]["bias"]

    # Adam's first step has the length of the rate. The epoch has two steps.
    slow, quick = (bias({"probe.steps": 1, "probe.learning_rate": rate}) for rate in (0.1, 0.3))
    assert_allclose(np.abs(quick - slow), 0.2, rtol=1e-4)
    whole_epoch = bias({"probe.epochs": 1, "finetune.schedule": "constant"})
    assert_allclose(bias({"probe.steps": 2}), whole_epoch, rtol=1e-6)


def test_adapted_statistics_are_those_of_the_images():
    adapted = with_statistics_of(Normalized(), Weights(PARAMS, STATS), SPLIT.inputs, DATA.framing)
    hidden = before_norm(PARAMS, IMAGES / 255)
    # Batches are samples, and a little of the old statistics remains.
    assert_allclose(adapted.stats["bn"]["mean"], hidden.mean(axis=0), atol=0.15)
    assert_allclose(adapted.stats["bn"]["var"], hidden.var(axis=0), atol=0.25)


@pytest.mark.slow
def test_an_adapted_proxy_does_not_read_the_trunk_that_finetuning_caches(tmp_path, monkeypatch):
    monkeypatch.setenv("ULA_CACHE_DIR", str(tmp_path))
    network = ResNet((1, 1), False, 4, "half")
    weights, fields = random_weights(network), {"probe.adapt_statistics": True}
    whole, beside_a_trunk = (
        proxy_of(network, weights, fields | {"finetune.trained_blocks": blocks})[0]
        for blocks in (0, 1)
    )
    np.testing.assert_array_equal(beside_a_trunk, whole)
    assert not list(tmp_path.glob("trunk-*"))


def test_validation_and_test_use_the_selected_epochs_running_statistics(data_root, tmp_path):
    config = support.tiny_config(
        data_root, {"method": "erm", "model.backbone": f"{__file__}:Normalized"}
    )
    results = pipeline.run(config, tmp_path)
    state = support.saved_state(tmp_path, "finetune", results["selection"]["epoch"])
    backbone, head = state["params"]["backbone"], state["params"]["head"]
    dataset = load_dataset(settings_from(config).data, 0)
    for examples, reported in (
        (dataset.training.validation, results["selection"]["score"]),
        (dataset.test.examples, results["test"]["accuracy"]),
    ):
        features = with_running_statistics(
            backbone, state["stats"]["backbone"], examples.images / 255
        )
        predicted = (features @ head["kernel"] + head["bias"]).argmax(axis=1)
        assert reported == pytest.approx(np.mean(predicted == examples.labels))
