"""Each archive is what `make_archive` gave with an earlier release. Never make one again."""

import json
import shutil
import tarfile
from pathlib import Path

import jax
import numpy as np
import pytest

import ula_jax
from tests import support
from tests.stored.make_archive import KILLED, RUNS, inputs_for
from ula_jax.cli import main
from ula_jax.config import load_config, settings_from
from ula_jax.config.settings import DataSettings
from ula_jax.data.own import from_arrays
from ula_jax.data.sources import fingerprint
from ula_jax.runs.folder import RunFolder, default_workdir
from ula_jax.runs.migrations import as_begun, settled
from ula_jax.runs.resolving import resolved


@pytest.fixture(scope="module", params=sorted(Path(__file__).parent.glob("*.tar.xz")))
def unpacked(request, tmp_path_factory):
    """Each test has folders of its own in it."""
    with tarfile.open(request.param) as archive:
        archive.extractall(folder := tmp_path_factory.mktemp("stored"), filter="data")
    support.write_mnist(folder / "digits")
    return folder


@pytest.fixture
def expected(unpacked, monkeypatch):
    monkeypatch.chdir(unpacked)
    return json.loads(Path("expected.json").read_text())


@pytest.mark.parametrize("name", RUNS)
def test_a_finished_run_opens_whole_and_unchanged(expected, name, capsys, tmp_path):
    run, stored = Path("runs", name), expected["runs"][name]
    before = support.snapshot(run)
    assert main([*stored["command"], f"--workdir={run}"]) == 0
    assert f"{support.results(run)['test']['worst_group_accuracy']:.1%}" in capsys.readouterr().out
    assert support.snapshot(run) == before

    inputs = inputs_for(model := ula_jax.load(run))
    np.testing.assert_allclose(model.logits(inputs), stored["logits"], atol=2e-3)
    if stored["erm"]:
        erm = ula_jax.load(run, baseline=True)
        np.testing.assert_allclose(erm.logits(inputs), stored["erm"], atol=2e-3)
    (run / "report.html").unlink()
    assert main(["report", str(run)]) == 0
    assert model.results["title"] in (run / "report.html").read_text(encoding="utf-8")
    if name in ("photographs", "embeddings"):
        assert main(["export", str(run), f"--out={tmp_path}"]) == 0
        exported = jax.export.deserialize(bytearray((tmp_path / "model.jax").read_bytes()))
        given = inputs if inputs.dtype == np.uint8 else np.float32(inputs)
        np.testing.assert_allclose(exported.call(given), stored["logits"], atol=2e-3)


@pytest.mark.parametrize("name", KILLED)
def test_a_killed_run_continues_from_all_that_it_stored(expected, name, capsys):
    run, unbroken, stored = Path("killed", name), Path("runs", name), expected["runs"][name]
    before, begun = support.snapshot(run), support.metrics(run) if name != "embeddings" else []
    assert main([*stored["command"], f"--workdir={run}"]) == 0
    ours, theirs = support.results(run), support.results(unbroken)
    assert ours["test"]["accuracy"] > theirs["test"]["accuracy"] - 0.05
    assert all(record in support.metrics(run) for record in begun)
    # Only a network that has trained with a stored finding goes on with it.
    is_same = name == "plus_clustered" or (name, theirs["format"]) == ("plus_fine_tuned", 2)
    assert ("today's finder" in capsys.readouterr().err) is not is_same
    if (finding := before.get(run / "finding.safetensors")) is not None:
        assert (run / "earlier_release/finding.safetensors").read_bytes() == finding
    if is_same:
        model = ula_jax.load(run)
        losses = [
            [r["loss"] for r in support.metrics(each) if r["stage"] == "finetune"]
            for each in (run, unbroken)
        ]
        assert losses[0] == pytest.approx(losses[1], rel=5e-3)
        assert (
            model.logits(inputs_for(model)).argmax(1).tolist()
            == np.argmax(stored["logits"], 1).tolist()
        )


def test_an_audit_reports_and_is_trained_on(expected):
    before = Path("audit/evidence.json").read_bytes()
    assert main(["report", "audit"]) == 0
    assert main([*expected["runs"]["photographs"]["command"], "--workdir=audit"]) == 0
    assert Path("audit/earlier_release/evidence.json").read_bytes() == before
    assert main([*expected["runs"]["photographs"]["command"], "--workdir=fresh"]) == 0
    ours, fresh = (support.results(Path(run))["test"] for run in ("audit", "fresh"))
    assert ours["groups"] == fresh["groups"]


