"""The baselines as whole runs."""

import dataclasses
import logging

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ula_jax
from tests import support
from ula_jax import pipeline
from ula_jax.cli import main
from ula_jax.config.settings import METHOD_NAMES
from ula_jax.data.types import BiasLabels, Examples
from ula_jax.errors import UserError
from ula_jax.methods import METHODS
from ula_jax.training.progress import Progress

BASELINES = ["group_dro", "jtt", "lff", "dfa", "lc", "masktune", "early_stopped", "dfr", "xrm"]
RESNET = """
from ula_jax.models import ResNet
network = ResNet((1,), False, 4)
"""


@pytest.fixture
def run(data_root, tmp_path, finished_run):
    def run(name, fields, **keywords):
        config = support.tiny_config(data_root, {"finetune.epochs": 2} | fields)
        if "model.backbone" not in fields:
            keywords["pretraining_from"] = finished_run
        return pipeline.run(config, tmp_path / name, **keywords)

    return run


def test_the_config_knows_every_method():
    assert set(METHODS) == set(METHOD_NAMES)


@pytest.mark.parametrize("backbone", ["mlp", pytest.param("resnet", marks=pytest.mark.slow)])
@pytest.mark.parametrize("method", [*BASELINES, "ula_plus"])
def test_neither_stops_nor_undeclared_labels_change_a_run(
    run, dataset, tmp_path, monkeypatch, method, backbone
):
    fields = {"method": method}
    if backbone == "resnet":
        (tmp_path / "small.py").write_text(RESNET)
        fields |= {"model.backbone": f"{tmp_path}/small.py:network", "selection.rule": "accuracy"}
    results = run("whole", fields, dataset=dataset)
    assert results["selection"]["uses_bias_labels"] is (method in ("group_dro", "dfr"))
    examples = dataset.test.examples
    predicted = ula_jax.load(tmp_path / "whole").logits(examples.images).argmax(axis=1)
    assert results["test"]["accuracy"] == pytest.approx(np.mean(predicted == examples.labels))

    def stop(_, record):
        if record["epoch"] == 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(Progress, "end_epoch", stop)
    given = dataset if method in ("group_dro", "dfr") else support.scrambled(dataset)
    copied = {"pretrain"} if backbone == "mlp" else set()
    for _ in {record["stage"] for record in support.metrics(tmp_path / "whole")} - copied:
        with pytest.raises(KeyboardInterrupt):
            run("broken", fields, dataset=given)
    run("broken", fields, dataset=given)
    support.assert_same_training(tmp_path / "whole", tmp_path / "broken")


def test_jtt_shows_a_fresh_network_the_early_ones_errors_more_often(run, dataset, tmp_path, stages):
    results = run("jtt", {"method": "jtt", "jtt.copies": 7})
    early, train = (
        support.saved_state(tmp_path / "jtt", "early", 1)["params"],
        dataset.training.train,
    )
    errors = (
        support.logits(early["backbone"], early["head"], train.images).argmax(1) != train.labels
    )
    assert 0 < errors.sum() == results["details"]["errors"]
    assert_array_equal(stages["finetune"].sampling, np.where(errors, 8, 1))
    assert np.abs(stages["finetune"].initial_state().params["head"]["kernel"]).max() <= 16**-0.5


def test_jtt_without_errors_warns_and_is_erm(data_root, dataset, tmp_path, caplog):
    train = dataset.training.train
    easy = Examples(train.images, np.zeros_like(train.labels))
    given = dataclasses.replace(dataset, training=dataclasses.replace(dataset.training, train=easy))
    for method in ("erm", "jtt"):
        fields = {"method": method, "selection.rule": "accuracy", "finetune.weight_decay": 0}
        config = support.tiny_config(data_root, fields)
        results = pipeline.run(config, tmp_path / method, dataset=given)
    assert results["details"] == {"errors": 0}
    assert any(r.levelno == logging.WARNING and "plain ERM" in r.message for r in caplog.records)
    assert support.metrics(tmp_path / "jtt", "finetune") == support.metrics(tmp_path / "erm")


def test_group_dro_draws_the_groups_that_exist_equally_often(run, dataset, stages):
    run("dro", {"method": "group_dro", "group_dro.adjustment": 2})
    stage = stages["finetune"]
    pairs = 10 * dataset.training.train.labels + dataset.bias_labels.train
    shares = np.bincount(pairs, stage.sampling, minlength=100)
    assert 0 < len(set(pairs)) == len(stage.objective.group_sizes) < 100
    assert_allclose(shares, np.bincount(pairs, minlength=100) > 0, atol=1e-4)
    assert_array_equal(stage.objective.group_sizes[stage.examples.tags], np.bincount(pairs)[pairs])


