"""Times the way from JPEG files to features, beside timm, ONNX Runtime and OpenVINO.

It needs the `peers` and `onnx` extras, `pip install openvino`, and a C++ compiler for PyTorch's.
All sides decode and resize the same files, and take turns. Ours starts each round with empty
caches. It also checks and measures each image, summarises the early layers and fills its caches.
"""

import argparse
import contextlib
import multiprocessing
import os
import re
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from experiments import feature_peers
from experiments.common import RESULTS, machine, save, usable_cores
from experiments.made_up import write_photos
from experiments.speed import matrix_rate, seconds
from ula_jax.config.settings import ModelSettings
from ula_jax.data.own.inputs import check
from ula_jax.data.own.listing import Listing, Row
from ula_jax.data.pixels import Target
from ula_jax.data.types import AS_STORED
from ula_jax.export.onnx import onnx_model
from ula_jax.export.timm import timm_files
from ula_jax.features.extract import features_of
from ula_jax.models import Classifier
from ula_jax.models.backbones import Backbone, computing_in, load_backbone
from ula_jax.models.forward import Weights
from ula_jax.training.feed import Streamed
from ula_jax.training.hardware import keep_freed_memory

_SIDES = {"dinov2_small": 182, "resnet50": 224}
# The products of one image, in GFLOP, without the savings that an engine may find.
_WORK = {"dinov2_small": 7.83, "resnet50": 8.17}
_TRIAL_IMAGES = 16


def ours(backbone: Backbone, paths: list[Path], side: int, precision: str) -> np.ndarray:
    network, target = computing_in(backbone.network, precision), Target(side, side)
    assert backbone.weights is not None
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, ULA_CACHE_DIR=cache):
        checked = check(Listing("", [Row(str(path)) for path in paths], Path()), target, False, 8)
        inputs = Streamed(checked.take(np.arange(len(paths)), target), 8)
        return features_of(network, backbone.weights, [inputs], AS_STORED).last


def write_export(backbone: Backbone, side: int, width: int, folder: Path) -> None:
    """With a head that changes nothing. ONNX Runtime and OpenVINO pay 0.1% at most for that."""
    head = {"kernel": np.eye(width, dtype=np.float32), "bias": np.zeros(width, np.float32)}
    assert backbone.weights is not None
    weights = Weights({"head": head}).with_part("backbone", backbone.weights)
    given = (
        Classifier(backbone.network, width),
        weights,
        list(map(str, range(width))),
        (side, side, 3),
    )
    files = (timm_files(*given) or {}) | {"model.onnx": onnx_model(*given, AS_STORED)}
    for name, content in files.items():
        (folder / name).write_bytes(content)


def compare(name: str, paths: list[Path], rounds: int, with_bfloat16: bool) -> list[dict[str, Any]]:
    side, few, folder = _SIDES[name], paths[:_TRIAL_IMAGES], paths[0].parent
    backbone = load_backbone(ModelSettings(backbone=name, width=64, weights="auto"))
    timers: dict[str, Callable[[], float]] = {}
    rows: dict[str, dict[str, Any]] = {}
    for who, precision in [("ours", "float32"), ("ours, bfloat16", "bfloat16")][
        : 1 + with_bfloat16
    ]:
        first, warm = (seconds(partial(ours, backbone, few, side, precision)) for _ in range(2))
        rows[who] = {"start_seconds": round(first - warm, 1)}
        timers[who] = partial(seconds, partial(ours, backbone, paths, side, precision))
    expected = ours(backbone, few, side, "float32")
    write_export(backbone, side, expected.shape[1], folder)

    with contextlib.ExitStack() as stack:
        for who in feature_peers.peers(with_bfloat16):
            peer = stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
            task = feature_peers.Task(folder, side, usable_cores())
            rows[who], features = peer.submit(feature_peers.prepare, who, task, few).result()
            rows[who]["error"] = float(
                np.linalg.norm(features - expected) / np.linalg.norm(expected)
            )
            assert rows[who]["error"] < (0.1 if "bfloat16" in who else 1e-3), rows[who]
            timers[who] = partial(_time_in, peer, paths)
        turns = [
            (matrix_rate(), {who: time() for who, time in timers.items()}) for _ in range(rounds)
        ]

    decoding = seconds(lambda: [feature_peers.decoded(path, side) for path in paths])
    for who, row in rows.items():
        row |= {
            "backbone": name,
            "engine": who,
            "decoding_core_ms": round(1e3 * decoding / len(paths), 1),
            "matrix_gflops": [round(rate / 1e9) for rate, _ in turns],
            "ms_per_image": [round(1e3 * taken[who] / len(paths), 1) for _, taken in turns],
            "share_of_matrix_rate": [
                round(1e9 * _WORK[name] * len(paths) / t[who] / r, 3) for r, t in turns
            ],
            "our_speedup": [round(taken[who] / taken["ours"], 3) for _, taken in turns],
        }
        print(row, flush=True)
    return list(rows.values())


def _time_in(peer: ProcessPoolExecutor, paths: list[Path]) -> float:
    return peer.submit(feature_peers.seconds, paths).result()


def main() -> None:
    keep_freed_memory()  # As the commands do.
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--images", type=int, default=64, help="in a round; a multiple of 16")
    parser.add_argument("--backbones", nargs="+", choices=list(_SIDES), default=list(_SIDES))
    parser.add_argument("--out", type=Path, default=RESULTS / "speed_features.jsonl")
    given = parser.parse_args()
    cpuinfo = Path("/proc/cpuinfo")
    flags = set(
        re.findall(r"\b(avx2|avx512f|\w*bf16)\b", cpuinfo.read_text() if cpuinfo.exists() else "")
    )
    with tempfile.TemporaryDirectory() as folder:
        paths = write_photos(Path(folder), given.images, (500, 375))
        is_quick = any("bf16" in flag for flag in flags)
        rows = [
            row for name in given.backbones for row in compare(name, paths, given.rounds, is_quick)
        ]
    header = machine("torch", "timm", "onnxruntime", "openvino", "pillow")
    save(given.out, header | {"instructions": sorted(flags), "images": given.images}, rows)


if __name__ == "__main__":
    main()
