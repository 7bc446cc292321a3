import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from safetensors.numpy import save_file
from scipy.special import ndtr, softmax

from tests.layouts.weights import dinov2_tensors, random_weights
from ula_jax.errors import UserError
from ula_jax.models import DINOv2
from ula_jax.models.forward import Weights, apply_frozen, apply_training
from ula_jax.models.pretrained import TRANSFORMERS, read_weights
from ula_jax.models.summaries import layer_features

TINY = DINOv2(width=8, depth=2, heads=2, grid=3)
# What `torch.nn.functional.interpolate` makes of 3 samples, in its bicubic mode.
RESIZE = {
    2: np.array([[0.7734375, 0.26171875, -0.03515625], [-0.03515625, 0.26171875, 0.7734375]]),
    3: np.eye(3),
}


def by_definition(tensors, image):
    """The tokens of one image after each block, and its features, in float64."""

    def linear(inputs, name):
        return inputs @ tensors[f"{name}.weight"].T + tensors[f"{name}.bias"]

    def norm(x, name):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-6)
        return x * tensors[f"{name}.weight"] + tensors[f"{name}.bias"]

    pixels = (image - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    rows, columns = (side // 14 for side in image.shape[:2])
    positions = tensors["embeddings.position_embeddings"][0]
    tokens = [tensors["embeddings.cls_token"][0, 0] + positions[0]]
    for row, column in np.ndindex(rows, columns):
        name, patch = "embeddings.patch_embeddings.projection", pixels[14 * row :, 14 * column :]
        token = np.einsum("hwc,ochw->o", patch[:14, :14], tensors[f"{name}.weight"])
        position = np.kron(RESIZE[rows][row], RESIZE[columns][column]) @ positions[1:]
        tokens.append(token + tensors[f"{name}.bias"] + position)
    tokens, history = np.array(tokens), []
    for block in ("encoder.layer.0", "encoder.layer.1"):
        seen = norm(tokens, f"{block}.norm1")
        parts = (
            np.hsplit(linear(seen, f"{block}.attention.attention.{name}"), 2)
            for name in ("query", "key", "value")
        )
        mixed = np.hstack([softmax(q @ k.T / 2, 1) @ v for q, k, v in zip(*parts, strict=True)])
        update = linear(mixed, f"{block}.attention.output.dense")
        tokens = tokens + update * tensors[f"{block}.layer_scale1.lambda1"]
        hidden = linear(norm(tokens, f"{block}.norm2"), f"{block}.mlp.fc1")
        update = linear(hidden * ndtr(hidden), f"{block}.mlp.fc2")
        tokens = tokens + update * tensors[f"{block}.layer_scale2.lambda1"]
        history.append(tokens)
    return history, norm(tokens[0], "layernorm")


def test_features_and_summaries_from_a_transformers_file(tmp_path):
    tensors = dinov2_tensors(width=8, depth=2, grid=3)
    save_file(tensors, tmp_path / "w.safetensors")
    weights = read_weights(tmp_path / "w.safetensors", TINY, TRANSFORMERS)
    images = np.random.default_rng(0).random((2, 30, 55, 3), np.float32)
    summaries, features = jax.jit(layer_features, static_argnums=0)(TINY, weights, images)[0]
    for image, summary, found in zip(images, summaries, features, strict=True):
        history, expected = by_definition(tensors, image)
        assert_allclose(found, expected, atol=2e-5)
        assert_allclose(summary[:8], history[0][1:].mean(axis=0), atol=2e-5)


def test_the_gradient_is_the_slope():
    images = np.random.default_rng(0).random((2, 28, 28, 3), np.float32)
    params = random_weights(TINY).params

    @jax.jit
    @jax.value_and_grad
    def loss(params):
        return apply_training(TINY, Weights(params), images, None)[0][:, 0].sum()

    _, grads = jax.device_get(loss(params))
    squares = sum(np.square(grad).sum() for grad in jax.tree.leaves(grads))
    up, down = (
        loss(jax.tree.map(lambda param, grad, by=rise / squares: param + by * grad, params, grads))
        for rise in (0.01, -0.01)
    )
    assert up[0] - down[0] == pytest.approx(0.02, rel=0.01)


def test_an_image_smaller_than_a_patch_is_refused():
    with pytest.raises(UserError, match="at least 14 by 14 pixels, but got 13 by 40"):
        apply_frozen(TINY, Weights({}), np.zeros((1, 13, 40, 3), np.float32))
