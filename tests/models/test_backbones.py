import json

import huggingface_hub
import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from safetensors.numpy import load_file, save_file

from tests import support
from tests.layouts.weights import blank_weights, dinov2_tensors, write_weights
from ula_jax import pipeline
from ula_jax.config import settings_from
from ula_jax.config.settings import ModelSettings
from ula_jax.errors import UserError
from ula_jax.models import dinov2_small, resnet18, resnet50
from ula_jax.models.backbones import build_network, load_backbone, weights_source
from ula_jax.models.forward import apply_frozen, apply_training, initialize
from ula_jax.runs.folder import RunFolder

OWN_MODULE = """
import flax.linen as nn

class Net(nn.Module):
    @nn.compact
    def __call__(self, images, train=False):
        hidden = nn.Dense(12)(images.reshape(len(images), -1))
        hidden = nn.relu(nn.BatchNorm(not train)(hidden))
        return nn.Dropout(0.1, deterministic=not train)(hidden)

class Maps(nn.Module):
    @nn.compact
    def __call__(self, images):
        return nn.Conv(2, (1, 1))(images)

def number():
    return 3
"""


def load(weights="", backbone="resnet18", width=2, **changes):
    return load_backbone(
        ModelSettings(backbone=backbone, width=width, weights=str(weights), **changes)
    )


@pytest.mark.parametrize(
    ("build", "count"), [(resnet18, 11_176_512), (resnet50, 23_508_032), (dinov2_small, 22_056_192)]
)
def test_the_parameters_number_the_originals_less_head_and_mask_token(build, count):
    assert sum(leaf.size for leaf in jax.tree.leaves(blank_weights(build()).params)) == count


@pytest.mark.parametrize(
    ("stem", "size", "side"), [("imagenet", 224, 56), ("cifar", 32, 34), ("mpi3d", 64, 34)]
)
def test_the_stems_and_the_width(stem, size, side):
    def call(images):
        network = resnet18(6, stem)
        _, weights = initialize(network, jax.random.key(0), images)
        variables = {"params": weights.params, "batch_stats": weights.stats}
        return network.apply(variables, images, capture_intermediates=True)

    features, seen = jax.eval_shape(call, jax.ShapeDtypeStruct((2, size, size, 3), "float32"))
    assert seen["intermediates"]["layer1_0"]["__call__"][0].shape == (side, side, 2, 6)
    assert features.shape == (2, 48)


def test_weights_from_a_file_a_folder_or_a_name(tmp_path, monkeypatch):
    path = write_weights(tmp_path / "model.safetensors", resnet18(2))
    hub = {("timm/tiny.in1k", "model.safetensors"): path}
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *asked, **_: hub[asked])
    stored = load_file(path)
    for source in (path, tmp_path, "timm/tiny.in1k"):
        params, stats = load(source).weights
        kernel = params["layer2_0"]["conv1"]["kernel"]
        assert kernel[0, 2, 1, 3] == stored["layer2.0.conv1.weight"][3, 1, 0, 2]
        variances = stats["layer3_0"]["downsample_1"]["var"]
        assert_array_equal(variances, stored["layer3.0.downsample.1.running_var"])
    with pytest.raises(UserError, match=r"(?s)Cannot get timm/other.*--config.model.weights=FILE"):
        load("timm/other")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"width": 3}, r"has the shape \[2\]"),
        ({"stem": "cifar"}, r"conv1.weight has the shape \[2, 3, 7, 7\]"),
        ({"backbone": "resnet50"}, "does not fit the backbone"),
        (
            {"backbone": "dinov2"},
            "backbone=resnet18 --config.model.width=2 --config.model.stem=imagenet",
        ),
        ({"backbone": "mlp"}, "model.weights is for resnet18, resnet50, dinov2_small"),
        ({"backbone": "resnet19"}, "model.backbone must be mlp, resnet18, resnet50"),
    ],
)
def test_weights_of_another_network_are_refused(tmp_path, changes, message):
    with pytest.raises(UserError, match=message):
        load(write_weights(tmp_path / "w.safetensors", resnet18(2)), **changes)


@pytest.mark.parametrize(
    ("backbone", "network", "source"),
    [
        ("ResNet-18", resnet18(2), "timm/resnet18.a1_in1k"),
        ("resnet50", resnet50(2), "timm/resnet50.a1_in1k"),
        ("dinov2", dinov2_small(), "facebook/dinov2-small"),
        ("dinov2-small", dinov2_small(), "facebook/dinov2-small"),
        ("dinov2_small", dinov2_small(), "facebook/dinov2-small"),
    ],
)
def test_a_backbones_usual_weights_are_not_needed_to_build_it(
    monkeypatch, backbone, network, source
):
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", None)
    settings = ModelSettings(backbone=backbone, width=2, weights="auto")
    assert (build_network(settings), weights_source(settings)) == (network, source)


def test_auto_means_random_weights_for_other_backbones(tmp_path):
    (tmp_path / "net.py").write_text(OWN_MODULE)
    for backbone in ("mlp", f"{tmp_path / 'net.py'}:Net"):
        assert load("auto", backbone).weights is None


@pytest.mark.parametrize(
    ("backbone", "weights", "cure"),
    [
        ("facebook/dinov2-small", "", "backbone=dinov2_small --config.model.weights=facebook/"),
        ("timm/resnet50.tv_in1k", "", "backbone=resnet50 .*weights=timm/resnet50.tv_in1k"),
        ("resnet18", "facebook/dinov2-small", "weights=auto .*backbone=dinov2_small"),
        ("dinov2", "timm/resnet50.a1_in1k", "weights=auto .*backbone=resnet50 .*width=64"),
        ("mlp", "facebook/dinov2-small", "backbone=dinov2_small"),
        ("resnet18", "auto", "--config.model.width=64"),
        ("dinov2", "auto", "facebook/dinov2-small/resolve/ed25.*/model.safetensors elsewhere"),
    ],
)
def test_a_mix_up_or_a_failed_download_names_the_cure(monkeypatch, backbone, weights, cure):
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", None)
    with pytest.raises(UserError, match=cure):
        load(weights, backbone)


