"""From `data.name` to a data set."""

import os
from pathlib import Path

import platformdirs

from ula_jax.config.settings import DataSettings
from ula_jax.data.colored import Digits, colored_digits
from ula_jax.data.demo import read_demo_digits
from ula_jax.data.mnist import read_mnist
from ula_jax.data.types import Dataset


def data_root(settings: DataSettings) -> Path:
    """`data.root`, or else ULA_DATA_DIR, or else the user's cache folder."""
    chosen = settings.root or os.environ.get("ULA_DATA_DIR")
    return Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("ula-jax")


def read_digits(settings: DataSettings) -> tuple[Digits, Digits]:
    """The grey digits for development and for testing."""
    if settings.name == "demo":
        return read_demo_digits()
    return read_mnist(data_root(settings), settings.verify_checksums)


def load_dataset(settings: DataSettings, seed: int) -> Dataset:
    return colored_digits(
        *read_digits(settings), settings.conflict_ratio, settings.validation_size, seed
    )
