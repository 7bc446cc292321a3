"""The mathematics of DFR and XRM."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression

from tests.planted import planted
from ula_jax.methods import dfr, xrm


@pytest.mark.filterwarnings("ignore")
def test_dfrs_head_is_scikit_learns():
    drawn = planted(count=120, classes=3, signal=2.0, cue=0)
    ours = np.asarray(dfr.sparse_head(drawn.features, drawn.labels, 0.3, 3))
    theirs = LogisticRegression(
        C=0.3, penalty="elasticnet", l1_ratio=1, solver="saga", tol=1e-7, max_iter=9999
    )
    theirs.fit(drawn.features.astype(float), drawn.labels)
    assert_allclose(ours[:-1].T, theirs.coef_, atol=2e-3)
    assert 0.2 < np.mean(ours[:-1] == 0) < 0.9


def test_dfr_ignores_a_cue():
    drawn = planted(agreement=0.9)
    groups = 2 * drawn.labels + drawn.cue
    rows = dfr.balanced_rows(groups, np.random.default_rng(0))
    assert_array_equal(np.bincount(groups[np.unique(rows)]), np.bincount(groups).min())
    assert drawn.accuracies(dfr.refit(drawn.features, drawn.labels, groups, 2, 5, 0)).min() > 0.88


def test_a_step_of_the_twins():
    features, labels, owners = (
        jnp.array([[1.0], [2.0], [-1.0]]),
        jnp.array([0, 0, 1]),
        jnp.array([0, 1, 1]),
    )
    # Twin 1 gives the first example to class 1 with a chance of 0.9, so it flips below 0.8.
    twins = xrm.Twins(jnp.array([[[0.0, 0.0]], [[0.0, np.log(9)]]]), jnp.zeros((2, 2)), labels)

    def loss(kernel):
        own = jax.nn.log_softmax(features @ kernel)[owners, jnp.arange(3), labels]
        return -(own[:2].mean() + own[2])

    for coin, flipped in ((0.79, 1), (0.81, 0)):
        after = xrm.twin_step(twins, features, jnp.arange(3), owners, jnp.full(3, coin), 0.1)
        assert_array_equal(after.labels, [flipped, 0, 1])
    assert_allclose(after.kernel, twins.kernel - 0.1 * jax.grad(loss)(twins.kernel), atol=1e-6)


def test_the_twins_mistakes_are_the_conflicting_examples():
    drawn = planted(agreement=0.9)
    mistakes = xrm.cross_mistakes(drawn.features, drawn.labels, 1500, 2, 300, 0)
    conflicts = drawn.labels != drawn.cue
    assert mistakes[conflicts].mean() > 0.9
    assert mistakes[~conflicts].mean() < 0.02
