"""Each archive is a finished run of `CHANGES` that an earlier release wrote. Never remake one."""

import shutil
import tarfile
from pathlib import Path

import pytest

from tests import support
from ula_jax import pipeline
from ula_jax.report.summary import render_summary

CHANGES = {"model.width": 4, "finetune.epochs": 2}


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
