"""Reads CIFAR-10, in any of its forms, from ULA_DATA_DIR."""

import numpy as np
import pytest

from ula_jax.config.settings import DataSettings
from ula_jax.data.benchmarks.ccifar10 import corrupted_cifar10
from ula_jax.data.benchmarks.cifar10 import has_cifar10, read_cifar10
from ula_jax.data.sources import data_root

pytestmark = pytest.mark.second_tier


@pytest.fixture
def splits():
    root = data_root(DataSettings())
    if not has_cifar10(root):
        pytest.skip(f"{root} has no CIFAR-10")
    return read_cifar10(root)


def test_the_images_have_cifar10s_counts_and_channel_means(splits):
    development, test = splits
    assert np.bincount(development.labels).tolist() == [5000] * 10
    assert np.bincount(test.labels).tolist() == [1000] * 10
    means = development.images.mean(axis=(0, 1, 2)) / 255
    np.testing.assert_allclose(means, [0.4914, 0.4822, 0.4465], atol=0.002)


def test_the_benchmarks_splits(splits):
    data = corrupted_cifar10(*splits, DataSettings(conflict_ratio=0.05), seed=0)
    train, test = data.training.train, data.test
    assert (len(train), len(data.training.validation)) == (45_000, 5000)
    assert abs((train.labels != data.bias_labels.train).sum() - 2250) <= 5
    assert np.bincount(10 * test.examples.labels + test.bias).tolist() == [100] * 100
    spread = test.examples.images.std(axis=(1, 2)).mean(axis=1)
    assert np.argmin(np.bincount(test.bias, spread)) == 4  # Contrast.
