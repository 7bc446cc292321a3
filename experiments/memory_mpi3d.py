"""Time and peak memory of drawing sMPI3D, at the paper's sizes, from an archive of the real shape.

    python -m experiments.memory_mpi3d

It then runs the whole of `ula train --config=smpi3d` for one epoch of each stage: on all the
images with a narrow network, and with the paper's network on 256 images.

The images are made up and compress very well, so the real archive takes longer to read. It needs
40 minutes, 3.2 GB in the temporary folder, and Linux, for the peak memory.
"""

import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from experiments import cold_run, common
from experiments.made_up import MPI3D_SHAPE, write_mpi3d
from ula_jax.config.settings import DataSettings
from ula_jax.data.benchmarks.mpi3d import read_smpi3d

_ONE_EPOCH = {f"{stage}.epochs": 1 for stage in ("pretrain", "probe", "finetune")}
_FEW = {f"data.{split}_size": 256 for split in ("train", "validation", "test")}
_RUNS: dict[str, dict[str, int]] = {
    "all the images": {
        "model.width": 2,
        "pretrain.queue_size": 1024,
        "pretrain.projector_width": 256,
    },
    "the paper's network": _FEW,
    "the paper's network, half its batch": _FEW | {"pretrain.batch_size": 128},
}


def measure(root: Path) -> dict[str, Any]:
    """Loads the splits, then reads each image once, in random order, and checks its group."""
    os.environ["ULA_CACHE_DIR"] = os.fspath(root / "cache")
    before, start = common.peak_mib(), time.perf_counter()
    data = read_smpi3d(root, DataSettings(name="smpi3d", validation_size=18_000), seed=0)
    loaded = time.perf_counter()
    splits = [
        (data.training.train, data.bias_labels.train),
        (data.training.validation, data.bias_labels.validation),
        (data.test.examples, data.test.bias),
    ]
    wrong = 0
    for examples, colors in splits:
        order = np.random.default_rng(0).permutation(len(examples))
        for rows in np.array_split(order, len(order) // 256):
            groups = 6 * colors[rows] + examples.labels[rows]
            wrong += int((examples.images[rows][:, -1, -1, -1] != groups).sum())
    return {
        "sizes": [len(examples) for examples, _ in splits],
        "load_seconds": round(loaded - start, 1),
        "read_all_seconds": round(time.perf_counter() - loaded, 1),
        "wrong_images": wrong,
        "imports_mib": before,
        "peak_mib": common.peak_mib(),
    }


def main() -> None:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        write_mpi3d(root)
        for cache in ("empty", "filled"):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                rows.append({"cache": cache, **pool.submit(measure, root).result()})
            print(rows[-1])
        os.environ["ULA_CACHE_DIR"] = os.fspath(root / "cache")
        for name, fields in _RUNS.items():
            flags = [
                f"--config.{k}={v}" for k, v in (fields | _ONE_EPOCH | {"data.root": root}).items()
            ]
            rows.append({"run": name, **cold_run.measure("smpi3d", *flags)})
            print(rows[-1])
    header = {**common.machine("numpy"), "archive_shape": MPI3D_SHAPE}
    common.save(common.RESULTS / "memory_mpi3d.jsonl", header, rows)


if __name__ == "__main__":
    main()
