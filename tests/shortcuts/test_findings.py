import numpy as np
import pytest

from ula_jax.shortcuts.findings import judge, log_prior, try_head

LABELS = np.array([0, 0, 0, 0, 1, 1])
# Margins of 4, 4, 2 and 6 where it is right, and of 3 and 0.5 where it is wrong.
PROXY = np.array([[4, 0], [4, 0], [2, 0], [0, 3], [0, 6], [0.5, 0]])


def test_a_proxy_is_judged_as_by_hand():
    judged = judge(PROXY, LABELS)
    assert judged.contradictions == 2
    assert judged.firm.tolist() == [False, False, False, True, False, False]
    assert judged.accuracy == pytest.approx((3 / 4 + 1 / 2) / 2)
    assert judged.conviction == pytest.approx(1.75 / 4 - 0.375 / 0.5)


def test_a_head_is_tried_as_by_hand():
    proxy = judge(PROXY, LABELS)
    # It gains the firm contradiction, and loses an example that is a fifth of the explained weight.
    trial = try_head(np.eye(2)[[1, 0, 0, 0, 1, 0]], proxy.guesses, proxy, LABELS)
    assert trial.gain == pytest.approx(0.5 * 1 - 0.5 * 0.2)
    assert trial.gain_error == pytest.approx(0.5 * np.linalg.norm([0.16, 0.04, 0.04, 0.08]))
    assert (trial.sides_with_label, trial.firm, trial.succeeds) == (1, 1, False)


def test_the_prior_adds_one_to_each_count():
    prior = np.exp(log_prior(LABELS, np.array([0, 0, 0, 1, 1, 1]), 2))
    np.testing.assert_allclose(prior, [[4 / 5, 2 / 5], [1 / 5, 3 / 5]], rtol=1e-6)
