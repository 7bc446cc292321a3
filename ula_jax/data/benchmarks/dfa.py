"""Reads the coloured MNIST and corrupted CIFAR-10 of the DFA download (Lee et al. 2021)."""

import hashlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ula_jax.config.settings import DataSettings
from ula_jax.data.benchmarks.image_files import assemble, decode, entries, locate, matching
from ula_jax.data.types import Dataset, Framing
from ula_jax.errors import UserError

_URL = "https://github.com/kakaoenterprise/Learning-Debiased-Disentangled"
_FOLDER_AND_SIDE = {"cmnist": ("cmnist", 28), "ccifar10": ("cifar10c", 32)}
_NUM_CLASSES = 10
_RATIO = r"\d+(\.\d+)?pct"
_NAME = re.compile(r".*_(\d)_(\d)\.png", re.IGNORECASE)


class _File(NamedTuple):
    """Sorts by content, since a file's folder and name both give its bias away."""

    digest: bytes
    label: int
    split: int
    bias: int
    path: str


def has_dfa(root: Path, settings: DataSettings) -> bool:
    """Whether the download of `settings.name` is there, at any ratio."""
    return settings.name in _FOLDER_AND_SIDE and bool(_ratios(root, settings.name))


def read_dfa(root: Path, settings: DataSettings, seed: int) -> Dataset:
    """The download's own splits at `settings.conflict_ratio`."""
    folder = _folder_of_ratio(root, settings)
    parts = [(folder, "align", 0), (folder, "conflict", 0), (folder, "valid", 1)]
    files = sorted(file for part in (*parts, (folder.parent, "test", 2)) for file in _part(*part))
    side = _FOLDER_AND_SIDE[settings.name][1]

    def load(rows: np.ndarray) -> np.ndarray:
        images = np.empty((len(rows), side, side, 3), np.uint8)
        for index, row in enumerate(rows):
            images[index] = decode(files[row].path, (side, side))
        return images

    return assemble(
        load,
        labels=np.array([file.label for file in files]),
        bias=np.array([file.bias for file in files]),
        split=np.array([file.split for file in files]),
        num_classes=_NUM_CLASSES,
        framing=Framing(size=settings.image_size),
        settings=settings,
        seed=seed,
    )


def _ratios(root: Path, name: str) -> dict[float, Path]:
    home = _FOLDER_AND_SIDE[name][0]
    if re.fullmatch(_RATIO, root.name, re.IGNORECASE):
        root = root.parent
    found = locate(root, home, _RATIO)
    # The two sets have one layout, so only the folder's name tells them apart.
    if found is None or (found.parent == root and root.resolve().name.lower() != home):
        return {}
    return {float(path.name[: -len("pct")]) / 100: path for path in matching(found.parent, _RATIO)}


def _folder_of_ratio(root: Path, settings: DataSettings) -> Path:
    ratios = _ratios(root, settings.name)
    if not ratios:
        home = _FOLDER_AND_SIDE[settings.name][0]
        raise UserError(
            f"The DFA download is missing from {root / home}. Get {home} by the link at\n  {_URL}\n"
            "and unpack it there, so that it holds test/ and a folder such as 5pct/. "
            f"Or set data.root or ULA_DATA_DIR to a folder that has {home}/."
        )
    for ratio, folder in ratios.items():
        if np.isclose(ratio, settings.conflict_ratio):
            return folder
    raise UserError(
        f"data.conflict_ratio is {settings.conflict_ratio:g}, but the DFA download in "
        f"{folder.parent} has only {', '.join(f'{ratio:g}' for ratio in sorted(ratios))}. "
        "Choose one of those, or generate the data with --config.data.source=original."
    )


def _part(parent: Path, name: str, split: int) -> list[_File]:
    files = [_file(path, split) for folder in matching(parent, name) for path in _pngs(folder)]
    absent = set(range(_NUM_CLASSES)).difference(file.label for file in files)
    # A class may well have no conflicting images, or none in a small validation set.
    if not files or (absent and name in ("align", "test")):
        which = f" of class {min(absent)}" if files else ""
        raise UserError(
            f"{parent / name} has no images{which}. Download or unpack the data set again."
        )
    return files


def _pngs(folder: Path) -> Iterator[str]:
    for entry in entries(folder):
        if entry.is_dir():
            yield from _pngs(Path(entry))
        elif entry.name.lower().endswith(".png"):
            yield entry.path


def _file(path: str, split: int) -> _File:
    named = _NAME.fullmatch(path)
    if named is None:
        raise UserError(
            f"{path} is not named <number>_<label>_<bias>.png, with a label and a bias from 0 to "
            "9. Rename or remove it."
        )
    try:
        digest = hashlib.sha256(Path(path).read_bytes()).digest()
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}.") from None
    return _File(digest, int(named[1]), split, int(named[2]), path)
