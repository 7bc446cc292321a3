"""The grid from which the defaults of configs/ccifar10.py:small were chosen.

It never uses the test set. 5,000 of CIFAR-10's training images are set aside to stand in for it,
and its seed is none of those that the docs report. Stop it at any time; it continues.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

from experiments.common import RESULTS, machine, markdown_table, run_summary, save
from ula_jax import pipeline
from ula_jax.config import load_config
from ula_jax.config.settings import DataSettings
from ula_jax.data.cifar10 import read_cifar10
from ula_jax.data.colored import hold_out
from ula_jax.data.sources import data_root

SEED = 100
COLUMNS = {
    "method": "method",
    "backbone's rate": "finetune.learning_rate",
    "head's factor": "finetune.head_rate_factor",
}
GRID = [("ula", 5e-5, 100), ("erm", 5e-5, 100)]


def write_development_data(root: Path) -> None:
    """CIFAR-10's binary layout, with held-out training images where the test images would be."""
    folder = root / "cifar10"
    if (folder / "test_batch.bin").exists():
        return
    training_images, _ = read_cifar10(data_root(DataSettings()))
    rest, held_out = (
        np.column_stack([labels, images.transpose(0, 3, 1, 2).reshape(len(images), -1)])
        for images, labels in hold_out(training_images, 5000, np.random.default_rng(SEED))
    )
    folder.mkdir(parents=True, exist_ok=True)
    for number, records in enumerate(np.array_split(rest, 5), start=1):
        records.astype(np.uint8).tofile(folder / f"data_batch_{number}.bin")
    held_out.astype(np.uint8).tofile(folder / "test_batch.bin")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workdir", type=Path, default=Path("runs/tune_ccifar10"))
    parser.add_argument("--out", type=Path, default=RESULTS / "tune_ccifar10.jsonl")
    arguments = parser.parse_args()
    write_development_data(arguments.workdir / "data")

    rows: list[dict[str, Any]] = []
    table = []
    for trial in GRID:
        fields = {"seed": SEED} | dict(zip(COLUMNS.values(), trial, strict=True))
        config = load_config("ccifar10:small", fields | {"data.root": arguments.workdir / "data"})
        results = pipeline.run(config, arguments.workdir / "-".join(map(str, trial)))
        rows.append(fields | run_summary(results))
        table.append([*map(str, trial), f"{100 * rows[-1]['balanced']:.1f}"])
        print(rows[-1], flush=True)
    save(arguments.out, machine(), rows)
    print(markdown_table([*COLUMNS, "group-balanced, %"], table))


if __name__ == "__main__":
    main()
