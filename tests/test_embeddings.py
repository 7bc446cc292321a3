"""`ula_plus` from arrays to a verdict and a model, where the truth is known."""

import os
import re
import shutil
import sys

import numpy as np
import pytest

import ula_jax
from tests import support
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
    stated = re.search(r"goes from (\d+)% to (\d+)%", " ".join(results["verdict"]["details"]))
    held_out = [each["held_out"]["explained_accuracy"] for each in (results["baseline"], results)]
    assert [int(figure) / 100 for figure in stated.groups()] == pytest.approx(held_out, abs=0.015)


def test_the_baseline_can_be_loaded_and_tested_on_other_data(biased_run):
    data, erm = planted(), ula_jax.load(biased_run, baseline=True)
    correct = np.int32(erm.predict(data["features"][TRAIN:])) == data["labels"][TRAIN:]
    assert correct.mean() == erm.results["baseline"]["test"]["accuracy"]


def test_evaluating_on_the_training_data_gets_a_warning(tmp_path, capsys):
    np.savez(data := tmp_path / "data.npz", **{n: planted()[n] for n in ("features", "labels")})
    (tmp_path / "other.npz").write_bytes(data.read_bytes())
    assert main(["train", str(data), f"--workdir={tmp_path}", "--skip-unreadable"]) == 0
    for name, warns in (("data.npz", True), ("other.npz", False)):
        capsys.readouterr()
        assert main(["evaluate", str(tmp_path), str(tmp_path / name)]) == 0
        assert ("flatter" in capsys.readouterr().err) is warns


@pytest.mark.parametrize(
    ("data", "kind"),
    [
        ({"cue": 0, "rare": 0.5}, "none_found"),
        ({"agreement": 1.0}, "too_thin"),
        ({"cue": 0, "wrong_labels": 0.06, "rare": 0.5}, "unlearnable"),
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


def test_a_class_that_training_lacks_is_never_predicted():
    data = planted()
    data["labels"][-20:] = 2
    model = ula_jax.fit(**data)
    assert set(model.predict(data["features"])) == {"0", "1"}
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
    ours = (os.environ["JAX_COMPILATION_CACHE_DIR"], sys.prefix, str(support.REPOSITORY))
    assert [path for path in written if not str(path).startswith(ours)] == []
    kept = ula_jax.fit(**planted(), settings=settings, workdir=tmp_path)
    assert model.results | {"seconds": 0} == kept.results | {"seconds": 0}


@pytest.mark.parametrize("command", ["train", "audit"])
def test_missing_data_is_a_mistake_even_for_a_finished_run(biased_run, refusal, command):
    assert "does not exist" in refusal("typo.npz", f"--workdir={biased_run}", command=command)


@pytest.mark.parametrize(("command", "other"), [("predict", "evaluate"), ("evaluate", "predict")])
def test_out_replaces_only_its_own_kind_of_file(biased_run, tmp_path, refusal, command, other):
    for name in ("a.npz", "b.npz"):
        np.savez(tmp_path / name, **planted())
    (tmp_path / "labels.csv").write_text("path,prediction,confidence,checked\n")
    arguments = [str(biased_run), str(tmp_path / "a.npz")]
    assert main([other, *arguments, f"--out={tmp_path / 'other'}"]) == 0
    before = support.snapshot(tmp_path)
    for name in ("a.npz", "b.npz", "labels.csv", "other"):
        assert "would overwrite" in refusal(*arguments, f"--out={tmp_path / name}", command=command)
    assert support.snapshot(tmp_path) == before
    assert [main([command, *arguments, f"--out={tmp_path / 'own'}"]) for _ in "12"] == [0, 0]


@pytest.mark.parametrize("name", ["classes.json", "model.jax", "model.safetensors", "model.onnx"])
def test_an_export_replaces_no_file_of_the_users(biased_run, tmp_path, refusal, name):
    (tmp_path / name).write_text("mine")
    assert name in refusal(str(biased_run), f"--out={tmp_path}", command="export")
    assert support.snapshot(tmp_path) == {tmp_path / name: b"mine"}
