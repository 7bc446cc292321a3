"""Times the MLP's MoCo and fine-tuning at the paper's sizes. Needs the `peers` extra."""

import argparse
import itertools
from pathlib import Path

from experiments.common import machine, save
from experiments.speed import batch_size, compare, on_accelerator, results_file
from ula_jax.config import Settings, load_config, settings_from
from ula_jax.data.sources import load_dataset
from ula_jax.data.types import Examples
from ula_jax.training.hardware import keep_freed_memory

_TRIAL_STEPS = {"moco": 8, "finetune": 80, "finetune_tensors": 80}


def moco_step_flops(settings: Settings) -> int:
    """The networks' and the queues' matrix products. Augmentation earns no credit."""
    recipe, model = settings.pretrain, settings.model
    widths = [3 * 28 * 28, *[model.width] * model.depth]
    widths += [recipe.projector_width, recipe.embedding_size]
    layers = [inputs * outputs for inputs, outputs in itertools.pairwise(widths)]
    # Two encoders forward, the weights' gradients, and the inputs' but for the first layer's.
    networks = 3 * sum(layers) + sum(layers[1:])
    queue = 2 * recipe.queue_size * recipe.embedding_size
    return 2 * 2 * recipe.batch_size * (networks + queue)


def first_examples(task: str, settings: Settings, steps: int | None) -> Examples:
    """Enough for `steps`, or the whole training set."""
    train = load_dataset(settings.data, seed=0).training.train
    part = slice(steps and steps * batch_size(task, settings))
    return Examples(train.images[part], train.labels[part])


def main() -> None:
    keep_freed_memory()  # As the commands do.
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=_TRIAL_STEPS, default=list(_TRIAL_STEPS))
    parser.add_argument("--rounds", type=int, default=5)
    steps = 214 if on_accelerator() else 43  # Many loader workers need a long round to get going.
    parser.add_argument("--moco-steps", type=int, default=steps, help="a round; an epoch has 214")
    parser.add_argument("--out", type=Path, default=results_file("speed_cmnist"))
    arguments = parser.parse_args()

    settings = settings_from(load_config("cmnist:paper"))
    rows = []
    for task in arguments.tasks:
        examples = first_examples(task, settings, arguments.moco_steps if task == "moco" else None)
        flops = moco_step_flops(settings) if task == "moco" else None
        rows.append(compare(task, settings, examples, arguments.rounds, _TRIAL_STEPS[task], flops))
    save(arguments.out, machine("torch", "torchvision", "lightly"), rows)


if __name__ == "__main__":
    main()
