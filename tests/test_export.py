import json

import flax.linen as nn
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load

from tests import support
from tests.layouts.weights import blank_weights, random_weights
from ula_jax.data.types import AS_STORED, Framing
from ula_jax.export import jax_artifact, timm_files
from ula_jax.models import MLP, Classifier, DINOv2, ResNet, dinov2_small, resnet18
from ula_jax.models.forward import apply_frozen


class Own(nn.Module):
    @nn.compact
    def __call__(self, images, train=False):
        hidden = nn.BatchNorm(not train)(nn.Dense(5)(images.reshape(len(images), -1)))
        return nn.Dropout(0.5, deterministic=not train)(hidden)


def random_images(*shape):
    return np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)


@pytest.mark.parametrize("backbone", [ResNet((1, 1), False, 2), DINOv2(8, 2, 2, grid=3), Own()])
def test_the_artifact_gives_the_networks_logits(backbone):
    network, images = Classifier(backbone, 3), random_images(3, 28, 30, 3)
    weights = random_weights(network, images.shape[1:])
    loaded = jax.export.deserialize(jax_artifact(network, weights, images.shape[1:], AS_STORED))
    expected = jax.jit(apply_frozen, static_argnums=0)(network, weights, images / 255)
    assert loaded.platforms == ("cpu", "cuda", "tpu")
    assert_allclose(loaded.call(images), expected, atol=1e-5)


def test_the_artifact_frames_any_number_of_images():
    network, images = Classifier(MLP(4, 1), 3), random_images(5, 6, 8, 3)
    weights = random_weights(network, (1, 1, 3))
    loaded = jax.export.deserialize(jax_artifact(network, weights, (6, 8, 3), Framing(2, 1)))
    layer, head = weights.params["backbone"]["layer_0"], weights.params["head"]
    centre = images[:, 2:4, 3:5].mean(axis=(1, 2)) / 255
    expected = (centre @ layer["kernel"] + layer["bias"]).clip(0) @ head["kernel"] + head["bias"]
    for count in (1, 5):
        assert_allclose(loaded.call(images[:count]), expected[:count], atol=1e-5)


def test_a_head_on_embeddings_loads_without_this_package(tmp_path):
    network = Classifier(None, 3)
    weights = random_weights(network, (4,))
    (tmp_path / "model.jax").write_bytes(jax_artifact(network, weights, (4,), AS_STORED))
    support.python(
        "-c",
        "import pathlib, sys\n"
        "sys.modules['ula_jax'] = sys.modules['flax'] = None\n"
        "import jax, numpy\n"
        "folder = pathlib.Path(sys.argv[1])\n"
        "model = jax.export.deserialize((folder / 'model.jax').read_bytes())\n"
        "numpy.save(folder / 'logits', model.call(numpy.eye(4, dtype='float32')))",
        str(tmp_path),
    )
    head = weights.params["head"]
    assert_allclose(np.load(tmp_path / "logits.npy"), head["kernel"] + head["bias"], atol=1e-6)


def test_timms_files_have_its_names_and_layouts():
    network = Classifier(resnet18(), 2)
    weights = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), blank_weights(network))
    weights.params["backbone"]["layer2_0"]["conv1"]["kernel"][0, 2, 1, 3] = 5
    weights.params["head"]["kernel"][7, 1] = 6
    weights.stats["backbone"]["layer3_0"]["downsample_1"]["var"][:] = 7
    files = timm_files(network, weights, ("007", "é"), (40, 48, 3))
    tensors, config = load(files["model.safetensors"]), json.loads(files["config.json"])
    assert len(tensors) == 122  # As many as torchvision's ResNet-18 has.
    assert (tensors["layer2.0.conv1.weight"][3, 1, 0, 2], tensors["fc.weight"][1, 7]) == (5, 6)
    assert_array_equal(tensors["layer3.0.downsample.1.running_var"], np.full(256, 7))
    assert (config["architecture"], config["label_names"]) == ("resnet18", ["007", "é"])
    assert config["pretrained_cfg"]["input_size"] == [3, 40, 48]

    files = timm_files(network, weights, ("a", "b"), (256, 256, 3), Framing(crop=224))
    framed = json.loads(files["config.json"])["pretrained_cfg"]
    assert (framed["input_size"], framed["crop_pct"]) == ([3, 224, 224], 0.875)


def test_timms_dinov2_is_made_for_the_runs_size():
    network = Classifier(dinov2_small(), 2)
    weights = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), blank_weights(network))
    params = weights.params["backbone"]
    params["layer_11"]["key"]["kernel"][3, 5] = 7
    params["position_embeddings"][0, 1:] = 2
    files = timm_files(network, weights, ("a", "b"), (28, 45, 3))
    tensors, config = load(files["model.safetensors"]), json.loads(files["config.json"])
    assert len(tensors) == 176  # As many as timm's model has.
    assert tensors["blocks.11.attn.qkv.weight"][384 + 5, 3] == 7
    assert_allclose(tensors["pos_embed"][0, :, 0], [0] + [2] * 6, atol=1e-5)
    assert config["architecture"] == "vit_small_patch14_dinov2"
    assert config["model_args"] == {"img_size": [28, 45]}


@pytest.mark.parametrize(
    "backbone", [None, MLP(4, 1), Own(), DINOv2(8, 2, 2), resnet18(32), resnet18(stem="cifar")]
)
def test_there_are_no_files_for_a_network_that_timm_lacks(backbone):
    assert timm_files(Classifier(backbone, 2), None, ("a", "b"), (32, 32, 3)) is None
