"""The photographs that the benchmark's sets are drawn from, and what is known of each.

Each pool is read from its folder in ULA_DATA_DIR. docs/reproduce.md says what goes there.
"""

import csv
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ula_jax.config.settings import DataSettings
from ula_jax.data.benchmarks.cifar10 import read_cifar10
from ula_jax.data.benchmarks.splits import CleanImages
from ula_jax.data.sources import read_digits

STYLES = ("photo", "art_painting", "cartoon", "sketch")
ANIMALS = ("dog", "elephant", "giraffe", "horse")
_LAST_TRAINING_FACE, _LAST_VALIDATION_FACE = 162_770, 182_637
_TRAINED_PER_CLASS, _TESTED_PER_CLASS = 300, 150


class Pool(NamedTuple):
    """`columns` has a whole number for each image. In "split", 0 is training and 2 is test."""

    files: list[Path] | np.ndarray  # Small images are held in memory.
    columns: dict[str, np.ndarray]


def waterbirds() -> Pool:
    table = next((_root() / "waterbirds").rglob("metadata.csv"))
    with table.open(newline="") as file:
        rows = sorted(csv.DictReader(file), key=lambda row: row["split"])
    columns = {name: np.array([int(row[name]) for row in rows]) for name in ("y", "place", "split")}
    return Pool([table.parent / row["img_filename"] for row in rows], columns)


def celeba() -> Pool:
    """12,000 training faces, and up to 500 test faces for each pair of hair colour and gender."""
    folder, rng = _root() / "celeba" / "img_align_celeba", np.random.default_rng(0)
    _, header, *lines = (folder.parent / "list_attr_celeba.txt").read_text().splitlines()
    present = {path.name for path in folder.iterdir()}
    rows = [cells for cells in map(str.split, lines) if cells[0] in present]
    columns = dict(zip(header.split(), (np.array(rows)[:, 1:] == "1").T.astype(int), strict=True))
    numbers = np.array([int(cells[0][:6]) for cells in rows])
    columns["split"] = np.digitize(numbers, [_LAST_TRAINING_FACE, _LAST_VALIDATION_FACE], True)
    groups = 2 * columns["Blond_Hair"] + columns["Male"]
    chosen = [rng.permutation(np.flatnonzero(columns["split"] == 0))[:12_000]]
    for group in range(4):
        # Blond men are so few that the validation split, which nothing else reads, adds its own.
        is_tested = columns["split"] >= (1 if group == 3 else 2)
        chosen.append(rng.permutation(np.flatnonzero(is_tested & (groups == group)))[:500])
    kept = np.concatenate(chosen)
    columns["split"] = 2 * (columns["split"] > 0)
    return Pool([folder / rows[row][0] for row in kept], {n: c[kept] for n, c in columns.items()})


def pets() -> Pool:
    """Dogs and cats by the colour of their coat: most are dark cats and bright dogs."""
    folder, files, facts = _root() / "dogs_and_cats", [], []
    for bright, coat in enumerate(("dark", "bright")):
        names = (folder / f"list_{coat}.txt").read_text().split()
        for dog, animal in enumerate(("cat", "dog")):
            chosen = [name for name in names if name.startswith(animal)]
            chosen = chosen[: 1200 if dog == bright else 400]
            files += [folder / "train" / name for name in chosen]
            facts += [(dog, bright)] * len(chosen)
    return Pool(files, dict(zip(("dog", "bright"), np.array(facts).T, strict=True)))


def pacs() -> Pool:
    files, facts = [], []
    for style, animal in np.ndindex(len(STYLES), len(ANIMALS)):
        chosen = sorted((_root() / "pacs" / STYLES[style] / ANIMALS[animal]).iterdir())[:460]
        files += chosen
        facts += [(animal, style)] * len(chosen)
    return Pool(files, dict(zip(("animal", "style"), np.array(facts).T, strict=True)))


def imagenette() -> Pool:
    return _class_folders(_root() / "imagenette" / "train", _root() / "imagenette" / "val")


def scenes() -> Pool:
    return _class_folders(_root() / "scenes" / "seg_train", _root() / "scenes" / "seg_test")


def cifar10() -> Pool:
    return _small_images(read_cifar10(_root()), 1000)


def mnist() -> Pool:
    return _small_images(read_digits(DataSettings()), 700)


POOLS: dict[str, Callable[[], Pool]] = {
    pool.__name__: pool
    for pool in (waterbirds, pacs, pets, celeba, imagenette, scenes, cifar10, mnist)
}


def _class_folders(train: Path, test: Path) -> Pool:
    files, facts = [], []
    for home, split, most in ((train, 0, _TRAINED_PER_CLASS), (test, 2, _TESTED_PER_CLASS)):
        for label, folder in enumerate(sorted(home.iterdir())):
            chosen = sorted(folder.iterdir())[:most]
            files += chosen
            facts += [(label, split)] * len(chosen)
    return Pool(files, dict(zip(("class", "split"), np.array(facts).T, strict=True)))


def _small_images(splits: CleanImages, most_trained: int) -> Pool:
    parts = []
    for (images, labels), split, most in zip(splits, (0, 2), (most_trained, 400), strict=True):
        rows = np.concatenate([np.flatnonzero(labels == k)[:most] for k in np.unique(labels)])
        coloured = images[rows] if images.ndim == 4 else np.repeat(images[rows, ..., None], 3, -1)
        parts.append((coloured, labels[rows], np.full(len(rows), split)))
    images, labels, numbers = map(np.concatenate, zip(*parts, strict=True))
    return Pool(images, {"class": labels.astype(int), "split": numbers})


def _root() -> Path:
    return Path(os.environ["ULA_DATA_DIR"])
