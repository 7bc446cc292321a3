"""The scores beyond accuracy, against scikit-learn and hand-worked values."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn import metrics as theirs

from ula_jax import metrics
from ula_jax.comparison import Answers, differences
from ula_jax.data.types import EvaluationData, Examples
from ula_jax.evaluation import scores


def data_of(labels, bias):
    return EvaluationData(Examples(np.zeros((len(labels), 1)), labels), bias, bias.max() + 1)


@given(st.integers(0, 999))
def test_ranking_with_ties_and_weights(seed):
    rng, sides = np.random.default_rng(seed), np.arange(40) % 3 == 0
    values, draws = rng.integers(6, size=40) + 2.0 * sides, rng.integers(1, 4, (2, 40))
    expected = [
        [score(sides, values, sample_weight=draw) for draw in draws]
        for score in (theirs.roc_auc_score, theirs.average_precision_score)
    ]
    np.testing.assert_allclose(metrics.ranking(values, sides, draws), expected)


def test_calibration_error_by_hand():
    # Two at 0.95 of which one is right, and two at 0.65 that are: (0.9 + 0.7) / 4.
    chances = np.array([[0.95, 0.05], [0.95, 0.05], [0.35, 0.65], [0.65, 0.35]])
    error = metrics.calibration_error(chances, np.array([0, 1, 1, 0]), np.ones((1, 4)))
    assert error == pytest.approx([0.4])


def test_the_scores_of_a_test_are_scikit_learns():
    rng, labels, bias = np.random.default_rng(0), np.arange(300) % 3, np.arange(300) % 2
    logits = rng.normal(size=(300, 3)) + (1 + bias[:, None]) * np.eye(3)[labels]
    found, chances = scores(Answers.of(logits), data_of(labels, bias)), softmax(logits, axis=1)
    for part, rows in ((found, bias >= 0), (found["by_bias"][1], bias == 1)):
        area = theirs.roc_auc_score(labels[rows], chances[rows], multi_class="ovr")
        assert part["auroc"] == pytest.approx(area)
    expected = theirs.precision_recall_fscore_support(labels, logits.argmax(axis=1))[:2]
    ours = [[each[name] for each in found["by_class"]] for name in ("precision", "recall")]
    np.testing.assert_allclose(ours, expected)
    assert found["worst_group"]["bias"] == 0


def test_the_interval_of_a_difference_is_paired():
    labels = np.arange(2000) % 2
    one, other = (Answers.of(np.eye(2)[labels ^ (np.arange(2000) < wrong)]) for wrong in (600, 640))
    gap = differences(one, other, data_of(labels, labels))["accuracy"]
    # Only the 40 examples on which they differ count: 1.96 √(0.02 · 0.98 / 2000) is 0.0061.
    assert gap["difference"] == pytest.approx(0.02)
    assert gap["interval"] == pytest.approx([0.0139, 0.0261], abs=0.0015)
