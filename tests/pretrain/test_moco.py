import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests import reference
from ula_jax.config.settings import PretrainSettings
from ula_jax.data.augment.views import augment
from ula_jax.models import MLP
from ula_jax.pretrain.moco import MoCo, enqueue, moco_stage
from ula_jax.training.resident import ResidentData, Split

KEY = jax.random.key(1)
step = jax.jit(MoCo.step)


def small_stage(**changes):
    rng = np.random.default_rng(0)
    split = Split(rng.integers(256, size=(4, 8, 8, 3), dtype=np.uint8), np.array([0, 1, 2, 0]))
    sizes = {"epochs": 10, "queue_size": 6, "projector_width": 7, "embedding_size": 3}
    settings = PretrainSettings(**sizes | {"warmup_epochs": 0} | changes)
    return moco_stage(MLP(9, 1), ResidentData(split, split, 3), settings, seed=0)


def embed(params, views):
    hidden = np.float64(views).reshape(len(views), -1)
    for layer in (params["backbone"]["layer_0"], params["hidden"]):
        hidden = np.maximum(hidden @ layer["kernel"] + layer["bias"], 0)
    embedding = hidden @ params["embedding"]["kernel"] + params["embedding"]["bias"]
    return embedding / np.linalg.norm(embedding, axis=1, keepdims=True)


def test_a_step_agrees_with_the_equations():
    stage = small_stage()
    # From the second step, the two encoders differ and the queue wraps.
    before = jax.device_get(step(stage.objective, stage.initial_state(), stage.examples, KEY)[0])
    after, metrics = step(stage.objective, before, stage.examples, jax.random.key(2))
    views = augment(jax.random.key(2), stage.examples.inputs, stage.objective.views, 2)
    keys = embed(before.key_params, views)

    def loss(params):
        queries = embed(params, views)
        one = reference.info_nce(queries[0::2], keys[1::2], before.queues[1], 0.1)
        other = reference.info_nce(queries[1::2], keys[0::2], before.queues[0], 0.1)
        return np.mean([one, other])

    assert_allclose(metrics["loss"], loss(before.params), rtol=1e-5)

    # LARS leaves a bias's gradient as it is, so the velocity shows it.
    layer = before.params["hidden"]
    slope = reference.gradient(
        lambda bias: loss(before.params | {"hidden": layer | {"bias": bias}}), layer["bias"]
    )
    velocity = 0.9 * before.velocity["hidden"]["bias"] + slope
    remaining = (1 + np.cos(np.pi / 10)) / 2
    assert_allclose(after.params["hidden"]["bias"], layer["bias"] - remaining * velocity, atol=1e-4)

    momentum = 0.999 - 0.009 * remaining
    for old, online, new in zip(
        *map(jax.tree.leaves, (before.key_params, after.params, after.key_params)), strict=True
    ):
        assert_allclose(new, momentum * old + (1 - momentum) * online, atol=1e-6)

    for view, queue in enumerate(after.queues):
        assert_allclose(np.asarray(queue)[[4, 5, 0, 1]], keys[view::2], atol=1e-5)
        assert_array_equal(queue[2:4], before.queues[view][2:4])
    assert after.queue_position == 2


def test_labels_reach_the_online_probe_and_nothing_else():
    stage = small_stage()

    def trained(labels):
        state = stage.initial_state()
        for _ in range(3):
            state, _ = step(stage.objective, state, stage.examples._replace(labels=labels), KEY)
        return state

    one, other = trained(np.array([0, 1, 2, 0])), trained(np.array([2, 2, 1, 1]))
    assert not np.allclose(one.probe_params["head"]["bias"], other.probe_params["head"]["bias"])
    jax.tree.map(assert_array_equal, *(s._replace(probe_params=None) for s in (one, other)))


@pytest.mark.parametrize(
    ("position", "keys", "expected"),
    [(0, [1, 2], [1, 2, 0]), (2, [1, 2], [2, 0, 1]), (1, [1, 2, 3, 4, 5], [3, 4, 5])],
)
def test_the_queue_wraps(position, keys, expected):
    assert_array_equal(enqueue(jnp.zeros(3, int), position, jnp.array(keys)), expected)


@pytest.mark.parametrize(("epochs", "warmup_steps"), [(1, 0.5), (6, 3), (100, 5)])
def test_warmup_shrinks_to_fit(epochs, warmup_steps):
    assert small_stage(epochs=epochs, warmup_epochs=5).objective.warmup_steps == warmup_steps
