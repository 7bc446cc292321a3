"""The grid from which the defaults of configs/cmnist.py were chosen.

It never uses the test set. 5,000 of MNIST's training images are set aside to stand in for it,
and its seed is none of those that the docs report. Stop it at any time; it continues.
"""

import argparse
import itertools
import struct
from pathlib import Path

import numpy as np

from experiments.common import RESULTS, machine, markdown_table, run_summary, save
from ula_jax import pipeline
from ula_jax.config import load_config, settings_from
from ula_jax.data.benchmarks.splits import hold_out
from ula_jax.data.sources import read_digits

SEED = 100
COLUMNS = {
    "method": "method",
    "smallest crop": "pretrain.augment.min_crop_area",
    "rate": "finetune.learning_rate",
    "decay": "finetune.weight_decay",
    "η": "finetune.eta",
    "τ": "finetune.tau",
}
# None marks a field that the method ignores.
GRID = [
    ("ula", 0.35, 4e-3, 0.5, 1.25, 0.5),
    ("ula", 0.35, 4e-3, 0.5, 1.0, 1.0),
    ("ula", 0.35, 4e-3, 0.5, 1.5, 0.5),
    ("ula", 0.35, 2e-3, 0.0, 1.25, 0.5),
    ("ula", 0.7, 4e-3, 0.5, 1.25, 0.5),
    ("sla", 0.35, 4e-3, 0.5, 1.25, None),
    ("sla", 0.35, 4e-3, 0.5, 1.0, None),
    ("erm", None, 4e-3, 0.5, None, None),
    ("erm", None, 2e-3, 0.0, None, None),
]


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
    parser.add_argument("--ratios", type=float, nargs="+", default=[0.005, 0.05])
    parser.add_argument("--workdir", type=Path, default=Path("runs/tune_cmnist"))
    parser.add_argument("--out", type=Path, default=RESULTS / "tune_cmnist.jsonl")
    arguments = parser.parse_args()
    write_development_data(arguments.workdir / "data")

    data = {"data.root": arguments.workdir / "data", "data.verify_checksums": False}
    rows = []
    for ratio, trial in itertools.product(arguments.ratios, GRID):
        fields = {"seed": SEED, "data.conflict_ratio": ratio}
        fields |= {
            f: value for f, value in zip(COLUMNS.values(), trial, strict=True) if value is not None
        }
        results = pipeline.run(
            load_config("cmnist", fields | data),
            arguments.workdir / "-".join(map(str, (ratio, *trial))),
            shared=arguments.workdir / "pretraining",
        )
        rows.append(fields | run_summary(results))
        print(rows[-1], flush=True)

    save(arguments.out, machine(), rows)
    table = [
        ["" if value is None else str(value) for value in trial]
        + [f"{100 * row['balanced']:.1f}" for row in rows[index :: len(GRID)]]
        for index, trial in enumerate(GRID)
    ]
    print(markdown_table([*COLUMNS, *(f"{100 * r:g}%" for r in arguments.ratios)], table))


if __name__ == "__main__":
    main()