@pytest.mark.parametrize(("width", "cure"), [(384, "backbone=dinov2_small"), (8, "weights=auto")])
def test_a_transformers_file_is_refused_for_a_resnet(tmp_path, width, cure):
    save_file(dinov2_tensors(width, depth=1, grid=1), tmp_path / "model.safetensors")
    with pytest.raises(UserError, match=cure):
        load(tmp_path)


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ({"architecture": "resnetblur18"}, "architecture=resnetblur18"),
        ({"architecture": "resnet18", "model_args": {"act_layer": "silu"}}, "act_layer=silu"),
        ({"architecture": "resnet18", "pretrained_cfg": {"mean": [0.5] * 3}}, "mean="),
    ],
)
def test_a_look_alike_is_told_by_its_config(tmp_path, config, named):
    path = write_weights(tmp_path / "model.safetensors", resnet18(2))
    (tmp_path / "config.json").write_text(json.dumps(config))
    for source in (tmp_path, path):
        with pytest.raises(UserError, match=f"{named}.*other features"):
            load(source)
    assert load(path.rename(tmp_path / "unrelated.safetensors")).weights


@pytest.mark.parametrize("config", ['{"architecture": "resnet18"}', '{"seed": 0}', "[]", "{"])
def test_a_config_that_says_nothing_against_the_weights_is_no_obstacle(tmp_path, config):
    write_weights(tmp_path / "model.safetensors", resnet18(2))
    (tmp_path / "config.json").write_text(config)
    assert load(tmp_path).weights


def test_a_deeper_a_cut_and_a_missing_file_are_refused(tmp_path):
    path = write_weights(tmp_path / "w.safetensors", resnet18(2))
    save_file(load_file(path) | {"layer1.2.bn1.bias": np.zeros(2)}, path)
    with pytest.raises(UserError, match=r"it also has layer1\.2\.bn1\.bias"):
        load(path)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(UserError, match="is cut short"):
        load(path)
    with pytest.raises(UserError, match="there is no file"):
        load("folder/w.safetensors")


def test_a_users_module_runs_every_stage_and_may_not_change_midway(data_root, tmp_path):
    source, workdir = tmp_path / "net.py", tmp_path / "run"
    source.write_text(OWN_MODULE)
    config = support.tiny_config(data_root, {"model.backbone": f"{source}:Net"})
    assert pipeline.run(config, workdir)["test"]["accuracy"] > 0.5
    assert support.saved_state(workdir, "finetune", 5)["stats"]["backbone"]["BatchNorm_0"]
    source.write_text(OWN_MODULE.replace("relu", "gelu"))
    with pytest.raises(UserError, match="has changed since"):
        pipeline.run(config, workdir)
    source.rename(tmp_path / "moved.py")
    assert pipeline.run(config, workdir) == support.results(workdir)
    (tmp_path / "moved.py").rename(source)
    (workdir / "results.json").unlink()
    with pytest.raises(UserError, match="has changed since"):
        pipeline.run(config, workdir)


def test_the_copy_of_a_users_module_replaces_no_other_file(data_root, tmp_path):
    for name in ("net.py", "backbone.py"):
        (tmp_path / name).write_text(OWN_MODULE)
    other, same = (
        settings_from(support.tiny_config(data_root, {"model.backbone": f"{tmp_path / name}:Net"}))
        for name in ("net.py", "backbone.py")
    )
    RunFolder(tmp_path).check_usable(same)
    with pytest.raises(UserError, match=r"has backbone\.py"):
        RunFolder(tmp_path).check_usable(other)


@pytest.mark.parametrize(
    "flag", ["train", "training", "is_training", "deterministic", "use_running_average"]
)
def test_each_usual_name_of_the_flag_switches_batch_norm(tmp_path, flag):
    running = f"not {flag}" if "train" in flag else flag
    source = OWN_MODULE.replace("train=False", flag).replace("not train", running)
    (tmp_path / "net.py").write_text(source)
    network = load(backbone=f"{tmp_path / 'net.py'}:Net").network
    key, images = jax.random.key(0), np.arange(6.0).reshape(2, 1, 1, 3)
    _, weights = initialize(network, key, images)
    _, stats = apply_training(network, weights, images, key)
    assert stats["BatchNorm_0"]["mean"].all()
    frozen = [apply_frozen(network, weights, images[:count])[0] for count in (1, 2)]
    np.testing.assert_allclose(*frozen, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "message"),
    [("Maps", r"returned the shape \[2, 28, 28, 2\]"), ("number", "is a int"), ("Nope", "Nope")],
)
def test_an_unfit_module_is_refused_before_anything_is_written(data_root, tmp_path, name, message):
    (tmp_path / "net.py").write_text(OWN_MODULE)
    config = support.tiny_config(data_root, {"model.backbone": f"{tmp_path / 'net.py'}:{name}"})
    with pytest.raises(UserError, match=message):
        pipeline.run(config, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_ula_without_pretraining_or_weights_is_refused(data_root, tmp_path):
    with pytest.raises(UserError, match="needs a pretrained backbone"):
        pipeline.run(support.tiny_config(data_root, {"pretrain.method": "none"}), tmp_path)
