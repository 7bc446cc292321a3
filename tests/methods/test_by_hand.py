"""One step of each baseline, against values worked out by hand.

Mostly the inputs are one-hot, so a row of the kernel is an example's logits. One step of SGD at
rate 1 then moves that row by minus the loss's gradient with respect to those logits.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

from ula_jax.data.batching import weighted_batches
from ula_jax.methods import dfa, lc, masktune
from ula_jax.methods.biased import Memory, relative_difficulty, unvisited_losses
from ula_jax.methods.group_dro import GroupDro
from ula_jax.methods.lff import LfF
from ula_jax.methods.ula import AskingEachView
from ula_jax.models import Classifier, Linear, ResNet, Twin
from ula_jax.models.backbones import Identity
from ula_jax.models.forward import Weights, variables
from ula_jax.models.resnet import LAST_MAPS
from ula_jax.training.supervised import (
    AdjustedCrossEntropy,
    FrozenBackbone,
    SGDState,
    SupervisedBatch,
    SupervisedState,
    TaggedBatch,
    initial_state,
)

LN2, KEY = np.log(2), jax.random.key(0)


def sgd(backbone=None):
    return AdjustedCrossEntropy(Classifier(backbone, 2), None, 0.0, 1.0, 0.0, 10.0, 1.0)


def state_of(params, extra=None, steps=0):
    params = jax.tree.map(jnp.float32, params)
    velocity = jax.tree.map(jnp.zeros_like, params)
    return SupervisedState(params, None, None, SGDState(jnp.int32(steps), velocity), extra)


def layer(kernel):
    return {"kernel": np.array(kernel), "bias": np.zeros(np.shape(kernel)[1])}


def believing(chances_of_class_0, extra=None):
    chances = np.array(chances_of_class_0)
    return state_of({"head": layer(np.log([chances, 1 - chances]).T)}, extra)


def gradient(before, after, *path):
    """Of the first column of a kernel, by default the head's."""
    one, other = before.params, after.params
    for name in path or ("head",):
        one, other = one[name], other[name]
    return (one["kernel"] - other["kernel"])[:, 0]


def step(objective, state, batch):
    return jax.jit(type(objective).step)(objective, state, batch, KEY)


def batch_of(labels, tags):
    return TaggedBatch(jnp.eye(len(labels)), jnp.array(labels), jnp.array(tags))


def test_ula_adjusts_for_the_guess_at_each_view_by_the_counts_so_far():
    proxy = FrozenBackbone(Classifier(None, 2), Weights(believing([0.9, 0.6, 0.2]).params))
    before = believing([0.5] * 3, extra=jnp.array([[2, 1], [0, 0]]) / 3 / 0.999)
    central_guesses = jnp.array([1, 1, 0])
    batch = SupervisedBatch(jnp.eye(3), jnp.array([0, 1, 1]), central_guesses)
    after, _ = step(AskingEachView(sgd().replace(eta=1.0), proxy, 1e-3), before, batch)
    assert_allclose(3 * after.extra, [[3, 1], [1, 1]], atol=1e-5)
    assert_allclose(3 * gradient(before, after), [0.75 - 1, 0.75, 0.5], atol=1e-5)


@pytest.mark.parametrize(
    ("adjustment", "weights"),
    [(0.0, np.array([8, 4, 1]) / 13), (LN2, np.array([16, 16, 4]) / 36)],
)
def test_group_dro_with_a_group_that_the_batch_lacks(adjustment, weights):
    # The groups' losses are 1.5 ln 2, ln 2 and 0, and the adjustment adds (0.5, 1, 1) of itself.
    state = believing([0.5, 0.25, 0.5], jnp.log(jnp.ones(3) / 3))
    objective = GroupDro(sgd(), jnp.array([4.0, 1.0, 1.0]), 2.0, adjustment)
    new, metrics = step(objective, state, batch_of([0, 0, 0], [0, 0, 1]))
    assert_allclose(np.exp(new.extra), weights, rtol=1e-5)
    assert_allclose(metrics["loss"], (1.5 * weights[0] + weights[1]) * LN2, rtol=1e-5)
    expected = [-0.5 * weights[0] / 2, -0.75 * weights[0] / 2, -0.5 * weights[1]]
    assert_allclose(gradient(state, new), expected, rtol=1e-5)


def test_group_dros_weights_survive_a_huge_loss():
    state = believing([1e-30, 0.5], jnp.log(jnp.ones(2) / 2))
    new, _ = step(GroupDro(sgd(), jnp.ones(2), 100.0, 0.0), state, batch_of([0, 0], [0, 1]))
    assert np.isfinite(new.extra).all()
    assert_allclose(np.exp(new.extra), [1, 0], atol=1e-6)


