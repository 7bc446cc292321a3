"""Reads the coloured MNIST and corrupted CIFAR-10 of the DFA download (Lee et al. 2021)."""

import hashlib
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ula_jax.config.settings import DataSettings
from ula_jax.data.benchmarks.splits import (
    assemble,
    draw_splits,
)
from ula_jax.data.files import files_under, locate, matching, reading
from ula_jax.data.pixels import benchmark_pixels
from ula_jax.data.types import Dataset, Framing
from ula_jax.errors import UserError

_URL = "https://github.com/kakaoenterprise/Learning-Debiased-Disentangled"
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


def read_dfa(root: Path, settings: DataSettings, seed: int, home: str, side: int) -> Dataset:
    """The download's own splits at `settings.conflict_ratio`, from the folder `home`."""
    folder = _folder_of_ratio(root, home, settings.conflict_ratio)
    parts = [(folder, "align", 0), (folder, "conflict", 0), (folder, "valid", 1)]
    files = sorted(file for part in (*parts, (folder.parent, "test", 2)) for file in _part(*part))

    def load(rows: np.ndarray) -> np.ndarray:
        return np.stack([benchmark_pixels(files[row].path, (side, side)) for row in rows])

    labels, split, bias = np.array([file[1:4] for file in files]).T
    drawn = draw_splits(load, labels, bias, split, settings, seed)
    return assemble(drawn, _NUM_CLASSES, Framing(size=settings.image_size))


def dfa_ratios(root: Path, home: str) -> dict[float, Path]:
    """The download's folder for each conflict ratio. Empty if the download is not there."""
    if re.fullmatch(_RATIO, root.name, re.IGNORECASE):
        root = root.parent
    found = locate(root, home, _RATIO)
    # The two sets have one layout, so only the folder's name tells them apart.
    if found is None or (found.parent == root and root.resolve().name.lower() != home):
        return {}
    return {float(path.name[: -len("pct")]) / 100: path for path in matching(found.parent, _RATIO)}


def _folder_of_ratio(root: Path, home: str, wanted: float) -> Path:
    ratios = dfa_ratios(root, home)
    if not ratios:
        raise UserError(
            f"The DFA download is missing from {root / home}. Get {home} by the link at\n  {_URL}\n"
            "and unpack it there, so that it holds test/ and a folder such as 5pct/. "
            f"Or set data.root or ULA_DATA_DIR to a folder that has {home}/."
        )
    for ratio, folder in ratios.items():
        if np.isclose(ratio, wanted):
            return folder
    raise UserError(
        f"data.conflict_ratio is {wanted:g}, but the DFA download in "
        f"{folder.parent} has only {', '.join(f'{ratio:g}' for ratio in sorted(ratios))}. "
        "Choose one of those, or generate the data with --config.data.source=original."
    )


def _part(parent: Path, name: str, split: int) -> list[_File]:
    paths = (f"{top}/{path}" for top in matching(parent, name) for path in files_under(top))
    files = [_file(path, split) for path in paths if path.lower().endswith(".png")]
    absent = set(range(_NUM_CLASSES)).difference(file.label for file in files)
    # A class may well have no conflicting images, or none in a small validation set.
    if not files or (absent and name in ("align", "test")):
        which = f" of class {min(absent)}" if files else ""
        raise UserError(
            f"{parent / name} has no images{which}. Download or unpack the data set again."
        )
    return files


def _file(path: str, split: int) -> _File:
    named = _NAME.fullmatch(path)
    if named is None:
        raise UserError(
            f"{path} is not named <number>_<label>_<bias>.png, with a label and a bias from 0 to "
            "9. Rename or remove it."
        )
    with reading(path):
        digest = hashlib.sha256(Path(path).read_bytes()).digest()
    return _File(digest, int(named[1]), split, int(named[2]), path)
