import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import struct
from numpy.testing import assert_allclose, assert_array_equal

from ula_jax.models import MLP, Classifier
from ula_jax.training import epoch, stopping
from ula_jax.training.inference import outputs
from ula_jax.training.schedules import warmup_cosine
from ula_jax.training.stage import Stage
from ula_jax.training.supervised import AdjustedCrossEntropy, SupervisedBatch, initial_state

NETWORK = Classifier(MLP(5, 2), 3)
IMAGES = np.random.default_rng(0).integers(256, size=(11, 4, 4, 3), dtype=np.uint8)


@pytest.mark.parametrize(
    ("optimizer", "last_rate", "theirs"),
    [
        ("adamw", 0.0, optax.adamw(optax.cosine_decay_schedule(0.05, 4), weight_decay=0.3)),
        ("adam", 0.05, optax.chain(optax.add_decayed_weights(0.3), optax.adam(0.05))),
        ("sgd", 0.05, optax.chain(optax.add_decayed_weights(0.3), optax.sgd(0.05, momentum=0.9))),
    ],
)
def test_the_supervised_step_is_optaxs_on_the_adjusted_loss(optimizer, last_rate, theirs):
    labels, bias = np.arange(11) % 3, np.arange(11) % 2
    log_prior = jnp.log(jnp.array([[0.7, 0.1], [0.2, 0.1], [0.1, 0.8]]))
    objective = AdjustedCrossEntropy(NETWORK, log_prior, 1.5, 0.05, 0.3, 4.0, last_rate)
    objective = objective.replace(coupled_decay=optimizer == "adam")
    state = initial_state(NETWORK, jax.random.key(0), IMAGES, optimizer=optimizer)

    @jax.jit
    @jax.grad
    def slope(params):
        logits = NETWORK.apply({"params": params}, IMAGES / 255) + 1.5 * log_prior[:, bias].T
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

    params, moments = state.params, theirs.init(state.params)
    for _ in range(4):
        updates, moments = theirs.update(slope(params), moments, params)
        params = optax.apply_updates(params, updates)
        state, _ = objective.step(state, SupervisedBatch(IMAGES, labels, bias), None)
    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-5), state.params, params)


@pytest.mark.parametrize("warmup", [0, 3])
def test_the_pretraining_schedule_is_optaxs(warmup):
    theirs = optax.warmup_cosine_decay_schedule(1e-5, 0.9, warmup, 10)
    steps = np.arange(11)
    assert_allclose(warmup_cosine(steps, warmup, 10, 1e-5, 0.9), theirs(steps), atol=1e-6)


@pytest.mark.parametrize("batch_size", [1, 4, 10, 11, 256])
def test_inference_gives_each_example_once_and_in_order(batch_size):
    params = initial_state(NETWORK, jax.random.key(0), IMAGES).params
    expected = NETWORK.apply({"params": params}, IMAGES / 255)
    assert_allclose(outputs(NETWORK, params, IMAGES, batch_size), expected, atol=1e-6)


class Recorder(struct.PyTreeNode):
    """Writes down the examples and the randomness of each step."""

    metric_names = ("loss",)

    def step(self, state, batch, key):
        index, seen, draws = state
        state = index + 1, seen.at[index].set(batch), draws.at[index].set(jax.random.uniform(key))
        return state, {"loss": jnp.float32(index)}


def record_epoch(number):
    stage = Stage("test", Recorder(), None, jnp.arange(23), 2, 4, jax.random.key(0), None)
    blank = jnp.int32(0), jnp.zeros((5, 4), jnp.int32), jnp.zeros(5)
    (_, seen, draws), metrics = epoch.EpochRunner(stage)(blank, number)
    assert metrics == {"loss": 2.0}
    return np.asarray(seen), np.asarray(draws)


def test_each_epoch_has_its_own_order_without_repeats_and_each_step_its_own_key():
    (first, first_draws), (second, second_draws) = record_epoch(1), record_epoch(2)
    assert len(np.unique(first)) == len(np.unique(second)) == 20
    assert not np.array_equal(first, second)
    assert len({*first_draws, *second_draws}) == 10


def test_the_grouping_of_steps_into_calls_changes_nothing(monkeypatch):
    monkeypatch.setattr(stopping, "_SECONDS_PER_SPELL", 1e6)
    together = record_epoch(1)
    monkeypatch.setattr(stopping, "_SECONDS_PER_SPELL", 0)
    jax.tree.map(assert_array_equal, together, record_epoch(1))


def moves(**options):
    """How far one step takes each parameter."""
    state, batch = initial_state(NETWORK, jax.random.key(0), IMAGES), np.arange(11) % 3
    objective = AdjustedCrossEntropy(NETWORK, jnp.zeros((3, 3)), 1.0, 0.05, 0.3, 4.0, **options)
    after, _ = objective.step(state, SupervisedBatch(IMAGES, batch, batch), None)
    return optax.tree.sub(after.params, state.params)


def test_a_warm_up_holds_back_the_backbone_alone():
    plain, held = moves(warmup_steps=0), moves(warmup_steps=4)
    jax.tree.map(assert_array_equal, plain["head"], held["head"])
    for whole, quarter in zip(
        *(jax.tree.leaves(m["backbone"]) for m in (plain, held)), strict=True
    ):
        assert_allclose(quarter, whole / 4, atol=1e-6)


def test_the_heads_factor_scales_its_step_alone():
    plain, faster = moves(head_rate_factor=1.0), moves(head_rate_factor=8.0)
    jax.tree.map(assert_array_equal, plain["backbone"], faster["backbone"])
    assert_allclose(faster["head"]["kernel"], 8 * plain["head"]["kernel"], atol=1e-6)
