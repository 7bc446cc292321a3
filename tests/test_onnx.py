"""model.onnx under ONNX Runtime, against the network itself."""

import json
import re
import sys
from types import SimpleNamespace

import jax
import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose
from PIL import ExifTags, Image

from tests import support
from tests.layouts.weights import random_weights
from ula_jax.data.augment.views import central_view
from ula_jax.data.pixels import as_pixels
from ula_jax.data.types import AS_STORED, Framing
from ula_jax.export import exported_files
from ula_jax.export.onnx import onnx_model
from ula_jax.models import MLP, Classifier, DINOv2, ResNet, Twin
from ula_jax.models.backbones import BACKBONES, Identity
from ula_jax.models.forward import apply_frozen
from ula_jax.models.resnet import STEMS

CLASSES = ("007", "crème brûlée", 'a "b"')


class Own(MLP):
    def __call__(self, images):
        return images.mean(axis=(1, 2))


def model_of(backbone, input_shape=(6, 8, 3), framing=AS_STORED):
    network = Classifier(backbone, len(CLASSES))
    seen = jax.eval_shape(lambda x: central_view(x, framing), np.zeros((1, *input_shape), "f4"))
    weights = random_weights(network, seen.shape[1:])
    return SimpleNamespace(
        network=network,
        weights=weights,
        classes=CLASSES,
        input_shape=input_shape,
        framing=framing,
        masks=(),
        shifts=(),
    )


def logits_of(model, inputs):
    def logits(weights, inputs):
        return apply_frozen(model.network, weights, central_view(inputs, model.framing))

    return jax.jit(logits)(model.weights, inputs)


CASES = {
    "mlp": (MLP(8, 2), (6, 8, 3), AS_STORED),
    "cropped": (MLP(8, 1), (9, 12, 3), Framing(crop=6)),
    "cropped and shrunk": (MLP(8, 1), (11, 8, 3), Framing(crop=8, size=3)),
    "enlarged": (MLP(8, 1), (4, 5, 3), Framing(size=7)),
    **{stem: (ResNet((1, 1), False, 4, stem), (17, 20, 3), AS_STORED) for stem in STEMS},
    "bottleneck": (ResNet((2, 1), True, 4), (17, 20, 3), AS_STORED),
    "dinov2": (DINOv2(8, 2, 2, grid=3), (30, 60, 3), AS_STORED),
    "framed dinov2": (DINOv2(8, 1, 2, grid=3), (20, 24, 3), Framing(crop=18, size=28)),
    "twin": (Twin.of(ResNet((1,), False, 4)), (8, 8, 3), AS_STORED),
    "embeddings": (Identity(), (5,), AS_STORED),
    "head alone": (None, (5,), AS_STORED),
}


@pytest.mark.parametrize("case", CASES)
def test_the_logits_are_the_networks_at_any_batch_size(case):
    model, rng = model_of(*CASES[case]), np.random.default_rng(0)
    content = onnx_model(model.network, model.weights, CLASSES, model.input_shape, model.framing)
    onnx.checker.check_model(content, full_check=True)
    session, shape = onnxruntime.InferenceSession(content), (3, *model.input_shape)
    inputs = rng.integers(256, size=shape, dtype="u1") if shape[2:] else rng.random(shape, "f4")
    expected, (taken,) = logits_of(model, inputs), session.get_inputs()
    assert taken.shape == ["batch", *model.input_shape]
    assert np.ptp(expected, axis=0).max() > 1e-3  # So that the input matters.
    for count in (1, 3):
        assert_allclose(
            session.run(None, {taken.name: inputs[:count]})[0], expected[:count], atol=1e-5
        )


def test_those_cases_cover_every_built_in_backbone():
    covered = {type(backbone) for backbone, *_ in CASES.values()}
    assert {spec.family for spec in BACKBONES.values()} <= covered


def test_the_example_in_the_docs_predicts_as_we_do(tmp_path, monkeypatch, capsys):
    model, rng = model_of(MLP(8, 1)), np.random.default_rng(0)
    monkeypatch.chdir(tmp_path)
    for folder in ("RUN/export", "photos/more"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "RUN/export/model.onnx").write_bytes(exported_files(model)["model.onnx"])
    turned = Image.Exif()
    turned[ExifTags.Base.Orientation] = 6
    paths = ["photos/grey.jpg", "photos/more/large.jpg"]
    Image.fromarray(rng.integers(256, size=(9, 7), dtype="u1")).save(paths[0])
    coarse = Image.fromarray(rng.integers(256, size=(9, 7, 3), dtype="u1"))
    coarse.resize((1100, 1300), Image.Resampling.NEAREST).save(paths[1], exif=turned)

    page = (support.REPOSITORY / "docs" / "your-model.md").read_text(encoding="utf-8")
    blocks, names = re.findall(r"```python\n(.*?)```", page, flags=re.DOTALL), {}
    exec(next(block for block in blocks if "onnxruntime" in block), names)

    pixels = np.stack([as_pixels(path, (6, 8)) for path in paths])
    expected = logits_of(model, pixels)
    assert capsys.readouterr().out.splitlines() == [
        f"{path} {CLASSES[row.argmax()]}" for path, row in zip(paths, expected, strict=True)
    ]
    np.testing.assert_array_equal(names["pixels"], pixels[-1])
    assert_allclose(names["logits"], expected[-1:], atol=1e-5)
    assert names["classes"] == list(CLASSES)


def test_without_the_extra_the_rest_is_exported(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "onnx", None)
    files = exported_files(model_of(MLP(4, 1)))
    assert sorted(files) == ["classes.json", "model.jax"]
    assert json.loads(files["classes.json"]) == list(CLASSES)
    assert "needs the extra `onnx`" in caplog.text


@pytest.mark.parametrize("backbone", [Own(1, 1), Twin.of(Own(1, 1))])
def test_a_users_backbone_gets_the_rest(caplog, backbone):
    assert sorted(exported_files(model_of(backbone))) == ["classes.json", "model.jax"]
    assert "Own is your own" in caplog.text
