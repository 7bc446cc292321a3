"""Maps of evidence, and the head that reads an image's subject."""

import jax
import numpy as np
import onnxruntime
import pytest

from ula_jax.data.types import AS_STORED
from ula_jax.errors import UserError
from ula_jax.export import exported_files
from ula_jax.model import Model
from ula_jax.models import MLP, Classifier, DINOv2
from ula_jax.models.forward import apply_frozen, initialize, variables
from ula_jax.models.gates import GATES
from ula_jax.models.resnet import LAST_MAPS, resnet18
from ula_jax.shortcuts.adjustment import adjusting
from ula_jax.shortcuts.examples import Examples
from ula_jax.shortcuts.features import Features
from ula_jax.shortcuts.heads import heads_of
from ula_jax.shortcuts.rules import RULES
from ula_jax.shortcuts.subject import subject_head

IMAGES = np.random.default_rng(0).integers(256, size=(3, 56, 70, 3), dtype=np.uint8)


def model_of(backbone):
    network = Classifier(backbone, 2)
    weights = jax.jit(lambda: initialize(network, jax.random.key(0), IMAGES / 255)[1])()
    louder = jax.tree.map(
        lambda leaf: leaf * (1 + 9 * isinstance(backbone, DINOv2) * (leaf.ndim == 2)),
        weights.params,
    )
    return Model(("a", "b"), IMAGES.shape[1:], network, weights._replace(params=louder), AS_STORED)


def test_a_resnets_map_is_its_class_activation_map():
    model = model_of(resnet18(2, "imagenet"))
    _, sown = model.network.apply(variables(model.weights), IMAGES / 255, mutable=[LAST_MAPS])
    (last,), kernel = jax.tree.leaves(sown), model.weights.params["head"]["kernel"]
    expected = (last @ (kernel[:, 1] - kernel[:, 0])).transpose(2, 0, 1) / (2 * 3)
    np.testing.assert_allclose(model.maps(IMAGES, "b"), expected, rtol=1e-3, atol=1e-6)
    signs = np.where(np.array(model.predict(IMAGES)) == "b", 1, -1)[:, None, None]
    np.testing.assert_allclose(model.maps(IMAGES), signs * expected, rtol=1e-3, atol=1e-6)


@pytest.fixture(scope="module")
def with_parts():
    return model_of(DINOv2(8, 2, 2, 3, with_parts=True))


def test_a_transformers_map_says_what_turning_a_patch_down_costs(with_parts):
    maps, network, weights = with_parts.maps(IMAGES, "b"), with_parts.network, with_parts.weights
    gates, inputs = np.ones((3, 4, 5), np.float32), np.float32(IMAGES / 255)
    gates[:, 1, 3] = 0.99
    given = variables(weights) | {GATES: {"backbone": {"patches": gates}}}
    fall = np.diff(apply_frozen(network, weights, inputs) - network.apply(given, inputs))
    assert np.abs(maps[:, 1, 3]).max() > 1e-3
    np.testing.assert_allclose(100 * fall[:, 0], maps[:, 1, 3], rtol=0.05, atol=1e-3)


def test_the_exports_read_the_subject_too(with_parts):
    files, logits = exported_files(with_parts), with_parts.logits(IMAGES)
    session = onnxruntime.InferenceSession(files["model.onnx"])
    exported = jax.export.deserialize(bytearray(files["model.jax"]))
    for theirs in (session.run(None, {"images": IMAGES})[0], exported.call(IMAGES)):
        np.testing.assert_allclose(theirs, logits, rtol=2e-3, atol=2e-3)


def test_another_backbone_has_no_maps():
    with pytest.raises(UserError, match="ResNet or DINOv2"):
        model_of(MLP(4, 1)).maps(IMAGES)


def test_the_subject_is_freed_of_a_background_that_never_fails():
    rng, labels, rows = np.random.default_rng(0), np.arange(2000) % 2, np.arange(1000)
    places = np.r_[labels[:1000], rng.integers(2, size=1000)]
    background, subject = rng.normal(size=(2, 2000, 8)).astype(np.float32)
    background[:, 0] += 8 * places
    subject[:, 1] += 4 * labels
    subject += background
    features = Features([subject], [subject, background])
    examples = Examples.of(subject[rows], labels[rows], 2, rows, rows, RULES, rng)
    recipe = adjusting([], examples, examples.weights)
    heads = (
        *heads_of(examples.task, [recipe], rng),
        subject_head(features.take(rows), examples, recipe, rng),
    )
    plain, ours = (
        np.mean(
            ((features.for_head(len(h.kernel)) @ h.kernel + h.bias).argmax(1) == labels)[
                places != labels
            ]
        )
        for h in heads
    )
    assert plain < 0.3 < 0.9 < ours
