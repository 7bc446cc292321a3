"""uLA+ where it trains a backbone. tests/test_embeddings.py has its search."""

import dataclasses
import json

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from tests import support
from ula_jax import auditor, pipeline
from ula_jax.config import load_config, settings_from
from ula_jax.config.loading import shipped_configs
from ula_jax.data.batching import take_rows
from ula_jax.data.types import Examples
from ula_jax.errors import UserError
from ula_jax.methods.ula_plus.tempered import Warped, temper
from ula_jax.runs import finding as runs_finding
from ula_jax.runs.preflight import check_settings
from ula_jax.search.space import space_of


@pytest.fixture
def run(data_root, tmp_path, finished_run):
    def run(name, fields):
        config = support.tiny_config(data_root, {"finetune.epochs": 2} | fields)
        return pipeline.run(config, tmp_path / name, pretraining_from=finished_run)

    return run


def test_tempering_by_hand():
    # Plus one, the first column's counts are 9, 1 and 4 of 14. At power 0.5, the classes that it
    # has weigh √14 / 3 and √14 / 2, and so are drawn as 8/3 to 3/2, which is 16 to 9.
    labels, bias = np.array([0] * 8 + [2] * 3), np.zeros(11, int)
    weights, log_prior = temper(labels, bias, (3, 2), 0.5)
    assert_allclose(weights, 14**0.5 / np.array([3] * 8 + [2] * 3), rtol=1e-6)
    assert_allclose(np.exp(log_prior[:, 0]), [16 / 25, 1e-4 * 6 / 25, 9 / 25], rtol=1e-3)
    assert_allclose(np.exp(log_prior[:, 1]), 1 / 3, rtol=1e-6)


@given(st.integers(0, 1000), st.floats(0, 1))
def test_the_prior_is_that_of_the_examples_as_they_are_drawn(seed, power):
    rng = np.random.default_rng(seed)
    labels, bias = rng.choice(3, 200, p=[0.8, 0.15, 0.05]), np.arange(200) % 4
    weights, log_prior = temper(labels, bias, (3, 4), power)
    drawn = np.bincount(4 * labels + bias, weights, minlength=12).reshape(3, 4)
    assert_allclose(np.exp(log_prior), drawn / drawn.sum(axis=0), atol=1e-3)


def test_a_run_draws_warps_and_adjusts_by_its_clusters(run, dataset, stages):
    results = run("plus", {"method": "ula_plus", "plus.clusters": 2, "plus.power": 0.75})
    stage, labels = stages["finetune"], dataset.training.train.labels
    clusters = np.asarray(stage.examples.offset_index)
    weights, log_prior = temper(labels, clusters, (10, 20), 0.75)
    assert len(set(clusters)) > 10
    assert_array_equal(stage.sampling, weights)
    assert_array_equal(stage.objective.plain.log_prior, log_prior)
    assert (results["verdict"]["kind"], results["selection"]["bias_labels"]) == ("untested", [])

    def loss(objective):
        batch, key = take_rows(stage.examples, np.arange(32)), jax.random.key(0)
        return float(objective.step(stage.initial_state(), batch, key)[1]["loss"])

    still = stage.objective.replace(largest=jax.tree.map(np.zeros_like, stage.objective.largest))
    assert loss(still) == pytest.approx(loss(stage.objective.plain), abs=1e-6)
    assert loss(still) != pytest.approx(loss(stage.objective), abs=1e-5)


def test_it_is_compared_with_the_same_erm_as_ula(run):
    plus, ula = (run(m, {"method": m, "baseline.enabled": True}) for m in ("ula_plus", "ula"))
    assert plus["baseline"]["test"] == ula["baseline"]["test"]


def test_its_own_choice_of_epoch_is_the_rule_clusters(run):
    results = run("plus", {"method": "ula_plus", "selection.also": "clusters"})
    own, ruled = results["selection"], results["other_rules"]["clusters"]["selection"]
    assert (own["epoch"], own["score"]) == (ruled["epoch"], ruled["score"])


def test_the_search_can_be_asked_for(run):
    results = run("searched", {"method": "ula_plus", "plus.proxy": "search"})
    assert results["verdict"]["kind"] == "too_thin"  # Its classes are small.
    assert results["search"]["head"]["kind"] != "adjusted"