def test_lff():
    # In units of ln 2. Row 0 is new, row 2 has class 0's largest losses, and row 3 is of class 1.
    table = unvisited_losses(4).at[1:].set(LN2 * np.array([[1, 2], [4, 2], [90, 90]]))
    biased = believing([0.5, 0.25])
    state = believing([0.25, 0.5], Memory(biased, table))
    new, _ = step(LfF(sgd(), jnp.array([0, 0, 0, 1]), 0.5), state, batch_of([0, 0], [0, 1]))
    assert_allclose(new.extra.table / LN2, [[1, 2], [1.3, 1.7], [4, 2], [90, 90]], rtol=1e-5)
    weights = np.array([0.25 / (0.25 + 1), 0.325 / (0.325 + 0.85)])
    assert_allclose(gradient(state, new), weights * [-0.75, -0.5] / 2, rtol=1e-5)
    expected = np.array([0.5 * 0.5**0.5 * -0.5, 0.5 * 0.5 * -0.75]) / 2
    assert_allclose(gradient(biased, new.extra.biased), expected, rtol=1e-5)


def test_a_class_whose_losses_are_all_zero_has_weights_of_zero():
    sure, batch = jnp.array([[200.0, 0.0], [200.0, 0.0]]), batch_of([0, 0], [0, 1])
    weights, _ = relative_difficulty(unvisited_losses(3), jnp.array([0, 0, 1]), batch, sure, sure)
    assert_array_equal(weights, [0, 0])


@pytest.mark.parametrize(("steps", "swaps"), [(2, False), (3, True)])
def test_dfa(steps, swaps):
    u, v = np.array([1.0, -1.0, 0.5, 0.2]), np.array([0.3, 2.0, -1.0, 0.7])
    own, other = np.array([[1.0, -1.0], [0.5, 0.2]]), np.array([[0.1, 0.4], [2.0, -1.0]])
    labels, order = np.array([0, 1, 1, 0]), np.asarray(dfa.swap_order(KEY, 4))
    assert (labels[order] != labels).any()
    bias_head = state_of({"head": layer(other)})
    encoders = {"intrinsic": layer(u[:, None]), "bias": layer(v[:, None])}
    memory = Memory(bias_head, unvisited_losses(4))
    state = state_of({"backbone": encoders, "head": layer(own)}, memory, steps)
    objective = dfa.Dfa(sgd(Twin.of(Linear(1))), jnp.array(labels), 0.7, 3.0, 3.0)
    new, _ = step(objective, state, batch_of(labels, [0, 1, 2, 3]))

    def chance_and_slope(features, head, targets):
        chances = softmax(features @ head, axis=1)
        return chances[np.arange(4), targets], (chances - np.eye(2)[targets]) / 4

    losses = -np.log([chance_and_slope(np.c_[u, v], h, labels)[0] for h in (other, own)])
    scaled = losses / np.array([losses[:, labels == y].max(axis=1) for y in labels]).T
    weights = scaled[0] / scaled.sum(axis=0)
    d_u, d_v, d_own, d_other = np.zeros(4), np.zeros(4), 0, 0
    for rows in [np.arange(4), order][: 1 + swaps]:
        features = np.c_[u, v[rows]]
        debiased = weights[:, None] * chance_and_slope(features, own, labels)[1]
        chance, slope = chance_and_slope(features, other, labels[rows])
        biased = 3 * 0.7 * chance[:, None] ** 0.7 * slope
        d_u += debiased @ own[0]
        d_v[rows] += biased @ other[1]
        d_own, d_other = d_own + features.T @ debiased, d_other + features.T @ biased
    assert_allclose(gradient(state, new, "backbone", "intrinsic"), d_u, atol=1e-5)
    assert_allclose(gradient(state, new, "backbone", "bias"), d_v, atol=1e-5)
    assert_allclose(gradient(state, new), d_own[:, 0], atol=1e-5)
    assert_allclose(gradient(bias_head, new.extra.biased), d_other[:, 0], atol=1e-5)


@pytest.mark.parametrize("mixup", [False, True])
def test_lc(mixup):
    # The biased network guesses 0, 1, 1, so example 1 is the one minority example.
    labels, biased = np.array([0, 0, 1]), believing([0.9, 0.3, 0.3])
    state = believing([0.5] * 3, Memory(biased, jnp.array([[0.2, 0.0], [0.1, 0.7]])))
    objective = lc.LogitCorrection(sgd(), 1.0, 0.25, 1.0, 0.1, 0.0, mixup)
    new, _ = step(objective, state, SupervisedBatch(*batch_of(labels, [0, 0, 0])))
    # 0.25 of the old table, and 0.75 of [[1.2, 0.8], [0.3, 0.7]] / 3.
    assert_allclose(new.extra.table, [[0.35, 0.2], [0.1, 0.35]], rtol=1e-5)
    expected = 0.1 * np.array([0.9 * -0.1, 0.3 * -0.7, 0.7 * 0.3]) / 3
    assert_allclose(gradient(biased, new.extra.biased), expected, rtol=1e-4)

    share = lc.group_mixup(KEY, labels, labels < 0, 0.5)[1] if mixup else 1
    blend = np.array([[share, 1 - share, 0], [0, 1, 0], [0, 0, 1]])
    # With equal logits, the chance of class 0 is the prior's.
    chances = (blend @ np.array([7 / 9, 4 / 11, 4 / 11]) + 1e-4) / (1 + 2e-4)
    assert_allclose(gradient(state, new), blend.T @ (chances - [1, 1, 0]) / 3, rtol=1e-4)


