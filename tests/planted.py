"""Embeddings whose class, cue and wrong labels are known."""

from typing import NamedTuple

import numpy as np

WIDTH, TESTED = 24, 3000


class Planted(NamedTuple):
    """`labels` may be wrong, and `true` are not. In the test, the cue says nothing of the class."""

    features: np.ndarray
    labels: np.ndarray
    true: np.ndarray
    cue: np.ndarray
    test: tuple[np.ndarray, np.ndarray, np.ndarray]

    def accuracies(self, head):
        """Of each group of the test."""
        features, labels, cue = self.test
        hits = (features @ head.kernel + head.bias).argmax(axis=1) == labels
        groups = np.unique(100 * labels + cue, return_inverse=True)[1]
        return np.bincount(groups, hits) / np.bincount(groups)


def planted(
    count=2000,
    classes=2,
    signal=3.0,
    cue=7.0,
    agreement=0.95,
    wrong=0.0,
    tail=1.0,
    marked=False,
    seed=0,
):
    """Two classes lie `signal` deviations apart, and two values of the cue `cue`.

    With `marked`, the cue has one value for the first class, and another for all the rest.
    """
    rng, values = np.random.default_rng(seed), 2 if marked else classes
    shares = tail ** np.arange(classes)
    true = np.r_[rng.choice(classes, count, p=shares / shares.sum()), np.arange(TESTED) % classes]
    strays = rng.random(len(true)) > np.where(np.arange(len(true)) < count, agreement, 1 / values)
    cues = ((true == 0 if marked else true) + strays * rng.integers(1, values, len(true))) % values
    features = rng.normal(size=(len(true), WIDTH))
    features += (signal * np.eye(WIDTH)[true] + cue * np.eye(WIDTH)[classes + cues]) / 2**0.5
    features = (features @ np.linalg.qr(rng.normal(size=(WIDTH, WIDTH)))[0]).astype(np.float32)
    flips = (rng.random(count) < wrong) * rng.integers(1, classes, count)
    test = features[count:], true[count:], cues[count:]
    return Planted(
        features[:count], (true[:count] + flips) % classes, true[:count], cues[:count], test
    )