def test_a_shortcut_that_the_search_found_gets_the_recipe(run, dataset, stages, monkeypatch):
    find, found = runs_finding._find, []

    def finding_one(*arguments, **options):
        finding = find(*arguments, **options)
        prior = np.log(np.full((10, 10), 0.1, np.float32))
        bias = finding.proxy_logits.argmax(axis=1)
        changes = {"bias": bias, "log_prior": prior, "noise": finding.noise._replace(rate=0.0)}
        found.append(dataclasses.replace(finding, strength=1.0, **changes))
        return found[0]

    monkeypatch.setattr(runs_finding, "_find", finding_one)
    run("found", {"method": "ula_plus", "plus.proxy": "search", "baseline.enabled": True})
    stage, erm, labels = stages["finetune"], stages["baseline"], dataset.training.train.labels
    weights, _ = temper(labels, found[0].bias[: len(labels)], (10, 10), 0.5)
    assert_array_equal(stage.sampling, weights)
    assert [isinstance(each.objective, Warped) for each in (stage, erm)] == [True, False]
    assert erm.sampling is None
    stages.clear()
    run("unsampled", {"method": "ula_plus", "plus.proxy": "search", "plus.power": 0})
    assert_array_equal(stages["finetune"].objective.plain.log_prior, found[0].log_prior)


def test_the_first_head_has_learnt_the_training_labels_and_no_others(
    data_root, dataset, stages, tmp_path, monkeypatch
):
    find, found = runs_finding._find, []

    def first_heads(name, validation_labels):
        validation = Examples(dataset.training.validation.images, validation_labels)
        training = dataclasses.replace(dataset.training, validation=validation)
        fields = {"method": "ula_plus", "plus.proxy": "search", "baseline.enabled": True}
        config = support.tiny_config(data_root, fields | {"finetune.epochs": 1})
        stages.clear()
        given = dataclasses.replace(dataset, training=training)
        pipeline.run(config, tmp_path / name, dataset=given, shared=tmp_path / "shared")
        return [stages[each].initial_state().params["head"] for each in ("finetune", "baseline")]

    def with_the_same_decisions(*arguments):
        found.append(find(*arguments))
        return dataclasses.replace(found[0], head=found[-1].head, plain=found[-1].plain)

    monkeypatch.setattr(runs_finding, "_find", with_the_same_decisions)
    labels = dataset.training.validation.labels
    usual, moved = first_heads("usual", labels), first_heads("moved", (labels + 1) % 10)
    jax.tree.map(assert_array_equal, usual, moved)
    assert not np.allclose(found[0].plain.kernel, found[1].plain.kernel)
    assert np.corrcoef(usual[1]["kernel"].ravel(), found[0].plain.kernel.ravel())[0, 1] > 0.8


def test_an_audit_searches_even_so_and_the_run_goes_on_from_it(data_root, tmp_path):
    config = support.tiny_config(data_root, {"method": "ula_plus", "finetune.epochs": 1})
    assert auditor.audit(config, tmp_path)["kind"] == "too_thin"
    pipeline.run(config, tmp_path)
    assert json.loads((tmp_path / "results.json").read_text())["method"] == "ula_plus"


@pytest.mark.parametrize("is_easy", [True, False])
def test_it_warns_if_nothing_contradicts_the_proxy(data_root, dataset, tmp_path, caplog, is_easy):
    train = dataset.training.train
    labels = np.zeros_like(train.labels) if is_easy else np.roll(train.labels, 1)
    training = dataclasses.replace(dataset.training, train=Examples(train.images, labels))
    fields = {"method": "ula_plus", "pretrain.epochs": 1, "finetune.epochs": 1}
    given = dataclasses.replace(dataset, training=training)
    pipeline.run(support.tiny_config(data_root, fields), tmp_path, dataset=given)
    assert ("contradict the proxy" in caplog.text) is is_easy


def test_another_method_does_not_get_its_settings():
    with pytest.raises(UserError, match="For ula, use cmnist"):
        load_config("cmnist:plus", {"method": "ula"})


@pytest.mark.parametrize("name", shipped_configs())
def test_each_config_has_a_plus_variant_on_the_same_data_and_network(name):
    config = load_config(f"{name}:plus")
    plus, usual = settings_from(config), settings_from(load_config(name))
    check_settings(plus)
    assert plus.method == "ula_plus"
    assert (plus.data, plus.model, plus.pretrain) == (usual.data, usual.model, usual.pretrain)
    assert plus.selection.rule == ("auto" if plus.model.weights else "clusters")
    assert name == "own" or {"plus.power", "finetune.eta"} <= set(space_of(config))
