import os
from dataclasses import replace

import numpy as np
import pytest

from tests.layouts.cifar import cifar10_splits
from ula_jax.config.settings import DataSettings
from ula_jax.data.benchmarks import ccifar10
from ula_jax.data.benchmarks.ccifar10 import corrupted_cifar10
from ula_jax.data.benchmarks.splits import LabelledImages
from ula_jax.errors import UserError

SPLITS = cifar10_splits()
SETTINGS = DataSettings(conflict_ratio=0.2, validation_size=50)


@pytest.fixture(autouse=True)
def _empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("ULA_CACHE_DIR", os.fspath(tmp_path))


def parts(data):
    return (
        (data.training.train, data.bias_labels.train),
        (data.training.validation, data.bias_labels.validation),
        (data.test.examples, data.test.bias),
    )


def content(data):
    return [(one.images.tobytes(), one.labels.tolist(), bias.tolist()) for one, bias in parts(data)]


@pytest.mark.parametrize(("train_size", "expected"), [(0, 150), (97, 97), (1000, 150)])
def test_sizes_and_counts_are_exact(train_size, expected):
    data = corrupted_cifar10(*SPLITS, replace(SETTINGS, train_size=train_size), seed=0)
    for (examples, bias), size in zip(parts(data), (expected, 50, 100), strict=True):
        assert (examples.images.shape, examples.images.dtype) == ((size, 32, 32, 3), np.uint8)
        assert examples.labels.dtype == bias.dtype == np.int32
    for examples, bias in parts(data)[:2]:
        conflicting = np.bincount(examples.labels, bias != examples.labels)
        np.testing.assert_array_equal(conflicting, np.rint(0.2 * np.bincount(examples.labels)))
    assert sorted(10 * data.test.examples.labels + data.test.bias) == list(range(100))
    assert data.training.num_classes == data.bias_labels.num_bias == data.test.num_bias == 10


def test_the_bias_is_the_corruption_that_each_image_received(monkeypatch):
    def stamp(images, kinds, rng):
        images[:, 0, 0, 0] = kinds
        return images

    monkeypatch.setattr(ccifar10, "corrupt", stamp)
    unseen = {
        image[1:].tobytes(): label for split in SPLITS for image, label in zip(*split, strict=True)
    }
    for examples, bias in parts(corrupted_cifar10(*SPLITS, SETTINGS, seed=0)):
        np.testing.assert_array_equal(examples.images[:, 0, 0, 0], bias)
        labels = [unseen.pop(image[1:].tobytes()) for image in examples.images]
        assert labels == examples.labels.tolist()
    assert not unseen


def test_one_splits_size_leaves_the_others_alone():
    whole = content(corrupted_cifar10(*SPLITS, SETTINGS, 0))
    assert content(corrupted_cifar10(*SPLITS, replace(SETTINGS, train_size=60), 0))[1:] == whole[1:]
    fewer = corrupted_cifar10(*SPLITS, replace(SETTINGS, test_size=30), 0)
    assert content(fewer)[:2] == whole[:2]
    assert len(fewer.test.bias) == 30


def test_it_is_generated_once_and_the_same_anywhere(monkeypatch, tmp_path):
    first = content(corrupted_cifar10(*SPLITS, SETTINGS, 0))
    with monkeypatch.context() as patch:
        patch.delattr(ccifar10, "corrupt")
        assert content(corrupted_cifar10(*SPLITS, replace(SETTINGS, workers=1), 0)) == first
    monkeypatch.setenv("ULA_CACHE_DIR", os.fspath(tmp_path / "elsewhere"))
    assert content(corrupted_cifar10(*SPLITS, SETTINGS, 0)) == first


def test_the_cache_tells_apart_all_that_the_data_depends_on():
    development, test = SPLITS
    variants = [
        (development, test, SETTINGS, 0),
        (development, test, SETTINGS, 1),
        (development, test, replace(SETTINGS, conflict_ratio=0.5), 0),
        (development, test, replace(SETTINGS, validation_size=51), 0),
        (LabelledImages(development.images[:, ::-1], development.labels), test, SETTINGS, 0),
        (development, LabelledImages(test.images, test.labels[::-1]), SETTINGS, 0),
    ]
    assert len({repr(content(corrupted_cifar10(*one))) for one in variants}) == len(variants)


def test_validation_may_not_take_everything():
    with pytest.raises(UserError, match="validation_size is 200, which leaves none of the 200"):
        corrupted_cifar10(*SPLITS, replace(SETTINGS, validation_size=200), 0)
