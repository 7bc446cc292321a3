import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from ula_jax.config.settings import DataSettings
from ula_jax.data.benchmarks.colored import COLORS, biased_colors, colored_digits, paint
from ula_jax.data.benchmarks.splits import LabelledImages
from ula_jax.errors import UserError


def group_counts(labels, colors):
    return np.bincount(10 * labels + colors, minlength=100).reshape(10, 10)


def colored(development, test, ratio, validation_size, seed):
    settings = DataSettings(conflict_ratio=ratio, validation_size=validation_size)
    return colored_digits(development, test, settings, seed)


def white_digits(count):
    return LabelledImages(np.full((count, 2, 2), 255, np.uint8), np.arange(count) % 10)


@given(st.integers(0, 1000), st.floats(0, 0.9), st.integers(0, 3000))
def test_conflicts_come_in_exact_counts_spread_evenly(seed, ratio, count):
    rng = np.random.default_rng(seed)
    labels = rng.integers(10, size=count)
    for digit, row in enumerate(group_counts(labels, biased_colors(labels, ratio, rng))):
        others = np.delete(row, digit)
        assert others.sum() == round(ratio * row.sum())
        assert np.ptp(others) <= 1


def test_the_test_set_is_uniform_over_groups():
    test = colored(white_digits(20), white_digits(1030), 0.1, 10, 0).test
    assert set(group_counts(test.examples.labels, test.bias).ravel()) == {10, 11}


def test_an_image_is_its_grey_value_times_a_slightly_noisy_colour():
    digits = LabelledImages(np.tile(np.uint8([[0, 100, 255]]), (5000, 1, 1)), np.zeros(5000))
    images = paint(digits, np.full(5000, 2), np.random.default_rng(0)).images
    expected = np.outer([0, 100, 255], [0.6730, 0.4611, 0.5798])
    assert_allclose(images.mean(axis=0)[0], expected, atol=0.1)
    assert_allclose(images[:, 0, 2].std(axis=0), 0.005 * 255, rtol=0.08)


def test_bias_labels_name_the_colour_that_was_painted():
    data = colored(white_digits(900), white_digits(200), 0.2, 300, seed=1)
    for examples, bias in [
        (data.training.train, data.bias_labels.train),
        (data.training.validation, data.bias_labels.validation),
        (data.test.examples, data.test.bias),
    ]:
        assert_allclose(examples.images[:, 0, 0] / 255, COLORS[bias], atol=0.03)


def test_training_and_validation_share_no_image_and_lose_none():
    images = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None, None], axis=2) * np.uint8(255)
    data = colored(
        LabelledImages(images, np.arange(256) % 10), white_digits(10), 0.1, 56, 0
    ).training
    train, validation = (
        np.packbits(split.images.any(axis=3), axis=2).ravel()
        for split in (data.train, data.validation)
    )
    assert_array_equal(np.sort([*train, *validation]), np.arange(256))
    assert_array_equal(data.train.labels, train % 10)
    assert len(validation) == 56


def test_the_seed_fixes_the_data_and_the_test_set_has_no_say():
    def fingerprint(seed, test_size):
        data = colored(white_digits(500), white_digits(test_size), 0.1, 100, seed)
        return data.training.fingerprint()

    assert fingerprint(0, 10) == fingerprint(0, 70) != fingerprint(1, 10)


def test_a_validation_set_that_leaves_nothing_is_refused():
    with pytest.raises(UserError, match=r"data\.validation_size is 50"):
        colored(white_digits(50), white_digits(10), 0.1, 50, 0)
