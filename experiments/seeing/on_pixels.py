"""What needs the images themselves."""

import csv
import functools
import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image

import ula_jax
from experiments.natural.features import default_views
from experiments.natural.pools import POOLS
from experiments.scoring import Row
from ula_jax import pipeline
from ula_jax.config import load_config
from ula_jax.data.blanking import GREY, covered
from ula_jax.data.pixels import as_pixels
from ula_jax.features.maps import attention_of
from ula_jax.model import Model
from ula_jax.models import DINOv2
from ula_jax.report.summary import with_baselines
from ula_jax.shortcuts.finder import find
from ula_jax.shortcuts.naming import Sample
from ula_jax.shortcuts.regions import telling_region, tile_measures

MARKS = {
    "tag": [(0.03, 0.03, 0.19, 0.13)],
    "frame": [(0, 0, 1, 0.03), (0, 0.97, 1, 1), (0, 0, 0.03, 1), (0.97, 0, 1, 1)],
    "none": [],
}
WAYS = {"default": {}, "`--ignore=background`": {"plus.ignore": "background"}}
_SIDE, _PETS, _MAPPED, _HIDDEN_SHARE, _LESIONS = 182, 800, 16, 0.15, 2000


@functools.cache
def _pets() -> tuple[np.ndarray, np.ndarray]:
    files, columns = POOLS["pets"]()
    rows = np.random.default_rng(0).permutation(len(files))[:_PETS]
    return np.array([as_pixels(files[row], (_SIDE, _SIDE)) for row in rows]), columns["dog"][rows]


def _marked(images: np.ndarray, name: str) -> np.ndarray:
    return np.where(covered(MARKS[name], _SIDE, _SIDE), np.uint8(255), images)


@functools.cache
def _measures(name: str) -> np.ndarray:
    return np.concatenate([tile_measures(_marked(part, name)) for part in np.split(_pets()[0], 20)])


def _boxes(name: str, rows: np.ndarray) -> np.ndarray:
    """The pixels that the audit's regions cover, where every dog has the mark."""
    labels = _pets()[1][rows]
    measures = np.where(labels[:, None, None, None], _measures(name)[rows], _measures("none")[rows])
    found = telling_region(measures, Sample.of(labels))
    return covered(found.boxes if found else [], _SIDE, _SIDE)


def located(name: str, seed: int) -> Row:
    boxes = _boxes(name, np.random.default_rng(seed).permutation(_PETS)[: _PETS // 2])
    planted = covered(MARKS[name], _SIDE, _SIDE)
    covers = bool(planted.any() and boxes[planted].all())
    return {
        "a region is named": bool(boxes.any()),
        "it covers the mark": covers,
        "its area": float(boxes.mean()),
    }


def masked(name: str, seed: int) -> Row:
    (images, labels), rng = _pets(), np.random.default_rng(seed)
    train, test = np.split(rng.permutation(_PETS), 2)
    has_mark = np.where(np.isin(np.arange(_PETS), train), labels, rng.integers(2, size=_PETS))
    marked = np.where(has_mark[:, None, None, None], _marked(images, name), images)
    ways = {"unmarked": images, "marked": marked}
    ways["marked, with the audit's `--mask`"] = np.where(
        _boxes(name, train), np.uint8(GREY), marked
    )

    def accuracy(pixels: np.ndarray) -> float:
        features = default_views(pixels)
        head = find(features.take(train), labels[train].astype(np.int32), 2, seed).head
        return float(
            np.mean((features.last[test] @ head.kernel + head.bias).argmax(1) == labels[test])
        )

    return {title: accuracy(pixels) for title, pixels in ways.items()}


def trained_on(rows: Iterable[Iterable[object]], fields: Row, folder: str) -> Path:
    """The run of `ula train` on a table of those rows, of which the first is the header."""
    with (table := Path(folder, "data.csv")).open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    pipeline.run(load_config("own", {"data.root": table, **fields}), run := Path(folder, "run"))
    return run


@functools.cache
def _of_birds(backbone: str) -> Model:
    files, columns = POOLS["waterbirds"]()
    rows = [[files[row], columns["y"][row]] for row in np.flatnonzero(columns["split"] == 0)[::5]]
    with tempfile.TemporaryDirectory() as folder:
        return ula_jax.load(
            trained_on([["path", "label"], *rows], {"model.backbone": backbone}, folder)
        )


def faithfulness(backbone: str, seed: int) -> Row:
    model, (files, columns), rng = (
        _of_birds(backbone),
        POOLS["waterbirds"](),
        np.random.default_rng(seed),
    )
    rows = rng.choice(np.flatnonzero(columns["split"] == 2), _MAPPED, replace=False)
    images = model.rows_of([files[row] for row in rows])[:]
    before, maps = np.diff(model.logits(images))[:, 0], model.maps(images)

    def cost(scores: np.ndarray) -> float:
        top = scores > np.quantile(scores, 1 - _HIDDEN_SHARE, axis=(1, 2), keepdims=True)
        at = np.arange(images.shape[1]) * scores.shape[1] // images.shape[1]
        after = np.diff(model.logits(np.where(top[:, at][:, :, at, None], np.uint8(GREY), images)))
        return float(np.sign(before) @ (before - after[:, 0]) / np.abs(before).sum())

    scores = {"by the map": maps, "at random": rng.random(maps.shape)}
    if isinstance(network := model.network.backbone, DINOv2):
        scores["by attention"] = attention_of(network, model.weights.part("backbone"), images)
    return {title: cost(each) for title, each in scores.items()}


def lesions(way: str, seed: int) -> Row:
    """A quarter of the lesions is for the test. The clinic only groups its scores."""
    root, rng = Path(os.environ["ULA_DATA_DIR"], "ham10000"), np.random.default_rng(seed)
    with (root / "metadata.csv").open(newline="") as file:
        listed = sorted(csv.DictReader(file), key=lambda row: row["lesion_id"][::-1])[:_LESIONS]
    tested = {name: rng.random() < 0.25 for name in sorted({row["lesion_id"] for row in listed})}
    rows = [
        [
            root / "images" / f"{row['image_id']}.jpg",
            "malignant" if row["dx"] in ("mel", "bcc", "akiec") else "benign",
            "test" if tested[row["lesion_id"]] else "train",
            row["lesion_id"],
            row["dataset"],
        ]
        for row in listed
    ]
    with tempfile.TemporaryDirectory() as folder:
        header = ["path", "label", "split", "group", "bias"]
        run = trained_on([header, *rows], {"seed": seed, **WAYS[way]}, folder)
        ours, erm = ula_jax.load(run), ula_jax.load(run, baseline=True)
    files, figures = [Path(row[0]) for row in rows if row[2] == "test"][: 2 * _MAPPED], {}
    for title, model in (("ERM", erm), ("uLA+", ours)):
        weights = np.abs(model.maps(files))
        masks = (
            Image.open(root / "masks" / f"{f.stem}_segmentation.png").convert("L") for f in files
        )
        inside = (
            np.array([m.resize(weights.shape[:0:-1], Image.Resampling.BOX) for m in masks]) / 255
        )
        figures["the lesions' area"] = float(inside.mean())
        figures[f"{title}'s maps in the lesion"] = float(np.average(inside, weights=weights))
    for title, part in with_baselines(ours.results).items():
        for each in part["test"]["by_bias"]:
            figures[f"{title} in {ours.results['bias_values'][each['bias']]}"] = each["accuracy"]
        figures[f"{title}, class-balanced"] = part["test"]["class_balanced_accuracy"]
    return figures
