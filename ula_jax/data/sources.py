"""From `data.name` and `data.source` to a data set."""

import logging
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, cast

import platformdirs

from ula_jax.config.settings import DataSettings
from ula_jax.data.benchmarks import ccifar10, celeba, cifar10, colored, dfa, mnist, mpi3d, tfds
from ula_jax.data.benchmarks.splits import CleanImages
from ula_jax.data.benchmarks.waterbirds import read_waterbirds
from ula_jax.data.mirror import benchmark_copy, naming_the_bucket, own_copy
from ula_jax.data.own import full_fingerprint, read_own
from ula_jax.data.types import Dataset
from ula_jax.errors import UserError
from ula_jax.storage.places import Place, place

_CONFLICTING = "{percent:g}% conflicting"
_SYSTEMATIC = "each class seen in {colors_per_class} of the colours"
_log = logging.getLogger(__name__)


class Reader(NamedTuple):
    """Reads one form of a data set's files under a root, given the settings and the seed."""

    read: Callable[[Path, DataSettings, int], Dataset | CleanImages]
    is_there: Callable[[Path], object] = lambda root: True


class Source(NamedTuple):
    """All that sets one `data.name` apart.

    Attributes:
        readers: by `data.source`, in the order in which "auto" looks for them.
        shortcut: its description, with fields of the settings in braces. A user's data has none.
        in_bucket: a pattern for the names to copy from a bucket.
        add_bias: makes the data set, if a reader gives clean images.
        fetches: whether it can do without files under the root.
    """

    readers: Mapping[str, Reader]
    shortcut: str = ""
    in_bucket: str = "^$"
    add_bias: Callable[..., Dataset] = colored.colored_digits
    fetches: bool = False


def _tfds(name: str, *shape: int) -> Reader:
    is_there = partial(tfds.has_tfds, name=name)
    return Reader(lambda root, *_: tfds.read_tfds_arrays(root, name, shape), is_there)


def _dfa(home: str, side: int) -> Reader:
    return Reader(partial(dfa.read_dfa, home=home, side=side), partial(dfa.dfa_ratios, home=home))


_MNIST = {
    "original": Reader(
        lambda root, s, _: mnist.read_mnist(root, s.verify_checksums), mnist.has_mnist
    ),
    "tfds": _tfds("mnist", 28, 28),
}
_CIFAR10 = {
    "original": Reader(lambda root, *_: cifar10.read_cifar10(root), cifar10.has_cifar10),
    "tfds": _tfds("cifar10", 32, 32, 3),
    "dfa": _dfa("cifar10c", 32),
}
_CELEBA = {
    "original": Reader(celeba.read_celeba, celeba.has_celeba),
    "tfds": Reader(tfds.read_tfds_celeba, partial(tfds.has_tfds, name="celeb_a")),
}
_CMNIST = _MNIST | {"dfa": _dfa("cmnist", 28)}
_DEMO = {"original": Reader(lambda *_: mnist.read_demo_digits())}
_MPI3D = dict.fromkeys(("original", "split_files"), Reader(mpi3d.read_smpi3d))

SOURCES: dict[str, Source] = {
    "cmnist": Source(_CMNIST, _CONFLICTING, "^c?mnist|ubyte", fetches=True),
    "demo": Source(_DEMO, _CONFLICTING, fetches=True),
    "smnist": Source(
        _MNIST, _SYSTEMATIC, "^c?mnist|ubyte", colored.systematic_digits, fetches=True
    ),
    "ccifar10": Source(_CIFAR10, _CONFLICTING, "^cifar-?10", ccifar10.corrupted_cifar10),
    "smpi3d": Source(_MPI3D, _SYSTEMATIC, "^s?mpi3d"),
    "waterbirds": Source(
        {"original": Reader(read_waterbirds)}, "bird against background", "^waterbird"
    ),
    "celeba": Source(_CELEBA, "{label_attribute} against {bias_attribute}", "^celeb"),
    "own": Source({"original": Reader(lambda _, settings, seed: read_own(settings, seed))}),
}


def data_root(settings: DataSettings) -> Path:
    """The root on this disk: for one in a bucket, its copy, which is brought up to date."""
    root, source = _given_root(settings), SOURCES[settings.name]
    if isinstance(root, Path) or settings.name == "own":
        return own_copy(root)
    copy = benchmark_copy(root, source.in_bucket)
    if not copy and not source.fetches:
        raise UserError(
            f"{root} has no folder for {settings.name}. See docs/reproduce.md for its name."
        )
    return copy or _default_root()


def load_dataset(settings: DataSettings, seed: int) -> Dataset:
    if settings.name == "own" and not settings.root:
        raise UserError("Name your data, as in `ula train FOLDER`, or set data.root to it.")
    local = replace(settings, root=str(data_root(settings)))
    with naming_the_bucket():
        dataset = _read(local, seed)
        if not isinstance(dataset, Dataset):
            dataset = SOURCES[settings.name].add_bias(*dataset, local, seed)
    if not settings.image_size or dataset.catalog:  # A user's images are resized already.
        return dataset
    framing = dataset.training.framing._replace(size=settings.image_size)
    return replace(dataset, training=replace(dataset.training, framing=framing))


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


def read_digits(settings: DataSettings) -> CleanImages:
    """The grey digits for development and for testing, of a set that is made from them."""
    return cast(CleanImages, _read(settings, seed=0))


def conflict_ratio(settings: DataSettings) -> float | None:
    """`data.conflict_ratio`, for a set that it applies to."""
    return settings.conflict_ratio if SOURCES[settings.name].shortcut == _CONFLICTING else None


def describe_shortcut(settings: DataSettings) -> str | None:
    fields = vars(settings) | {"percent": 100 * settings.conflict_ratio}
    return SOURCES[settings.name].shortcut.format(**fields) or None


def _given_root(settings: DataSettings) -> Place:
    """`data.root`, or else ULA_DATA_DIR, or else the user's cache folder."""
    return place(settings.root or os.environ.get("ULA_DATA_DIR") or _default_root())


def _default_root() -> Path:
    return platformdirs.user_cache_path("ula-jax")


def _read(settings: DataSettings, seed: int) -> Dataset | CleanImages:
    """From `data.source`, where "auto" takes the first that is there, and "original" if none is."""
    root, readers, chosen = data_root(settings), SOURCES[settings.name].readers, settings.source
    if chosen == "auto":
        chosen = next((name for name in readers if readers[name].is_there(root)), "original")
    if chosen not in readers:
        legal = ", ".join(["auto", *readers])
        raise UserError(f"For {settings.name}, data.source must be one of {legal}, not {chosen!r}.")
    if chosen != "original":
        _log.info("Reading %s from the %s data in %s", settings.name, chosen.upper(), root)
    return readers[chosen].read(root, settings, seed)
