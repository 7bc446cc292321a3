"""From a report to other data or another model, by the commands that it gives."""

import csv
import json
import shlex
from pathlib import Path

import jax
import numpy as np
import onnxruntime
import pytest
from PIL import Image

import ula_jax
from tests import support
from tests.audit.photos import SIDE, audit_of, ula, write_photos
from tests.planted import planted
from ula_jax.data.own.rewriting import without_leaks


def paste(step):
    assert shlex.split(step["command"])[0] == "ula"
    assert ula(*shlex.split(step["command"])[1:]) == 0


def rows_of(path):
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file))


def test_every_command_of_a_report_runs(tmp_path, monkeypatch):
    (home := tmp_path / "it's $HOME; `x`").mkdir()
    drawn, run = planted(count=1000, wrong=0.04), home / "run"
    np.savez(home / "data.npz", features=drawn.features, y2=drawn.labels, place=drawn.cue)
    monkeypatch.chdir(home)
    flags = "--column", "label=y2", "bias=place", "--config.seed=3"
    assert ula("audit", "data.npz", "--workdir=run", *flags) == 0
    monkeypatch.chdir(tmp_path)
    paste(audit_of(run)["steps"][0])
    found = audit_of(run)
    suspects = found["suspect_labels"]["examples"]
    lines = [f"{each['path']};Relabel;{each['likelier']}" for each in suspects]
    Path("decisions.csv").write_text("\n".join(["Path;Action;Label", *lines]), "utf-16")
    commands = [step for step in found["steps"] + found["review"] if step["command"]]
    assert len(commands) == 4
    for step in commands:
        paste(step)
    assert (run / "export" / "model.jax").exists()
    assert support.results(home / "run-plain")["search"]["head"]["kind"] == "plain"
    cleaned = support.results(home / "run-clean")
    assert (cleaned["seed"], cleaned["bias_values"]) == (3, ["0", "1"])
    assert cleaned["wrong_labels"]["suspects"] < len(suspects) / 4


@pytest.fixture(scope="module")
def marked(tmp_path_factory, flags):
    """The audit of photographs in which every wren has a white corner."""
    home = tmp_path_factory.mktemp("marked")
    for file in sorted(write_photos(home / "photos", 60, 0.5).glob("wren/*")):
        pixels = np.array(Image.open(file))
        pixels[..., 1] -= 7  # Or the centre would tell the class as well as the mark does.
        pixels[:3, -3:] = 255
        Image.fromarray(pixels).save(file)
    assert ula("audit", home / "photos", f"--workdir={home / 'run'}", *flags) == 0
    return home


def test_a_mark_is_located_and_masked_in_every_form(marked):
    found = audit_of(marked / "run")
    (left, top, right, bottom), *others = (c["region"] for c in found["cues"] if "region" in c)
    assert (found["verdict"]["reason"], others, top, right) == ("region", [], 0, 1)
    assert (0.65 < left <= 13 / SIDE, 3 / SIDE <= bottom < 0.35) == (True, True)
    paste(found["steps"][0])
    run = marked / "run-masked"
    assert "region" not in [cue["source"] for cue in audit_of(run)["cues"]]

    images = np.array([Image.open(marked / "photos/duck/lake0.png")] * 2)
    images[1, :3, -3:] = 255
    logits = ula_jax.load(run).logits(images)
    np.testing.assert_allclose(logits[0], logits[1], atol=1e-4)
    assert ula("export", run) == 0
    session = onnxruntime.InferenceSession(run / "export/model.onnx")
    exported = jax.export.deserialize(bytearray((run / "export/model.jax").read_bytes()))
    for theirs in (session.run(None, {"images": images})[0], exported.call(images)):
        np.testing.assert_allclose(theirs, logits, atol=0.02)

    files = sorted(marked.glob("photos/*/lake*.png"))[:1] * 2
    assert ula("predict", run, *files, f"--maps={marked / 'maps'}") == 0
    assert sorted(each.name for each in (marked / "maps").iterdir()) == [
        "lake0.1.map.png",
        "lake0.2.map.png",
    ]


