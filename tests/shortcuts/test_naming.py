import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import fisher_exact, norm

from ula_jax.shortcuts import words
from ula_jax.shortcuts.drift import expected_accuracy
from ula_jax.shortcuts.naming import Sample, binned, follows_the_cue, one_against_the_rest, score_of


def test_a_score_is_balanced_accuracy_and_fishers_test():
    score = score_of(*np.array([18, 20, 10, 50]))
    assert score.accuracy == pytest.approx((0.9 + 0.8) / 2)
    assert score.chance == pytest.approx(fisher_exact([[18, 2], [10, 40]], "greater").pvalue)
    assert score.passes(0.8, 10)
    assert not score.passes(0.8, 10**7)


@pytest.mark.parametrize("gap", [0.0, 1.0, 3.0])
def test_accuracy_comes_close_to_the_best_possible(gap):
    rng = np.random.default_rng(0)
    labels = (rng.random(6000) < 0.2).astype(int)
    score = one_against_the_rest(rng.normal(gap * labels), Sample.of(labels))
    assert score.accuracy == pytest.approx([norm.cdf(gap / 2)] * 2, abs=0.025)


def test_luck_ids_and_a_few_patients_name_nothing():
    rng, labels = np.random.default_rng(0), np.arange(60) // 20
    scores = [one_against_the_rest(rng.normal(size=60), Sample.of(labels)) for _ in range(200)]
    assert not any(score.passes(0.5, 600).any() for score in scores)
    assert (
        not one_against_the_rest(np.arange(60).astype(str), Sample.of(labels)).passes(0.6, 1).any()
    )
    patients = np.arange(60) // 10
    values = patients + rng.normal(0, 0.01, 60)
    assert one_against_the_rest(values, Sample.of(labels)).passes(0.8, 3).all()
    assert not one_against_the_rest(values, Sample.of(labels, patients)).passes(0.8, 3).any()


def test_a_property_of_the_class_is_not_the_cue():
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=3000)
    cue = np.where(rng.random(3000) < 0.9, labels, rng.integers(3, size=3000))
    of_cue, of_class = (
        follows_the_cue(rng.normal(4.0 * each), Sample.of(cue), labels) for each in (cue, labels)
    )
    assert of_cue.passes(0.9, 100)
    assert follows_the_cue(np.zeros(3000), Sample.of(0 * cue), labels).accuracy == 0.5
    assert of_class.accuracy == pytest.approx(0.5, abs=0.05)


@given(st.lists(st.floats(-1e6, 1e6), min_size=1, max_size=200))
def test_bins_keep_the_order_and_the_ties(values):
    values = np.sort(values)
    steps = np.diff(binned(values))
    assert set(steps) <= {0, 1}
    assert not steps[np.diff(values) == 0].any()


def test_another_mix_of_classes_is_expected():
    hits, known = np.array([1, 1, 1, 1, 1, 0], bool), np.array([0, 0, 0, 0, 1, 1])
    assert expected_accuracy(hits, known, np.array([0, 1, 1, 1])) == pytest.approx(2.5 / 4)


def test_words_for_the_class_are_left_out():
    rng = np.random.default_rng(0)
    label, cue = np.repeat([[0, 0, 1, 1], [0, 1, 0, 1]], 50, axis=1)
    likeness = rng.normal(size=(200, 40))
    likeness[:, :3] += np.column_stack([3 * cue, 2 * cue + 5 * label, -3 * cue])
    a, b, c, d = np.arange(200).reshape(4, 50)
    best = words.ranked(likeness, words.Contrast([(b, a), (d, c)], [(c, a), (d, b)]))
    assert best[0] == (0, pytest.approx(3, abs=0.4))
    assert {1, 2}.isdisjoint(dict(best))
    likeness[:, 3] += 20 * label
    between = words.Contrast([(np.r_[c, d], np.r_[a, b])], are_classes=True)
    assert words.ranked(likeness, between)[0][0] == 1


def test_phrases_split_images_however_well_each_fits_in_general():
    rng = np.random.default_rng(0)
    side = (rng.random(400) < 0.2).astype(int)
    likeness = rng.normal(0, 0.1, (400, 2)) + np.eye(2)[side] + [5, 0]
    np.testing.assert_array_equal(words.nearest_phrases(likeness), side)