def test_masktune_masks_by_erms_best_epoch_and_goes_on_from_its_last(run, tmp_path, stages):
    run("mask", {"method": "masktune", "finetune.epochs": 9, "masktune.rate_factor": 0.5})
    scores = [record["validation_accuracy"] for record in support.metrics(tmp_path / "mask", "erm")]
    best, last = (
        support.saved_state(tmp_path / "mask", "erm", e) for e in (1 + np.argmax(scores), 9)
    )
    stage = stages["finetune"]
    assert (np.argmax(scores) < 8, stage.epochs) == (True, 1)
    jax.tree.map(assert_array_equal, stage.objective.teacher.params, best["params"])
    jax.tree.map(assert_array_equal, stage.initial_state().params, last["params"])
    jax.tree.map(assert_array_equal, stage.initial_state().adam.mu, last["adam"]["mu"])
    assert stage.objective.plain.learning_rate == stage.objective.plain.last_rate == 0.005


@pytest.mark.parametrize("method", ["lff", "dfa"])
def test_the_two_networks_start_apart(run, stages, method):
    run("two", {"method": method})
    state = stages["finetune"].initial_state()
    backbone = state.params["backbone"]
    one, other = (
        backbone.values() if method == "dfa" else (backbone, state.extra.biased.params["backbone"])
    )
    assert not np.allclose(one["layer_0"]["kernel"], other["layer_0"]["kernel"])


def test_dfas_run_gives_its_erm_too_and_exports(run, dataset, tmp_path):
    results = run("dfa", {"method": "dfa", "baseline.enabled": True})
    images, labels = dataset.test.examples.images, dataset.test.examples.labels
    predicted = ula_jax.load(tmp_path / "dfa", baseline=True).logits(images).argmax(axis=1)
    assert results["baseline"]["test"]["accuracy"] == pytest.approx(np.mean(predicted == labels))
    assert main(["export", str(tmp_path / "dfa")]) == 0
    exported = jax.export.deserialize(bytearray((tmp_path / "dfa/export/model.jax").read_bytes()))
    assert_allclose(exported.call(images), ula_jax.load(tmp_path / "dfa").logits(images), atol=1e-4)


@pytest.mark.parametrize(
    ("fields", "epoch"),
    [
        ({"method": "erm", "finetune.start": "pretrained"}, 3),
        ({"pretrain.checkpoint": 2}, 2),
        ({"finetune.start": "scratch"}, None),
        ({"method": "lc"}, None),
    ],
)
def test_which_weights_finetuning_starts_from(run, finished_run, stages, fields, epoch):
    run("start", fields)
    first = stages["finetune"].initial_state().params["backbone"]["layer_0"]["kernel"]
    for kept in (2, 3):
        backbone = support.saved_state(finished_run, "pretrain", kept)["params"]["backbone"]
        assert np.array_equal(first, backbone["layer_0"]["kernel"]) is (kept == epoch)


def test_supervised_pretraining_learns_the_labels(data_root, tmp_path):
    fields = {"pretrain.method": "supervised", "pretrain.trust_coefficient": 0.02}
    pipeline.run(support.tiny_config(data_root, fields | {"finetune.epochs": 1}), tmp_path)
    first, *_, last = (record["loss"] for record in support.metrics(tmp_path, "pretrain"))
    assert first == pytest.approx(np.log(10), abs=0.15)
    assert last < first - 0.3


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"method": "dfa", "finetune.freeze_backbone": True}, "DFA has to train a backbone"),
        ({"method": "lff", "finetune.freeze_backbone": True}, "LfF does not pretrain"),
        ({"method": "lff", "pretrain.method": "none"}, "`cells` needs a pretrained backbone"),
        (
            {"method": "erm", "selection.rule": "clusters", "pretrain.method": "none"},
            "`clusters` needs a pretrained backbone",
        ),
        (
            {"method": "ula_plus", "plus.proxy": "clusters", "finetune.freeze_backbone": True},
            "needs a backbone that trains",
        ),
        ({"pretrain.checkpoint": 1}, "multiple of pretrain.keep_every (2)"),
        ({"finetune.start": "scratch", "finetune.freeze_backbone": True}, "does not go with"),
        ({"selection.also": "true_groups, best"}, "a list of any of cells, accuracy"),
    ],
)
def test_settings_that_do_not_go_together(refusal, data_root, tmp_path, fields, words):
    assert words in refusal(*support.tiny_arguments(data_root, tmp_path / "run", fields))
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("fields", [{"selection.also": "true_groups"}, {"method": "group_dro"}])
def test_unknown_bias_is_refused_where_it_is_needed(run, dataset, fields):
    bias = dataset.bias_labels
    unknown = BiasLabels(bias.train, np.full_like(bias.validation, -1), bias.num_bias)
    with pytest.raises(UserError, match="101 have none"):
        run("unknown", fields, dataset=dataclasses.replace(dataset, bias_labels=unknown))


@pytest.mark.parametrize("method", ["dfa", "masktune"])
def test_embeddings_are_refused_by_a_method_that_needs_images(refusal, method):
    assert "needs images" in refusal("features.npz", f"--config.method={method}")
