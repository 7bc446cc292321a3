"""From `data.name` and `data.source` to a data set."""

import dataclasses
import logging
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
import platformdirs

from ula_jax.config.settings import DataSettings
from ula_jax.data.benchmarks.ccifar10 import corrupted_cifar10
from ula_jax.data.benchmarks.celeba import has_celeba, read_celeba
from ula_jax.data.benchmarks.cifar10 import has_cifar10, read_cifar10
from ula_jax.data.benchmarks.colored import Digits, colored_digits
from ula_jax.data.benchmarks.demo import read_demo_digits
from ula_jax.data.benchmarks.dfa import has_dfa, read_dfa
from ula_jax.data.benchmarks.mnist import has_mnist, read_mnist
from ula_jax.data.benchmarks.mpi3d import read_smpi3d
from ula_jax.data.benchmarks.smnist import systematic_digits
from ula_jax.data.benchmarks.subsets import at_most
from ula_jax.data.benchmarks.tfds import has_tfds, read_tfds_arrays, read_tfds_celeba
from ula_jax.data.benchmarks.waterbirds import read_waterbirds
from ula_jax.data.mirror import benchmark_copy, naming_the_bucket, own_copy
from ula_jax.data.own import full_fingerprint, read_own
from ula_jax.data.types import Dataset
from ula_jax.errors import UserError
from ula_jax.storage.places import Place, place

_log = logging.getLogger(__name__)

# What each set can be read from besides its original files.
_OTHER_SOURCES = {
    "cmnist": ("tfds", "dfa"),
    "smnist": ("tfds",),
    "ccifar10": ("tfds", "dfa"),
    "smpi3d": ("split_files",),
    "celeba": ("tfds",),
}
# How to tell that a set's original files are there, and its name in TFDS.
_ORIGINALS: dict[str, tuple[Callable[[Path], bool], str]] = {
    "cmnist": (has_mnist, "mnist"),
    "smnist": (has_mnist, "mnist"),
    "ccifar10": (has_cifar10, "cifar10"),
    "celeba": (has_celeba, "celeb_a"),
}
# What to copy from a bucket for each set.
_NAMES_IN_A_BUCKET = {
    **dict.fromkeys(("cmnist", "smnist"), "^c?mnist|ubyte"),
    "demo": "^$",
    "ccifar10": "^cifar-?10",
    "smpi3d": "^s?mpi3d",
    "waterbirds": "^waterbird",
    "celeba": "^celeb",
}


def data_root(settings: DataSettings) -> Path:
    """The root on this disk: for one in a bucket, its copy, which is brought up to date."""
    root = _given_root(settings)
    if isinstance(root, Path):
        return root
    if settings.name == "own":
        return own_copy(root)
    if copy := benchmark_copy(root, _NAMES_IN_A_BUCKET[settings.name]):
        return copy
    if settings.name not in ("cmnist", "demo", "smnist"):
        raise UserError(f"{root} has no folder for {settings.name}. See docs/data.md for its name.")
    return _default_root()  # Where MNIST is downloaded to.


def load_dataset(settings: DataSettings, seed: int) -> Dataset:
    if settings.name == "own" and not settings.root:
        raise UserError("Name your data, as in `ula train FOLDER`, or set data.root to it.")
    is_remote = not isinstance(_given_root(settings), Path)
    local = dataclasses.replace(settings, root=str(data_root(settings))) if is_remote else settings
    with naming_the_bucket():
        dataset = _read(local, seed)
    if not settings.image_size or settings.name == "own":  # Whose reader has resized them.
        return dataset
    framing = dataset.training.framing._replace(size=settings.image_size)
    training = dataclasses.replace(dataset.training, framing=framing)
    return dataclasses.replace(dataset, training=training)


def fingerprint(dataset: Dataset) -> str:
    """A benchmark's test set follows from its settings. A user's may change by itself."""
    return full_fingerprint(dataset) if dataset.catalog else dataset.training.fingerprint()


