"""The grid from which the defaults of configs/cmnist.py were chosen.

It never uses the test set. 5,000 of MNIST's training images are set aside to stand in for it,
and its seed is none of those that the docs report. Stop it at any time; it continues.
"""

import argparse
import struct
from pathlib import Path

import numpy as np

from experiments.common import RESULTS, machine, markdown_table, run_summary, save
from ula_jax import pipeline
from ula_jax.config import load_config, settings_from
from ula_jax.data.colored import hold_out
from ula_jax.data.sources import read_digits

SEED = 100
# (method, learning rate, weight decay, eta, tau)
GRID = [
    ("ula", 2e-3, 0.0, 1.0, 1.0),
    ("ula", 2e-3, 0.0, 1.5, 0.5),
    ("ula", 2e-3, 0.5, 1.5, 0.5),
    ("ula", 4e-3, 0.5, 1.5, 0.5),
    ("ula", 2e-3, 0.5, 1.5, 1.0),
    ("ula", 2e-3, 0.5, 2.0, 1.0),
    ("sla", 2e-3, 0.5, 1.0, 1.0),
    ("sla", 2e-3, 0.5, 1.5, 1.0),
    ("erm", 2e-3, 0.0, 0.0, 1.0),
    ("erm", 2e-3, 0.5, 0.0, 1.0),
    ("erm", 6e-3, 0.0, 0.0, 1.0),
]
FIELDS = (
    "method",
    "finetune.learning_rate",
    "finetune.weight_decay",
    "finetune.eta",
    "finetune.tau",
)


def write_development_data(root: Path) -> None:
    """MNIST's layout, with held-out training images where the test images would be."""
    training_digits, _ = read_digits(settings_from(load_config("cmnist")).data)
    splits = hold_out(training_digits, 5000, np.random.default_rng(SEED))
    (root / "mnist").mkdir(parents=True, exist_ok=True)
    for split, digits in zip(("train", "t10k"), splits, strict=True):
        for kind, array in digits._asdict().items():
            header = struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape)
            path = root / "mnist" / f"{split}-{kind}-idx{array.ndim}-ubyte"
            path.write_bytes(header + array.tobytes())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ratios", type=float, nargs="+", default=[0.005, 0.01, 0.05])
    parser.add_argument("--workdir", type=Path, default=Path("runs/tune_cmnist"))
    parser.add_argument("--out", type=Path, default=RESULTS / "tune_cmnist.jsonl")
    arguments = parser.parse_args()
    write_development_data(arguments.workdir / "data")

    rows = []
    for ratio in arguments.ratios:
        pretrained = None
        for trial in GRID:
            fields = {"seed": SEED, "data.conflict_ratio": ratio}
            fields |= dict(zip(FIELDS, trial, strict=True))
            data = {"data.root": arguments.workdir / "data", "data.verify_checksums": False}
            workdir = arguments.workdir / "-".join(map(str, (ratio, *trial)))
            results = pipeline.run(
                load_config("cmnist", fields | data),
                workdir,
                pretraining_from=None if trial[0] == "erm" else pretrained,
            )
            pretrained = pretrained or workdir
            rows.append(fields | run_summary(results))
            print(rows[-1], flush=True)

    save(arguments.out, machine(), rows)
    header = ["method", "rate", "decay", "η", "τ", *(f"{100 * r:g}%" for r in arguments.ratios)]
    table = [
        [*map(str, trial), *(f"{100 * row['balanced']:.1f}" for row in rows[index :: len(GRID)])]
        for index, trial in enumerate(GRID)
    ]
    print(markdown_table(header, table))


if __name__ == "__main__":
    main()
