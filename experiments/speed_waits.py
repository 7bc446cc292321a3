"""The other waits of someone with a folder of photographs.

    python -m experiments.speed_waits [--parts predict many explain large]

`predict` needs the `peers` extra, and `explain` Waterbirds.
Each command starts in a new process.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from experiments.common import RESULTS, machine, recorded, save
from experiments.made_up import write_photos
from experiments.natural.pools import waterbirds

_ULA = [sys.executable, "-c", "import sys; from ula_jax.cli import main; sys.exit(main())"]
_WITH_TIMM = """
import sys, timm, torch
from PIL import Image
model = timm.create_model(f"local-dir:{sys.argv[1]}", pretrained=True).eval()
transform = timm.data.create_transform(**timm.data.resolve_data_config(model=model))
with torch.inference_mode():
    print(model(transform(Image.open(sys.argv[2]).convert("RGB"))[None]).softmax(1))
"""
# The cheapest network there is, which leaves the most to everything else.
_CHEAP = ["--config.model.backbone=resnet18", "--config.data.image_size=32"]
_CHEAP_FEATURE_BYTES = 4 * 2048


def timed(command: Sequence[object], watched: Path | None = None) -> dict[str, float]:
    """With the time until the file `watched` is there."""
    began, first = time.perf_counter(), dict[str, float]()
    process = subprocess.Popen(
        list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        if watched and not first and watched.exists():
            first = {"first_report_seconds": round(time.perf_counter() - began, 1)}
        time.sleep(0.02)
    if ended[1]:
        sys.exit(f"This failed: {command}")
    return first | {
        "seconds": round(time.perf_counter() - began, 2),
        "peak_mib": ended[2].ru_maxrss // 1024,
    }


def write_classes(root: Path, count: int, size: tuple[int, int]) -> list[Path]:
    return [p for label in (0, 1) for p in write_photos(root / str(label), count // 2, size, label)]


def predict(root: Path) -> dict[str, Any]:
    image, run = write_classes(root / "photos", 12, (500, 375))[0], root / "run"
    timed([*_ULA, "train", root / "photos", f"--workdir={run}"])
    timed([*_ULA, "export", run])
    ways = {
        "ours": [*_ULA, "predict", run, image],
        "timm": [sys.executable, "-c", _WITH_TIMM, run / "export", image],
    }
    turns = [{who: timed(command)["seconds"] for who, command in ways.items()} for _ in range(6)]
    return {who: [turn[who] for turn in turns[1:]] for who in ways}


def large(root: Path) -> dict[str, Any]:
    """12-megapixel JPEGs, from files to the default backbone's features."""
    from PIL import JpegImagePlugin

    from experiments.speed import seconds
    from experiments.speed_features import ours
    from ula_jax.config.settings import ModelSettings
    from ula_jax.data.own.inputs import check
    from ula_jax.data.own.listing import Listing, Row
    from ula_jax.data.pixels import Target
    from ula_jax.models.backbones import load_backbone
    from ula_jax.training.hardware import keep_freed_memory

    keep_freed_memory()
    paths = write_photos(root, 48, (4000, 3000))
    backbone = load_backbone(ModelSettings(backbone="dinov2_small", weights="auto"))
    decoder, listing = (
        JpegImagePlugin.JpegImageFile,
        Listing("", [Row(p.name) for p in paths], root),
    )
    with mock.patch.object(decoder, "draft", autospec=True, side_effect=decoder.draft) as draft:
        ours(backbone, paths, 182, "float32")

    def decoding_share() -> float:
        reading = seconds(lambda: check(listing, Target(182, 182), False, 8, remembers=False))
        return round(reading / seconds(lambda: ours(backbone, paths, 182, "float32")), 3)

    return {
        "megabytes_a_file": round(paths[0].stat().st_size / 1e6, 1),
        "decodes_a_file": draft.call_count / len(paths),
        "decoding_share": [decoding_share() for _ in range(3)],
    }


def many(root: Path) -> dict[str, Any]:
    """`ula audit` of 5,000 and of 50,000 small images, each with empty caches."""
    rows: dict[str, Any] = {"more_features_mib": 45_000 * _CHEAP_FEATURE_BYTES // 2**20}
    for count in (5000, 50_000):
        write_classes(photos := root / str(count), count, (64, 48))
        with mock.patch.dict(os.environ, ULA_CACHE_DIR=str(root / f"cache-{count}")):
            run = root / f"run-{count}"
            rows[str(count)] = timed(
                [*_ULA, "audit", photos, f"--workdir={run}", *_CHEAP], run / "report.html"
            )
    return rows


def explain(root: Path) -> dict[str, Any]:
    """`--explain` with empty caches, on 1,000 photographs of Waterbirds with 15% conflicting."""
    files, columns = waterbirds()
    groups, rows = 2 * columns["y"] + columns["place"], ["path,label"]
    for group, count in enumerate((425, 75, 75, 425)):
        chosen = np.flatnonzero((groups == group) & (columns["split"] < 2))[:count]
        rows += [f"{files[row].absolute()},{group // 2}" for row in chosen]
    (table := root / "birds.csv").write_text("\n".join(rows))
    with mock.patch.dict(os.environ, ULA_CACHE_DIR=str(root / "cache")):
        cold, warm, worded = (
            timed([*_ULA, "audit", table, f"--workdir={root / name}", *flags])
            for name, flags in (("cold", []), ("warm", []), ("worded", ["--explain"]))
        )
    return {
        "seconds_for_1000_features": round(cold["seconds"] - warm["seconds"], 1),
        "added_seconds": round(worded["seconds"] - warm["seconds"], 1),
        "peak_mib": worded["peak_mib"],
    }


_PARTS: dict[str, Callable[[Path], dict[str, Any]]] = {
    "predict": predict,
    "many": many,
    "explain": explain,
    "large": large,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=_PARTS, default=list(_PARTS))
    parser.add_argument("--out", type=Path, default=RESULTS / "speed_waits.jsonl")
    given = parser.parse_args()
    for part in given.parts:
        with tempfile.TemporaryDirectory() as root:
            print(row := {"part": part, **_PARTS[part](Path(root))}, flush=True)
        others = [each for each in recorded(given.out) if each["part"] != part]
        save(given.out, machine("timm", "pillow"), [*others, row])


if __name__ == "__main__":
    main()
