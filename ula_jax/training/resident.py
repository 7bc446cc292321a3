"""The training data as stages use it: on the device, and still without bias labels."""

from typing import NamedTuple

import jax

from ula_jax.data.types import TrainingData
from ula_jax.training.mesh import replicate


class Split(NamedTuple):
    inputs: jax.Array  # uint8 images, or float features
    labels: jax.Array


class ResidentData(NamedTuple):
    train: Split
    validation: Split
    num_classes: int


def to_device(data: TrainingData) -> ResidentData:
    train, validation = (
        replicate(Split(examples.images, examples.labels))  # type: ignore[arg-type]
        for examples in (data.train, data.validation)
    )
    return ResidentData(train, validation, data.num_classes)
