"""Sets of images. Each is also run as bare embeddings, which are its last features alone."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from experiments.natural.features import pool_views
from experiments.natural.sets import PAIRINGS, draw, for_design
from experiments.ordinary.case import Case
from experiments.ordinary.tabular import merged
from experiments.shortcut_sets import FIRST_DEVELOPMENT_SEED

Maker = Callable[[int], Case]
_DRAWN_SHARE = 0.85  # So that the seeds differ in their images too.


def classes_of(
    pool: str, classes: Sequence[Sequence[int]], thinned: Mapping[int, float], seed: int
) -> Case:
    """Each class is made of some of the pool's. A `thinned` one keeps that share, and is rare."""
    (features, columns), rng = pool_views(pool), np.random.default_rng(seed)
    kinds, split = columns["class"], columns["split"]
    labels, kept = merged(kinds, classes), np.array([thinned.get(kind, 1.0) for kind in kinds])
    split = for_design(split, kinds, rng) if seed >= FIRST_DEVELOPMENT_SEED else split
    # A class that is rare as a whole is tested in full, since every class counts equally.
    is_alone = np.isin(kinds, [each[0] for each in classes if len(each) == 1])
    luck = rng.random(len(kinds))
    train = (labels >= 0) & (split == 0) & (luck < _DRAWN_SHARE * kept)
    test = (labels >= 0) & (split == 2) & (is_alone | (luck < kept))
    rare = kept < 1 if thinned else None
    return Case(features, labels, np.flatnonzero(train), np.flatnonzero(test), labels, rare)


def paired(name: str, agreement: float | None, seed: int) -> Case:
    """A set of the natural benchmark. The test counts each of its groups equally."""
    features, columns = pool_views(PAIRINGS[name].pool)
    train, test, labels, cue = draw(PAIRINGS[name], columns, agreement, seed)
    rare = labels != cue if agreement else None
    if agreement is None:
        cells = 2 * labels + cue
        rare = np.bincount(cells[train])[cells] < 0.1 * np.bincount(labels[train])[labels]
    return Case(features, labels, train, test, labels * (cue.max() + 1) + cue, rare)


def _each(count: int) -> list[list[int]]:
    return [[kind] for kind in range(count)]


_ODD_OR_EVEN = [range(0, 10, 2), range(1, 10, 2)]
_CIFAR, _NETTE, _SCENES = (partial(classes_of, n) for n in ("cifar10", "imagenette", "scenes"))
DESIGNED_ON: dict[str, Maker] = {
    "CIFAR-10": partial(_CIFAR, _each(10), {}),
    "cat or dog": partial(_CIFAR, [[3], [5]], {}),
    "deer or horse": partial(_CIFAR, [[4], [7]], {}),
    "bird or plane": partial(_CIFAR, [[2], [0]], {}),
    "animal or vehicle": partial(_CIFAR, [range(2, 8), [0, 1, 8, 9]], {}),
    "dogs with a few deer, or horses": partial(_CIFAR, [[5, 4], [7]], {4: 0.08}),
    "Imagenette": partial(_NETTE, _each(10), {}),
    "Imagenette in two classes": partial(_NETTE, _ODD_OR_EVEN, {}),
    "scenes": partial(_SCENES, _each(6), {}),
    "glacier or mountain": partial(_SCENES, [[2], [3]], {}),
    "MNIST": partial(classes_of, "mnist", _each(10), {}),
    "birds on any background": partial(paired, "bird, background", 0.0),
    "smiling, of any gender": partial(paired, "smiling, gender", 0.0),
    "young, of any gender": partial(paired, "young, gender", 0.0),
    "dog or horse, in any style": partial(paired, "dog or horse, painting or cartoon", 0.0),
}
PUT_ASIDE: dict[str, Maker] = {
    "car or truck": partial(_CIFAR, [[1], [9]], {}),
    "CIFAR-10 in two classes": partial(_CIFAR, _ODD_OR_EVEN, {}),
    "CIFAR-10 with a long tail": partial(_CIFAR, _each(10), {k: 0.7**k for k in range(5, 10)}),
    "Imagenette with a rare class": partial(_NETTE, [[2], [3], [7]], {7: 0.04}),
    "building or street": partial(_SCENES, [[0], [5]], {}),
    "seas with a few glaciers, or mountains": partial(_SCENES, [[4, 2], [3]], {2: 0.1}),
    "MNIST, odd or even": partial(classes_of, "mnist", _ODD_OR_EVEN, {}),
    "open mouth, with any hair": partial(paired, "open mouth, black hair", 0.0),
    "four animals, in any style": partial(paired, "four animals, four styles", 0.0),
}
NEVER_FAILING: dict[str, Maker] = {
    name: partial(paired, name, 1.0)
    for name in (
        "bird, background",
        "smiling, gender",
        "dog or horse, painting or cartoon",
        "four animals, four styles",
    )
}
NEVER_FAILING_PUT_ASIDE: dict[str, Maker] = {
    name: partial(paired, name, 1.0) for name in ("coat, dog or cat", "black hair, gender")
}
