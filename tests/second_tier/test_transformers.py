"""Our DINOv2 and SigLIP against those of transformers. The weights come from Hugging Face."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from ula_jax.config.settings import ModelSettings
from ula_jax.features.meanings import MODEL, find_describer
from ula_jax.models.backbones import load_backbone
from ula_jax.models.summaries import layer_features

pytestmark = pytest.mark.second_tier


@pytest.fixture(scope="module")
def theirs():
    from transformers import Dinov2Model

    return Dinov2Model.from_pretrained("facebook/dinov2-small").eval()


@pytest.fixture(scope="module")
def ours():
    return load_backbone(ModelSettings(backbone="dinov2_small", weights="auto"))


@pytest.mark.parametrize("sides", [(224, 224), (112, 128)])
def test_pretrained_features_and_summaries(ours, theirs, sides):
    import torch

    coarse = np.random.default_rng(0).random((2, 12, 12, 3), np.float32)
    images = np.array(jax.image.resize(coarse, (2, *sides, 3), "bilinear"))
    normalized = (images - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    with torch.no_grad():
        pixels = torch.tensor(normalized).float().permute(0, 3, 1, 2)
        expected = theirs(pixels, output_hidden_states=True)

    extract = jax.jit(layer_features, static_argnums=0)
    *summaries, features = extract(ours.network, ours.weights, images)[0]
    assert expected.pooler_output.max() > 3
    assert_allclose(features, expected.pooler_output, atol=1e-4, rtol=0)
    for summary, block in zip(summaries, (1, 3, 6, 9, 11), strict=True):
        patches = expected.hidden_states[block][:, 1:].numpy()
        assert_allclose(summary[:, :384], patches.mean(axis=1), atol=1e-4, rtol=0)


def test_siglip():
    import torch
    from transformers import SiglipModel

    describer, phrases = find_describer("this test"), ["a dog", "Make-up, glasses"]
    coarse = np.random.default_rng(0).random((2, 12, 12, 3), np.float32)
    images = np.array(255 * jax.image.resize(coarse, (2, 224, 224, 3), "bilinear"), np.uint8)
    numbers = describer.tokens(phrases)
    # As SentencePiece gives them, after the lower-casing and the pruning of transformers.
    assert numbers.tolist() == [[262, 266, 1571] + [1] * 61, [6055, 6743] + [1] * 62]
    with torch.no_grad():
        pixels = torch.tensor(images / 127.5 - 1).float().permute(0, 3, 1, 2)
        expected = SiglipModel.from_pretrained(MODEL).eval()(torch.tensor(numbers).long(), pixels)
    assert_allclose(describer.of_images([images]), expected.image_embeds, atol=1e-5)
    assert_allclose(describer.of_phrases(phrases), expected.text_embeds, atol=1e-5)
