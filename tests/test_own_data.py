"""The commands on a user's images, from the folder to the shipped model."""

import csv
import json
import shutil

import jax
import numpy as np
import pytest
from PIL import Image

import ula_jax
from tests import support
from tests.layouts import own
from tests.layouts.weights import write_weights
from ula_jax.cli import main
from ula_jax.features import extract as features
from ula_jax.models.resnet import resnet18

CLASSES = ("007", "=dög")


@pytest.fixture(scope="module")
def flags(tmp_path_factory):
    weights = tmp_path_factory.mktemp("weights") / "tiny.safetensors"
    write_weights(weights, resnet18(4, "imagenet"))
    fields = {"model.width": 4, "model.weights": weights, "data.image_size": 16}
    return [f"--config.{name}={value}" for name, value in fields.items()]


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return own.write_table(tmp_path_factory.mktemp("photos"), CLASSES, (24, 8, 8))


def ula(*arguments):
    return main(list(map(str, arguments)))


def rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_from_audit_to_export(table, flags, tmp_path, capsys):
    run, moved = tmp_path / "run", tmp_path / "elsewhere"
    assert ula("audit", table, f"--workdir={run}", *flags) == 0
    verdict = json.loads((run / "audit.json").read_text())["verdict"]
    assert verdict["headline"] in capsys.readouterr().out
    assert len(rows(run / "cells.csv")) == 64
    assert not (run / "checkpoints").exists()
    assert ula("predict", run, table.parent) == 2
    assert "it is an audit" in capsys.readouterr().err

    assert ula("train", table, f"--workdir={run}", *flags) == 0
    printed, results = capsys.readouterr().out, support.results(run)
    assert (
        results["verdict"]["kind"] == verdict["kind"] == "giveaway"
    )  # The red channel is the class.
    assert results["classes"] == list(CLASSES)
    assert results["selection"]["uses_bias_labels"] is False
    assert results["test"]["accuracy"] > 0.7
    assert ula("train", table, f"--workdir={run}", *flags) == 0
    assert capsys.readouterr().out == printed

    run.rename(moved)
    assert ula("evaluate", moved, table, f"--out={tmp_path / 'test.json'}") == 0
    assert json.loads((tmp_path / "test.json").read_text())["groups"] == results["test"]["groups"]
    assert ula("predict", moved, table.parent / "images", f"--out={tmp_path / 'all.csv'}") == 0
    predicted, listed = rows(tmp_path / "all.csv"), rows(table)
    pairs = zip(predicted[-16:], listed[-16:], strict=True)
    correct = [ours["prediction"].lstrip("'") == truth["label"] for ours, truth in pairs]
    assert np.mean(correct) == results["test"]["accuracy"]
    assert {row["prediction"] for row in predicted} == {"007", "'=dög"}

    model, path = ula_jax.load(moved), table.parent / listed[-1]["path"]
    with Image.open(path) as image:
        logits = model.logits([path, image, np.asarray(image)])
        pixels = np.asarray(image.resize((16, 16), Image.Resampling.BICUBIC))
    np.testing.assert_array_equal(logits, logits[[0, 0, 0]])
    assert model.predict(path) == [predicted[-1]["prediction"].lstrip("'")]
    confidence = float(predicted[-1]["confidence"])
    assert model.probabilities(path).max() == pytest.approx(confidence, abs=1e-4)

    assert ula("export", moved) == 0
    artifact = jax.export.deserialize(bytearray((moved / "export" / "model.jax").read_bytes()))
    np.testing.assert_allclose(artifact.call(pixels[None]), logits[:1], atol=1e-3)

    # An earlier export's files for timm would outlive that of a network which timm lacks.
    (moved / "export" / "config.json").write_text("{}")
    before = support.snapshot(moved / "export")
    assert ula("export", moved) == 2
    assert support.snapshot(moved / "export") == before

    page = (moved / "report.html").read_bytes()
    (moved / "report.html").unlink()
    assert ula("report", moved) == 0
    assert (moved / "report.html").read_bytes() == page

    before = table.read_bytes()
    assert ula("evaluate", moved, table, f"--out={table}") == 2
    assert table.read_bytes() == before


def test_only_a_changed_image_is_computed_again(table, flags, tmp_path, monkeypatch, capsys):
    photos = shutil.copytree(table.parent, tmp_path / "photos")
    assert ula("audit", photos / table.name, f"--workdir={tmp_path / 'first'}", *flags) == 0
    computed, compute = [], features._compute

    def counted(network, weights, *others):
        computed.extend(others[-1])
        return compute(network, weights, *others)

    monkeypatch.setattr(features, "_compute", counted)
    own.write_image(photos / "images" / "0001.png", label=1)
    assert ula("audit", photos / table.name, f"--workdir={tmp_path / 'first'}", *flags) == 2
    assert "was made from other data" in capsys.readouterr().err
    assert ula("audit", photos / table.name, f"--workdir={tmp_path / 'second'}", *flags) == 0
    assert len(computed) == 1
    assert rows(tmp_path / "second" / "cells.csv")[0]["path"].endswith("0001.png")


@pytest.mark.parametrize(
    ("change", "stage"),
    [("finetune.freeze_backbone=false", "finetune"), ("pretrain.method=moco", "pretrain")],
)
@pytest.mark.slow
def test_one_setting_trains_the_backbone(table, flags, tmp_path, change, stage):
    short = f"--config.{stage}.epochs=1"
    assert ula("train", table, f"--workdir={tmp_path}", f"--config.{change}", short, *flags) == 0
    trained = support.saved_state(tmp_path, stage, 1)["params"]["backbone"]
    shipped = ula_jax.load(tmp_path).weights.params["backbone"]
    jax.tree.map(np.testing.assert_array_equal, shipped, trained)
    assert support.results(tmp_path)["test"]["accuracy"] > 0.6
    assert ula("evaluate", tmp_path, table, "--baseline", f"--out={tmp_path / 'erm.json'}") == 0
    groups = json.loads((tmp_path / "erm.json").read_text())["groups"]
    assert groups == support.results(tmp_path)["baseline"]["test"]["groups"]
