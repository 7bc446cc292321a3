"""The shipped configs: their settings, and every stage on small files in the real layouts."""

import numpy as np
import pytest
from PIL import Image

import ula_jax
from tests import support
from tests.layouts.cifar import write_cifar10
from tests.layouts.mpi3d import write_mpi3d
from tests.layouts.photos import write_celeba, write_waterbirds
from tests.layouts.weights import write_weights
from ula_jax import pipeline
from ula_jax.config import load_config, settings_from
from ula_jax.config.loading import shipped_configs
from ula_jax.data.own import read_for_prediction
from ula_jax.data.sources import load_dataset
from ula_jax.errors import UserError
from ula_jax.evaluation import iid_accuracy
from ula_jax.features import extract
from ula_jax.models import resnet18, resnet50
from ula_jax.report.summary import render_summary

SHRUNK = {
    "data.verify_checksums": False,
    "model.width": 2,
    "pretrain.learning_rate": 1e-3,  # Three steps leave no time to warm up.
    **dict.fromkeys(["pretrain.epochs", "probe.epochs", "finetune.epochs"], 1),
    **dict.fromkeys(["pretrain.batch_size", "finetune.batch_size", "pretrain.queue_size"], 16),
    **dict.fromkeys(["pretrain.projector_width", "pretrain.embedding_size"], 8),
}
SIZES = {"data.train_size": 48, "data.validation_size": 24}
# A ResNet takes long to compile, so each depth runs once: with CIFAR-10, and with Waterbirds.
MLP = {"model.backbone": "mlp", "model.width": 8}
BENCHMARKS = {
    "cmnist:paper": (support.write_mnist, SIZES, 100),
    "smnist": (support.write_mnist, SIZES, 100),
    "ccifar10": (write_cifar10, SIZES, 100),
    "smpi3d": (write_mpi3d, SIZES | MLP | {"data.test_size": 36}, 36),
    "waterbirds": (write_waterbirds, {"data.image_size": 32}, 4),
    "celeba": (write_celeba, MLP | {"data.image_size": 32}, 4),
}


@pytest.mark.parametrize("name", BENCHMARKS)
@pytest.mark.slow
def test_every_stage_runs(tmp_path, name):
    write, changes, groups = BENCHMARKS[name]
    changes = SHRUNK | changes | {"data.root": write(tmp_path / "data")}
    stages = ["pretrain", "probe", "finetune"]
    if name == "waterbirds":
        changes["model.weights"] = str(write_weights(tmp_path / "w.safetensors", resnet50(2)))
        stages.remove("pretrain")
    results = pipeline.run(load_config(name, changes), tmp_path / "run")

    log = support.metrics(tmp_path / "run")
    assert [record["stage"] for record in log] == stages
    assert all(0 < record["loss"] < 100 for record in log)
    assert results["selection"]["criterion"] == ("worst" if groups == 4 else "balanced")
    assert results["selection"]["uses_bias_labels"] is False
    assert len(results["test"]["groups"]) == groups
    if groups == 4:
        accuracies = [group["accuracy"] for group in results["test"]["groups"]]
        expected = np.dot(accuracies, [26, 4, 2, 16]) / 48
        assert results["test"]["iid_accuracy"] == pytest.approx(expected)
        assert f"as in training: {results['test']['iid_accuracy']:.1%}" in render_summary(results)


@pytest.mark.parametrize(
    ("name", "model", "pretraining", "chances", "crops", "probe_epochs"),
    [
        (
            "ccifar10",
            ("resnet18", "cifar"),
            (500, 0.9, 1e-4),
            (0.8, 0.2, 0.5, 0),
            (0.08, 0.08),
            100,
        ),
        ("smpi3d", ("resnet18", "mpi3d"), (100, 0.9, 1e-4), (0.8, 0.2, 0.5, 0), (0.5, 0.7), 50),
        ("celeba", ("resnet50", "imagenet"), (100, 0.3, 3e-5), (0.8, 0, 0, 0.2), (0.5, 0.7), 50),
    ],
)
def test_the_papers_settings(name, model, pretraining, chances, crops, probe_epochs):
    settings = settings_from(load_config(name))
    pretrain, finetune, views = settings.pretrain, settings.finetune, settings.pretrain.augment
    assert (settings.model.backbone, settings.model.stem, settings.model.width) == (*model, 64)
    assert (pretrain.epochs, pretrain.learning_rate, pretrain.weight_decay) == pretraining
    effects = ("jitter", "grey", "blur", "solarize")
    assert tuple(getattr(views, f"{effect}_probability") for effect in effects) == chances
    assert (views.min_crop_area, finetune.augment.min_crop_area) == crops
    assert views.flip_probability == finetune.augment.flip_probability == 0.5
    assert (settings.probe.epochs, finetune.epochs, finetune.batch_size) == (probe_epochs, 100, 256)


