"""The trials from which the defaults of configs/ccifar10.py:small were chosen.

It never uses the test set. 5,000 of CIFAR-10's training images are set aside to stand in for it,
and its seed is none of those that the docs report. Stop it at any time; it continues.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

from experiments.common import RESULTS, machine, run_summary, save
from ula_jax import pipeline
from ula_jax.config import load_config
from ula_jax.config.settings import DataSettings
from ula_jax.data.benchmarks.cifar10 import read_cifar10
from ula_jax.data.benchmarks.splits import hold_out
from ula_jax.data.sources import data_root

SEED = 100
SHARED = {"seed": SEED, "data.train_size": 10_000, "data.validation_size": 1000}
WHOLE_BACKBONE = {
    "probe.learning_rate": 1e-3,
    "finetune.freeze_backbone": False,
    "finetune.freeze_statistics": True,
    "finetune.head_rate_factor": 300,
    "finetune.epochs": 2,
    "finetune.tau": 0.25,
    "finetune.augment.flip_probability": 0.5,
}
# The method, the rate, the decay, and other changes to the config.
TRIALS: list[tuple[str, float, float, dict[str, Any]]] = [
    ("ula", 3e-3, 0.3, {}),
    ("erm", 3e-3, 0.3, {}),
    ("erm", 1e-2, 0.0, {}),
    ("erm", 3e-2, 0.0, {}),
    ("ula", 1.5e-5, 0.0, WHOLE_BACKBONE),
    ("ula", 5e-5, 0.0, WHOLE_BACKBONE | {"finetune.eta": 0.7}),
    ("erm", 5e-5, 0.0, WHOLE_BACKBONE),
]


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
    root = arguments.workdir / "data"
    write_development_data(root)

    rows = []
    for method, rate, decay, changes in TRIALS:
        trial = {"method": method, "finetune.learning_rate": rate, "finetune.weight_decay": decay}
        fields = SHARED | {"baseline.learning_rate": rate, "data.root": root}
        config = load_config("ccifar10:small", trial | changes | fields)
        results = pipeline.run(config, arguments.workdir / f"{method}-{rate}")
        rows.append(trial | changes | run_summary(results))
        print(rows[-1], flush=True)
    save(arguments.out, machine() | SHARED, rows)


if __name__ == "__main__":
    main()
