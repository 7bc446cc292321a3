"""Small data, a small config, and ways to look into a run."""

import dataclasses
import gzip
import json
import os
import struct
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import orbax.checkpoint as ocp

from ula_jax.config import load_config
from ula_jax.data.types import BiasLabels, EvaluationData, Examples

REPOSITORY = Path(__file__).parents[1]

# No split is a multiple of the batch size, and the queue is not either.
TINY = {
    "data.verify_checksums": False,
    "data.validation_size": 101,
    "data.conflict_ratio": 0.1,
    "model.width": 16,
    "pretrain.epochs": 3,
    "pretrain.batch_size": 32,
    "pretrain.queue_size": 80,
    "pretrain.projector_width": 16,
    "pretrain.embedding_size": 8,
    "pretrain.keep_every": 2,
    "probe.epochs": 2,
    "probe.learning_rate": 0.05,
    "finetune.epochs": 5,
    "finetune.batch_size": 32,
    "finetune.learning_rate": 0.01,
}


def tiny_config(root, changes=None):
    return load_config("cmnist", TINY | {"data.root": root} | (changes or {}))


def tiny_arguments(root, workdir, changes=None):
    fields = TINY | {"data.root": root} | (changes or {})
    overrides = [f"--config.{name}={value}" for name, value in fields.items()]
    return ["--config=cmnist", f"--workdir={workdir}", *overrides]


def idx_bytes(array):
    header = struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape)
    return header + array.astype(np.uint8).tobytes()


def mnist_files(seed=0):
    """Unpacked contents by name. Each class is a noisy pattern of its own."""
    rng = np.random.default_rng(seed)
    patterns = np.kron(rng.random((10, 7, 7)) < 0.3, np.ones((4, 4)))
    files = {}
    for split, count in (("train", 600), ("t10k", 203)):
        labels = rng.permutation(count) % 10
        images = 255 * patterns[labels] * rng.random((count, 28, 28))
        files[f"{split}-images-idx3-ubyte"] = idx_bytes(images)
        files[f"{split}-labels-idx1-ubyte"] = idx_bytes(labels)
    return files


def write_mnist(root, seed=0):
    (root / "mnist").mkdir(parents=True, exist_ok=True)
    for name, content in mnist_files(seed).items():
        (root / "mnist" / f"{name}.gz").write_bytes(gzip.compress(content))
    return root


def python(*arguments, env=None, check=True, cwd=REPOSITORY):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=os.environ | (env or {}),
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=1200,
    )
    assert not check or done.returncode == 0, done.stderr
    return done


def cpu_devices(count):
    """The environment of a process that sees `count` devices."""
    return {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(count)}


def results(workdir):
    return json.loads((workdir / "results.json").read_text())


def metrics(workdir, stage=None):
    """The log, less the timings."""
    records = [json.loads(line) for line in (workdir / "metrics.jsonl").read_text().splitlines()]
    return [
        {name: value for name, value in record.items() if name != "seconds"}
        for record in records
        if stage in (None, record["stage"])
    ]


def saved_state(workdir, stage, epoch):
    """A checkpoint as any user of Orbax can read it."""
    return ocp.StandardCheckpointer().restore(
        workdir / "checkpoints" / stage / str(epoch) / "state"
    )


def saved_states(workdir):
    return {
        f"{path.parent.name}/{path.name}": saved_state(workdir, path.parent.name, path.name)
        for path in workdir.glob("checkpoints/*/*")
    }


def assert_same_training(first, second):
    """Bit for bit: every checkpoint, every logged figure, and the selection."""
    jax.tree.map(np.testing.assert_array_equal, saved_states(first), saved_states(second))
    assert metrics(first) == metrics(second)
    assert results(first)["selection"] == results(second)["selection"]


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def logits(backbone, head, images):
    hidden = images.reshape(len(images), -1) / 255
    for _, layer in sorted(backbone.items()):
        hidden = np.maximum(hidden @ np.float64(layer["kernel"]) + np.float64(layer["bias"]), 0)
    return hidden @ np.float64(head["kernel"]) + np.float64(head["bias"])


def proxy_logits(workdir, examples):
    backbone = saved_state(workdir, "pretrain", 3)["params"]["backbone"]
    return logits(backbone, saved_state(workdir, "probe", 2)["params"]["head"], examples.images)


def selected_predictions(workdir, examples):
    epoch = results(workdir)["selection"]["epoch"]
    params = saved_state(workdir, "finetune", epoch)["params"]
    return logits(params["backbone"], params["head"], examples.images).argmax(axis=1)


def scrambled(dataset):
    rng = np.random.default_rng(0)
    bias = dataset.bias_labels
    noise = Examples(rng.integers(256, size=(50, 28, 28, 3), dtype=np.uint8), np.arange(50) % 10)
    return dataclasses.replace(
        dataset,
        bias_labels=BiasLabels(rng.permutation(bias.train), rng.permutation(bias.validation), 10),
        test=EvaluationData(noise, rng.integers(10, size=50), 10),
    )


# A value on the command line would take these two out of the search.
SHORT_SWEEP = {
    "finetune.epochs": 2,
    "search.finetune.learning_rate": "log 0.001 to 0.1",
    "search.probe.epochs": "1 to 4",
}


def sweep_arguments(root, workdir, changes=None):
    return ["sweep", *tiny_arguments(root, workdir, SHORT_SWEEP | (changes or {}))]


def ranking(workdir):
    """A sweep's trials, less the timings."""
    trials = json.loads((workdir / "sweep.json").read_text())["trials"]
    return [{name: value for name, value in t.items() if name != "seconds"} for t in trials]
