"""`ula_plus` from arrays to a verdict and a model, where the truth is known."""

import csv
import errno
import io
import json
import os
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

import ula_jax
from tests import support
from tests.layouts import own
from ula_jax.cli import main
from ula_jax.errors import UserError

TRAIN, TEST = 2000, 1000


def planted(agreement=0.95, cue=3.0, wrong_labels=0.0, rare=0.3):
    """Feature 0 is the class, with noise. Feature 1 is a loud cue, which is random in the test."""
    rng = np.random.default_rng(0)
    is_test = np.arange(TRAIN + TEST) >= TRAIN
    labels = (rng.random(len(is_test)) < rare).astype(int)
    bias = labels ^ (rng.random(len(labels)) >= np.where(is_test, 0.5, agreement))
    features = rng.normal(size=(len(labels), 12))
    features[:, 0] += (4 if wrong_labels else 2) * labels
    features[:, 1] += 3 * cue * bias
    labels ^= (rng.random(len(labels)) < wrong_labels) & ~is_test
    split = np.where(is_test, "test", "train")
    return {"features": features, "labels": labels, "split": split, "bias": bias}


def assert_same_model(*runs):
    for name in ("finding.safetensors", "model.safetensors"):
        assert len({(run / name).read_bytes() for run in runs}) == 1


