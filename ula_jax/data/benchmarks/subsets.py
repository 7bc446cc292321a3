"""Draws the part of a split that a run uses."""

import numpy as np


def at_most(size: int, available: int, rng: np.random.Generator) -> np.ndarray:
    """`size` of the rows, in order, chosen blind to any label. A size of 0 takes them all."""
    if not 0 < size < available:
        return np.arange(available)
    return np.sort(rng.choice(available, size, replace=False))
