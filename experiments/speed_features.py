"""Times feature extraction from JPEG files beside timm and transformers. Needs the `peers` extra.

There are photographs, shrunk to 224 px, and 32 px images, enlarged to 128 px as `ula train` does.
Both sides decode and resize the same files. Ours starts each round with an empty cache, fills it,
and also summarises the early layers. PyTorch gets the best of several layouts, batch sizes and
loaders. The two take turns, and times are warm: compilation is given apart.
"""

import argparse
import multiprocessing
import os
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from PIL import Image

from experiments.common import RESULTS, machine, save, usable_cores
from experiments.speed import seconds
from ula_jax.config.settings import DataSettings, ModelSettings
from ula_jax.data.own import Wanted, read_for_prediction
from ula_jax.data.types import AS_STORED
from ula_jax.features.extract import layer_outputs
from ula_jax.models.backbones import load_backbone, weights_source
from ula_jax.models.normalization import PIXEL_MEAN, PIXEL_STD
from ula_jax.training.feed import Streamed

# The images in a round, for each side in pixels: two or three seconds' worth on two cores.
_IMAGES = {
    "resnet18": {128: 256, 224: 128},
    "resnet50": {128: 128, 224: 64},
    "dinov2_small": {128: 96, 224: 32},
}
_STORED_SIZE = {128: (32, 32), 224: (500, 375)}  # As in CIFAR-10, and as is typical of ImageNet.
_peer_round: Callable[[], np.ndarray]  # Lives in the peer's process.


def write_photos(folder: Path, count: int, size: tuple[int, int]) -> list[Path]:
    """Smooth noise with a grain, so that the files are as large as photographs."""
    rng, paths = np.random.default_rng(0), [folder / f"{row:04}.jpg" for row in range(count)]
    grain = rng.normal(0, 8, (*size[::-1], 1))
    for path in paths:
        smooth = Image.fromarray(rng.integers(256, size=(12, 16, 3), dtype=np.uint8))
        pixels = np.asarray(smooth.resize(size)) + grain
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path, quality=90)
    return paths


def our_round(settings: ModelSettings, paths: list[Path], side: int) -> Callable[[], np.ndarray]:
    network, weights, _ = load_backbone(settings)
    assert weights is not None
    inputs = Streamed(
        read_for_prediction(paths, Wanted((side, side, 3)))[1], DataSettings().workers
    )

    def extract() -> np.ndarray:
        with (
            tempfile.TemporaryDirectory() as cache,
            mock.patch.dict(os.environ, ULA_CACHE_DIR=cache),
        ):
            return layer_outputs(network, weights, [inputs], AS_STORED)[-1]

    return extract


def _torch_round(
    model: Any, paths: list[Path], side: int, channels_last: bool, batch_size: int, workers: int
) -> Callable[[], np.ndarray]:
    import torch
    from torchvision import transforms

    transform = transforms.Compose(
        [
            Image.open,
            transforms.Resize((side, side), transforms.InterpolationMode.BICUBIC),
            transforms.ToTensor(),
            transforms.Normalize(PIXEL_MEAN, PIXEL_STD),
        ]
    )
    loader = torch.utils.data.DataLoader(
        paths,
        batch_size,
        collate_fn=lambda batch: torch.stack([transform(path) for path in batch]),
        num_workers=workers,
        persistent_workers=workers > 0,
        multiprocessing_context="fork" if workers else None,
    )
    layout = torch.channels_last if channels_last else torch.contiguous_format
    model.to(memory_format=layout)

    @torch.inference_mode()
    def extract() -> np.ndarray:
        outputs = (model(batch.contiguous(memory_format=layout)) for batch in loader)
        return torch.cat([getattr(output, "pooler_output", output) for output in outputs]).numpy()

    return extract


def _prepare_peer(source: str, paths: list[Path], side: int) -> tuple[dict[str, Any], np.ndarray]:
    """Tries one change at a time, and keeps it if it is faster. Returns the features too."""
    import timm
    import torch
    from transformers import AutoModel

    torch.set_num_threads(usable_cores())
    if source.startswith("timm/"):
        model = timm.create_model(source.removeprefix("timm/"), pretrained=True, num_classes=0)
    else:
        model = AutoModel.from_pretrained(source)
    model.eval()

    def trial(choice: dict[str, Any]) -> float:
        extract = _torch_round(model, paths[: max(16, len(paths) // 4)], side, **choice)
        return min(seconds(extract) for _ in range(2))

    best: dict[str, Any] = {"channels_last": True, "batch_size": 16, "workers": 0}
    least = trial(best)
    for change in ({"channels_last": False}, {"batch_size": 4}, {"workers": usable_cores()}):
        if (taken := trial(best | change)) < least:
            best, least = best | change, taken
    global _peer_round
    _peer_round = _torch_round(model, paths, side, **best)
    return {f"peer_{name}": value for name, value in best.items()}, _peer_round()


def _time_peer() -> float:
    return seconds(_peer_round)


def compare(
    peer: ProcessPoolExecutor, backbone: str, side: int, folder: Path, rounds: int
) -> dict[str, Any]:
    paths = write_photos(folder, _IMAGES[backbone][side], _STORED_SIZE[side])
    settings = ModelSettings(backbone=backbone, width=64, weights="auto")
    choice, expected = peer.submit(_prepare_peer, weights_source(settings), paths, side).result()
    ours = our_round(settings, paths, side)
    first = seconds(lambda: np.testing.assert_allclose(ours(), expected, atol=1e-3))
    timings = [(seconds(ours), peer.submit(_time_peer).result()) for _ in range(rounds)]
    our_seconds, peer_seconds = np.array(timings).T
    figures = {
        "our_ms_per_image": 1e3 * our_seconds / len(paths),
        "peer_ms_per_image": 1e3 * peer_seconds / len(paths),
        "speedup": peer_seconds / our_seconds,
    }
    row = {"compile_seconds": round(first - float(np.median(our_seconds)), 1), **choice}
    print(f"{backbone} at {side} px, {rounds} rounds of {len(paths)} images, {row}")
    for name, values in figures.items():
        print(f"  {name}: {np.median(values):.2f} ({values.min():.2f} to {values.max():.2f})")
    rounded = {name: values.round(3).tolist() for name, values in figures.items()}
    return {"backbone": backbone, "side": side, "images": len(paths), **row, **rounded}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--backbones", nargs="+", choices=list(_IMAGES), default=list(_IMAGES))
    parser.add_argument("--out", type=Path, default=RESULTS / "speed_features.jsonl")
    arguments = parser.parse_args()

    # A fresh process, since the loader's workers must not be forked from one that runs JAX.
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as peer,
    ):
        rows = [
            compare(peer, name, side, Path(folder), arguments.rounds)
            for name in arguments.backbones
            for side in _IMAGES[name]
        ]
    save(arguments.out, machine("torch", "timm", "transformers", "pillow"), rows)


if __name__ == "__main__":
    main()
