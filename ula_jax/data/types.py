"""What every reader returns. The nesting is what keeps a run label-free."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ula_jax.data.images import LazyImages
from ula_jax.data.properties import Property


class Framing(NamedTuple):
    """What a network sees of a stored image, where 0 means "as stored".

    Evaluation takes the central square of side `crop`. Augmentation crops from the whole image.
    Both then resize to a square of side `size`.
    """

    crop: int = 0
    size: int = 0


AS_STORED = Framing()
UNKNOWN_BIAS = UNLABELLED = -1


@dataclass(frozen=True)
class Examples:
    """Images, as uint8 [N, height, width, 3], and their classes [N]. There is no bias field.

    Embeddings, as float32 [N, D], may stand in for the images.
    """

    images: np.ndarray | LazyImages
    labels: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)


@dataclass(frozen=True)
class TrainingData:
    """All that label-free training and selection may see.

    `groups` numbers the patient, video or site of each training and then each validation example.
    """

    train: Examples
    validation: Examples
    num_classes: int
    framing: Framing = AS_STORED
    groups: np.ndarray | None = None

    def view_shape(self) -> tuple[int, ...]:
        """The shape of an image as the network gets it."""
        side = self.framing.size or self.framing.crop
        return (side, side, 3) if side else self.train.images.shape[1:]

    def labels(self) -> np.ndarray:
        """Those of the training examples, and then those of the validation examples."""
        return np.concatenate([self.train.labels, self.validation.labels])

    def noun(self) -> str:
        return "examples" if len(self.train.images.shape) == 2 else "images"

    def fingerprint(self) -> str:
        """Changes with any label, and with any pixel or file."""
        digest = hashlib.sha256()
        for examples in (self.train, self.validation):
            if isinstance(examples.images, LazyImages):
                digest.update(examples.images.fingerprint.encode())
            else:
                digest.update(np.ascontiguousarray(examples.images).data)
            digest.update(examples.labels.astype("<i4").tobytes())
        if self.groups is not None:
            digest.update(self.groups.astype("<i4").tobytes())
        return digest.hexdigest()[:16]


@dataclass(frozen=True)
class BiasLabels:
    """The true bias of the training and validation examples, for methods that declare it.

    In a user's data any value may be `UNKNOWN_BIAS`, and `num_bias` is 0 if all are.
    """

    train: np.ndarray
    validation: np.ndarray
    num_bias: int

    def training_groups(self, labels: np.ndarray, num_classes: int) -> np.ndarray:
        """[K, L]: how many training examples, whose classes are `labels`, each group has."""
        counts = np.zeros((num_classes, self.num_bias), np.int32)
        known = self.train != UNKNOWN_BIAS
        np.add.at(counts, (labels[known], self.train[known]), 1)
        return counts


class About(NamedTuple):
    """What is known of a user's examples besides their labels. Only `--ignore` trains on any.

    Attributes:
        names: each one's path, or its name in an array.
        home: the folder that the paths start from, or the array's file.
        identities: [N] hashes, which are equal for identical examples.
        properties: those of the images, and then the table's other columns.
        sketches: [N, ...] uint8 thumbnails, by which copies are found. Embeddings have none.
        views: the further [N, D] features that `ula embed` wrote beside embeddings, by name.
    """

    names: Sequence[str]
    home: Path
    identities: np.ndarray
    properties: Sequence[Property]
    sketches: np.ndarray | None = None
    views: Mapping[str, np.ndarray] | None = None


@dataclass(frozen=True)
class EvaluationData:
    """Examples with their true bias, read once, after selection. A user's data may have none.

    `notes` are sentences that have to stand beside any figure measured on them.
    `attributes` is [N, A] booleans, for a bias of overlapping attributes. They are its first A
    values, and `bias` then has only the first that an example has.
    """

    examples: Examples
    bias: np.ndarray
    num_bias: int
    notes: tuple[str, ...] = ()
    about: About | None = None
    attributes: np.ndarray | None = None

    def memberships(self) -> tuple[np.ndarray, np.ndarray, int]:
        """The row and the value of each bias value that a row has, and the number of values."""
        if self.attributes is not None:
            rows, values = np.nonzero(self.attributes)
            return rows, values, self.attributes.shape[1]
        rows = np.flatnonzero(self.bias != UNKNOWN_BIAS)
        return rows, self.bias[rows], self.num_bias


@dataclass(frozen=True)
class Catalog:
    """What the user calls things. Training never reads it.

    Attributes:
        class_names: a name for each class.
        bias_names: a name for each bias value.
        train: each training example's path within the data, or its row in an array.
        validation: the same for each validation example.
        warnings: what reading the data gave cause to say.
        test_only_classes: those that no model has. The test's labels count on into them.
        about: the training examples, and then the validation examples.
        feature_names: the columns of a data frame of embeddings.
    """

    class_names: tuple[str, ...]
    bias_names: tuple[str, ...]
    train: Sequence[str]
    validation: Sequence[str]
    warnings: tuple[str, ...] = ()
    test_only_classes: tuple[str, ...] = ()
    about: About | None = field(default=None, compare=False)
    feature_names: tuple[str, ...] = ()


@dataclass(frozen=True)
class Dataset:
    """`other_tests` are further test sets by name, such as `id_test`. They are only scored."""

    training: TrainingData
    bias_labels: BiasLabels
    test: EvaluationData
    catalog: Catalog | None = None
    other_tests: Mapping[str, EvaluationData] = field(default_factory=dict)

    def names(self) -> Catalog:
        """The catalog, or numbers for a benchmark, which has none."""
        if self.catalog:
            return self.catalog
        data = self.training
        sizes = data.num_classes, self.test.num_bias, len(data.train), len(data.validation)
        classes, biases, train, validation = (tuple(map(str, range(size))) for size in sizes)
        return Catalog(classes, biases, train, validation)

    def training_groups(self) -> np.ndarray | None:
        """[K, L]: the sizes of the training set's true groups, if they are known."""
        if (self.bias_labels.train == UNKNOWN_BIAS).any():
            return None
        data = self.training
        return self.bias_labels.training_groups(data.train.labels, data.num_classes)
