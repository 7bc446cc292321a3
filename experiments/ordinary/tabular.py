"""Sets with no backbone: those of scikit-learn, raw pixels, and drawn ones."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numpy.random import Generator
from scipy.stats import norm
from sklearn import datasets

from experiments.natural.pools import POOLS
from experiments.ordinary.case import Case, of_rows

Maker = Callable[[Generator], Case]
_TRAINED, _TESTED, _WIDTH = 3000, 6000, 64
_COUNT = _TRAINED + _TESTED


def _shuffled(rows: np.ndarray, labels: np.ndarray, rng: Generator) -> Case:
    order = rng.permutation(len(labels))
    return of_rows(rows[order], labels[order], int(0.7 * len(labels)))


def _grades(values: np.ndarray, count: int) -> np.ndarray:
    return np.digitize(values, np.quantile(values, np.arange(1, count) / count))


def bundled(name: str, relabel: Callable[[np.ndarray], np.ndarray], rng: Generator) -> Case:
    rows, targets = getattr(datasets, f"load_{name}")(return_X_y=True)
    return _shuffled(rows, relabel(targets), rng)


def pixels(pool: str, classes: Sequence[Sequence[int]], rng: Generator) -> Case:
    """Images at half their size. Each class is made of some of the pool's."""
    images, columns = POOLS[pool]()
    count, side = len(images), len(np.asarray(images)[0]) // 2
    rows = np.asarray(images).reshape(count, side, 2, side, 2, 3).mean(axis=(2, 4))
    labels = merged(columns["class"], classes)
    return _shuffled(rows.reshape(count, -1)[labels >= 0], labels[labels >= 0], rng)


def merged(kinds: np.ndarray, classes: Sequence[Sequence[int]]) -> np.ndarray:
    """The class that has each example's kind, or -1."""
    return np.select([np.isin(kinds, each) for each in classes], range(len(classes)), -1)


def _turned(rows: np.ndarray, rng: Generator) -> np.ndarray:
    """Spreads what matters over all the columns, as an embedding does."""
    return rows @ np.linalg.qr(rng.normal(size=(rows.shape[1],) * 2))[0]


def blobs(
    rng: Generator,
    shares: Sequence[float] = (0.5, 0.5),
    gap: float = 3.0,
    freedom: float = 0.0,
    wider: float = 1.0,
) -> Case:
    """With degrees of `freedom` the noise is Student's. The last class is `wider`."""
    labels = rng.choice(len(shares), _COUNT, p=np.divide(shares, sum(shares)))
    noise = rng.normal(size=(_COUNT, _WIDTH)) * np.where(labels == labels.max(), wider, 1)[:, None]
    if freedom:
        noise /= np.sqrt(rng.chisquare(freedom, (_COUNT, 1)) / freedom)
    return of_rows(_turned(noise + gap / 2**0.5 * np.eye(_WIDTH)[labels], rng), labels, _TRAINED)


def graded(count: int, loudness: float, rng: Generator) -> Case:
    rows, quantity = rng.normal(size=(_COUNT, _WIDTH)), rng.normal(size=_COUNT)
    rows[:, 0] += loudness * quantity
    labels = np.digitize(quantity, norm.ppf(np.arange(1, count) / count))
    return of_rows(_turned(rows, rng), labels, _TRAINED)


def rare_kinds(classes_with_one: int, share: float, apart: float, rng: Generator) -> Case:
    """A `share` of a class lies among the other one, but `apart` in a direction of its own."""
    labels, rows = rng.integers(2, size=_COUNT), rng.normal(size=(_COUNT, _WIDTH))
    rare = (rng.random(_COUNT) < share) & (labels < classes_with_one)
    rows[:, 0] += 6 * (labels ^ rare)
    rows += apart * rare[:, None] * np.eye(_WIDTH)[1 + labels]
    return of_rows(_turned(rows, rng), labels, _TRAINED, rare)


