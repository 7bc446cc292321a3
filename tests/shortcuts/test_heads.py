import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax

from ula_jax.shortcuts.evidence import cell_counts, log_shares
from ula_jax.shortcuts.heads import Recipe, Task, batches, fit, held_out_logits, scaling_of


@pytest.fixture(scope="module")
def problem():
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=600)
    guesses = np.where(rng.random(600) < 0.8, labels, rng.integers(3, size=600))
    features = rng.normal(size=(600, 5)) + np.eye(3, 5)[labels] + np.eye(3, 5, 2)[guesses]
    features = (features * [1, 10, 0.2, 1, 3] + 7).astype(np.float32)
    prior = log_shares(cell_counts(labels, guesses, np.ones(600), (3, 3)) + 1)
    recipes = [
        Recipe(penalty, eta * prior, guesses, np.exp(-power * prior[labels, guesses]))
        for penalty, eta, power in ((0.3, 0, 0), (1.0, 1, 0), (0.3, 0.65, 0.5))
    ]
    return Task(features, scaling_of(features), labels, np.arange(600) % 2), recipes


def exact_logits(task, recipe, fold):
    """The minimum of the loss that `Recipe` states, by BFGS."""
    inputs = (task.features - task.features.mean(0)) / task.features.std(0)
    inputs = np.c_[inputs, np.ones(len(inputs))].astype(float)
    offsets, weights, rows = recipe.offsets[:, recipe.bias].T, recipe.weights, np.arange(600)

    def loss(flat):
        head = flat.reshape(6, 3)
        losses = -log_softmax(inputs @ head + offsets, axis=1)[rows, task.labels]
        taught = (losses * weights / weights.mean())[task.folds != fold]
        return taught.mean() + recipe.penalty * np.square(head[:5]).sum() / 6

    return inputs[task.folds == fold] @ minimize(loss, np.zeros(18)).x.reshape(6, 3)


def test_each_head_reaches_the_minimum_of_its_own_loss_on_the_other_folds(problem):
    task, recipes = problem
    heads = fit(task, recipes, 2, batches(600, np.random.default_rng(0)))
    for index, recipe in enumerate(recipes):
        ours = log_softmax(held_out_logits(task, heads, index), axis=1)
        for fold in (0, 1):
            exact = log_softmax(exact_logits(task, recipe, fold), axis=1)
            np.testing.assert_allclose(ours[task.folds == fold], exact, atol=0.05)


def test_constant_features_get_a_usable_spread():
    assert scaling_of(np.ones((4, 2), np.float32)).spread.tolist() == [1, 1]
    mostly_dead = np.array([[0, 0, 0, 2], [0, 0, 0, -2]], np.float32)
    assert scaling_of(mostly_dead).spread.tolist() == [1, 1, 1, 2]
