"""What needs only the cached features of the benchmarks' pools."""

from functools import partial

import numpy as np

from experiments.natural.features import pool_views
from experiments.ordinary.case import Case
from experiments.ordinary.images import DESIGNED_ON, Maker, paired
from experiments.scoring import Row, measured
from ula_jax.shortcuts.examples import Examples
from ula_jax.shortcuts.familiarity import Familiar
from ula_jax.shortcuts.features import Features
from ula_jax.shortcuts.finder import Known, Wishes, find
from ula_jax.shortcuts.fit_head import baselines_of
from ula_jax.shortcuts.heads import Head
from ula_jax.shortcuts.rules import RULES
from ula_jax.shortcuts.subject import reach_of

_BIRDS = partial(paired, "bird, background")
NAMED: dict[str, Maker] = {
    "Waterbirds, with no conflicting example": partial(_BIRDS, 1.0),
    "Waterbirds, with balanced backgrounds": partial(_BIRDS, 0.0),
}
IGNORED: dict[str, Maker] = NAMED | {
    "Waterbirds": partial(paired, "Waterbirds", None),
    "scenes": DESIGNED_ON["scenes"],
}
TWO_CUES = {
    "smiling; gender, young": ("Smiling", "Male", "Young"),
    "open mouth; gender, black hair": ("Mouth_Slightly_Open", "Male", "Black_Hair"),
}
POOLED = ["waterbirds", "celeba", "pacs", "pets", "scenes", "imagenette"]
_AGREEMENT = 0.95


def ignoring(name: str, seed: int) -> Row:
    case = IGNORED[name](seed)
    row = measured(case, seed, wishes=Wishes(ignores_background=True))
    models = {"ERM": "erm", "class-balanced ERM": "balanced", "`--ignore=background`": "ours"}
    figures = {title: row[model]["worst"] for title, model in models.items()}
    return figures | {
        "all groups, ERM": row["erm"]["balanced"],
        "all groups, ours": row["ours"]["balanced"],
    }


def named(name: str, seed: int) -> Row:
    case, rng = NAMED[name](seed), np.random.default_rng(seed)
    features, rows = case.features.take(case.train), np.arange(len(case.train))
    labels = case.labels[case.train].astype(np.int32)
    examples = Examples.of(features.last, labels, 2, rows, rows, RULES, rng)
    reach = reach_of(features.parts[1], baselines_of(examples, rng).balanced, examples)
    return {
        "its accuracy": reach.accuracy,
        "a whole model's": reach.whole,
        "named": reach.gives_away,
    }


def two_cues(name: str, seed: int) -> Row:
    (features, columns), rng = pool_views("celeba"), np.random.default_rng(seed)
    labels, *cues = (columns[attribute] for attribute in TWO_CUES[name])
    cells, is_test = (
        4 * labels + 2 * (cues[0] != labels) + (cues[1] != labels),
        columns["split"] == 2,
    )
    shares = np.tile(np.kron(sides := [_AGREEMENT, 1 - _AGREEMENT], sides), 2)
    members = [rng.permutation(np.flatnonzero((cells == cell) & ~is_test)) for cell in range(8)]
    size = min(len(rows) / share for rows, share in zip(members, shares, strict=True))
    train = np.concatenate([m[: round(size * s)] for m, s in zip(members, shares, strict=True)])
    case = Case(
        features, labels, np.sort(train), np.flatnonzero(is_test & (cells % 4 == 3)), labels
    )
    given = case.labels[case.train].astype(np.int32), 2, seed
    found = find(features.take(case.train), *given)
    tags = (2 * cues[0] + cues[1])[case.train]
    told = find(Features([features.last[case.train]]), *given, Known(tags=tags))

    def accuracy(head: Head) -> float:
        hits = (features.last[case.test] @ head.kernel + head.bias).argmax(1) == labels[case.test]
        return float(np.mean([hits[labels[case.test] == label].mean() for label in (0, 1)]))

    heads = {"ERM": found.plain, "class-balanced ERM": found.balanced, "uLA+": found.head}
    figures = {
        title: accuracy(head) for title, head in (heads | {"true groups": told.head}).items()
    }
    return figures | {"two cues reported": len(found.cues) == 2}


def unfamiliar(name: str, seed: int) -> Row:
    rng = np.random.default_rng(seed)
    known, held_out = np.split(rng.permutation(pool_views(name)[0].last)[:3000], [2000])
    familiar = Familiar.of(known, np.arange(len(known)))
    pools = {o: held_out if o == name else rng.choice(pool_views(o)[0].last, 1000) for o in POOLED}
    return {other: float(np.mean(familiar.distances(rows) > 1)) for other, rows in pools.items()}
