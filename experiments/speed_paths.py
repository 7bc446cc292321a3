"""What each of the ResNets' special paths on a CPU gains. Run it under each release of JAX.

Every path is taken away in a process of its own. The processes then take turns with one that has
them all. The images are random, since their content does not affect the time.
"""

import argparse
import contextlib
import multiprocessing
import statistics
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

import jax

from experiments.common import RESULTS, machine, recorded, save
from experiments.speed import batch_size, our_epoch, seconds
from experiments.speed_resnet import random_examples
from ula_jax.config import load_config, settings_from
from ula_jax.data.types import AS_STORED
from ula_jax.features import extract
from ula_jax.models import convolution
from ula_jax.models.backbones import build_network
from ula_jax.models.forward import initialize
from ula_jax.training.hardware import keep_freed_memory

_PHOTOS = {"model.stem": "imagenet", "finetune.batch_size": 16}
# The task, the side of the images, and the changes to `ccifar10`.
CASES: dict[str, tuple[str, int, dict[str, Any]]] = {
    "finetune_photos": ("finetune", 128, _PHOTOS),
    "finetune_cifar": ("finetune", 32, {"finetune.batch_size": 16}),
    "features_photos": ("features", 224, _PHOTOS),
}
_OURS, _ALLOCATOR = "nothing", "the allocator's settings"
_NO_WINOGRAD = convolution, "_suits_winograd", lambda *_: False
_NO_UNFOLDING = convolution, "_unfolded", convolution._direct
# What takes each path away, and the tasks that it serves.
_WITHOUT: dict[str, tuple[list[Any], tuple[str, ...]]] = {
    _OURS: ([], ("finetune", "features")),
    "Winograd": ([_NO_WINOGRAD], ("finetune",)),
    "the unfolded convolution": ([_NO_UNFOLDING], ("finetune", "features")),
    "both, which leaves plain XLA": ([_NO_WINOGRAD, _NO_UNFOLDING], ("finetune",)),
    "the prepared kernels": ([(extract, "_prepared", lambda *_: {})], ("features",)),
    _ALLOCATOR: ([], ("finetune", "features")),
}
_CLEARLY_SLOWER = 3  # Such a process gets no second turn.
_work: Callable[[], object]  # That of this process.


def _prepare(case: str, without: str) -> None:
    global _work
    if without != _ALLOCATOR:
        keep_freed_memory()
    for change in _WITHOUT[without][0]:
        mock.patch.object(*change).start()
    task, side, changes = CASES[case]
    settings = settings_from(load_config("ccifar10", changes))
    examples = random_examples(batch_size(task, settings), side)
    if task == "finetune":
        _work = our_epoch(task, settings, examples)
        return
    network, images = build_network(settings.model), jax.device_put(examples.images)
    _, weights = jax.jit(initialize, static_argnums=0)(network, jax.random.key(0), images[:1] / 255)
    (_work := lambda: extract.features_of(network, weights, [images], AS_STORED))()


def _time() -> float:
    return seconds(_work)


def compare(case: str, rounds: int) -> list[dict[str, Any]]:
    names = [name for name, (_, tasks) in _WITHOUT.items() if CASES[case][0] in tasks]
    with contextlib.ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        pools = {name: stack.enter_context(ProcessPoolExecutor(1, spawn)) for name in names}
        for ready in [pool.submit(_prepare, case, name) for name, pool in pools.items()]:
            ready.result()
        turns: dict[str, list[float]] = {name: [] for name in names}
        for _ in range(rounds):
            for name, taken in turns.items():
                if not taken or taken[0] < _CLEARLY_SLOWER * turns[_OURS][0]:
                    taken.append(pools[name].submit(_time).result())
    return [
        {
            "case": case,
            "jax": jax.__version__,
            "without": name,
            "seconds": round(statistics.median(taken), 3),
            "slowdown": [round(a / b, 2) for a, b in zip(taken, turns[_OURS], strict=False)],
        }
        for name, taken in turns.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--out", type=Path, default=RESULTS / "speed_paths.jsonl")
    given = parser.parse_args()
    for case in given.cases:
        print(*(rows := compare(case, given.rounds)), sep="\n")
        others = [
            r for r in recorded(given.out) if (r["case"], r["jax"]) != (case, jax.__version__)
        ]
        save(given.out, machine(), [*others, *rows])


if __name__ == "__main__":
    main()
