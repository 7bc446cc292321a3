"""`ula audit`, `train --ignore` and `evaluate`, from files to audit.json and the page."""

import json
import re

import numpy as np
import pytest

from tests import support
from tests.audit.photos import audit_of, ula, write_photos
from tests.planted import planted
from ula_jax import auditor


def write_npz(path, features, labels=None, **arrays):
    np.savez(path, features=features, **({} if labels is None else {"labels": labels}), **arrays)
    return path


def write_predictions(path, *parts):
    rows = [f"{file}:{row},{guess}" for file, guesses in parts for row, guess in enumerate(guesses)]
    path.write_text("\n".join(["path,prediction", *rows]))
    return path


def text_before_details(run):
    page = (run / "report.html").read_text().partition('<section id="details"')[0]
    return re.sub(r"<[^>]*>", " ", page.partition("</style>")[2])


def test_a_cue_that_never_fails_shows_in_the_field(tmp_path):
    drawn, run = planted(count=600, agreement=1.0), tmp_path / "run"
    data = write_npz(tmp_path / "data.npz", drawn.features, drawn.labels)
    field = write_npz(tmp_path / "field.npz", *(each[:400] for each in drawn.test[:2]))
    assert ula("audit", data, f"--workdir={run}") == 0
    alone = audit_of(run)
    assert alone["verdict"]["reason"] == "hardly_any_mistakes"
    assert "a cue never fails" in " ".join(alone["verdict"]["details"])
    assert (alone["field"], alone["predictions"]) == (None, None)

    assert ula("audit", data, f"--workdir={run}", f"--field={field}") == 0
    found = audit_of(run)
    assert (found["format"], found["verdict"]["kind"]) == (3, "field_drop")
    assert found["field"]["held_out_accuracy"] > 0.99 > 0.7 > found["field"]["accuracy"]
    assert f"{found['field']['accuracy']:.1%}" in found["verdict"]["headline"]
    assert "task is easy" not in " ".join(found["verdict"]["details"])
    assert all(each["looks_different"] for each in found["field"]["classes"])

    # The field data changes no model, and training keeps what the audit found.
    for folder in (run, tmp_path / "plain"):
        assert ula("train", data, f"--workdir={folder}") == 0
    models = [(f / "model.safetensors").read_bytes() for f in (run, tmp_path / "plain")]
    assert models[0] == models[1]
    assert audit_of(run)["field"] == found["field"]
    assert ula("evaluate", run, field, f"--out={tmp_path / 'scores.json'}") == 0
    scores = json.loads((tmp_path / "scores.json").read_text())
    assert scores["baseline"]["accuracy"] == found["field"]["accuracy"]
    assert scores["trained_on"] == 0

    unlabelled = write_npz(tmp_path / "unlabelled.npz", drawn.features[:50] + 1e-3)
    assert ula("audit", data, f"--workdir={run}", f"--field={unlabelled}") == 0
    assert (audit_of(run)["field"]["accuracy"], audit_of(run)["field"]["copies"]) == (None, 50)
    assert support.results(run)["verdict"] == audit_of(run)["verdict"] != found["verdict"]
    assert (run / "model.safetensors").read_bytes() == models[0]


@pytest.mark.parametrize(
    ("agreement", "cue", "kind"), [(1.0, 7.0, "field_drop"), (0.5, 0, "none_found")]
)
def test_the_test_split_counts_for_the_verdict(tmp_path, agreement, cue, kind):
    drawn = planted(count=600, agreement=agreement, cue=cue)
    joined = (
        np.concatenate([ours, theirs[:400]])
        for ours, theirs in zip(drawn[:2], drawn.test, strict=False)
    )
    data = write_npz(tmp_path / "data.npz", *joined, split=["train"] * 600 + ["test"] * 400)
    assert ula("train", data, f"--workdir={tmp_path / 'run'}") == 0
    assert support.results(tmp_path / "run")["verdict"]["kind"] == kind
    assert audit_of(tmp_path / "run")["field"] is None