def test_the_papers_settings_for_waterbirds():
    settings = settings_from(load_config("waterbirds"))
    recipe = settings.finetune
    assert (settings.model.weights, settings.pretrain.method) == ("timm/resnet50.tv_in1k", "none")
    assert (recipe.optimizer, recipe.schedule) == ("sgd", "constant")
    assert (settings.probe.epochs, recipe.epochs, recipe.batch_size) == (50, 200, 64)


@pytest.mark.parametrize("name", sorted(shipped_configs().keys() - {"demo", "own"}))
def test_each_benchmark_has_a_small_variant(name):
    small = settings_from(load_config(f"{name}:small"))
    assert small.data.name == name
    assert small.finetune.epochs <= 20


@pytest.mark.parametrize("name", ["waterbirds:small", "celeba:small"])
def test_the_small_photographs_train_the_same_blocks_in_ula_and_its_rivals(name):
    def trained(method):
        recipe = settings_from(load_config(name, {"method": method})).finetune
        return recipe.caches_trunk, recipe.trained_blocks, recipe.epochs

    assert trained("ula")[0]
    assert trained("ula") == trained("erm") == trained("sla")


@pytest.mark.parametrize(
    ("name", "where"),
    [
        ("ccifar10", "cs.toronto.edu"),
        ("smpi3d", "disentanglement_dataset"),
        ("waterbirds", "nlp.stanford.edu"),
        ("celeba", "kaggle.com"),
    ],
)
def test_missing_data_is_named_before_weights_are_fetched(tmp_path, name, where):
    config = load_config(name, {"model.weights": "not/there.safetensors"})
    with pytest.raises(UserError, match=f"(?s)is missing from.*{where}"):
        pipeline.run(config, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_source_that_a_set_lacks_is_refused(tmp_path):
    with pytest.raises(UserError, match="one of auto, original, split_files, not 'tfds'"):
        pipeline.run(load_config("smpi3d", {"data.source": "tfds"}), tmp_path)


def test_iid_accuracy_by_hand():
    accuracies, tested = np.array([[1, 0.5], [np.nan, 0.25]]), np.array([[4, 4], [0, 4]])
    assert iid_accuracy(accuracies, tested, np.array([[7, 1], [0, 2]])) == pytest.approx(0.8)
    assert iid_accuracy(accuracies, tested, np.array([[7, 1], [1, 2]])) is None


def test_frozen_features_are_shared_and_predictions_see_the_pixels_of_training(
    tmp_path, monkeypatch
):
    root, rng = write_waterbirds(tmp_path / "data"), np.random.default_rng(0)
    for file in (files := sorted(root.rglob("*.jpg"))):
        Image.fromarray(rng.integers(256, size=(40, 60, 3), dtype=np.uint8)).save(file)
    weights = write_weights(tmp_path / "w.safetensors", resnet18(4, "imagenet"))
    fields = {"model.backbone": "resnet18", "model.width": 4, "model.weights": weights}
    fields |= {"data.root": root, "data.image_size": 16, "finetune.epochs": 1}
    pipeline.run(
        config := load_config("waterbirds:head", fields | {"method": "erm"}), tmp_path / "erm"
    )
    with monkeypatch.context() as patch:
        patch.delattr(extract, "_joined")
        pipeline.run(load_config("waterbirds:head", fields | {"method": "sla"}), tmp_path / "sla")

    model, test = ula_jax.load(tmp_path / "erm"), load_dataset(settings_from(config).data, 0).test
    trained_on = set(map(bytes, test.examples.images[:]))
    for images in (read_for_prediction(files, model.wanted)[1], model._images(files)):
        assert trained_on <= set(map(bytes, images[:]))