@pytest.mark.parametrize("mask", ["0,0,20,20", "0.5,0,0.2,1", "0,0,1", "0,0,1,1", "corner"])
def test_a_mask_that_is_no_region_is_refused(marked, refusal, mask):
    assert "--mask" in refusal(str(marked / "photos"), f"--mask={mask}", f"--workdir={marked}/no")


def test_clean_applies_decisions_and_leaves_no_leak(tmp_path, flags, refusal):
    root, run, out = (
        write_photos(tmp_path / "photos", 20, 0.5),
        tmp_path / "run",
        tmp_path / "new.csv",
    )
    (root / "duck/copy.png").write_bytes((root / "duck/lake0.png").read_bytes())
    names = sorted(file.relative_to(root).as_posix() for file in root.rglob("*.png"))
    labels = ["+ve" if "wren" in name else "-ve" for name in names]
    splits = ["test" if "copy" in name or "1" in name else "train" for name in names]
    lines = [f"{names[at]},{labels[at]},{splits[at]},s{at}" for at in range(len(names))]
    (table := root / "labels.csv").write_text("\n".join(["path,label,split,note", *lines]))
    assert ula("audit", table, f"--workdir={run}", *flags) == 0
    assert audit_of(run)["test"]["copies"] == 1
    before, decisions = support.snapshot(root), tmp_path / "decisions.csv"
    decisions.write_text("path,action,label\nduck/lake2.png,relabel,'+ve\nwren/sand3.png,drop,\n")
    assert ula("clean", run, f"--decisions={decisions}", f"--out={out}") == 0
    rows = {row["path"].removeprefix("photos/"): row for row in rows_of(out)}
    assert set(names) - set(rows) == {"wren/sand3.png"}
    assert [rows["duck/lake2.png"][key] for key in ("label", "note")] == ["'+ve", "s3"]
    copy, original = (
        [rows[f"duck/{n}.png"][k] for k in ("split", "group")] for n in ("copy", "lake0")
    )
    assert copy == original
    assert ula("train", out, f"--workdir={run}2", *flags) == 0
    assert support.results(Path(f"{run}2"))["classes"] == ["+ve", "-ve"]

    assert "would overwrite" in refusal(str(run), f"--out={table}", command="clean")
    for line, cause in [
        ("x.png,drop,", "not in"),
        (f"{names[0]},fix,", "keep, relabel"),
        (f"{names[0]},relabel,eel", "none of the classes"),
    ]:
        decisions.write_text(f"path,action,label\n{line}\n")
        assert cause in refusal(
            str(run), f"--decisions={decisions}", f"--out={out}", command="clean"
        )
    assert support.snapshot(root) == before


def test_parted_groups_are_shared_out_by_the_sizes_of_the_splits():
    groups = np.arange(500) // 5
    splits = without_leaks(2 * (np.arange(500) % 5 == 0), groups)
    assert len(set(zip(groups, splits, strict=True))) == 100
    assert np.bincount(splits).tolist() == [400, 0, 100]


def test_embeddings_give_the_finding_of_their_images(tmp_path, flags):
    root, file = write_photos(tmp_path / "photos", 240, 0.95), tmp_path / "rows.npz"
    assert ula("embed", root, f"--out={file}", *flags) == 0
    assert ula("train", root, f"--workdir={tmp_path / 'one'}", *flags) == 0
    assert ula("train", file, f"--workdir={tmp_path / 'other'}") == 0
    one, other = (support.results(tmp_path / name) for name in ("one", "other"))
    assert one["verdict"]["kind"] == other["verdict"]["kind"] == "shortcut"
    assert one["search"]["proxy"] == pytest.approx(other["search"]["proxy"], rel=1e-3)
    assert one["held_out"] == other["held_out"]
    assert json.loads((tmp_path / "other/pictures.json").read_text())["pictures"]
