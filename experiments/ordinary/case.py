"""One draw of a set, as the finder is given it and as it is tested."""

from typing import NamedTuple

import numpy as np

from ula_jax.shortcuts.features import Features


class Case(NamedTuple):
    """`train` and `test` are rows of the others.

    `groups` are what the test is averaged over: the classes, or the classes with each value of a
    cue. `rare` marks the examples of a rare kind.
    """

    features: Features
    labels: np.ndarray
    train: np.ndarray
    test: np.ndarray
    groups: np.ndarray
    rare: np.ndarray | None = None


def of_rows(
    rows: np.ndarray, labels: np.ndarray, trained: int, rare: np.ndarray | None = None
) -> Case:
    """The first `trained` rows are for training."""
    train, test = np.split(np.arange(len(labels)), [trained])
    return Case(Features([rows.astype(np.float32)]), labels.astype(int), train, test, labels, rare)


def as_embeddings(case: Case) -> Case:
    return case._replace(features=Features([case.features.last]))
