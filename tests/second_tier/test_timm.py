"""Our networks against timm's. The weights come from Hugging Face."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

from tests import support
from tests.layouts.weights import random_weights
from ula_jax.config.settings import ModelSettings
from ula_jax.export import timm_files
from ula_jax.models import Classifier, dinov2_small, resnet18, resnet50
from ula_jax.models.backbones import load_backbone
from ula_jax.models.forward import apply_frozen

pytestmark = pytest.mark.second_tier


@pytest.mark.parametrize("size", [224, 64, 32])
@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_pretrained_features(name, size):
    import timm
    import torch

    coarse = np.random.default_rng(0).random((3, 12, 12, 3), np.float32)
    images = np.array(jax.image.resize(coarse, (3, size, size, 3), "bilinear"))
    model = timm.create_model(f"{name}.a1_in1k", pretrained=True, num_classes=0).eval()
    normalized = (images - model.pretrained_cfg["mean"]) / model.pretrained_cfg["std"]
    with torch.no_grad():
        theirs = model(torch.tensor(normalized).float().permute(0, 3, 1, 2)).numpy()

    settings = ModelSettings(backbone=name, width=64, weights=f"timm/{name}.a1_in1k")
    network, weights, _ = load_backbone(settings)
    assert theirs.max() > 0.5
    assert_allclose(
        jax.jit(apply_frozen, static_argnums=0)(network, weights, images), theirs, atol=1e-4, rtol=0
    )


@pytest.mark.parametrize(
    ("build", "size"),
    [
        (resnet18, (40, 48)),
        (resnet50, (40, 48)),
        (dinov2_small, (182, 182)),
        (dinov2_small, (40, 60)),
    ],
)
def test_timm_loads_our_files_and_gives_our_logits(tmp_path, build, size):
    import timm
    import torch
    from safetensors.torch import load_file

    network, names = Classifier(build(), 3), ["007", "crème brûlée", "NA"]
    weights = random_weights(network)
    for name, content in timm_files(network, weights, names, (*size, 3)).items():
        (tmp_path / name).write_bytes(content)
    model = timm.create_model(f"local-dir:{tmp_path}", pretrained=True).eval()
    assert model.pretrained_cfg["label_names"] == names

    photo = Image.fromarray(np.random.default_rng(0).integers(256, size=(90, 60, 3), dtype="u1"))
    transform = timm.data.create_transform(**timm.data.resolve_data_config(model=model))
    with torch.no_grad():
        theirs = model(transform(photo)[None]).numpy()
    squashed = np.float32(photo.resize(size[::-1], Image.Resampling.BICUBIC))[None] / 255
    ours = jax.jit(apply_frozen, static_argnums=0)(network, weights, squashed)
    assert_allclose(ours, theirs, atol=1e-4, rtol=0)

    tensors = load_file(tmp_path / "model.safetensors")
    assert tensors.keys() == model.state_dict().keys()
    model.load_state_dict(tensors, strict=True)


def test_loading_imports_no_pytorch():
    support.python(
        "-c",
        "import sys\n"
        "from ula_jax import config, pipeline\n"
        "from ula_jax.models.backbones import load_backbone\n"
        "load_backbone(config.settings_from(config.load_config('ccifar10:small')).model)\n"
        "assert 'torch' not in sys.modules",
    )
