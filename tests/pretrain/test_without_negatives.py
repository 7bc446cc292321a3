"""BYOL and Barlow Twins."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests import support
from ula_jax import pipeline
from ula_jax.config.settings import PretrainSettings
from ula_jax.models import MLP
from ula_jax.pretrain import PRETRAINING
from ula_jax.pretrain.barlow_twins import barlow_twins_loss
from ula_jax.pretrain.byol import byol_loss
from ula_jax.training.resident import ResidentData, Split

KEY = jax.random.key(1)


def second_step(method):
    """The states before and after it, its views and its loss. By then, BYOL's encoders differ."""
    images = np.random.default_rng(0).integers(256, size=(6, 8, 8, 3), dtype=np.uint8)
    split = Split(images, np.arange(6) % 3)
    settings = PretrainSettings(epochs=10, warmup_epochs=0, projector_width=7, embedding_size=3)
    stage = PRETRAINING[method](MLP(9, 1), ResidentData(split, split, 3), settings, 0)
    step = jax.jit(type(stage.objective).step)
    before = jax.device_get(step(stage.objective, stage.initial_state(), split, KEY)[0])
    after, metrics = step(stage.objective, before, split, KEY)
    return before, after, np.float64(stage.objective.two_views(split, KEY)), metrics["loss"]


def standardized(rows):
    return (rows - rows.mean(axis=0)) / np.sqrt(rows.var(axis=0) + 1e-5)


def embed(params, views):
    def linear(layer, rows):
        return rows @ layer["kernel"] + layer["bias"]

    hidden = np.maximum(linear(params["backbone"]["layer_0"], views.reshape(len(views), -1)), 0)
    for head in (params[name] for name in ("projector", "predictor") if name in params):
        for index in range(len(head) // 2):
            norm, hidden = head[f"bn_{index}"], standardized(linear(head[f"layer_{index}"], hidden))
            hidden = np.maximum(hidden * norm["scale"] + norm["bias"], 0)
        hidden = linear(head["output"], hidden)
    return hidden


def test_the_losses_by_hand():
    assert_allclose(
        byol_loss(np.float32([[3, 4], [1, 0]]), np.float32([[0, 2], [-5, 0]])), [0.4, 4], 1e-6
    )
    # The correlations are [[1, 1], [0, 0]]: one missing on the diagonal, and one too many off it.
    one = np.float32([[1, 1], [1, -1], [-1, 1], [-1, -1]])
    assert_allclose(barlow_twins_loss(one, 3 * one[:, [0, 0]] + 7, 0.25), 1.25, rtol=1e-4)


def test_a_byol_step_agrees_with_the_equations():
    before, after, views, loss = second_step("byol")
    predicted, targets = (
        rows / np.linalg.norm(rows, axis=1, keepdims=True)
        for rows in (embed(before.params, views), embed(before.target_params, views))
    )
    other_view = np.arange(len(views)) ^ 1
    assert_allclose(loss, np.square(predicted - targets[other_view]).sum() / 6, rtol=1e-3)

    momentum = 0.999 - 0.009 * (1 + np.cos(np.pi / 10)) / 2
    assert after.target_params.keys() == {"backbone", "projector"}
    jax.tree.map(
        lambda new, old, online: assert_allclose(
            new, old + (1 - momentum) * (online - old), atol=1e-6
        ),
        after.target_params,
        before.target_params,
        {name: after.params[name] for name in after.target_params},
    )


def test_a_barlow_twins_step_agrees_with_the_equations():
    before, _, views, loss = second_step("barlow_twins")
    embedded = embed(before.params, views)
    correlation = standardized(embedded[0::2]).T @ standardized(embedded[1::2]) / 6
    weights = np.where(np.eye(7), 1, 0.0051)
    assert_allclose(loss, 0.1 * (weights * (correlation - np.eye(7)) ** 2).sum(), rtol=1e-3)


@pytest.mark.parametrize("method", ["byol", "barlow_twins"])
def test_one_field_chooses_it_and_its_loss_falls(data_root, tmp_path, method):
    changes = {"pretrain.method": method, "pretrain.learning_rate": 0.1}
    pipeline.run(support.tiny_config(data_root, changes), tmp_path)
    first, *_, last = support.metrics(tmp_path, "pretrain")
    assert last["loss"] < first["loss"]
    assert "queues" not in support.saved_state(tmp_path, "pretrain", 3)
