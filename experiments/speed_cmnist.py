"""Times the MLP's MoCo and fine-tuning at the paper's sizes. Needs the `peers` extra."""

import argparse
import itertools
from pathlib import Path

from experiments.common import RESULTS, machine, save
from experiments.speed import compare
from ula_jax.config import Settings, load_config, settings_from
from ula_jax.data.sources import load_dataset
from ula_jax.data.types import Examples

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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=_TRIAL_STEPS, default=list(_TRIAL_STEPS))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--moco-steps", type=int, default=43, help="a round; an epoch has 214")
    parser.add_argument("--out", type=Path, default=RESULTS / "speed_cmnist.jsonl")
    arguments = parser.parse_args()

    settings = settings_from(load_config("cmnist:paper"))
    train = load_dataset(settings.data, seed=0).training.train
    rows = []
    for task in arguments.tasks:
        part = slice(arguments.moco_steps * 256 if task == "moco" else None)
        examples = Examples(train.images[part], train.labels[part])
        flops = moco_step_flops(settings) if task == "moco" else None
        rows.append(compare(task, settings, examples, arguments.rounds, _TRIAL_STEPS[task], flops))
    save(arguments.out, machine("torch", "torchvision", "lightly"), rows)


if __name__ == "__main__":
    main()