def test_lcs_first_step_without_a_minority_example_or_a_whole_class():
    state = believing([0.5, 0.5], Memory(believing([1 - 1e-12] * 2), jnp.zeros((2, 2))))
    objective = lc.LogitCorrection(sgd(), 0.7, 0.5, 0.01, 0.1, 5.0, True)
    new, metrics = step(objective, state, SupervisedBatch(*batch_of([0, 0], [0, 0])))
    assert_array_equal(new.extra.table, [[0.5, 0], [0, 0]])
    assert_allclose(metrics["loss"], np.log(1.0002 / 1.0001), rtol=1e-2)
    assert np.isfinite(gradient(state, new)).all()


_mixup = jax.jit(jax.vmap(lc.group_mixup, (0, None, None, None)))


@given(st.lists(st.tuples(st.integers(0, 2), st.booleans()), min_size=7, max_size=7))
def test_a_partner_is_any_minority_classmate_or_else_any_classmate(examples):
    labels, minority = map(np.array, zip(*examples, strict=True))
    partners, shares = _mixup(jax.random.split(KEY, 200), labels, minority, 0.2)
    for own, chosen in zip(labels, np.asarray(partners).T, strict=True):
        allowed = (labels == own) & (minority | ~minority[labels == own].any())
        assert set(chosen) == set(np.flatnonzero(allowed))
    assert 0.6 <= shares.min() < 0.61 < 0.79 < shares.max() <= 0.8


def test_lcs_ramp():
    steps = jnp.array([0, 5, 10, 99])
    assert_allclose(lc.ramp(steps, 10.0), 0.5 * np.exp([-5, -1.25, 0, 0]), rtol=1e-6)
    assert_allclose(lc.ramp(steps, 0.0), 0.5)


def test_batches_are_drawn_in_proportion_to_the_weights():
    plan = weighted_batches(KEY, jnp.tile(jnp.array([1.0, 4.0, 0.0]), 4000), 100)
    assert plan.shape == (120, 100)
    assert_allclose(np.bincount(plan.ravel() % 3, minlength=3) / 12_000, [0.2, 0.8, 0], atol=0.01)


def test_the_mask_is_set_by_the_positive_pixels_alone():
    maps = np.zeros((3, 4, 4), np.float32)
    maps[0].flat[:8] = [1, 1, 1, 1, 1, 1, 1, 9]  # The threshold is 2 + 2 sqrt(7), or 7.3.
    maps[1].flat[:2] = [1, 9]  # Here it is 5 + 2 * 4, but it would be 5 with the zeros.
    assert_array_equal(np.argwhere(masktune.most_salient(jnp.array(maps))), [[0, 1, 3]])


def test_masktune_learns_from_all_but_the_teachers_favourite_pixel():
    teacher = np.zeros((8, 3, 2))
    teacher[:, 0, 1] = [1, 1, 1, 1, 1, 1, 1, 9]  # It predicts class 1, though the label is 0.
    teacher[0, 0, 0] = 15
    state = state_of({"head": layer(np.zeros((24, 2)))})
    weights = Weights({"head": layer(teacher.reshape(24, 2))})
    batch = SupervisedBatch(np.full((1, 2, 4, 3), 255, np.uint8), jnp.array([0]), None)
    new, _ = step(masktune.MaskedCrossEntropy(sgd(Identity()), weights), state, batch)
    assert_allclose(gradient(state, new), [-0.5] * 21 + [0] * 3)


def test_a_resnets_saliency_is_xgrad_cam():
    network = Classifier(ResNet((1,), False, 4, "mpi3d"), 3)
    images = np.random.default_rng(0).random((2, 12, 12, 3), np.float32)
    state = initial_state(network, KEY, images)
    weights, head = Weights(state.params, state.stats), state.params["head"]
    logits, recorded = network.apply(variables(weights), images, mutable=[LAST_MAPS])

    def logits_of(maps):
        return maps.mean(axis=(0, 1)) @ head["kernel"] + head["bias"]

    (all_maps,), found = (
        recorded[LAST_MAPS]["backbone"]["maps"],
        masktune.saliency(network, weights, images),
    )
    for index in range(2):
        maps = all_maps[:, :, index]
        assert_allclose(logits_of(maps), logits[index], atol=1e-5)
        slopes = jax.grad(lambda maps: logits_of(maps).max())(maps)
        alphas = (slopes * maps).sum(axis=(0, 1)) / (maps.sum(axis=(0, 1)) + 1e-7)
        heat = np.maximum(maps @ alphas, 0)
        assert np.ptp(heat) > 0
        scaled = (heat - heat.min()) / (np.ptp(heat) + 1e-7)
        assert_allclose(found[index], jax.image.resize(scaled, (12, 12), "bilinear"), atol=1e-4)
