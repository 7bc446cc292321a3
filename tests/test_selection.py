import numpy as np
import pytest

from tests import reference, support
from ula_jax import pipeline
from ula_jax.report.summary import render_summary
from ula_jax.selection import RULES
from ula_jax.shortcuts.clusters import cluster, probe_logits
from ula_jax.training import keeper

EVERY_RULE = {"method": "erm", "selection.also": ", ".join(RULES)}


@pytest.fixture(scope="module")
def logged(data_root, finished_run, tmp_path_factory):
    """A run that logs every rule, and keeps every epoch."""
    config = support.tiny_config(data_root, EVERY_RULE | {"finetune.keep_every": 1})
    pipeline.run(
        config, workdir := tmp_path_factory.mktemp("logged"), pretraining_from=finished_run
    )
    return workdir


def predictions(workdir, stage, epoch, examples):
    params = support.saved_state(workdir, stage, epoch)["params"]
    return support.logits(params["backbone"], params["head"], examples.images).argmax(axis=1)


def clusters(workdir, data):
    backbone = support.saved_state(workdir, "pretrain", 3)["params"]["backbone"]
    identity = {"kernel": np.eye(16), "bias": 0}
    images = np.concatenate([data.train.images, data.validation.images])
    features = support.logits(backbone, identity, images).astype(np.float32)
    logits = probe_logits(features, data.train.labels, 10, np.random.default_rng(0))
    return cluster(logits, len(data.train), 3, np.random.default_rng(0))[len(data.train) :]


@pytest.mark.parametrize("rule", RULES)
def test_a_rule_takes_its_best_epoch_whether_it_leads_or_is_logged(
    data_root, dataset, logged, tmp_path, rule
):
    validation, test = dataset.training.validation, dataset.test.examples
    columns = {
        "cells": support.proxy_logits(logged, validation).argmax(axis=1),
        "clusters": clusters(logged, dataset.training),
        "early_cells": predictions(logged, "early", 1, validation),
        "true_groups": dataset.bias_labels.validation,
    }.get(rule, np.zeros(len(validation), int))

    def score(epoch):
        predicted = predictions(logged, "finetune", epoch, validation)
        cells = list(reference.cell_accuracies(predicted, validation.labels, columns).values())
        plain = np.mean(predicted == validation.labels)
        return {"accuracy": plain, "worst_class": min(cells)}.get(rule, np.mean(cells))

    scores = np.round([score(epoch) for epoch in range(1, 6)], 6)
    config = support.tiny_config(data_root, {"method": "erm", "selection.rule": rule})
    leading = pipeline.run(config, tmp_path, pretraining_from=logged)
    beside = support.results(logged)["other_rules"].get(rule, support.results(logged))
    assert (leading["selection"], leading["test"]) == (beside["selection"], beside["test"])
    chosen = leading["selection"]
    assert (chosen["rule"], chosen["epoch"]) == (rule, 1 + scores.argmax())
    assert chosen["score"] == pytest.approx(scores.max(), abs=1e-5)
    assert chosen["uses_bias_labels"] is (rule == "true_groups")
    assert chosen["bias_labels"] == ["validation"] * (rule == "true_groups")
    tested = predictions(logged, "finetune", chosen["epoch"], test)
    assert leading["test"]["accuracy"] == pytest.approx(np.mean(tested == test.labels))


def test_each_rules_epoch_is_kept_when_saves_are_rare(data_root, logged, tmp_path, monkeypatch):
    monkeypatch.setattr(keeper, "seconds_between_saves", lambda: 1e9)
    config = support.tiny_config(data_root, EVERY_RULE)
    results = pipeline.run(config, tmp_path, pretraining_from=logged)
    assert results["other_rules"] == support.results(logged)["other_rules"]
    chosen = {each["selection"]["epoch"] for each in (results, *results["other_rules"].values())}
    assert len(chosen - {5}) > 1
    assert {int(path.name) for path in tmp_path.glob("checkpoints/finetune/*")} == chosen | {5}


def test_the_table_says_which_labels_each_row_used(logged):
    lines = [line for line in render_summary(support.results(logged)).splitlines() if "ERM" in line]
    assert [line.endswith("not used") for line in lines] == [True, True, True, False, True, True]
    assert "label-free clusters, balanced" in lines[5]
    assert "true groups, balanced" in lines[3]
    assert lines[3].endswith("used in validation")
