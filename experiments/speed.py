"""Times our epochs beside PyTorch's and a plain matrix product.

The contenders take turns, so that a busy spell slows them alike. Times are warm, and leave out
validation and checkpoints on both sides. With a GPU, both sides use it, in bfloat16.
"""

import contextlib
import itertools
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from experiments.common import RESULTS, usable_cores
from ula_jax.config import Settings
from ula_jax.data.types import Examples, TrainingData
from ula_jax.methods.classifier import classifier_stage
from ula_jax.models.backbones import computing_in, load_backbone
from ula_jax.pretrain.moco import moco_stage
from ula_jax.training.epoch import EpochRunner
from ula_jax.training.hardware import resolve_precision
from ula_jax.training.mesh import replicate
from ula_jax.training.resident import to_device

# Or JAX would take three quarters of the card that it shares with PyTorch.
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

_MATRIX_SIZE = 2048
_peer_epoch: Callable[..., object]  # Lives in the peer's process.


def on_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def results_file(name: str) -> Path:
    return RESULTS / f"{name}{'_gpu' * on_accelerator()}.jsonl"


def batch_size(task: str, settings: Settings) -> int:
    return (settings.pretrain if task == "moco" else settings.finetune).batch_size


def seconds(function: Callable[[], object]) -> float:
    began = time.perf_counter()
    function()
    return time.perf_counter() - began


def our_epoch(task: str, settings: Settings, examples: Examples) -> Callable[[], None]:
    data = to_device(TrainingData(examples, examples, 10))
    backbone = computing_in(
        load_backbone(settings.model).network, resolve_precision(settings.precision)
    )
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
        jax.block_until_ready(state)

    epoch()
    return epoch


def matrix_rate() -> float:
    """The float32 operations per second of a large product: the better of JAX and NumPy."""
    host = np.random.default_rng(0).standard_normal((_MATRIX_SIZE,) * 2, dtype=np.float32)
    device = jax.device_put(host)
    products = (lambda: (device @ device).block_until_ready(), lambda: host @ host)
    fastest = min(statistics.median(seconds(product) for _ in range(7)) for product in products)
    return 2 * _MATRIX_SIZE**3 / fastest


def bfloat16_matrix_rate() -> float:
    """The same on the device, with products queued so that it never waits for the host."""
    size, count = (8192, 20) if on_accelerator() else (256, 2)
    matrix = jax.random.normal(jax.random.key(0), (size, size), jnp.bfloat16)

    def products() -> None:
        jax.block_until_ready([matrix @ matrix for _ in range(count)])

    return 2 * count * size**3 / statistics.median(seconds(products) for _ in range(7))


def _prepare_peer(
    task: str, settings: Settings, examples: Examples, trial_steps: int, device: str | None
) -> dict[str, Any]:
    """Keeps the fastest split of the cores into threads and loader workers.

    With no `trial_steps`, for a network that dwarfs its loader, every core gets a thread.
    With a `device` to compute on, all cores but one load.
    """
    from experiments.torch_peer import epoch_function

    def first(steps: int | None, threads: int, workers: int) -> Callable[[], None]:
        rows = slice(steps and steps * batch_size(task, settings))
        images, labels = examples.images[rows], examples.labels[rows]
        return epoch_function(task, settings, images, labels, threads, workers, device)

    def trial(split: tuple[int, int]) -> float:
        epoch = first(trial_steps, *split)
        return min(seconds(epoch) for _ in range(2))

    cores = usable_cores()
    counts = sorted({1, max(1, cores // 2), cores})
    splits = itertools.product(counts, [0, *counts])
    if device:
        threads, workers = 1, cores - 1
    else:
        threads, workers = min(splits, key=trial) if trial_steps else (cores, 1)
    global _peer_epoch
    _peer_epoch = first(None, threads, workers)
    _peer_epoch()
    return {"peer_threads": threads, "peer_workers": workers}


def _time_peer(loads: bool = True) -> float:
    return seconds(lambda: _peer_epoch(loads))


@contextlib.contextmanager
def peer_epoch(
    task: str, settings: Settings, examples: Examples, trial_steps: int, device: str | None
) -> Iterator[tuple[dict[str, Any], Callable[..., float]]]:
    """The peer's settings, and a function that times one of its epochs."""
    # Without the methods' sections, whose class is made at run time and cannot be sent.
    settings = Settings(**{name: getattr(settings, name) for name in Settings.__dataclass_fields__})
    # A fresh process, since the loader's workers must not be forked from one that runs JAX.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as peer:
        row = peer.submit(_prepare_peer, task, settings, examples, trial_steps, device).result()
        yield row, lambda loads=True: peer.submit(_time_peer, loads).result()


def compare(
    task: str,
    settings: Settings,
    examples: Examples,
    rounds: int,
    trial_steps: int,
    step_flops: int | None = None,
) -> dict[str, Any]:
    """A round is an epoch of `examples`. `trial_steps` sizes the trials that tune the peer."""
    ours, steps = our_epoch(task, settings, examples), len(examples) // batch_size(task, settings)
    device, rate, unloaded = None, matrix_rate, []
    if resolve_precision(settings.precision) == "bfloat16":
        device, rate = "cuda" if on_accelerator() else "cpu", bfloat16_matrix_rate
    with peer_epoch(task, settings, examples, trial_steps, device) as (row, peer):
        timings = [(rate(), seconds(ours), peer()) for _ in range(rounds)]
        if device:  # A GPU can outrun the loader, which would hide how the steps compare.
            unloaded = [peer(False) for _ in range(rounds)]
    rates, our_seconds, peer_seconds = np.array(timings).T
    figures = {
        "our_ms_per_step": 1e3 * our_seconds / steps,
        "peer_ms_per_step": 1e3 * peer_seconds / steps,
        "speedup": peer_seconds / our_seconds,
    }
    if unloaded:
        figures["peer_ms_per_step_without_loader"] = 1e3 * np.array(unloaded) / steps
        figures["speedup_without_loader"] = np.array(unloaded) / our_seconds
    if step_flops:
        figures["matrix_gflops"] = rates / 1e9
        figures["share_of_matrix_rate"] = steps * step_flops / our_seconds / rates
    print(f"{task}, {rounds} rounds of {steps} steps, {row}")
    for name, values in figures.items():
        print(f"  {name}: {np.median(values):.2f} ({values.min():.2f} to {values.max():.2f})")
    rounded = {name: values.round(3).tolist() for name, values in figures.items()}
    return {"task": task, "steps": steps, **row, **rounded}
