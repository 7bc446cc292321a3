"""Reads MNIST from ULA_DATA_DIR, or downloads it."""

import pytest

from tests import support
from ula_jax.config.settings import DataSettings
from ula_jax.data.sources import load_dataset

pytestmark = pytest.mark.second_tier


def test_the_splits():
    data = load_dataset(DataSettings(conflict_ratio=0.01), seed=0)
    train = data.training.train
    assert (len(train), len(data.training.validation), len(data.test.bias)) == (
        55_000,
        5000,
        10_000,
    )
    assert abs((train.labels != data.bias_labels.train).sum() - 550) <= 5


def test_the_default_command_reaches_the_papers_accuracy(tmp_path):
    support.python("-m", "ula_jax.main", "--config=configs/cmnist.py", f"--workdir={tmp_path}")
    results = support.results(tmp_path)
    assert results["selection"]["uses_bias_labels"] is False
    assert results["test"]["group_balanced_accuracy"] >= 0.818