@pytest.mark.parametrize("leans", [True, False])
def test_your_own_model(tmp_path, leans):
    drawn, run = planted(), tmp_path / "run"
    features, labels, cue = (each[:600] for each in drawn.test)
    data = write_npz(tmp_path / "data.npz", drawn.features, drawn.labels)
    field = write_npz(tmp_path / "field.npz", features, labels)
    slips = np.arange(600) % 25 == 0
    theirs = np.where(slips, 1 - labels, cue if leans else labels)
    table = write_predictions(tmp_path / "theirs.csv", (data, drawn.labels), (field, theirs))
    assert ula("audit", data, f"--workdir={run}", f"--field={field}", f"--predictions={table}") == 0
    found = audit_of(run)
    assert found["field"]["accuracy"] == pytest.approx(np.mean(theirs == labels))
    assert found["predictions"]["leans_on_cue"] is leans
    by_heart, in_field = found["predictions"]["sets"]
    assert (by_heart["accuracy"], by_heart["leans_on_cue"]) == (1, None)
    assert sum(group["count"] for group in in_field["groups"]) == 600
    if leans:
        worst = found["predictions"]["slices"][0]
        assert (worst["accuracy"] < 0.1, worst["contradicts_cue"]) == (True, True)
        assert all(cue[each["row"]] != labels[each["row"]] for each in worst["examples"])
    assert not re.search("proxy|cell|conviction", text_before_details(run), re.IGNORECASE)


def test_predictions_for_a_held_out_part_with_the_classes_swapped(tmp_path):
    drawn, run = planted(), tmp_path / "run"
    data = write_npz(tmp_path / "data.npz", drawn.features, drawn.labels)
    table = write_predictions(tmp_path / "theirs.csv", (data, 1 - drawn.labels[:400]))
    assert ula("audit", data, f"--workdir={run}", f"--predictions={table}") == 0
    (judged,) = audit_of(run)["predictions"]["sets"]
    assert (judged["count"], judged["doubt"], judged["leans_on_cue"]) == (400, "at_chance", None)


def test_the_verdict_and_the_tables_give_the_same_figures(tmp_path):
    drawn, run = planted(count=1000, wrong=0.04), tmp_path / "run"
    twice = np.r_[:1000, :100]
    data = write_npz(tmp_path / "data.npz", drawn.features[twice], drawn.labels[twice])
    assert ula("train", data, f"--workdir={run}") == 0
    found, page = audit_of(run), (run / "report.html").read_text()
    tables = page.partition('<section id="errors"')[2]
    said = " ".join(
        line for line in found["verdict"]["details"] if "contradicting examples, p" in line
    )
    assert len(figures := re.findall(r"[\d.]+%", said)) == 2
    assert all(f"<b>{figure}</b>" in tables for figure in figures)
    assert "of the 1,000 training and validation examples" in page
    assert found["copies"]["count"] == 100
    assert all(abs(int(a["path"]) - int(b["path"])) == 1000 for a, b in found["copies"]["pairs"])
    assert found["suspect_labels"]["count"] > 20
    assert '<section id="suspects"' in page
    assert '<section id="copies"' in page

    assert ula("evaluate", run, data, f"--out={tmp_path / 'scores.json'}") == 0
    scores = json.loads((tmp_path / "scores.json").read_text())
    worst = min(scores["per_class"], key=lambda each: each["accuracy"])
    assert (scores["trained_on"], scores["worst_class"]) == (1100, worst["class"])
    assert (
        worst["interval"][0]
        < worst["accuracy"]
        == scores["worst_class_accuracy"]
        < worst["interval"][1]
    )
    assert "trained or selected on 1,100 of these 1,100" in (run / "report.html").read_text()


def test_a_dark_class_and_a_column_are_named(tmp_path, flags):
    root, run = write_photos(tmp_path / "photos", 40, 0.5, dark="wren"), tmp_path / "run"
    files = sorted(root.rglob("*.png"))
    rows = [
        f"{f.relative_to(root)};{f.parent.name};{at};{'North' if at < 38 else 'south'};"
        f"{at % 3};{f.parent.name}"
        for at, f in enumerate(files)
    ]
    (root / "metadata.csv").write_text("\n".join(["path;label;number;Site;lens;prediction", *rows]))
    assert ula("audit", root / "metadata.csv", f"--workdir={run}", *flags) == 0
    found = audit_of(run)
    named = {name for cue in found["cues"] for name in cue["properties"]}
    assert {"brightness", "Site"} <= named
    assert named.isdisjoint({"number", "lens", "prediction", "size", "file type"})
    assert (found["verdict"]["kind"], found["cues"][0]["words"]) == ("giveaway", None)
    dark = next(each for each in found["properties"] if each["name"] == "brightness")
    assert (dark["class"], dark["how"]) == ("wren", "darker")
    assert "--predictions" in (run / "report.html").read_text()

    assert ula("train", root / "metadata.csv", f"--workdir={run}", "--ignore=site", *flags) == 0
    results = support.results(run)
    assert results["ignored"] == {"phrases": [], "properties": [], "columns": ["Site"]}
    assert results["selection"]["bias_labels"] == ["training"]
    assert results["baseline"]["selection"]["bias_labels"] == []
    assert results["verdict"]["headline"].startswith("Too few images contradict")
    assert ula("audit", root / "metadata.csv", f"--workdir={run}", f"--field={root}", *flags) == 0
    assert audit_of(run)["field"]["copies"] == 80

    assert ula("train", root / "metadata.csv", f"--workdir={run}2", "--ignore=lens", *flags) == 0
    found = audit_of(tmp_path / "run2")
    assert "'lens', says almost nothing" in found["verdict"]["headline"]
    assert found["cues"][0] == {"source": "named", "words": None, "properties": []}