@pytest.fixture(scope="module")
def biased_run(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("biased")
    ula_jax.fit(**planted(), workdir=workdir)
    return workdir


def test_a_shortcut_is_found_and_ignored(biased_run):
    results = support.results(biased_run)
    assert results["verdict"]["kind"] == "shortcut"
    # By the class's own feature alone, every group would have 84%.
    assert results["test"]["worst_group_accuracy"] > 0.72
    assert results["baseline"]["test"]["worst_group_accuracy"] < 0.45


def test_the_verdict_gives_the_price_too(biased_run):
    results = support.results(biased_run)
    stated = re.search(r"goes from (.*?) to (.*?%)", " ".join(results["verdict"]["details"]))
    held_out = [each["held_out"]["accuracy"] for each in (results["baseline"], results)]
    assert list(stated.groups()) == [f"{figure:.1%}" for figure in held_out]


def test_the_baseline_can_be_loaded_and_tested_on_other_data(biased_run):
    data, erm = planted(), ula_jax.load(biased_run, baseline=True)
    correct = np.int32(erm.predict(data["features"][TRAIN:])) == data["labels"][TRAIN:]
    assert correct.mean() == erm.results["baseline"]["test"]["accuracy"]


def test_evaluating_on_the_training_data_gets_a_warning(tmp_path, capsys):
    np.savez(data := tmp_path / "data.npz", **{n: planted()[n] for n in ("features", "labels")})
    (tmp_path / "copy.npz").write_bytes(data.read_bytes())
    np.savez(tmp_path / "other.npz", features=planted()["features"] + 1, labels=planted()["labels"])
    assert main(["train", str(data), f"--workdir={tmp_path}", "--skip-unreadable"]) == 0
    for name, warns in (("copy.npz", True), ("other.npz", False)):
        capsys.readouterr()
        assert main(["evaluate", str(tmp_path), str(tmp_path / name)]) == 0
        assert ("flatter" in capsys.readouterr().err) is warns


@pytest.mark.parametrize(
    ("data", "kind"),
    [
        ({"cue": 0, "rare": 0.5}, "none_found"),
        ({"agreement": 1.0}, "field_drop"),
    ],
)
def test_without_evidence_of_a_shortcut_erm_stays(data, kind):
    results = ula_jax.fit(**planted(**data)).results
    assert results["verdict"]["kind"] == kind
    assert results["test"] == results["baseline"]["test"]


def test_a_rare_class_counts_as_much_as_a_common_one():
    results = ula_jax.fit(**planted(cue=0, rare=0.1)).results
    assert results["verdict"]["kind"] == "none_found"
    ours, erm = (each["test"]["class_balanced_accuracy"] for each in (results, results["baseline"]))
    assert ours > erm + 0.05


def test_neither_true_bias_nor_the_test_set_touches_training(biased_run, tmp_path):
    seen = {name: planted()[name][:TRAIN] for name in ("features", "labels")}
    ula_jax.fit(**seen, workdir=tmp_path)
    assert_same_model(biased_run, tmp_path)


def test_a_stopped_run_ends_the_same_and_the_command_agrees_with_the_call(biased_run, tmp_path):
    stopped = shutil.copytree(biased_run, tmp_path / "run")
    (stopped / "results.json").unlink()
    (stopped / "finding.safetensors").unlink()
    np.savez(tmp_path / "data.npz", **planted())
    assert main(["train", str(tmp_path / "data.npz"), f"--workdir={stopped}"]) == 0
    assert_same_model(biased_run, stopped)


def test_a_class_that_only_the_test_has_is_not_the_models():
    data = planted()
    data["labels"][-20:] = 2
    model = ula_jax.fit(**data)
    assert (model.classes, model.results["test_only_classes"]) == (("0", "1"), ["2"])
    assert model.results["verdict"]["kind"] == "shortcut"


def test_a_model_refuses_embeddings_of_another_width(biased_run):
    with pytest.raises(UserError, match=r"\[N, 12\]"):
        ula_jax.load(biased_run).predict(np.zeros((3, 11)))


@pytest.mark.parametrize("method", ["ula_plus", "jtt"])
def test_without_a_workdir_nothing_is_written(tmp_path, method):
    written, settings = [], {"method": method}
    watching = [True]
    changes = ("os.mkdir", "os.rename", "tempfile.mkdtemp", "tempfile.mkstemp")
    sys.addaudithook(lambda event, args: watching and event in changes and written.append(args[0]))
    try:
        model = ula_jax.fit(**planted(), settings=settings)
    finally:
        watching.clear()
    # Python's and JAX's own caches aside.
    assert [
        path
        for path in written
        if not re.search("__pycache__|compiled", str(path))
        and path != os.environ["JAX_COMPILATION_CACHE_DIR"]
    ] == []
    kept = ula_jax.fit(**planted(), settings=settings, workdir=tmp_path)
    assert model.results | {"seconds": 0} == kept.results | {"seconds": 0}


@pytest.mark.parametrize("command", ["train", "audit"])
def test_missing_data_is_a_mistake_even_for_a_finished_run(biased_run, refusal, command):
    assert "does not exist" in refusal("typo.npz", f"--workdir={biased_run}", command=command)


@pytest.mark.parametrize(("command", "other"), [("predict", "evaluate"), ("evaluate", "predict")])
def test_out_replaces_only_its_own_kind_of_file(biased_run, tmp_path, refusal, command, other):
    for name in ("a.npz", "b.npz"):
        np.savez(tmp_path / name, **planted())
    (tmp_path / "labels.csv").write_text("path,prediction,confidence\n0,1,0.9\n")
    arguments = [str(biased_run), str(tmp_path / "a.npz")]
    assert main([other, *arguments, f"--out={tmp_path / 'other'}"]) == 0
    before = support.snapshot(tmp_path)
    for name in ("a.npz", "b.npz", "labels.csv", "other"):
        assert "would overwrite" in refusal(*arguments, f"--out={tmp_path / name}", command=command)
    assert support.snapshot(tmp_path) == before
    assert [main([command, *arguments, f"--out={tmp_path / 'own'}"]) for _ in "12"] == [0, 0]
    (own := tmp_path / "own").write_text(own.read_text().replace("0", "1", 1))
    assert main([command, *arguments, f"--out={own}"]) == 2


def test_a_full_disk_leaves_the_earlier_export_whole(biased_run, tmp_path, monkeypatch):
    assert main(command := ["export", str(biased_run), f"--out={tmp_path}"]) == 0
    before, write = support.snapshot(tmp_path), Path.write_bytes

    def short_of_room(path, content):
        write(path, content[:9])
        if "onnx" in path.name:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", short_of_room)
        assert main(command) == 2
    assert support.snapshot(tmp_path) == before
    assert main(command) == 0


def test_a_data_frames_columns_go_by_their_names(tmp_path):
    frame = pd.DataFrame(planted()["features"]).add_prefix("x")
    model = ula_jax.fit(frame, planted()["labels"], workdir=tmp_path)
    assert model.predict(frame[frame.columns[::-1]].assign(more=1)) == model.predict(frame.values)
    with pytest.raises(UserError, match="lacks columns of the training data: x3"):
        model.predict(frame.rename(columns={"x3": "y"}))


def test_probabilities_are_for_the_training_mix_in_every_form(tmp_path, capsys):
    data = planted(cue=0, rare=0.03)
    model, rows = ula_jax.fit(**data, workdir=tmp_path / "run"), data["features"][TRAIN:]
    chances = model.probabilities(rows)
    assert chances[:, 1].mean() == pytest.approx(0.03, abs=0.012)
    assert np.mean(np.array(model.predict(rows)) == "1") > 0.08  # It counts both classes equally.
    assert model.results["test"]["calibration_error"] < 0.03
    assert main(["export", str(tmp_path / "run"), f"--out={tmp_path}"]) == 0
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    shifts = json.loads(session.get_modelmeta().custom_metadata_map["shifts"])
    assert json.loads((tmp_path / "calibration.json").read_text()) == {"shifts": shifts}
    (logits,) = session.run(None, {"embeddings": np.float32(rows)})
    np.testing.assert_allclose(softmax(logits + shifts, axis=1), chances, atol=1e-4)

    np.savez(tmp_path / "new.npz", features=np.vstack([rows, rows[:50] + 3]))
    capsys.readouterr()
    assert (
        main(["predict", str(tmp_path / "run"), str(tmp_path / "new.npz"), "--probabilities"]) == 0
    )
    table = pd.read_csv(io.StringIO(capsys.readouterr().out))
    assert list(table) == ["path", "prediction", "confidence", "unfamiliar", "p_0", "p_1"]
    np.testing.assert_allclose(table.p_1[:TEST], chances[:, 1], atol=1e-4)
    assert (table.unfamiliar[:TEST].mean() < 0.025, table.unfamiliar[TEST:].all()) == (True, True)


def test_the_weights_of_a_run_make_plain_training_ignore_the_cue(biased_run):
    table, data = pd.read_csv(biased_run / "weights.csv"), planted()
    assert np.mean(table.cue == data["bias"][table.path]) > 0.99
    given = data["features"][table.path], table.label
    against = np.flatnonzero((data["bias"] != data["labels"]) & (data["split"] == "test"))
    plain, weighted = (
        LogisticRegression()
        .fit(*given, weights)
        .score(data["features"][against], data["labels"][against])
        for weights in (None, table.weight)
    )
    assert plain < 0.5 < 0.72 < weighted


@pytest.mark.parametrize("name", ["classes.json", "model.jax", "model.safetensors", "model.onnx"])
def test_an_export_replaces_no_file_of_the_users(biased_run, tmp_path, refusal, name):
    (tmp_path / name).write_text("mine")
    assert name in refusal(str(biased_run), f"--out={tmp_path}", command="export")
    assert support.snapshot(tmp_path) == {tmp_path / name: b"mine"}


def test_suspect_labels_are_listed_with_the_likelier_class(tmp_path):
    data, true = planted(wrong_labels=0.06), planted()["labels"]
    results = ula_jax.fit(**data, workdir=tmp_path).results
    with (tmp_path / "suspect_labels.csv").open() as file:
        listed = list(csv.DictReader(file))
    assert len(listed) == results["wrong_labels"]["suspects"] > 100
    assert (
        np.mean([row["likelier"] == str(true[int(row["path"])]) != row["label"] for row in listed])
        > 0.9
    )
    assert results["wrong_labels"]["rate"] == pytest.approx(
        np.mean((data["labels"] != true)[:TRAIN]), abs=0.012
    )


def test_training_may_overrule_an_audit_in_its_folder(tmp_path, capsys):
    np.savez(data := tmp_path / "data.npz", **planted(agreement=1.0))
    arguments = [str(data), f"--workdir={tmp_path / 'run'}"]
    assert main(["audit", *arguments]) == 0
    assert "does not hold up on the test split" in capsys.readouterr().out
    assert main(["train", *arguments, "--correct=always"]) == 0
    assert support.results(tmp_path / "run")["search"]["head"]["strength"] == 1
    assert main(["train", *arguments]) == 2


def test_tags_are_used_only_when_asked_for_and_are_declared(tmp_path, capsys, refusal):
    data = planted()
    data["bias"] = np.where(
        (np.arange(TRAIN + TEST) < 48) | (data["split"] == "test"), data["bias"].astype(str), ""
    )
    np.savez(path := tmp_path / "data.npz", **data)
    assert main(["train", str(path), f"--workdir={tmp_path / 'run'}", "--use-tags"]) == 0
    results, printed = support.results(tmp_path / "run"), " ".join(capsys.readouterr().out.split())
    assert (results["selection"]["bias_labels"], results["search"]["tags"]["count"]) == (
        ["training"],
        48,
    )
    assert "bias labels used in training" in printed
    assert results["test"]["worst_group_accuracy"] > 0.72
    np.savez(path, features=data["features"], labels=data["labels"])
    assert "--use-tags needs" in refusal(str(path), f"--workdir={tmp_path / 'other'}", "--use-tags")


def test_copies_count_once_and_a_group_stays_in_one_fold():
    rng, rows = np.random.default_rng(0), np.repeat(np.arange(250), 8)
    features, labels = rng.normal(size=(250, 200))[rows], rng.integers(2, size=250)[rows]
    copied = ula_jax.fit(features, labels).results["held_out"]
    grouped = ula_jax.fit(features + 0.7 * rng.normal(size=(2000, 200)), labels, group=rows)
    assert copied["count"] == 250
    assert max(copied["accuracy"], grouped.results["held_out"]["accuracy"]) < 0.6


@pytest.mark.parametrize(
    "method", ["erm", "ula", "sla", "group_dro", "jtt", "lff", "lc", "early_stopped"]
)
def test_every_method_trains_a_head_at_its_defaults(method):
    results = ula_jax.fit(
        **planted(), settings={"method": method, "baseline.enabled": False}
    ).results
    least = {"sla": 0.7, "group_dro": 0.7, "jtt": 0.4, "ula": 0.4}.get(method, 0.05)
    assert results["test"]["worst_group_accuracy"] > least
    assert results["held_out"]["accuracy"] > 0.7


def test_ula_says_when_its_accuracy_has_collapsed():
    # Wrong labels are the only conflicts here, and uLA is told to make the most of them.
    settings = {"method": "ula", "finetune.eta": 10, "finetune.tau": 0.01}
    results = ula_jax.fit(**planted(agreement=1.0, wrong_labels=0.05), settings=settings).results
    assert results["held_out"]["accuracy"] < 0.65
    assert "collapsed" in results["verdict"]["headline"]


def test_check_prints_what_was_understood_and_columns_settle_a_doubt(tmp_path, capsys, refusal):
    table = own.write_table(tmp_path)
    table.write_text(table.read_text().replace("path,label,split,bias", "path,animal,split,place"))
    assert "--column label=" in refusal(str(table), command="check")
    assert main(["check", "--column", "label=animal", "bias=place", str(table)]) == 0
    printed = capsys.readouterr().out
    assert all(word in printed for word in ("cat", "dog", "animal", "place"))
