import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ula_jax.config.settings import DataSettings
from ula_jax.data.benchmarks.colored import COLORS, systematic_digits
from ula_jax.data.benchmarks.splits import LabelledImages
from ula_jax.data.benchmarks.systematic import seen_groups, systematic_splits
from ula_jax.errors import UserError

SEEDS = st.integers(0, 2**32 - 1)


def table(groups, side):
    """Counts by [colour, class]."""
    return np.bincount(groups, minlength=side**2).reshape(side, side)


@given(st.integers(1, 6), st.tuples(*[st.integers(36, 400)] * 3), SEEDS)
def test_splits_are_disjoint_uniform_and_keep_to_the_seen_groups(colors, sizes, seed):
    splits = systematic_splits(6, 150, colors, sizes, seed)
    assert tuple(map(len, splits)) == sizes
    assert len(np.unique(np.concatenate(splits))) == sum(sizes)
    train, validation, test = (table(rows // 150, 6) for rows in splits)
    seen = train > 0
    assert {*seen.sum(0), *seen.sum(1)} == {colors}
    np.testing.assert_array_equal(validation > 0, seen)
    for counts in (train[seen], validation[seen], test):
        assert np.ptp(counts) <= 1
    for counts in (train, validation, test):
        assert max(np.ptp(counts.sum(0)), np.ptp(counts.sum(1))) <= 1


@pytest.mark.parametrize(("colors", "each"), [(2, 15_000), (3, 10_000), (4, 7_500), (5, 6_000)])
def test_the_papers_sizes(colors, each):
    splits = systematic_splits(6, 28_800, colors, (180_000, 18_000, 54_000), seed=0)
    counts = [set(table(rows // 28_800, 6).flat) for rows in splits]
    assert counts == [{0, each}, {0, each // 10}, {1_500}]


@given(SEEDS)
def test_a_band_of_two_is_one_cycle_through_all_classes(seed):
    seen = table(seen_groups(6, 2, np.random.default_rng(seed)), 6)
    # On a ring of six classes that share colours, the farthest is three steps away.
    assert (np.linalg.matrix_power(seen.T @ seen, 2) > 0).sum(0).tolist() == [5] * 6
    assert np.linalg.matrix_power(seen.T @ seen, 3).all()


def test_the_seed_chooses_the_band_and_the_test_set():
    first = systematic_splits(6, 50, 2, (120, 12, 72), seed=0)
    other = systematic_splits(6, 50, 2, (120, 12, 72), seed=1)
    assert set(first.train // 50) != set(other.train // 50)
    assert set(first.test) != set(other.test)
    np.testing.assert_array_equal(systematic_splits(6, 50, 4, (300, 24, 72), 0).test, first.test)


def test_sizes_may_fill_a_group_but_not_exceed_it():
    assert len(systematic_splits(6, 12, 2, (96, 24, 72), seed=0).train) == 96
    with pytest.raises(UserError, match=r"need 13 images.*there are 12\. Lower data\.train_size"):
        systematic_splits(6, 12, 2, (97, 24, 72), seed=0)


def test_more_colours_than_there_are():
    with pytest.raises(UserError, match=r"colors_per_class is 7.*from 1 to 6"):
        systematic_splits(6, 12, 7, (6, 6, 6), seed=0)


def digits(count):
    """One white pixel each, which shows the colour."""
    return LabelledImages(np.full((count, 1, 1), 255, np.uint8), np.arange(count) % 10)


def smnist(seed=0, **fields):
    return systematic_digits(digits(1500), digits(300), DataSettings(**fields), seed)


@given(st.integers(1, 10), SEEDS)
def test_digits_are_seen_in_some_colours_and_tested_in_all(colors, seed):
    data = smnist(seed, colors_per_class=colors, validation_size=400)
    tables = []
    for examples, bias in [
        (data.training.train, data.bias_labels.train),
        (data.training.validation, data.bias_labels.validation),
        (data.test.examples, data.test.bias),
    ]:
        np.testing.assert_allclose(examples.images[:, 0, 0] / 255, COLORS[bias], atol=0.03)
        tables.append(table(10 * bias + examples.labels, 10))
    train, validation, test = tables
    assert (train.sum(), validation.sum()) == (1100, 400)
    assert {*(train > 0).sum(0), *(train > 0).sum(1)} == {colors}
    np.testing.assert_array_equal(validation > 0, train > 0)
    assert all(np.ptp(counts[counts > 0]) <= 1 for counts in train.T)
    assert (test == 3).all()


def test_digit_sizes_are_caps_that_leave_the_other_splits_alone():
    whole = smnist(validation_size=100, train_size=9999)
    small = smnist(validation_size=100, train_size=200, test_size=150)
    assert (len(whole.training.train), len(small.training.train)) == (1400, 200)
    assert len(small.test.examples) == 150
    np.testing.assert_array_equal(
        small.training.validation.images, whole.training.validation.images
    )
    with pytest.raises(UserError, match="validation_size is 1,500"):
        smnist(validation_size=1500)
