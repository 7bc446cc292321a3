import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from tests import reference
from ula_jax import group_accuracy, log_conditional, logit_adjusted_loss, soft_confusion

seeds = st.integers(0, 2**32 - 1)


def proxy(seed, count=20):
    rng = np.random.default_rng(seed)
    return np.float32(3 * rng.normal(size=(count, 3))), rng.integers(4, size=count)


class TestSoftConfusion:
    @given(seeds, st.floats(0.05, 20))
    def test_agrees_with_the_reference(self, seed, tau):
        joint = soft_confusion(*proxy(seed), 4, tau)
        assert_allclose(joint, reference.soft_confusion(*proxy(seed), 4, tau), atol=1e-6)
        assert_allclose(joint.sum(), 1, rtol=1e-6)

    def test_gradient(self):
        (logits, labels), weights = proxy(0, 6), np.random.default_rng(0).normal(size=(4, 3))

        def score(confusion):
            return lambda logits, tau: (weights * confusion(logits, labels, 4, tau)).sum()

        by_logits, by_tau = jax.grad(score(soft_confusion), (0, 1))(logits, 0.7)
        exact = score(reference.soft_confusion)
        assert_allclose(by_logits, reference.gradient(lambda x: exact(x, 0.7), logits), atol=1e-6)
        assert_allclose(by_tau, reference.gradient(lambda t: exact(logits, t), 0.7), atol=1e-6)

    @pytest.mark.parametrize("tau", [1e-6, 1e-20, 1e-44])
    def test_a_tiny_tau_counts_predictions_and_keeps_the_whole_chain_finite(self, tau):
        logits, labels = proxy(1)
        logits, labels = 1e4 * logits, labels % 3  # The fourth class is absent.
        counts = np.zeros((4, 3))
        np.add.at(counts, (labels, logits.argmax(axis=1)), 1)
        assert_allclose(soft_confusion(logits, labels, 4, tau), counts / 20, atol=1e-7)

        def loss(logits, tau):
            log_prior = log_conditional(soft_confusion(logits, labels, 4, tau))
            return logit_adjusted_loss(
                jnp.zeros((20, 4)), labels, logits.argmax(1), log_prior
            ).sum()

        value, slopes = jax.value_and_grad(loss, (0, 1))(logits, tau)
        occupied = counts > 0
        expected = -(counts[occupied] * np.log((counts / counts.sum(axis=0))[occupied])).sum()
        assert_allclose(value, expected, rtol=1e-5)
        assert all(np.isfinite(slope).all() for slope in slopes)

    def test_masked_rows_have_no_effect_even_if_nan(self):
        logits, labels = proxy(2)
        mask = np.arange(20) < 13
        expected = reference.soft_confusion(logits[mask], labels[mask], 4, 1)
        logits[~mask] = np.nan
        assert_allclose(soft_confusion(logits, labels, 4, mask=mask), expected, atol=1e-6)
        slope = jax.grad(lambda x: soft_confusion(x, labels, 4, mask=mask)[0, 0])(logits)
        assert_array_equal(slope[~mask], 0)
        assert_array_equal(soft_confusion(logits, labels, 4, mask=np.zeros(20)), 0)

    def test_bfloat16_is_summed_in_float32(self):
        logits, labels = proxy(3, 5000)
        logits = jnp.bfloat16(logits)
        joint = soft_confusion(logits, labels, 4, 0.5)
        assert joint.dtype == jnp.float32
        expected = reference.soft_confusion(np.float32(logits), labels, 4, 0.5)
        assert_allclose(joint, expected, rtol=2e-5)


class TestGroupAccuracy:
    def test_hand_worked(self):
        labels, bias = [0, 0, 0, 0, 1, 1, 1], [0, 0, 0, 1, 1, 1, 2]
        predictions = [0, 0, 1, 0, 1, 0, 1]
        score = group_accuracy(predictions, labels, bias, 3, 3)
        assert_array_equal(score.counts, [[3, 1, 0], [0, 2, 1], [0, 0, 0]])
        assert_allclose(score.per_group, [[2 / 3, 1, 0], [0, 1 / 2, 1], [0, 0, 0]])
        assert_allclose(score.balanced, (2 / 3 + 1 + 1 / 2 + 1) / 4, rtol=1e-6)
        assert score.worst == 0.5

    @given(seeds)
    def test_agrees_with_the_reference_on_the_unmasked_rows(self, seed):
        rng = np.random.default_rng(seed)
        labels, bias = rng.integers(3, size=30), rng.integers(4, size=30)
        predictions = np.where(rng.random(30) < 0.8, labels, 0)
        mask = np.arange(30) < rng.integers(1, 31)
        score = group_accuracy(predictions, labels, bias, 3, 4, mask=mask)
        cells = reference.cell_accuracies(predictions[mask], labels[mask], bias[mask])
        assert_allclose(score.balanced, np.mean(list(cells.values())), rtol=1e-6)
        assert_allclose(score.worst, min(cells.values()), rtol=1e-6)
        assert score.counts.sum() == mask.sum()

    def test_values_out_of_range_are_left_out_and_nothing_left_scores_zero(self):
        labels, bias = np.array([0, -1, 2, 0]), np.array([-1, 0, 0, 2])
        score = group_accuracy(labels, labels, bias, 2, 2)
        assert (score.counts.sum(), score.balanced, score.worst) == (0, 0, 0)

    def test_small_integer_and_boolean_types(self):
        labels = np.full(300, 19, np.uint8)
        score = group_accuracy(labels, labels, np.ones(300, bool), 20, 2)
        assert (score.counts[19, 1], score.balanced) == (300, 1)

    def test_logits_in_place_of_predictions_are_refused(self):
        with pytest.raises(TypeError, match="argmax"):
            group_accuracy(np.zeros((4, 2)), np.zeros(4, int), np.zeros(4, int), 2, 2)
