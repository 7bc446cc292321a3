"""Each method's losses, epoch by epoch, as the release with format 1 computed them."""

import json
from pathlib import Path

import pytest

from tests import support
from ula_jax import pipeline

GOLDEN = json.loads(Path(__file__).with_name("golden_losses.json").read_text())


@pytest.mark.parametrize("method", GOLDEN)
def test_the_losses_are_unchanged(data_root, finished_run, tmp_path, method):
    config = support.tiny_config(data_root, {"method": method, "finetune.epochs": 2})
    pipeline.run(config, tmp_path, pretraining_from=finished_run)
    for stage, losses in GOLDEN[method].items():
        logged = support.metrics(finished_run if stage == "pretrain" else tmp_path, stage)
        assert [record["loss"] for record in logged] == pytest.approx(losses, rel=2e-3)
