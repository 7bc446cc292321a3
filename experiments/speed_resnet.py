"""Times the ResNets' training steps beside PyTorch's. Needs the `peers` extra.

The images are random, since their content does not affect the time. Cases that are not asked for
keep their recorded results.
"""

import argparse
from pathlib import Path

import numpy as np

from experiments.common import machine, peak_mib, recorded, save
from experiments.speed import batch_size, compare, on_accelerator, results_file
from ula_jax.config import load_config, settings_from
from ula_jax.data.types import Examples
from ula_jax.training.hardware import keep_freed_memory

_ON_PHOTOS = {
    "model.stem": "imagenet",
    "finetune.batch_size": 32,
    "finetune.augment.min_crop_area": 0.7,
}
# The task, the side of the images, and the changes to `ccifar10`.
CASES = {
    "resnet18_photos": ("finetune", 224, _ON_PHOTOS),
    "resnet50_photos": ("finetune", 224, _ON_PHOTOS | {"model.backbone": "resnet50"}),
    "resnet18_cifar": ("finetune", 32, {}),
    "resnet18_moco": ("moco", 32, {}),
}


def random_examples(count: int, side: int = 32) -> Examples:
    rng = np.random.default_rng(0)
    images = rng.integers(256, size=(count, side, side, 3), dtype=np.uint8)
    return Examples(images, rng.integers(10, size=count, dtype=np.int32))


def main() -> None:
    keep_freed_memory()  # As the commands do.
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--rounds", type=int, default=4)
    steps = 175 if on_accelerator() else 1  # Many loader workers need a long round to get going.
    parser.add_argument("--steps", type=int, default=steps, help="in a round")
    parser.add_argument("--out", type=Path, default=results_file("speed_resnet"))
    given = parser.parse_args()
    for case in given.cases:
        task, side, changes = CASES[case]
        settings = settings_from(load_config("ccifar10", changes))
        examples = random_examples(batch_size(task, settings) * given.steps, side)
        row = {"case": case, **compare(task, settings, examples, given.rounds, trial_steps=0)}
        row["our_peak_mib_so_far"] = peak_mib()
        others = [each for each in recorded(given.out) if each.get("case", case) != case]
        save(given.out, machine("torch", "torchvision", "timm", "lightly"), [*others, row])


if __name__ == "__main__":
    main()
