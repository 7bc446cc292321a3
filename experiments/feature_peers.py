"""Other engines' ways from JPEG files to features. Each is prepared in a process of its own."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

Extract = Callable[[Sequence[Path]], np.ndarray]
_kept: Extract  # The peer of this process.


class Task(NamedTuple):
    """`export` is a folder that `ula export` could have written, whose logits are the features."""

    export: Path
    side: int
    cores: int


def decoded(path: Path, side: int) -> np.ndarray:
    with Image.open(path) as image:
        return np.asarray(image.convert("RGB").resize((side, side), Image.Resampling.BICUBIC))


def _batches(paths: Sequence[Path], side: int, size: int) -> Iterator[np.ndarray]:
    """A thread decodes ahead."""

    def read(start: int) -> np.ndarray:
        return np.stack([decoded(path, side) for path in paths[start : start + size]])

    with ThreadPoolExecutor(1) as pool:
        yield from pool.map(read, range(0, len(paths), size))


def _timm(task: Task, size: int, compiles: bool, channels_last: bool, dtype: str) -> Extract:
    import timm
    import torch

    torch.set_num_threads(task.cores)
    layout = torch.channels_last if channels_last else torch.contiguous_format
    model = timm.create_model(f"local-dir:{task.export}", pretrained=True).eval()
    mean, spread = (
        255 * torch.tensor(model.pretrained_cfg[n]).view(3, 1, 1) for n in ("mean", "std")
    )
    model.reset_classifier(0)
    model = model.to(memory_format=layout)
    if compiles:
        model = torch.compile(model, options={"freezing": True})

    def extract(paths: Sequence[Path]) -> np.ndarray:
        pixels = (torch.from_numpy(b).permute(0, 3, 1, 2) for b in _batches(paths, task.side, size))
        with torch.no_grad(), torch.autocast("cpu", torch.bfloat16, dtype == "bfloat16"):
            inputs = (((each - mean) / spread).contiguous(memory_format=layout) for each in pixels)
            return torch.cat(list(map(model, inputs))).float().numpy()

    return extract


def _onnx_runtime(task: Task, size: int, streams: int) -> Extract:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = max(1, task.cores // streams)
    session = onnxruntime.InferenceSession(task.export / "model.onnx", options)

    def extract(paths: Sequence[Path]) -> np.ndarray:
        with ThreadPoolExecutor(streams) as pool:
            batches = _batches(paths, task.side, size)
            return np.vstack(list(pool.map(lambda b: session.run(None, {"images": b})[0], batches)))

    return extract


def _openvino(task: Task, size: int, precision: str) -> Extract:
    os.environ["CI"] = "true"  # Which turns its telemetry off.
    import openvino

    core = openvino.Core()
    model = core.read_model(task.export / "model.onnx")
    model.reshape([size, task.side, task.side, 3])
    hints = {"PERFORMANCE_HINT": "THROUGHPUT", "INFERENCE_PRECISION_HINT": precision}
    queue = openvino.AsyncInferQueue(core.compile_model(model, "CPU", hints))

    def extract(paths: Sequence[Path]) -> np.ndarray:
        parts: dict[int, np.ndarray] = {}
        queue.set_callback(
            lambda done, at: parts.update({at: done.get_output_tensor().data.copy()})
        )
        for at, batch in enumerate(_batches(paths, task.side, size)):
            queue.start_async([batch], at)
        queue.wait_all()
        return np.vstack([parts[at] for at in sorted(parts)])

    return extract


def peers(with_bfloat16: bool) -> dict[str, tuple[Callable[..., Extract], list[dict[str, Any]]]]:
    """Each peer's builder, and the settings to try. The first four compute in float32."""
    eager = {"compiles": False, "dtype": "float32"}
    compiled = {"size": 8, "compiles": True, "channels_last": True, "dtype": "float32"}
    exact: dict[str, Any] = {
        "timm": (
            _timm,
            [
                eager | {"size": n, "channels_last": c}
                for n, c in ((16, True), (4, True), (4, False))
            ],
        ),
        "timm, compiled": (_timm, [compiled]),
        "ONNX Runtime": (
            _onnx_runtime,
            [{"size": n, "streams": s} for n, s in ((4, 1), (1, 2), (4, 2))],
        ),
        "OpenVINO": (_openvino, [{"size": n, "precision": "f32"} for n in (1, 4)]),
    }
    rounded: dict[str, Any] = {
        "timm, compiled, bfloat16": (_timm, [compiled | {"dtype": "bfloat16"}]),
        "OpenVINO, bfloat16": (_openvino, [{"size": n, "precision": "bf16"} for n in (1, 4)]),
    }
    return exact | rounded if with_bfloat16 else exact


def prepare(name: str, task: Task, paths: Sequence[Path]) -> tuple[dict[str, Any], np.ndarray]:
    """Keeps the fastest of its settings. Gives those, its time to start, and the features."""
    global _kept
    (build, choices), trials = peers(True)[name], []
    for choice in choices:
        began = time.perf_counter()
        features = (extract := build(task, **choice))(paths)
        first = time.perf_counter() - began
        _kept = extract
        trials.append((seconds(paths), first, choice, extract))
    _, _, choice, _kept = min(trials, key=lambda trial: trial[0])
    return {"settings": choice, "start_seconds": round(trials[0][1] - trials[0][0], 1)}, features


def seconds(paths: Sequence[Path]) -> float:
    began = time.perf_counter()
    _kept(paths)
    return time.perf_counter() - began
