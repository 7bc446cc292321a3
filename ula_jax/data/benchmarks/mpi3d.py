"""sMPI3D: systematic splits of MPI3D (Gondal et al. 2019). The label is shape, the bias colour."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ula_jax.config.settings import DataSettings
from ula_jax.data.benchmarks import npz
from ula_jax.data.benchmarks.splits import (
    Split,
    assemble,
    rows_in_use,
)
from ula_jax.data.benchmarks.systematic import systematic_splits
from ula_jax.data.files import files_of
from ula_jax.data.types import Dataset, Examples
from ula_jax.errors import UserError
from ula_jax.wording import some

NUM_SHAPES = NUM_COLORS = 6
TRAIN_SIZE, TEST_SIZE = 180_000, 54_000
# By name, since MPI3D's other variants have the same key, and one has other factors.
_ARCHIVE_NAMES = ("real.npz", "mpi3d_real.npz")
_HOME = "https://github.com/rr-learning/disentanglement_dataset"
_log = logging.getLogger(__name__)


def read_smpi3d(root: Path, settings: DataSettings, seed: int) -> Dataset:
    """From the authors' split files in `root`/mpi3d, or else from the MPI3D archive there."""
    present = [path for path in files_of(root, "mpi3d.*") if path.suffix.lower() == ".npz"]
    found = {path.name.lower(): path for path in reversed(present)}
    names = [
        f"mpi3d_real_{split}_K{settings.colors_per_class}_seed{seed}.npz"
        for split in ("train", "valid", "test")
    ]
    missing = [name for name in names if name.lower() not in found]
    archives = [found[name] for name in _ARCHIVE_NAMES if name in found]
    if settings.source != "original" and not missing:
        paths = [found[name.lower()] for name in names]
        _log.info("Reading sMPI3D from the split files in %s", paths[0].parent)
        splits = _read_split_files(paths, settings, seed)
    elif settings.source != "split_files" and archives:
        _log.info("Drawing sMPI3D's splits from the archive %s", archives[0])
        splits = _split_archive(archives[0], settings, seed)
    else:
        raise UserError(_how_to_get(root, settings.source, missing, found))
    return assemble(splits, NUM_SHAPES)


def _split_archive(path: Path, settings: DataSettings, seed: int) -> list[Split]:
    packed = npz.packed_images(path, "images")
    group_size, rest = divmod(packed.count, NUM_COLORS * NUM_SHAPES)
    if rest:
        raise UserError(
            f"{path} holds {packed.count:,} images, which do not divide into 6 colours of 6 "
            f"shapes. MPI3D real has 1,036,800: get it from {_HOME}."
        )
    sizes = (
        settings.train_size or TRAIN_SIZE,
        settings.validation_size,
        settings.test_size or TEST_SIZE,
    )
    selections = systematic_splits(NUM_SHAPES, group_size, settings.colors_per_class, sizes, seed)
    name = f"smpi3d-C{settings.colors_per_class}-seed{seed}"
    splits = []
    for rows, images in zip(selections, npz.unpack(packed, selections, name), strict=True):
        colors, shapes = np.divmod((rows // group_size).astype(np.int32), NUM_SHAPES)
        splits.append((Examples(images, shapes), colors))
    return splits


def _read_split_files(paths: Sequence[Path], settings: DataSettings, seed: int) -> list[Split]:
    # All three are checked before the first is unpacked, which takes a while.
    files = [_open_split_file(path) for path in paths]
    splits, used = [], rows_in_use([packed.count for packed, _ in files], settings, seed)
    for (packed, attributes), rows in zip(files, used, strict=True):
        (images,) = npz.unpack(packed, [rows], packed.path.stem)
        splits.append((Examples(images, attributes[rows, 1]), attributes[rows, 0]))
    return splits


def _open_split_file(path: Path) -> tuple[npz.PackedImages, np.ndarray]:
    """Its images, and their colours and shapes [N, 2]."""
    packed, attributes = npz.packed_images(path, "data"), npz.read_array(path, "attributes")
    if (
        attributes.ndim != 2
        or attributes[:, :2].shape != (packed.count, 2)
        or not np.isin(attributes[:, :2], range(NUM_SHAPES)).all()
    ):
        raise UserError(
            f"In {path}, `attributes` {list(attributes.shape)} does not give a colour and a shape "
            f"from 0 to 5 for each of the {packed.count:,} images. Generate the file again."
        )
    return packed, attributes[:, :2].astype(np.int32)


def _how_to_get(root: Path, source: str, missing: list[str], found: Mapping[str, Path]) -> str:
    lines = [f"sMPI3D is missing from {root / 'mpi3d'} (data.source is {source}). Put there:"]
    if source != "split_files":
        lines.append(f"  MPI3D real, as {' or '.join(_ARCHIVE_NAMES)} and not unzipped: {_HOME}")
    if source != "original":
        lines.append(
            f"  {'or ' if source == 'auto' else ''}{', '.join(missing)}, which "
            "https://github.com/tsirif/uLA generates (K is data.colors_per_class)"
        )
    if found:
        lines.append(f"Found instead: {some(sorted(path.name for path in found.values()), 8)}.")
    return "\n".join([*lines, "Or set data.root or ULA_DATA_DIR to a folder that has mpi3d/."])
