"""Fine-tuning that trains the last blocks, on the cached activations of the others."""

import dataclasses

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ula_jax
from tests import support
from tests.layouts.weights import random_weights
from ula_jax import pipeline
from ula_jax.config import load_config, settings_from
from ula_jax.config.settings import NO_AUGMENTATION, FinetuneSettings
from ula_jax.data.images import LazyImages, cacheable
from ula_jax.data.types import AS_STORED
from ula_jax.errors import UserError
from ula_jax.features.trunk import Trunk
from ula_jax.groups import soft_confusion
from ula_jax.methods import METHODS
from ula_jax.models import MLP, DINOv2, ResNet
from ula_jax.models.cut import cut
from ula_jax.models.forward import apply_frozen, apply_training, initialize
from ula_jax.runs.resolving import resolved
from ula_jax.training.feed import Streamed, batches
from ula_jax.training.progress import Progress

IMAGES = np.random.default_rng(0).integers(256, size=(6, 28, 28, 3), dtype=np.uint8)
RESNET, VIT = ResNet((1, 2), False, 4), DINOv2(width=8, depth=5, heads=2, grid=2)
MIRRORED = dataclasses.replace(NO_AUGMENTATION, flip_probability=0.5, min_aspect=1.0)
TAIL = {
    "finetune.trained_blocks": 1,
    "finetune.epochs": 2,
    "finetune.start": "pretrained",
    "finetune.augment.min_crop_area": 0.8,
}


def weights_of(network):
    return jax.jit(initialize, static_argnums=0)(network, jax.random.key(0), IMAGES / 255)[1]


@pytest.fixture
def run(data_root, tmp_path, finished_run):
    def run(name, fields, **keywords):
        config = support.tiny_config(data_root, TAIL | fields)
        return pipeline.run(config, tmp_path / name, pretraining_from=finished_run, **keywords)

    return run


@pytest.fixture
def kept(tmp_path, monkeypatch):
    """Caches the pixels themselves, of 4,704 bytes a view, and notes which images are read."""
    monkeypatch.setenv("ULA_CACHE_DIR", str(tmp_path))

    def kept(images=IMAGES, network=MLP(4, 1), **fields):  # noqa: B008
        def read(row):
            kept.read.add(row)
            return images[row]

        kept.read = set()
        lazy = LazyImages(read, images.shape, "", cacheable(images).digests)
        recipe = FinetuneSettings(trained_blocks=1, augment=MIRRORED, **fields)
        trunk = Trunk(network, weights_of(network), AS_STORED, recipe)
        return trunk.for_training(Streamed(lazy, 0), Streamed(lazy.take(np.arange(1)), 0))

    return kept


@pytest.mark.parametrize("network", [RESNET, VIT, VIT.clone(with_parts=True)])
def test_the_tail_of_the_trunk_is_the_whole_network(network):
    @jax.jit
    def both(weights, images):
        activations = apply_frozen(cut(network, 1, "trunk"), weights, images)
        tail = apply_frozen(cut(network, 1, "tail"), weights, activations)
        return tail, apply_frozen(network, weights, images)

    assert_allclose(*both(weights_of(network), IMAGES / 255), atol=1e-5)


def test_only_the_tail_moves_its_statistics():
    weights = random_weights(RESNET)
    _, stats = jax.jit(apply_training, static_argnums=0)(
        cut(RESNET, 2), weights, IMAGES / 255, None
    )
    same = jax.tree.map(np.array_equal, stats, weights.stats)
    assert {name for name in same if not jax.tree.all(same[name])} == {"layer2_0", "layer2_1"}


def test_epochs_take_each_view_in_turn_and_every_other_one_is_mirrored(kept):
    train, _ = kept()

    def seen(epoch):
        (batch,) = batches(train, np.arange(6)[None], epoch)
        return 255 * np.float32(batch).reshape(IMAGES.shape)

    assert_allclose(seen(0), IMAGES, atol=1)
    assert_allclose(seen(1)[0::2], IMAGES[0::2, :, ::-1], atol=1)
    assert_allclose(seen(1)[1::2], IMAGES[1::2], atol=1)
    assert_allclose(seen(2)[1::2], IMAGES[1::2, :, ::-1], atol=1)


def test_only_new_images_are_read_again(kept):
    kept(IMAGES[:4])
    kept(IMAGES[::-1])
    assert kept.read == {0, 1}