def test_a_finished_run_takes_an_audit_and_keeps_its_model(expected):
    run = shutil.copytree("runs/embeddings", Path("audited"))
    before = (run / "model.safetensors").read_bytes(), support.results(run)["test"]
    assert main(["audit", "rows.npz", "--field=rows.npz", f"--workdir={run}"]) == 0
    assert json.loads((run / "audit.json").read_text())["field"]["cue_agreement"]["here"] < 0.7
    assert ((run / "model.safetensors").read_bytes(), support.results(run)["test"]) == before


def test_what_format_2_was_asked_and_wrote_still_opens(expected):
    if not Path("asked").exists():
        pytest.skip("Format 1 had no questions.")
    assert main(["report", "asked"]) == main(["report", "ignoring"]) == 0
    for run, anchors in (
        ("asked", ("field", "yours")),
        ("ignoring", ("evaluations", "properties")),
    ):
        page = Path(run, "report.html").read_text(encoding="utf-8")
        assert all(f'<section id="{anchor}"' in page for anchor in anchors)
    assert main(["export", "ignoring"]) == 0
    assert main(["predict", "runs/embeddings", "field.npz", "--out=predicted.csv"]) == 0
    assert main(["evaluate", "ignoring", "photos/data.csv", "--out=scores.json"]) == 0


def test_a_changed_flag_is_not_hidden_by_the_migration(expected, refusal):
    _, *arguments = expected["runs"]["plus_fine_tuned"]["command"]
    arguments += ["--workdir=runs/plus_fine_tuned", "--config.finetune.learning_rate=0.01"]
    assert "finetune.learning_rate was 2e-05, is now 0.01" in refusal(*arguments)


def test_the_same_command_finds_its_default_folder(expected):
    (old,) = Path("runs").glob("rows-ula_plus-*")
    # The name depends on where the data lies, and on what were then the defaults.
    fields = {"data.root": "rows.npz", "seed": 1}
    if support.results(old)["format"] == 1:
        fields |= {"finetune.learning_rate": 2e-5, "baseline.learning_rate": 2e-5}
        fields |= {"model.backbone": "resnet18"}
    old.rename(then := default_workdir(settings_from(load_config("own", fields))))
    assert main(["train", "rows.npz", "--config.seed=1"]) == 0
    assert list(Path("runs").glob("rows-ula_plus-*")) == [then]


def test_a_run_with_the_usual_weights_keeps_its_backbone(expected, tmp_path):
    stored = json.loads(Path("runs/photographs/config.json").read_text())
    if stored["format"] > 1:
        pytest.skip("Later formats store what their open fields came to.")
    stored["model"] |= {"width": 64, "weights": "auto"}
    stored["data"]["image_size"] = 0
    (tmp_path / "config.json").write_text(json.dumps(stored))
    folder, asked = RunFolder(tmp_path), settings_from(load_config("own"))
    folder.check_usable(settings := resolved(asked, folder.origin().auto))
    assert (settings.model.backbone, settings.model.weights) == (
        "resnet18",
        "timm/resnet18.a1_in1k",
    )
    assert settings.data.largest_side == 224


def test_a_sweep_keeps_its_trials_and_takes_more(expected):
    folder = Path("sweep")
    before, pretraining = support.ranking(folder), support.snapshot(folder / "pretraining")
    assert ula_jax.load(folder / "best").results["method"] == "lc"
    assert main([*expected["sweep"], "--trials=3", "--workdir=sweep"]) == 0
    assert [trial for trial in support.ranking(folder) if trial["trial"] < 2] == before
    assert len(support.ranking(folder)) == 3
    assert support.snapshot(folder / "pretraining").keys() == pretraining.keys()


def test_a_run_of_format_1_has_its_test_only_classes_among_its_own():
    split, labels = np.array(["train"] * 8 + ["test"] * 2), np.array([*"acacacac", "b", "c"])
    dataset = from_arrays(np.eye(10), labels, DataSettings(), 0, split=split)
    then = as_begun(dataset, settled({}, {}, 1)[1])
    assert (dataset.catalog.class_names, then.catalog.class_names) == (("a", "c"), ("a", "b", "c"))
    assert (set(then.training.labels()), list(then.test.examples.labels)) == ({0, 2}, [1, 2])
    assert fingerprint(then) == "09ea7cbaf1af112f"  # As that release hashed it.
