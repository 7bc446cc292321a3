"""What every reader returns. The nesting is what keeps a run label-free."""

import hashlib
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Examples:
    """Images, as uint8 [N, height, width, 3], and their classes [N]. There is no bias field."""

    images: np.ndarray
    labels: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)


@dataclass(frozen=True)
class TrainingData:
    """All that label-free training and selection may see."""

    train: Examples
    validation: Examples
    num_classes: int

    def fingerprint(self) -> str:
        """Changes with any pixel or label."""
        digest = hashlib.sha256()
        for examples in (self.train, self.validation):
            digest.update(np.ascontiguousarray(examples.images).data)
            digest.update(examples.labels.astype("<i4").tobytes())
        return digest.hexdigest()[:16]


@dataclass(frozen=True)
class BiasLabels:
    """The true bias of the training and validation examples, for methods that declare it."""

    train: np.ndarray
    validation: np.ndarray
    num_bias: int


@dataclass(frozen=True)
class EvaluationData:
    """Examples with their true bias, read once, after selection."""

    examples: Examples
    bias: np.ndarray
    num_bias: int


@dataclass(frozen=True)
class Dataset:
    training: TrainingData
    bias_labels: BiasLabels
    test: EvaluationData
