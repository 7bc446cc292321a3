"""The finder's parts, against hand-worked values, simulations and scikit-learn."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from ula_jax.shortcuts import noise, rows
from ula_jax.shortcuts.adjustment import adjustment_for
from ula_jax.shortcuts.calibration import calibration_for
from ula_jax.shortcuts.discriminants import discriminant, principal
from ula_jax.shortcuts.evidence import ordinary_depths, weigh
from ula_jax.shortcuts.examples import Examples
from ula_jax.shortcuts.familiarity import Familiar
from ula_jax.shortcuts.rules import RULES


def prior_of(labels, *cues):
    rows, rng = np.arange(len(labels)), np.random.default_rng(0)
    examples = Examples.of(np.eye(len(labels), 2), np.array(labels), 2, rows, rows, RULES, rng)
    return np.exp(adjustment_for(list(map(np.array, cues)), examples, examples.weights).offsets)


def test_the_prior_adds_one_to_each_count():
    prior = prior_of([0, 0, 0, 0, 1, 1], [0, 0, 0, 1, 1, 1])
    assert_allclose(prior[[0, -1]], [[4 / 5, 1 / 5], [2 / 5, 3 / 5]], rtol=1e-6)


def test_two_cues_that_say_the_same_count_once():
    labels, cue = [0, 0, 0, 0, 1, 1], [0, 0, 0, 1, 1, 1]
    assert_allclose(prior_of(labels, cue, cue), prior_of(labels, cue), rtol=1e-5)


def test_calibration_undoes_a_scale_and_a_balancing():
    rng, shifts = np.random.default_rng(0), np.log([0.9, 0.08, 0.02])
    logits = 2 * rng.normal(size=(20_000, 3))
    labels = (logits + shifts + rng.gumbel(size=logits.shape)).argmax(axis=1)
    found = calibration_for(logits / 5, labels, np.ones(20_000))
    assert found.scale == pytest.approx(5, rel=0.05)
    assert_allclose(np.diff(found.shifts), np.diff(shifts), atol=0.15)


def test_copies_do_not_narrow_what_is_familiar():
    known, new = np.random.default_rng(0).normal(size=(2, 900, 16))
    familiar = Familiar.of(np.repeat(known, 2, axis=0), np.arange(1800) // 2)
    assert np.mean(familiar.distances(new) > 1) < 0.025
    assert np.mean(familiar.distances(new + 2) > 1) > 0.95


def test_ordinary_depths_by_hand():
    # With 90% right and 10% wrong, half of the right ones are left at a threshold that leaves
    # Φ(-1.2816 - 0.1257 - 1.2816) = 0.00358 of the others with normal tails, and with logistic
    # ones those at odds of (1/9)(9/11)/9 = 1/99, which is 0.01.
    assert ordinary_depths(0.9, 0.1)[-1] == pytest.approx((0.00358 + 0.01) / 2 / 0.1, rel=1e-3)
    assert_allclose(ordinary_depths(0.3, 0.3), [0.03, 0.07, 0.15, 0.25, 0.5])


@pytest.mark.parametrize(
    ("source", "least", "most"), [("borderline", 0, 1), ("wrong", 0, 2), ("cue", 100, np.inf)]
)
def test_only_contradictions_of_a_cue_are_evidence(source, least, most):
    rng = np.random.default_rng(0)
    labels, is_odd = rng.integers(2, size=4000), rng.random(4000) < 0.05
    cue = labels ^ (is_odd & (source != "borderline"))
    proxy = (2 if source == "borderline" else 6) * np.eye(2)[cue] + rng.normal(size=(4000, 2))
    head = 3 * np.eye(2)[cue if source == "wrong" else labels] + rng.normal(size=(4000, 2))
    evidence = weigh(proxy, labels, np.ones(4000), head, RULES.allowance, 1)
    assert least <= evidence.weight.sum() <= most


@pytest.mark.parametrize(("classes", "rate"), [(2, 0.0), (2, 0.1), (5, 0.2)])
def test_the_rate_and_the_doubts_are_those_of_the_model_that_made_the_labels(classes, rate):
    rng = np.random.default_rng(0)
    logits, offsets = 4 * rng.normal(size=(8000, classes)), rng.normal(size=(8000, classes))
    true = (logits + offsets + rng.gumbel(size=logits.shape)).argmax(axis=1)
    labels = (true + (rng.random(8000) < rate) * rng.integers(1, classes, 8000)) % classes
    found = noise.estimate([logits / 3], offsets, labels, np.ones(8000)).noise
    own = softmax(logits + offsets, axis=1)[np.arange(8000), labels]
    astray = rate / (classes - 1) * (1 - own)
    assert found.rate == pytest.approx(rate, abs=0.012)
    assert np.abs(found.doubt - astray / (astray + (1 - rate) * own)).mean() < 0.012


def test_components_and_discriminants_are_scikit_learns():
    rng = np.random.default_rng(0)
    labels = np.arange(600) % 3
    view = ((rng.normal(size=(600, 6)) + np.eye(3, 6)[labels]) @ rng.normal(size=(6, 6))).astype(
        "f4"
    )
    points = principal(view, 4)
    theirs = PCA(4).fit_transform((view - view.mean(0)) / view.std(0)) / 6**0.5
    assert_allclose(np.abs(points), np.abs(theirs), atol=1e-3)
    kernel, bias = discriminant(3, 0.0)(points, labels, np.ones(600))
    lda = LinearDiscriminantAnalysis(solver="lsqr").fit(points, labels)
    assert_allclose(softmax(points @ kernel + bias, axis=1), lda.predict_proba(points), atol=1e-3)


@given(st.integers(0, 999), st.integers(1, 60), st.integers(2, 6))
def test_a_unit_stays_in_one_fold(seed, units, count):
    rng = np.random.default_rng(seed)
    labels, one, other = (
        rng.integers(3, size=90),
        rng.integers(units, size=90),
        rng.integers(400, size=90),
    )
    folds = rows.folds_of(labels, rows.joined(one, other), count, rng)
    for partition in (one, other):
        assert len(set(zip(partition, folds, strict=True))) == len(set(partition))
    alone = rows.folds_of(labels, np.arange(90), count, rng)
    assert all(np.ptp(np.bincount(alone[labels == k], minlength=count)) <= 1 for k in range(3))


@pytest.mark.parametrize("count", [300, 9000])
def test_frames_of_one_video_are_copies_and_other_rows_are_not(count):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(count, 32)).astype(np.float32)
    points[:20] = points[0] + np.cumsum(0.05 * rng.normal(size=(20, 32)), axis=0)
    found = rows.copies(points, rng)
    assert (len(set(found[:20])), len(set(found))) == (1, count - 19)


@pytest.mark.parametrize("width", [1, 2, 8])
def test_few_dimensions_make_hardly_any_copies(width):
    rng = np.random.default_rng(0)
    assert len(set(rows.copies(rng.normal(size=(2000, width)).astype(np.float32), rng))) > 1960


def test_neither_a_loud_cue_nor_a_far_class_is_an_outlier():
    features, labels = np.random.default_rng(0).normal(size=(1000, 8)), np.arange(1000) % 2
    features[:50, 0] += 200
    assert not rows.outliers(features, labels).any()
    features[100:103, 1], labels[100:103], features[500:530, 2] = 1e5, 2, -9999
    assert_array_equal(np.flatnonzero(rows.outliers(features, labels)), np.arange(500, 530))