def test_the_budget_takes_views_away_and_then_the_cache(kept, caplog):
    views = [kept(cached_views=3, cache_gb=rows * 4704e-9) for rows in (19.5, 18.5, 6.5)]
    assert [each and each[0].views for each in views] == [3, 2, None]
    assert "room for 0 of 3 views of each image. The frozen blocks will run" in caplog.text


def test_older_activations_make_room_and_a_run_that_uses_them_goes_on(kept, tmp_path):
    first, _ = kept(cache_gb=1e-4)
    before = first.images[np.arange(12)]
    for changes in ({"images": 255 - IMAGES}, {"network": MLP(5, 1)}):
        kept(cache_gb=1e-4, **changes)
        assert 12 * 4704 < sum(path.stat().st_size for path in tmp_path.glob("trunk-*")) < 1e5
    assert_array_equal(first.images[np.arange(12)], before)


def test_the_cache_changes_only_the_rounding(run, tmp_path):
    plain = {"method": "erm", "finetune.augment.min_crop_area": 1.0, "finetune.optimizer": "sgd"}
    for views in (0, 1):
        run(f"{views}", plain | {"finetune.cached_views": views, "finetune.weight_decay": 0.1})
    fresh, cached = (support.saved_state(tmp_path / f"{views}", "finetune", 2) for views in (0, 1))
    first = support.saved_state(tmp_path / "0", "pretrain", 3)["params"]["backbone"]
    moved = np.abs(fresh["params"]["backbone"]["layer_2"]["kernel"] - first["layer_2"]["kernel"])
    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=moved.max() / 50), fresh, cached)
    assert set(cached["sgd"]["velocity"]["backbone"]) == {"layer_2"}


def test_the_proxy_that_sees_each_cached_view_is_the_fitted_probe(run, dataset, tmp_path):
    train = dataset.training.train
    fields = {"probe.each_view": True, "finetune.cached_views": 1, "finetune.tau": 0.5}
    run("asked", fields | {"finetune.epochs": 1, "finetune.batch_size": len(train)})
    expected = soft_confusion(
        support.proxy_logits(tmp_path / "asked", train), train.labels, 10, 0.5
    )
    counted = support.saved_state(tmp_path / "asked", "finetune", 1)["extra"]
    assert_allclose(counted, expected, atol=expected.std() / 20)


_QUICK = ("ula",)


@pytest.mark.parametrize(
    "method", [m if m in _QUICK else pytest.param(m, marks=pytest.mark.slow) for m in METHODS]
)
def test_every_method_trains_the_tail_alone_and_continues(
    run, dataset, tmp_path, monkeypatch, method
):
    results, model = run("whole", {"method": method}), ula_jax.load(tmp_path / "whole")
    first = support.saved_state(tmp_path / "whole", "pretrain", 3)["params"]["backbone"]
    last = model.weights.params["backbone"]
    same = jax.tree.map(np.array_equal, first, last.get("bias", last))
    assert [name for name in same if not jax.tree.all(same[name])] == ["layer_2"]
    examples = dataset.test.examples
    right = model.logits(examples.images).argmax(axis=1) == examples.labels
    assert results["test"]["accuracy"] == pytest.approx(right.mean(), abs=0.011)

    def stop(_, record):
        if record["stage"] in ("finetune", "erm"):
            monkeypatch.setattr(Progress, "end_epoch", lambda *_: None)
            raise KeyboardInterrupt

    monkeypatch.setattr(Progress, "end_epoch", stop)
    with pytest.raises(KeyboardInterrupt):
        run("broken", {"method": method})
    monkeypatch.setenv("ULA_CACHE_DIR", str(tmp_path / "another machine's"))
    run("broken", {"method": method})
    support.assert_same_training(tmp_path / "whole", tmp_path / "broken")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"finetune.trained_blocks": 4}, "the backbone has only 3"),
        ({"finetune.start": "auto", "method": "erm"}, "trained_blocks would keep a random"),
        ({"finetune.start": "scratch"}, "does not go with finetune.trained_blocks"),
        ({"probe.each_view": True, "probe.adapt_statistics": True}, "cannot use the cached trunk"),
    ],
)
def test_a_tail_that_cannot_train_is_refused(run, fields, message):
    with pytest.raises(UserError, match=message):
        run("refused", fields)


def test_one_flag_trains_the_last_blocks_of_dinov2():
    settings = resolved(settings_from(load_config("own", {"finetune.trained_blocks": 2})), {}, 182)
    assert (settings.model.backbone, settings.finetune.freeze_backbone) == ("dinov2_small", False)
