"""Times MoCo and fine-tuning at the paper's sizes, beside PyTorch and a plain matrix product.

Needs the `peers` extra. The contenders take turns, so that a busy spell slows them alike.
Times are warm, and leave out validation and checkpoints on both sides.
"""

import argparse
import itertools
import multiprocessing
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np

from experiments.common import RESULTS, machine, save, usable_cores
from ula_jax.config import Settings, load_config, settings_from
from ula_jax.data.sources import load_dataset
from ula_jax.data.types import Examples, TrainingData
from ula_jax.methods.classifier import classifier_stage
from ula_jax.models import MLP
from ula_jax.pretrain.moco import moco_stage
from ula_jax.training.epoch import EpochRunner
from ula_jax.training.mesh import replicate
from ula_jax.training.resident import to_device

_MATRIX_SIZE = 2048
_TRIAL_STEPS = {"moco": 8, "finetune": 80, "finetune_tensors": 80}
_peer_epoch: Callable[[], object]  # Lives in the peer's process.


def seconds(function: Callable[[], object]) -> float:
    began = time.perf_counter()
    function()
    return time.perf_counter() - began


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


def our_epoch(task: str, settings: Settings, examples: Examples) -> Callable[[], None]:
    data = to_device(TrainingData(examples, examples, 10))
    backbone = MLP(settings.model.width, settings.model.depth)
    if task == "moco":
        stage = moco_stage(backbone, data, settings.pretrain, seed=0)
    else:
        stage = classifier_stage("finetune", data, settings.finetune, 0, backbone=backbone)
    run_epoch, state, numbers = (
        EpochRunner(stage),
        replicate(stage.initial_state()),
        itertools.count(),
    )

    def epoch() -> None:
        nonlocal state
        state, _ = run_epoch(state, next(numbers))

    epoch()
    return epoch


def matrix_rate() -> float:
    """The float32 operations per second of a large product: the better of JAX and NumPy."""
    host = np.random.default_rng(0).standard_normal((_MATRIX_SIZE,) * 2, dtype=np.float32)
    device = jax.device_put(host)
    products = (lambda: (device @ device).block_until_ready(), lambda: host @ host)
    fastest = min(statistics.median(seconds(product) for _ in range(7)) for product in products)
    return 2 * _MATRIX_SIZE**3 / fastest


def _prepare_peer(task: str, settings: Settings, examples: Examples, cores: int) -> dict[str, Any]:
    """Tries each split of the cores into threads and loader workers, and keeps the fastest."""
    from experiments.torch_peer import epoch_function

    def trial(threads: int, workers: int) -> float:
        rows = slice(_TRIAL_STEPS[task] * 256)
        epoch = epoch_function(
            task, settings, examples.images[rows], examples.labels[rows], threads, workers
        )
        return min(seconds(epoch) for _ in range(2))

    counts = sorted({1, max(1, cores // 2), cores})
    threads, workers = min(itertools.product(counts, [0, *counts]), key=lambda pair: trial(*pair))
    global _peer_epoch
    _peer_epoch = epoch_function(task, settings, examples.images, examples.labels, threads, workers)
    _peer_epoch()
    return {"peer_threads": threads, "peer_workers": workers}


def _time_peer() -> float:
    return seconds(_peer_epoch)


def compare(task: str, settings: Settings, examples: Examples, rounds: int) -> dict[str, Any]:
    ours, steps = our_epoch(task, settings, examples), len(examples) // 256
    # A fresh process, since the loader's workers must not be forked from one that runs JAX.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as peer:
        row = peer.submit(_prepare_peer, task, settings, examples, usable_cores()).result()
        timings = [
            (matrix_rate(), seconds(ours), peer.submit(_time_peer).result()) for _ in range(rounds)
        ]
    rates, our_seconds, peer_seconds = np.array(timings).T
    figures = {
        "our_ms_per_step": 1e3 * our_seconds / steps,
        "peer_ms_per_step": 1e3 * peer_seconds / steps,
        "speedup": peer_seconds / our_seconds,
    }
    if task == "moco":
        figures["matrix_gflops"] = rates / 1e9
        figures["share_of_matrix_rate"] = steps * moco_step_flops(settings) / our_seconds / rates
    print(f"{task}, {rounds} rounds of {steps} steps, {row}")
    for name, values in figures.items():
        print(f"  {name}: {np.median(values):.2f} ({values.min():.2f} to {values.max():.2f})")
    rounded = {name: values.round(3).tolist() for name, values in figures.items()}
    return {"task": task, "steps": steps, **row, **rounded}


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
        rows.append(compare(task, settings, examples, arguments.rounds))
    save(arguments.out, machine("torch", "torchvision", "lightly"), rows)


if __name__ == "__main__":
    main()
