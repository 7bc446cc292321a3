"""Answers about other data and other models: that they are right, and never stale."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests import support
from tests.audit.photos import audit_of, ula

RUN, CLASSES = Path("run"), np.array(["cat", "dog", "tumour"])
AUDIT, TRAIN = (((command, "data.npz", "--workdir=run")) for command in ("audit", "train"))


def draw(name, count, seed, moved=False, **more):
    """With `moved`, a tumour looks like a cat."""
    rng = np.random.default_rng(seed)
    labels, rows = rng.choice(3, count, p=[0.48, 0.48, 0.04]), rng.normal(size=(count, 8))
    rows[np.arange(count), np.where(moved & (labels == 2), 0, labels)] += 5
    np.savez(name, features=rows, labels=CLASSES[labels], **more)
    return rows, labels


def predictions(names, labels):
    lines = [f"{name},{CLASSES[label]}" for name, label in zip(names, labels, strict=False)]
    Path("mine.csv").write_text("\n".join(["path,prediction", *lines]))
    return "--predictions=mine.csv"


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return draw("data.npz", 1000, 0)


def test_a_rare_class_that_collapses_is_a_drop_and_closes_the_gate():
    draw("field.npz", 600, 1, moved=True)
    assert ula(*AUDIT, "--fail-on=shortcut,field_drop") == 0
    assert ula(*AUDIT, "--field=field.npz", "--fail-on=shortcut, Field-Drop") == 3
    verdict = audit_of(RUN)["verdict"]
    assert (verdict["kind"], verdict["reason"]) == ("field_drop", "one_class")
    assert "fails on 'tumour'" in (RUN / "report.html").read_text().replace("&#39;", "'")
    assert ula(*AUDIT, "--fail-on=drop") == 2


def test_predictions_for_half_of_the_field_are_judged_on_that_half():
    _, labels = draw("field.npz", 600, 1)
    flag = predictions([f"field.npz:{row}" for row in range(300)], labels)
    assert ula(*AUDIT, "--field=field.npz", flag, "--fail-on=field_drop") == 0
    assert audit_of(RUN)["field"]["accuracy"] == 1


def test_what_predict_wrote_for_the_field_is_scored_on_the_field():
    draw("field.npz", 600, 1)
    assert ula(*TRAIN) == ula("predict", RUN, "field.npz", "--out=mine.csv") == 0
    assert ula(*AUDIT, "--field=field.npz", "--predictions=mine.csv") == 0
    (judged,) = audit_of(RUN)["predictions"]["sets"]
    assert (judged["set"], judged["accuracy"] > 0.98) == ("field", True)


def test_renumbered_classes_are_matched_and_a_failed_class_is_a_headline(data):
    assert ula(*AUDIT, predictions(range(1000), (data[1] + 1) % 3)) == 0
    found = audit_of(RUN)["predictions"]
    assert (found["renumbered"][0], found["sets"][0]["accuracy"]) == (["cat", "tumour"], 1)
    assert ula(*AUDIT, predictions(range(1000), data[1] % 2)) == 0
    assert audit_of(RUN)["predictions"]["renumbered"] == []
    assert "fails the class 'tumour'" in audit_of(RUN)["verdict"]["headline"]


def test_a_part_of_the_field_that_is_unlike_training_is_shown():
    rows, _ = draw("field.npz", 200, 1)
    rows[::5] = -3 - rows[::5]
    np.savez("field.npz", features=rows)
    assert ula(*AUDIT, "--field=field.npz") == 0
    found = audit_of(RUN)
    assert found["verdict"]["reason"] == "unlabelled_field"
    assert found["field"]["unfamiliar"]["count"] == pytest.approx(40, abs=5)
    assert {each["row"] % 5 for each in found["field"]["unfamiliar"]["examples"]} == {0}


def test_earlier_answers_stay_while_they_hold(data):
    draw("field.npz", 600, 1, moved=True)
    assert ula(*AUDIT, "--field=field.npz") == ula(*AUDIT, predictions(range(1000), data[1])) == 0
    first = audit_of(RUN)
    assert (first["verdict"]["kind"], first["predictions"]["sets"][0]["accuracy"]) == (
        "field_drop",
        1,
    )

    draw("field.npz", 500, 1)
    assert ula(*AUDIT) == 0
    second = audit_of(RUN)
    assert (second["verdict"]["kind"], second["field"]["count"]) == ("none_found", 500)
    assert second["sources"]["field"]["field"] != first["sources"]["field"]["field"]

    Path("field.npz").unlink()
    assert ula(*TRAIN) == 0
    assert audit_of(RUN)["field"] == second["field"]


def test_an_answer_for_other_data_is_never_served():
    draw("field.npz", 600, 1, moved=True)
    assert ula(*AUDIT, "--field=field.npz") == 0
    Path("field.npz").unlink()
    draw("data.npz", 1000, 2)
    assert (ula(*TRAIN), ula(*TRAIN, "--correct=never")) == (2, 0)
    assert (audit_of(RUN)["field"], support.results(RUN)["verdict"]["kind"]) == (None, "none_found")


def test_a_changed_column_is_scored_again_unless_it_was_trained_on(refusal):
    split, site = ["train"] * 800 + ["test"] * 200, np.arange(1000) % 2
    draw("data.npz", 1000, 0, split=split, site=site)
    assert ula(*TRAIN) == ula("train", "data.npz", "--workdir=other", "--ignore=site") == 0
    model = (RUN / "model.safetensors").read_bytes()
    assert ula(*TRAIN, "--column", "bias=site") == ula(*TRAIN, "--column", "bias=site") == 0
    assert len(support.results(RUN)["test"]["groups"]) == 6
    assert (RUN / "model.safetensors").read_bytes() == model
    draw("data.npz", 1000, 0, split=split, site=site // (1 + np.arange(1000) % 3))
    assert "other data" in refusal("data.npz", "--workdir=other", "--ignore=site")


def test_evaluate_knows_near_copies_of_training_rows(data):
    (rows, labels), (new, more) = data, draw("test.npz", 300, 1)
    features, classes = np.vstack([rows[:100] + 1e-3, new]), CLASSES[np.r_[labels[:100], more]]
    np.savez("test.npz", features=features, labels=classes)
    assert ula(*TRAIN) == ula("evaluate", RUN, "test.npz", "--out=scores.json") == 0
    found = json.loads(Path("scores.json").read_text())
    assert 100 <= found["trained_on"] <= 105
    assert found["new_accuracy"] > 0.98
