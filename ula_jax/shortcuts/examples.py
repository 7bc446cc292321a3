"""What each step of the finder works on."""

from typing import NamedTuple, Self

import numpy as np

from ula_jax.shortcuts.heads import FOLDS, Task, scaling_of
from ula_jax.shortcuts.rows import folds_of
from ula_jax.shortcuts.rules import LEAST_MEMBERS, Rules


class Examples(NamedTuple):
    """N labelled examples.

    Attributes:
        task: the last features and the labels, in `FOLDS` folds.
        classes: how many there are.
        weights: [N], which make a set of copies count once.
        units: [N] numbers, equal for copies and within a group.
        fine_folds: [N], twice as many folds, for the cheap proxies.
        rules: the numbers to decide by.
    """

    task: Task
    classes: int
    weights: np.ndarray
    units: np.ndarray
    fine_folds: np.ndarray
    rules: Rules

    @classmethod
    def of(
        cls,
        features: np.ndarray,
        labels: np.ndarray,
        classes: int,
        copies: np.ndarray,
        units: np.ndarray,
        rules: Rules,
        rng: np.random.Generator,
    ) -> Self:
        folds = folds_of(labels, units, 2 * FOLDS, rng)
        task = Task(features, scaling_of(features), labels, folds % FOLDS)
        return cls(task, classes, 1 / np.bincount(copies)[copies], units, folds, rules)

    @property
    def labels(self) -> np.ndarray:
        return self.task.labels

    @property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.labels, self.weights, self.classes)

    @property
    def even(self) -> np.ndarray:
        """[N] weights by which all classes count equally, but for a stray one of a few examples."""
        return self.weights / np.maximum(self.sizes, LEAST_MEMBERS)[self.labels]

    def accuracy_of(self, logits: np.ndarray) -> tuple[float, float]:
        """With all classes counting equally, and with its standard error."""
        return self.mean_of(logits.argmax(axis=1) == self.labels, self.even)

    def mean_of(self, values: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
        """With its standard error, which allows for the examples of a unit going together."""
        shares = weights / (weights.sum() or 1)
        mean = float(shares @ values)
        return mean, float(np.linalg.norm(np.bincount(self.units, shares * (values - mean))))
