"""Reads data that TensorFlow Datasets has prepared as ArrayRecord. It needs no TensorFlow."""

import hashlib
import io
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ula_jax.config.settings import DataSettings
from ula_jax.data.benchmarks.celeba import chosen_attributes, stored_size
from ula_jax.data.benchmarks.splits import (
    CleanImages,
    LabelledImages,
    Split,
    assemble,
    rows_in_use,
)
from ula_jax.data.images import LazyImages
from ula_jax.data.pixels import benchmark_pixels
from ula_jax.data.types import Dataset, Examples
from ula_jax.errors import UserError


def has_tfds(root: Path, name: str) -> bool:
    """Whether TFDS has prepared `name` under `root`, in any file format."""
    return _find_folder(root, name) is not None


def read_tfds_arrays(root: Path, name: str, shape: tuple[int, ...]) -> CleanImages:
    """The training and the test images of `name`, each of `shape`."""
    train, test = _open_splits(root, name, ("train", "test"))
    return _read_arrays(train, shape), _read_arrays(test, shape)


def read_tfds_celeba(root: Path, settings: DataSettings, seed: int) -> Dataset:
    """CelebA in its own three splits. An image is decoded only when a batch needs it."""
    splits = _open_splits(root, "celeb_a", ("train", "validation", "test"))
    keys = _attribute_keys(splits[0], settings)
    size, framing = stored_size(settings.image_size)
    used = zip(splits, rows_in_use([len(s.records) for s in splits], settings, seed), strict=True)
    return assemble((_read_faces(split, rows, keys, size) for split, rows in used), 2, framing)


@dataclass(frozen=True)
class _Records:
    """Raw records, since TFDS's own decoding converts every feature, wanted or not."""

    folder: Path
    name: str
    records: Any

    def features(self, row: int) -> Any:
        """The features of one record, by name."""
        from tensorflow_datasets.proto import tf_example_pb2

        try:
            record = self.records[row]
        except (RuntimeError, IndexError, OSError):
            info = self.records.dataset_info.splits[self.name]
            shard = np.searchsorted(np.cumsum(info.shard_lengths), row, side="right")
            raise UserError(
                f"{info.filepaths[shard]} is missing, cut short or damaged. "
                + _how_to_replace(self.folder)
            ) from None
        return tf_example_pb2.Example.FromString(record).features.feature

    def image(self, features: Any, row: int, size: tuple[int, int]) -> np.ndarray:
        file = io.BytesIO(features["image"].bytes_list.value[0])
        file.name = f"Image {row:,} of the {self.name} split in {self.folder}"
        return benchmark_pixels(file, size)


def _read_arrays(split: _Records, shape: tuple[int, ...]) -> LabelledImages:
    count = len(split.records)
    images, labels = np.empty((count, *shape), np.uint8), np.empty(count, np.int32)
    for row in range(count):
        features = split.features(row)
        image = split.image(features, row, (shape[0], shape[1]))
        images[row] = image if len(shape) == 3 else image[..., 0]
        labels[row] = features["label"].int64_list.value[0]
    return LabelledImages(images, labels)


def _attribute_keys(split: _Records, settings: DataSettings) -> list[str]:
    """The names of the label's feature and of the bias's."""
    features = split.features(0)
    names = sorted(key.partition("/")[2] for key in features if key.startswith("attributes/"))
    by_lower_case = {name.lower(): name for name in names}
    for role, wanted in zip(("label", "bias"), chosen_attributes(settings), strict=True):
        if wanted.lower() not in by_lower_case:
            raise UserError(
                f"data.{role}_attribute is {wanted!r}, which {split.folder} does not have. Choose "
                f"one of {', '.join(names)}."
            )
    return [f"attributes/{by_lower_case[name.lower()]}" for name in chosen_attributes(settings)]


def _read_faces(
    split: _Records, rows: np.ndarray, keys: Sequence[str], size: tuple[int, int]
) -> Split:
    """The examples and their bias. Each record's checksum is compared on the way."""
    digest = hashlib.sha256(f"{size[0]}x{size[1]}".encode())
    values = np.empty((len(keys), len(rows)), np.int32)
    for index, features in enumerate(map(split.features, rows)):
        values[:, index] = [features[key].int64_list.value[0] for key in keys]
        digest.update(features["image"].bytes_list.value[0])

    def read(index: int) -> np.ndarray:
        return split.image(split.features(rows[index]), rows[index], size)

    labels, bias = values
    images = LazyImages(read, (len(rows), *size, 3), digest.hexdigest())
    # A copy, so that the labels hold no reference to the bias.
    return Examples(images, labels.copy()), bias


def _find_folder(root: Path, name: str) -> Path | None:
    """The newest version. Allows for a root one level too high or too deep."""
    candidates = [root / name, root / "tensorflow_datasets" / name]
    if root.name == name:
        candidates.append(root)
    folders = [
        info.parent
        for candidate in candidates
        for info in candidate.glob("*/dataset_info.json")
        if re.fullmatch(r"\d+\.\d+\.\d+", info.parent.name)
    ]
    return max(folders, key=lambda path: [*map(int, path.name.split("."))], default=None)


def _open_splits(root: Path, name: str, splits: Sequence[str]) -> list[_Records]:
    folder = _find_folder(root, name)
    if folder is None:
        raise UserError(
            f"TFDS's {name} is missing from {root / name}. Set data.root or ULA_DATA_DIR to "
            f"TFDS's data_dir, or prepare it as ArrayRecord:\n{_build_command(name, root)}"
        )
    _check_metadata(folder, splits)
    try:
        import tensorflow_datasets as tfds
    except ImportError as error:
        raise UserError(
            f"Reading {folder} needs the extra `tfds` ({error}). In a clone of ula-jax, "
            "install it with `pip install '.[tfds]'`."
        ) from None
    # With a version and whole metadata, TFDS builds its reader from the files alone. Without
    # them, it turns to its own code, which asks Google Cloud Storage for the metadata.
    sources = tfds.data_source(
        f"{name}:{folder.name}",
        data_dir=folder.parents[1].absolute(),
        download=False,
        try_gcs=False,
        deserialize_method=tfds.decode.DeserializeMethod.RAW_BYTES,
    )
    return [_Records(folder, split, sources[split]) for split in splits]


def _check_metadata(folder: Path, splits: Sequence[str]) -> None:
    info, _ = (_read_json(folder / name) for name in ("dataset_info.json", "features.json"))
    formats = [info.get("fileFormat", "tfrecord"), *info.get("alternativeFileFormats", [])]
    if "array_record" not in formats:
        raise UserError(
            f"{folder} is prepared as {formats[0]}, and only ArrayRecord can be read. "
            + _how_to_replace(folder)
        )
    present = [split["name"] for split in info.get("splits", [])]
    if missing := [split for split in splits if split not in present]:
        raise UserError(f"{folder} has no {missing[0]} split. {_how_to_replace(folder)}")


def _read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read {path}: {error}. {_how_to_replace(path.parent)}") from None


def _how_to_replace(folder: Path) -> str:
    command = _build_command(folder.parent.name, folder.parents[1])
    return f"Move that folder away, and prepare the data as ArrayRecord:\n{command}"


def _build_command(name: str, root: Path) -> str:
    return f'  tfds build {name} --file_format=array_record --data_dir="{root}"'
