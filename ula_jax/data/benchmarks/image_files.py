"""Finds, checks and decodes the files of data sets that have a file for each image."""

import hashlib
import os
import re
from array import array
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, UnidentifiedImageError

from ula_jax.config.settings import DataSettings
from ula_jax.data.benchmarks.subsets import at_most
from ula_jax.data.images import LazyImages
from ula_jax.data.types import BiasLabels, Dataset, EvaluationData, Examples, Framing, TrainingData
from ula_jax.errors import UserError

_ENDINGS = (b"\xff\xd9", b"IEND\xaeB`\x82")  # The last bytes of a whole JPEG, and of a whole PNG.
_TAIL_BYTES = 64
_FAULTS_SHOWN = 5
_MAX_NESTING = 4
# Pillow reports a broken PNG as a SyntaxError.
_UNREADABLE = (OSError, SyntaxError, ValueError, Image.DecompressionBombError)


def decode(path_or_file: Path | str | IO[bytes], size: tuple[int, int] | None) -> np.ndarray:
    """The image as uint8 [height, width, 3], resized if `size`, (height, width), is not its own."""
    try:
        return _pixels(path_or_file, size)
    except _UNREADABLE as error:
        is_path = isinstance(path_or_file, Path | str)
        name = path_or_file if is_path else getattr(path_or_file, "name", "An image in the data")
        raise UserError(
            f"{name} {_in_words(error)}. Download or unpack the data set again."
        ) from None


def image_files(folder: Path, names: Sequence[str], size: tuple[int, int]) -> LazyImages:
    """The files `names` under `folder`, once each has been seen to exist and to be whole.

    Only the end of a file is read, so damage in the middle comes to light when it is decoded.
    """
    digest = hashlib.sha256(f"{size[0]}x{size[1]}".encode())
    # One buffer costs a fifth of what a string for each name does.
    packed, offsets = bytearray(), array("q", [0])
    faults: list[str] = []
    num_faults = 0
    for name in names:
        encoded = os.fsencode(name)
        packed += encoded
        offsets.append(len(packed))
        try:
            digest.update(encoded + b"\0" + _checked_sample(f"{folder}/{name}"))
        except _UNREADABLE as error:
            num_faults += 1
            if len(faults) < _FAULTS_SHOWN:
                faults.append(f"  {name} {_in_words(error)}\n")
    if faults:
        raise UserError(
            f"{num_faults:,} of {len(names):,} images checked in {folder} cannot be used:\n"
            + "".join(faults)
            + ("  ...\n" if num_faults > len(faults) else "")
            + "Download or unpack the data set again, and check that the disk is not full."
        )

    def read(row: int) -> np.ndarray:
        name = os.fsdecode(bytes(packed[offsets[row] : offsets[row + 1]]))
        return decode(f"{folder}/{name}", size)

    return LazyImages(read, (len(names), *size, 3), digest.hexdigest())


def assemble(
    load: Callable[[np.ndarray], np.ndarray | LazyImages],
    labels: np.ndarray,
    bias: np.ndarray,
    split: np.ndarray,
    num_classes: int,
    framing: Framing,
    settings: DataSettings,
    seed: int,
) -> Dataset:
    """Draws a run's rows from `split` 0 (training), 1 and 2 (test), and has `load` fetch them.

    The bias has as many values as there are classes.
    """
    sizes = (settings.train_size, settings.validation_size, settings.test_size)
    examples, biases = [], []
    for part, rng in enumerate(np.random.default_rng(seed).spawn(len(sizes))):
        members = np.flatnonzero(split == part)
        rows = members[at_most(sizes[part], len(members), rng)]
        examples.append(Examples(load(rows), labels[rows].astype(np.int32)))
        biases.append(bias[rows].astype(np.int32))
    return Dataset(
        TrainingData(examples[0], examples[1], num_classes, framing),
        BiasLabels(biases[0], biases[1], num_classes),
        EvaluationData(examples[2], biases[2], num_classes),
    )


def locate(root: Path, home: str, wanted: str) -> Path | None:
    """The shallowest entry `wanted` in a folder `home`, both patterns that ignore letter case.

    Allows for the folders that unpacking adds, and for a root that is the data set's own folder.
    """
    is_home = re.fullmatch(home, root.resolve().name, re.IGNORECASE)
    folders = [root] if is_home else matching(root, home)
    for _ in range(_MAX_NESTING):
        for folder in folders:
            if found := matching(folder, wanted):
                return found[0]
        folders = sorted(Path(e) for folder in folders for e in entries(folder) if e.is_dir())
    return next(iter(matching(root, wanted)), None)


def matching(folder: Path, pattern: str) -> list[Path]:
    """The entries of `folder` whose whole name matches, in any letter case."""
    matches = re.compile(pattern, re.IGNORECASE).fullmatch
    return sorted(Path(entry) for entry in entries(folder) if matches(entry.name))


def entries(folder: Path) -> Iterator[os.DirEntry[str]]:
    """What a folder holds, less what macOS leaves behind. Anything but a folder holds nothing."""
    try:
        with os.scandir(folder) as listing:
            yield from (e for e in listing if not e.name.startswith((".", "__MACOSX")))
    except (FileNotFoundError, NotADirectoryError):
        return
    except OSError as error:
        raise UserError(f"{folder} cannot be read: {error.strerror}.") from None


def _pixels(source: Path | str | IO[bytes], size: tuple[int, int] | None) -> np.ndarray:
    with Image.open(source) as stored:
        image = stored.convert("RGB")
    if size is not None and size != (image.height, image.width):
        image = image.resize((size[1], size[0]), Image.Resampling.BILINEAR)
    return np.asarray(image)


def _checked_sample(path: str) -> bytes:
    """The file's length and last bytes. A file that ends oddly has to prove itself by decoding."""
    # A string, since a Path interns its parts, and Python 3.12 never frees those.
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        length = file.seek(0, os.SEEK_END)
        file.seek(max(0, length - _TAIL_BYTES))
        tail = file.read(_TAIL_BYTES)
    if not tail.endswith(_ENDINGS):
        _pixels(path, None)
    return length.to_bytes(8, "little") + tail


def _in_words(error: Exception) -> str:
    if isinstance(error, FileNotFoundError):
        return "is missing"
    if isinstance(error, UnidentifiedImageError):
        return "is empty, truncated or not an image"
    if isinstance(error, OSError) and error.strerror:
        return f"cannot be read: {error.strerror}"
    return f"is truncated or damaged: {error}"