def look_alikes(rng: Generator) -> Case:
    """Three pairs of classes. The pairs lie far apart, and each one's classes close together."""
    labels, axes = rng.integers(6, size=_COUNT), np.eye(_WIDTH)
    rows = rng.normal(size=(_COUNT, _WIDTH)) + 7 * axes[labels // 2] + 1.5 * axes[3 + labels]
    return of_rows(_turned(rows, rng), labels, _TRAINED)


def rescaled(spread: float, is_skewed: bool, rng: Generator) -> Case:
    """Columns in units that differ by many powers of ten."""
    labels, rows = rng.integers(2, size=_COUNT), rng.normal(size=(_COUNT, 12))
    rows[:, :3] += 1.5 * labels[:, None]
    rows = np.exp(rows) if is_skewed else rows
    return of_rows(rows * 10 ** rng.uniform(-spread, spread, 12), labels, _TRAINED)


def mislabelled(share: float, classes: int, rng: Generator) -> Case:
    case = blobs(rng, [1.0] * classes, gap=5.0)
    shifts = rng.integers(1, classes, _COUNT) * (rng.random(_COUNT) < share)
    shifts[case.test] = 0
    return case._replace(labels=(case.labels + shifts) % classes)


def generated(name: str, grades: int, rng: Generator, **options: float) -> Case:
    make = getattr(datasets, f"make_{name}")
    rows, targets = make(_COUNT, random_state=rng.integers(2**31), **options)
    order = rng.permutation(_COUNT)
    return of_rows(rows[order], (_grades(targets, grades) if grades else targets)[order], _TRAINED)


_EACH = [[k] for k in range(10)]
_CLUSTERS = partial(generated, "classification", 0, n_features=40, n_informative=8, flip_y=0)
DESIGNED_ON: dict[str, Maker] = {
    "digits": partial(bundled, "digits", np.array),
    "digits, odd or even": partial(bundled, "digits", lambda digit: digit % 2),
    "iris": partial(bundled, "iris", np.array),
    "breast cancer": partial(bundled, "breast_cancer", np.array),
    "diabetes, two grades": partial(bundled, "diabetes", partial(_grades, count=2)),
    "two clusters a class": partial(_CLUSTERS, class_sep=1.5),
    "Friedman's function, four grades": partial(generated, "friedman1", 4),
    "MNIST's pixels": partial(pixels, "mnist", _EACH),
    "MNIST's pixels, 4 or 9": partial(pixels, "mnist", [[4], [9]]),
    "CIFAR-10's pixels, deer or ship": partial(pixels, "cifar10", [[4], [8]]),
    "two blobs": blobs,
    "blobs of unlike spread": partial(blobs, gap=4.0, wider=2.5),
    "five grades": partial(graded, 5, 8.0),
    "heavy tails": partial(blobs, gap=4.0, freedom=4.0),
    "a rare kind": partial(rare_kinds, 1, 0.06, 3.0),
    "look-alikes": look_alikes,
    "2% positives": partial(blobs, shares=(0.98, 0.02), gap=2.0),
    "columns of unlike scale": partial(rescaled, 4.0, False),
    "5% wrong labels": partial(mislabelled, 0.05, 2),
}
PUT_ASIDE: dict[str, Maker] = {
    "digits, low or high": partial(bundled, "digits", lambda digit: digit // 5),
    "wine": partial(bundled, "wine", np.array),
    "diabetes, three grades": partial(bundled, "diabetes", partial(_grades, count=3)),
    "four classes of three clusters": partial(
        _CLUSTERS, n_classes=4, n_clusters_per_class=3, class_sep=2.0
    ),
    "two moons": partial(generated, "moons", 0, noise=0.2),
    "MNIST's pixels, odd or even": partial(pixels, "mnist", [range(0, 10, 2), range(1, 10, 2)]),
    "CIFAR-10's pixels": partial(pixels, "cifar10", _EACH),
    "three faint grades": partial(graded, 3, 2.0),
    "heavier tails, four classes": partial(blobs, shares=[1.0] * 4, gap=5.0, freedom=2.5),
    "a rare kind in each class": partial(rare_kinds, 2, 0.08, 4.0),
    "a long tail of classes": partial(blobs, shares=[0.6**k for k in range(8)], gap=4.0),
    "skewed columns of unlike scale": partial(rescaled, 3.0, True),
    "10% wrong labels": partial(mislabelled, 0.1, 5),
}
