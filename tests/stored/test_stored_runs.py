"""Each archive is a finished run of `CHANGES` that an earlier release wrote. Never remake one."""

import json
import shutil
import tarfile
from pathlib import Path

import jax
import numpy as np
import pytest

import ula_jax
from tests import support
from ula_jax import pipeline
from ula_jax.cli import main
from ula_jax.report.summary import render_summary
from ula_jax.search.sweep import sweep

CHANGES = {"model.width": 4, "finetune.epochs": 2}
PLUS = CHANGES | {"method": "ula_plus", "pretrain.epochs": 1}
SWEEP = {"method": "lc", "model.width": 1, "finetune.epochs": 1, "pretrain.epochs": 1}


@pytest.fixture(params=sorted(Path(__file__).parent.glob("*.tar.xz")), ids=lambda path: path.name)
def stored(request, tmp_path):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path / "run"


def test_a_finished_run_opens_unchanged(data_root, stored):
    before = support.snapshot(stored)
    results = pipeline.run(support.tiny_config(data_root, CHANGES), stored)
    assert "10% conflicting" in render_summary(results)
    assert support.snapshot(stored) == before


@pytest.mark.parametrize("lost", [[], ["pretrain/3", "probe", "finetune"]])
def test_an_unfinished_run_continues_as_it_would_have(data_root, stored, lost):
    losses = [record["loss"] for record in support.metrics(stored)]
    (stored / "results.json").unlink()
    for folder in lost:
        shutil.rmtree(stored / "checkpoints" / folder)
    pipeline.run(support.tiny_config(data_root, CHANGES), stored)
    assert [record["loss"] for record in support.metrics(stored)] == pytest.approx(losses, rel=2e-3)


def test_a_ula_plus_run_without_the_section_plus_continues_as_it_began(data_root, tmp_path):
    with tarfile.open(Path(__file__).parent / "plus" / "format_1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    stored, config = tmp_path / "run", support.tiny_config(data_root, PLUS)
    losses, before = [record["loss"] for record in support.metrics(stored)], support.results(stored)
    assert pipeline.run(config, stored) == before
    (stored / "results.json").unlink()
    shutil.rmtree(stored / "checkpoints" / "finetune")
    assert pipeline.run(config, stored)["verdict"]["kind"] == before["verdict"]["kind"]
    assert [record["loss"] for record in support.metrics(stored)] == pytest.approx(losses, rel=2e-3)


def test_a_finished_run_gives_its_selected_model_and_a_report(data_root, stored):
    config = json.loads((stored / "config.json").read_text())
    config["data"]["root"] = str(data_root)
    (stored / "config.json").write_text(json.dumps(config))
    selected = support.saved_state(
        stored, "finetune", support.results(stored)["selection"]["epoch"]
    )
    params = ula_jax.load(stored).weights.params
    jax.tree.map(np.testing.assert_array_equal, params, selected["params"])
    assert main(["report", str(stored)]) == 0
    assert "10% conflicting" in (stored / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", sorted(Path(__file__).parent.glob("sweeps/*.tar.xz")))
def test_a_stored_sweep_keeps_its_trials_and_takes_more(data_root, tmp_path, name):
    """Each is a sweep of two trials of `SWEEP`."""
    with tarfile.open(name) as archive:
        archive.extractall(tmp_path, filter="data")
    folder = tmp_path / "sweep"
    before, pretraining = support.ranking(folder), support.snapshot(folder / "pretraining")
    assert ula_jax.load(folder / "best").results["method"] == "lc"
    sweep(support.tiny_config(data_root, SWEEP), folder, 3)
    assert [trial for trial in support.ranking(folder) if trial["trial"] < 2] == before
    assert len(support.ranking(folder)) == 3
    assert support.snapshot(folder / "pretraining").keys() == pretraining.keys()
