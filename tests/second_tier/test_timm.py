"""Our ResNets against timm's. The weights come from Hugging Face."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests import support
from ula_jax.config.settings import ModelSettings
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


def test_loading_imports_no_pytorch():
    support.python(
        "-c",
        "import sys\n"
        "from ula_jax import config, pipeline\n"
        "pipeline.load_backbone(config.settings_from(config.load_config('ccifar10:small')).model)\n"
        "assert 'torch' not in sys.modules",
    )