@pytest.mark.usefixtures("colour_reader")
def test_words_name_the_cue_and_train_past_it(tmp_path, flags):
    root, run = tmp_path / "photos", tmp_path / "run"
    write_photos(root / "train", 240, 0.95)
    write_photos(root / "test", 80, 0.5, seed=1)
    (words := tmp_path / "words.txt").write_text("Ducks on a pond\n\nreeds, mud flats\n", "utf-16")
    assert ula("audit", root, f"--workdir={run}", f"--words={words}", *flags) == 0
    found = audit_of(run)
    assert found["verdict"]["kind"] == "shortcut"
    assert set(found["cues"][0]["words"][:2]) == {"water", "a desert"}
    assert "colour cast" in found["cues"][0]["properties"]
    ducks = found["words"]["sides"][0]["words"][0]
    assert (ducks["phrase"], {each["path"].split("/")[-1][:4] for each in ducks["examples"]}) == (
        "water",
        {"lake"},
    )
    assert "base64" not in (run / "audit.json").read_text()
    assert not re.search("proxy|cell|conviction", text_before_details(run), re.IGNORECASE)

    assert ula("train", root, f"--workdir={run}", "--ignore=water, A desert", *flags) == 0
    results = support.results(run)
    assert results["test"]["accuracy"] > results["baseline"]["test"]["accuracy"]
    assert results["selection"]["uses_bias_labels"] is False
    assert results["ignored"]["phrases"] == ["water", "a desert"]
    assert ula("train", root, f"--workdir={tmp_path / 'cast'}", "--ignore=Color cast", *flags) == 0
    assert support.results(tmp_path / "cast")["ignored"]["properties"] == ["colour cast"]
    assert (run / "report.html").read_text().partition('id="words"')[2].partition("</section>")[
        0
    ].count("<img") >= 8


@pytest.mark.usefixtures("colour_reader")
def test_embeddings_that_are_named_after_images_get_pictures(tmp_path):
    files = sorted(write_photos(tmp_path / "photos", 30, 0.9).rglob("*.png"))
    drawn, names = planted(count=60), [str(file.relative_to(tmp_path)) for file in files]
    files[0].unlink()
    data = write_npz(tmp_path / "data.npz", drawn.features, drawn.labels, names=names)
    assert ula("audit", data, f"--workdir={tmp_path / 'run'}", "--explain") == 0
    assert (tmp_path / "run" / "report.html").read_text().count("<img") > 20


def test_mistakes_come_before_the_work(tmp_path, flags, refusal, monkeypatch):
    root, run = write_photos(tmp_path / "photos", 6, 0.5), tmp_path / "run"
    (tmp_path / "model.pt").write_bytes(b"PK")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    for command, option, cure in [
        ("audit", "--explain", "ULA_SIGLIP_DIR"),
        ("audit", f"--field={tmp_path / 'absent'}", "does not exist"),
        ("audit", f"--predictions={tmp_path / 'model.pt'}", "--predictions=FILE.csv"),
        ("audit", f"--config.model.weights={tmp_path / 'model.pt'}", "--predictions=FILE.csv"),
        ("train", "--ignore=land, water", "ULA_SIGLIP_DIR"),
        ("train", "--ignore=brightnes", "Did you mean brightness"),
        ("train", "--ignore=label", "names no property"),
        ("train", "--ignore=size", "the same in all"),
    ]:
        assert cure in refusal(str(root), f"--workdir={run}", *flags, option, command=command)
        assert not run.exists()


def test_many_images_get_a_first_report_from_a_sample(tmp_path, flags, monkeypatch):
    root, run = write_photos(tmp_path / "photos", 40, 0.5), tmp_path / "run"
    monkeypatch.setattr(auditor, "SAMPLE_SIZE", 30)
    with monkeypatch.context() as patch:
        patch.setattr(auditor.RunFolder, "claim", None)
        with pytest.raises(TypeError):  # As if it were killed before it had claimed the folder.
            ula("audit", root, f"--workdir={run}", *flags)
    assert audit_of(run)["sample"] == {"count": 30, "of": 80}
    assert "a sample of 30 of the" in (run / "report.html").read_text()
    assert ula("audit", root, f"--workdir={run}", *flags) == 0
    assert audit_of(run)["sample"] is None
    assert "first look" not in (run / "report.html").read_text()
