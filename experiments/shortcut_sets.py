"""Small sets with and without a planted shortcut, made from CIFAR-10 and MNIST.

In every test set the cue is independent of the class. A seed from 100 up is for development: its
test images are held-out training images, so the official test sets stay unseen.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from ula_jax.config.settings import DataSettings
from ula_jax.data.benchmarks.cifar10 import CLASSES, read_cifar10
from ula_jax.data.benchmarks.colored import paint
from ula_jax.data.benchmarks.corruptions import CORRUPTIONS, corrupt
from ula_jax.data.benchmarks.splits import LabelledImages, hold_out
from ula_jax.data.sources import data_root, read_digits

FIRST_DEVELOPMENT_SEED = 100
DIGITS = tuple("0123456789")
Cue = Callable[[np.ndarray, np.ndarray, Generator], np.ndarray]


class Recipe(NamedTuple):
    """`sizes` counts each class's training images. Class k usually has the cue's value k.

    With `marks_one_class`, the first class usually has the value 1, and all others 0.
    """

    sizes: dict[str, int]
    cue: Cue | None = None
    agreement: float = 0.95
    wrong_labels: float = 0.0
    marks_one_class: bool = False


class Part(NamedTuple):
    images: np.ndarray
    labels: np.ndarray
    bias: np.ndarray


def colour(images: np.ndarray, values: np.ndarray, rng: Generator) -> np.ndarray:
    return np.asarray(paint(LabelledImages(images[..., 0], values), values, rng).images)


def corner_mark(images: np.ndarray, values: np.ndarray, rng: Generator) -> np.ndarray:
    marked = images.copy()
    marked[values == 1, 1:7, 1:7] = (230, 30, 30)
    return marked


def tint(images: np.ndarray, values: np.ndarray, rng: Generator) -> np.ndarray:
    shifts = np.array([[30, 0, -30], [-30, 0, 30]])
    return np.clip(images + shifts[values, None, None], 0, 255).astype(np.uint8)


def blur(images: np.ndarray, values: np.ndarray, rng: Generator) -> np.ndarray:
    blurred = ndimage.gaussian_filter(images, (0, 0.8, 0.8, 0))
    return np.where(values[:, None, None, None] == 1, blurred, images)


def frame(images: np.ndarray, values: np.ndarray, rng: Generator) -> np.ndarray:
    colours = np.array([[255, 255, 255], [0, 0, 0], [40, 70, 200], [220, 180, 40]], np.uint8)
    framed = np.broadcast_to(colours[values, None, None], images.shape).copy()
    framed[:, 2:-2, 2:-2] = images[:, 2:-2, 2:-2]
    return framed


def background(images: np.ndarray, values: np.ndarray, rng: Generator) -> np.ndarray:
    """A digit in front of a ship or of a deer: a cue with a meaning, as in Waterbirds."""
    photographs, _ = _source(digits=False)
    scenes = np.stack(
        [photographs.images[photographs.labels == CLASSES.index(name)] for name in ("ship", "deer")]
    )
    behind = scenes[values, rng.integers(scenes.shape[1], size=len(values)), 2:30, 2:30]
    return np.rint(images + behind * (1 - images / 255)).astype(np.uint8)


def _each(names: tuple[str, ...], size: int) -> dict[str, int]:
    return dict.fromkeys(names, size)


RECIPES = {
    "corrupted_cifar10": Recipe(_each(CLASSES[: len(CORRUPTIONS)], 1000), corrupt),
    "coloured_mnist": Recipe(_each(DIGITS, 1000), colour, agreement=0.98),
    "corner_mark": Recipe({"deer": 4000, "horse": 1000}, corner_mark),
    "tint": Recipe({"cat": 4000, "dog": 1000}, tint),
    "cue_always_agrees": Recipe({"cat": 2000, "dog": 500}, tint, agreement=1.0),
    "fifty_per_class": Recipe(_each(CLASSES, 50), corrupt),
    "blur": Recipe({"automobile": 2400, "truck": 600}, blur),
    "frame": Recipe(_each(("bird", "cat", "deer", "frog"), 750), frame),
    "background": Recipe({"4": 2400, "9": 600}, background),
    "wrong_labels": Recipe({"frog": 1000, "ship": 1000}, wrong_labels=0.05),
    "one_class_marked": Recipe(_each(CLASSES, 500), corner_mark, 0.98, marks_one_class=True),
    "long_tail": Recipe({name: round(1500 * 0.65**at) for at, name in enumerate(DIGITS)}, colour),
}


def build(recipe: Recipe, seed: int, test_size: int = 1000) -> tuple[Part, Part]:
    """The training and the test part."""
    rng, names = np.random.default_rng(seed), list(recipe.sizes)
    known = DIGITS if names[0] in DIGITS else CLASSES
    values = 2 if recipe.marks_one_class else len(names)
    train, test = _source(digits=known is DIGITS)
    if seed >= FIRST_DEVELOPMENT_SEED:
        train, test = hold_out(train, 8000, rng)

    def draw(source: LabelledImages, sizes: list[int], agreement: float) -> Part:
        pools = [np.flatnonzero(source.labels == known.index(name)) for name in names]
        rows = [rng.permutation(pool)[:size] for pool, size in zip(pools, sizes, strict=True)]
        labels = np.repeat(np.arange(len(names)), list(map(len, rows)))
        shifts = [_shifts(len(members), values, agreement, rng) for members in rows]
        usual = labels == 0 if recipe.marks_one_class else labels
        bias = (usual + np.concatenate(shifts)) % values
        images = source.images[np.concatenate(rows)]
        return Part(recipe.cue(images, bias, rng) if recipe.cue else images, labels, bias)

    seen = draw(train, list(recipe.sizes.values()), recipe.agreement)
    wrong = _shifts(len(seen.labels), len(names), 1 - recipe.wrong_labels, rng)
    seen = seen._replace(labels=(seen.labels + wrong) % len(names))
    return seen, draw(test, [test_size // len(names)] * len(names), 1 / values)


def _shifts(count: int, classes: int, agreement: float, rng: Generator) -> np.ndarray:
    """0 for the share `agreement`, and the other values evenly for the rest, in random order."""
    others = np.resize(rng.permutation(classes - 1) + 1, round((1 - agreement) * count))
    return rng.permutation(np.pad(others, (0, count - len(others))))


@functools.cache
def _source(digits: bool) -> tuple[LabelledImages, LabelledImages]:
    if not digits:
        return read_cifar10(data_root(DataSettings()))
    train, test = (
        LabelledImages(np.repeat(images[..., None], 3, axis=-1), labels)
        for images, labels in read_digits(DataSettings())
    )
    return train, test
