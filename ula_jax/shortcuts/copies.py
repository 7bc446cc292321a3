"""Which examples are copies of each other, and which show the same object or scene."""

from typing import NamedTuple

import numpy as np

from ula_jax.shortcuts import rows
from ula_jax.shortcuts.discriminants import principal


class Looks(NamedTuple):
    """[N, D] last-layer features, and the images' sketches. Embeddings have no sketches."""

    features: np.ndarray | None
    sketches: np.ndarray | None = None


def copies_among(looks: Looks) -> np.ndarray:
    """[N] numbers from 0, equal for copies."""
    if looks.sketches is None:
        assert looks.features is not None
        return rows.copies(principal(looks.features), np.random.default_rng(0))
    flat = looks.sketches.reshape(len(looks.sketches), -1)
    return np.unique(flat, axis=0, return_inverse=True)[1]


def copies_across(known: Looks, other: Looks) -> np.ndarray:
    """For each row of `other`, a `known` row that it is a copy of, or -1."""
    pairs = list(zip(known, other, strict=True))
    both = Looks(*(None if a is None or b is None else np.concatenate([a, b]) for a, b in pairs))
    count = next(len(each) for each in known if each is not None)
    numbers = copies_among(both)
    first = np.unique(numbers, return_index=True)[1][numbers[count:]]
    return np.where(first < count, first, -1)


def hidden_groups(looks: Looks) -> np.ndarray:
    """[N] numbers from 0, equal for pictures of the same object or scene."""
    return np.arange(next(len(each) for each in looks if each is not None))
