"""The training data as stages use it: on the device if it fits, and still without bias labels."""

from typing import NamedTuple

import jax
import numpy as np

from ula_jax.data.images import LazyImages
from ula_jax.data.types import AS_STORED, Examples, Framing, TrainingData
from ula_jax.training import hosts
from ula_jax.training.feed import Rows, Streamed, read_ahead
from ula_jax.training.mesh import from_shares, own_share, replicate

_RESIDENT_SHARE = 0.25  # Of an accelerator's memory.
_RESIDENT_BYTES_ON_CPU = 2**30
_IMAGES_PER_READ = 256


class Split(NamedTuple):
    inputs: jax.Array | Streamed  # uint8 images, or float features
    labels: jax.Array


class ResidentData(NamedTuple):
    train: Split
    validation: Split
    num_classes: int
    framing: Framing = AS_STORED


def to_device(data: TrainingData, feed: str = "auto", workers: int = 0) -> ResidentData:
    """`feed` and `workers` are the `data` settings of those names."""
    size = data.train.images.nbytes + data.validation.images.nbytes
    fits = feed == "resident" or (feed == "auto" and size <= _resident_limit())
    streams = not hosts.least(fits)[0]

    def place(examples: Examples) -> Split:
        source = Streamed(examples.images, workers)
        inputs = source if streams else replicate(_read_whole(source))
        return Split(inputs, replicate(examples.labels))

    return ResidentData(place(data.train), place(data.validation), data.num_classes, data.framing)


def _resident_limit() -> float:
    memory = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
    return _RESIDENT_SHARE * memory if memory else _RESIDENT_BYTES_ON_CPU


def _read_whole(source: Streamed) -> Rows | jax.Array:
    """Each host decodes its share of the files, and the devices pass the rest around."""
    if not isinstance(source.images, LazyImages):
        return source.images
    ours = own_share(np.arange(len(source)))
    share = np.empty((len(ours), *source.images.shape[1:]), np.uint8)
    starts = range(0, len(ours), _IMAGES_PER_READ)
    plan = [ours[start : start + _IMAGES_PER_READ] for start in starts]
    for start, images in zip(starts, read_ahead(source, plan), strict=True):
        share[start : start + len(images)] = images
    return from_shares(share, len(source))
