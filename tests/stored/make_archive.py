"""Makes the archive of stored runs for a release's format. An archive is never made again.

    python -m tests.stored.make_archive tests/stored/format_N.tar.xz

It holds the data, the runs, and `expected.json`: each run's command, and what it ended with.
"""

import contextlib
import csv
import json
import sys
import tarfile
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
from PIL import Image

import ula_jax
from tests import support
from tests.layouts.weights import write_weights
from ula_jax.cli import main
from ula_jax.models.resnet import resnet18
from ula_jax.training.progress import Progress

PHOTOS = ["photos/data.csv", "--config.model.width=2", "--config.model.weights=tiny.safetensors"]
PHOTOS += ["--config.data.image_size=16"]
TUNED = [*PHOTOS, "--config.finetune.freeze_backbone=false", "--config.finetune.epochs=2"]
SMALL = {"model.width": 4, "pretrain.epochs": 1, "finetune.epochs": 2}


def digits(**fields):
    arguments = support.tiny_arguments("digits", "", SMALL | fields)
    return [argument for argument in arguments if not argument.startswith("--workdir")]


RUNS = {
    "photographs": ["train", *PHOTOS],
    "embeddings": ["train", "rows.npz"],
    "plus_fine_tuned": ["train", *TUNED],
    "plus_clustered": ["train", *digits(method="ula_plus")],
    "ula_frozen": ["train", *PHOTOS, "--config.method=ula", "--config.pretrain.method=supervised"],
    "dfa": ["train", *digits(method="dfa"), "--config.baseline.enabled=true"],
}
ASKED = ["--field=field.npz", "--predictions=mine.csv"]
RUNS["ula_frozen"] += ["--config.pretrain.epochs=1"]
KILLED = ("embeddings", "plus_fine_tuned", "plus_clustered")
SWEEP = ["sweep", *digits(method="lc", **{"model.width": 1, "finetune.epochs": 1})]


def write_data():
    rng = np.random.default_rng(0)
    is_test = np.arange(700) >= 600
    labels = rng.integers(2, size=700)
    bias = labels ^ (rng.random(700) >= np.where(is_test, 0.5, 0.9))
    split = np.where(is_test, "test", "train")
    features = rng.normal(size=(700, 6)).astype(np.float32)
    features[:, :2] += np.c_[2 * labels, 9 * bias]
    np.savez("rows.npz", features=features, labels=labels, split=split, bias=bias)

    names = [f"f{row}" for row in range(100)]
    np.savez("field.npz", features=features[600:] + 0.1, labels=labels[600:], names=names)
    guesses = "".join(f"{name},{guess}\n" for name, guess in zip(names, bias[600:], strict=True))
    Path("mine.csv").write_text("path,prediction\n" + guesses)

    Path("photos").mkdir()
    colours = np.c_[110 + 10 * features[:, 0], 40 + 170 * bias, 128 + 3 * features[:, 2]]
    with Path("photos/data.csv").open("w", newline="") as file:
        (writer := csv.writer(file)).writerow(["path", "label", "split", "bias"])
        for row, colour in enumerate(colours.astype(np.uint8)):
            pixels = colour + rng.integers(2, size=(2, 2, 3), dtype=np.uint8)
            Image.fromarray(pixels).save(f"photos/{row}.bmp")
            writer.writerow([f"{row}.bmp", ("cat", "dog")[labels[row]], split[row], bias[row]])
    write_weights(Path("tiny.safetensors"), resnet18(2, "imagenet"))


def inputs_for(model):
    rng = np.random.default_rng(0)
    if len(model.input_shape) == 1:
        return rng.normal(size=(4, *model.input_shape))
    return rng.integers(256, size=(4, *model.input_shape), dtype=np.uint8)


def finished(name, command):
    assert main([*command, f"--workdir=runs/{name}"]) == 0
    model, erm = ula_jax.load(f"runs/{name}"), None
    if "baseline" in model.results:
        erm = ula_jax.load(f"runs/{name}", baseline=True).logits(inputs_for(model)).tolist()
    return {"command": command, "logits": model.logits(inputs_for(model)).tolist(), "erm": erm}


def kill_midway(name):
    def stop(_, record):
        if record["stage"] == "finetune":
            raise KeyboardInterrupt

    with (
        mock.patch.object(Progress, "end_epoch", stop),
        mock.patch("ula_jax.model.save", side_effect=KeyboardInterrupt),  # A head has no epochs.
        contextlib.suppress(KeyboardInterrupt),
    ):
        main([*RUNS[name], f"--workdir=killed/{name}"])


def make(archive):
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        write_data()
        support.write_mnist(Path("digits"))
        expected = {name: finished(name, command) for name, command in RUNS.items()}
        for name in KILLED:
            kill_midway(name)
        assert main(["audit", *PHOTOS, "--workdir=audit"]) == 0
        assert main(["audit", "rows.npz", *ASKED, "--workdir=asked"]) == 0
        assert main(["train", *PHOTOS, "--ignore=brightness", "--workdir=ignoring"]) == 0
        assert main(["evaluate", "ignoring", "photos/data.csv", "--out=scores.json"]) == 0
        assert main(["export", "ignoring"]) == 0
        assert main(["predict", "runs/embeddings", "field.npz", "--out=predicted.csv"]) == 0
        assert main([*SWEEP, "--trials=2", "--workdir=sweep"]) == 0
        assert main(["train", "rows.npz", "--config.seed=1"]) == 0  # In the default folder.
        Path("expected.json").write_text(json.dumps({"runs": expected, "sweep": SWEEP}))
        with tarfile.open(archive, "w:xz") as tar:
            for path in sorted(set(Path().iterdir()) - {Path("digits")}):  # The tests make those.
                tar.add(path)


if __name__ == "__main__":
    make(Path(sys.argv[1]).absolute())