def holds_embeddings(settings: DataSettings, in_memory: Dataset | None = None) -> bool:
    if in_memory:
        return len(in_memory.training.train.images.shape) == 2
    return settings.name == "own" and settings.root.lower().endswith(".npz")


def own_data_exists(settings: DataSettings) -> bool:
    return settings.name == "own" and bool(settings.root) and _given_root(settings).exists()


def title_of(settings: DataSettings) -> str:
    """A benchmark's name, or that of the user's folder or file."""
    if not own_data_exists(settings):
        return settings.name
    root = _given_root(settings)
    return (root.resolve() if isinstance(root, Path) else root).name


def read_digits(settings: DataSettings) -> tuple[Digits, Digits]:
    """The grey digits for development and for testing."""
    if settings.name == "demo":
        return read_demo_digits()
    if _source(settings) == "tfds":
        return read_tfds_arrays(data_root(settings), "mnist")
    return read_mnist(data_root(settings), settings.verify_checksums)


def conflict_ratio(settings: DataSettings) -> float | None:
    """`data.conflict_ratio`, for a set that it applies to."""
    return settings.conflict_ratio if settings.name in ("cmnist", "demo", "ccifar10") else None


def describe_shortcut(settings: DataSettings) -> str | None:
    if settings.name == "own":
        return None
    if settings.name in ("smnist", "smpi3d"):
        return f"each class seen in {settings.colors_per_class} of the colours"
    if settings.name == "celeba":
        return f"{settings.label_attribute} against {settings.bias_attribute}"
    if settings.name == "waterbirds":
        return "bird against background"
    return f"{100 * settings.conflict_ratio:g}% conflicting"


def _given_root(settings: DataSettings) -> Place:
    """`data.root`, or else ULA_DATA_DIR, or else the user's cache folder."""
    return place(settings.root or os.environ.get("ULA_DATA_DIR") or _default_root())


def _default_root() -> Path:
    return platformdirs.user_cache_path("ula-jax")


def _read(settings: DataSettings, seed: int) -> Dataset:
    root, source = data_root(settings), _source(settings)
    if source == "dfa" or source == "tfds":
        _log.info("Reading %s from the %s data in %s", settings.name, source.upper(), root)
    match settings.name, source:
        case "own", _:
            return read_own(settings, seed)
        case _, "dfa":
            return read_dfa(root, settings, seed)
        case "waterbirds", _:
            return read_waterbirds(root, settings, seed)
        case "celeba", "tfds":
            return read_tfds_celeba(root, settings, seed)
        case "celeba", _:
            return read_celeba(root, settings, seed)
        case "smpi3d", _:
            return read_smpi3d(root, settings, seed)
        case "ccifar10", "tfds":
            return corrupted_cifar10(*read_tfds_arrays(root, "cifar10"), settings, seed)
        case "ccifar10", _:
            return corrupted_cifar10(*read_cifar10(root), settings, seed)
        case "smnist", _:
            return systematic_digits(*read_digits(settings), settings, seed)
    development, test = read_digits(settings)
    rng = np.random.default_rng(seed)
    wanted = settings.train_size and settings.train_size + settings.validation_size
    return colored_digits(
        development.take(at_most(wanted, len(development.labels), rng)),
        test.take(at_most(settings.test_size, len(test.labels), rng)),
        settings.conflict_ratio,
        settings.validation_size,
        seed,
    )


def _source(settings: DataSettings) -> str:
    """`data.source`, where "auto" takes the first that is there, and "original" if none is."""
    others = _OTHER_SOURCES.get(settings.name, ())
    if settings.source not in (legal := ("auto", "original", *others)):
        raise UserError(
            f"For {settings.name}, data.source must be one of {', '.join(legal)}, "
            f"not {settings.source!r}."
        )
    if settings.source != "auto" or settings.name not in _ORIGINALS:
        return settings.source
    root, (has_original, tfds_name) = data_root(settings), _ORIGINALS[settings.name]
    if has_original(root):
        return "original"
    if has_tfds(root, tfds_name):
        return "tfds"
    return "dfa" if "dfa" in others and has_dfa(root, settings) else "original"
