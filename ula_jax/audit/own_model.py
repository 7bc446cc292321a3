"""Audits a model of any framework by its predictions."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ula_jax.audit.pools import DATA, Album
from ula_jax.audit.properties import setting_apart
from ula_jax.audit.views import Seen, tally
from ula_jax.shortcuts.evidence import LEAST_MEMBERS
from ula_jax.shortcuts.field import looks_of
from ula_jax.shortcuts.slices import at_best, leans_on_cue, worst_slices
from ula_jax.wording import printable

_MOST_SLICES, _SHOWN, _DIRECTIONS = 4, 8, 8
Slice = tuple[Seen, np.ndarray]


def audited(
    seen: Sequence[Seen], theirs: Mapping[str, np.ndarray], classes: Sequence[str], album: Album
) -> tuple[dict[str, Any], list[Slice]]:
    """The "predictions" object of audit.json, and the rows of its slices."""
    covered = [
        each._replace(counted=each.counted & (theirs[each.pool.name] >= 0))
        for each in seen
        if each.pool.name in theirs
    ]
    covered = [each for each in covered if each.counted.any()]
    sets = [_of_pool(each, theirs[each.pool.name], classes) for each in covered]

    def accuracy(found: Slice) -> float:
        each, rows = found
        return float(np.mean((theirs[each.pool.name] == each.pool.labels)[rows]))

    def hope(found: Slice) -> float:
        each, rows = found
        return at_best(int(np.sum((theirs[each.pool.name] == each.pool.labels)[rows])), len(rows))

    slices = sorted(
        (s for each in covered for s in _slices(each, theirs[each.pool.name])), key=hope
    )
    slices, leanings = (
        sorted(slices[:_MOST_SLICES], key=accuracy),
        [each["leans_on_cue"] for each in sets],
    )
    return {
        "leans_on_cue": any(leanings) if set(leanings) - {None} else None,
        "sets": sets,
        "slices": [_described(*each, theirs[each[0].pool.name], classes, album) for each in slices],
    }, slices


def _of_pool(seen: Seen, predicted: np.ndarray, classes: Sequence[str]) -> dict[str, Any]:
    labels, rows = seen.pool.labels, seen.counted
    hits, sides, leans = predicted == labels, {"all": rows}, None
    if seen.cue is not None:
        sides = {"agrees": rows & (seen.cue == labels), "contradicts": rows & (seen.cue != labels)}
    doubt = _doubt(seen, hits, next(iter(sides.values())))
    if not doubt and seen.cue is not None and sides["contradicts"].sum() >= LEAST_MEMBERS:
        given = hits, seen.ours == labels, labels, seen.cue != labels
        leans = leans_on_cue(*(each[rows] for each in given))
    return {
        "set": seen.pool.name,
        "count": int(rows.sum()),
        "accuracy": float(hits[rows].mean()),
        "leans_on_cue": leans,
        "doubt": doubt,
        "models": ["your model", "ERM", "uLA+"][: 2 + (seen.cue is not None)],
        "sides": {cue: _tally(seen, predicted, side) for cue, side in sides.items()},
        "groups": [
            {"class": printable(name), "cue": cue, **_tally(seen, predicted, members)}
            for label, name in enumerate(classes)
            for cue, side in sides.items()
            if (members := side & (labels == label)).any()
        ],
    }


def _doubt(seen: Seen, hits: np.ndarray, easy: np.ndarray) -> str | None:
    """Why the predictions cannot show what a model leans on. The cue holds in the `easy` rows."""
    labels = seen.pool.labels[easy]
    recalls = [hits[easy][labels == label].mean() for label in np.unique(labels)]
    if len(recalls) > 1 and np.mean(recalls) <= 1.1 / len(recalls):
        return "at_chance"
    return "by_heart" if seen.pool.name == DATA and hits[seen.counted].all() else None


def _tally(seen: Seen, predicted: np.ndarray, rows: np.ndarray) -> dict[str, Any]:
    models = predicted, seen.erm, *([seen.ours] if seen.cue is not None else [])
    counts = tally(rows, seen.pool.labels, *models)
    return counts | {"accuracy": counts["correct"][0] / counts["count"] if rows.any() else None}


def _slices(seen: Seen, predicted: np.ndarray) -> list[Slice]:
    labels, rows = seen.pool.labels, np.flatnonzero(seen.counted)
    against = np.zeros(len(labels), bool) if seen.cue is None else seen.cue != labels
    given = looks_of(seen.layers, _DIRECTIONS), labels, against, predicted == labels
    return [(seen, rows[part]) for part in worst_slices(*(each[rows] for each in given))]


def _described(
    seen: Seen, rows: np.ndarray, predicted: np.ndarray, classes: Sequence[str], album: Album
) -> dict[str, Any]:
    pool, label = seen.pool, int(seen.pool.labels[rows[0]])
    wrong, peers = (
        rows[predicted[rows] != label],
        np.flatnonzero(seen.counted & (pool.labels == label)),
    )
    properties = [each.take(peers) for each in pool.about.properties]
    return {
        "set": pool.name,
        "class": printable(classes[label]),
        "count": len(rows),
        "correct": [len(rows) - len(wrong)],
        "accuracy": 1 - len(wrong) / len(rows),
        "taken_for": printable(classes[int(np.bincount(predicted[wrong]).argmax())]),
        "contradicts_cue": None if seen.cue is None else bool(seen.cue[rows[0]] != label),
        "properties": setting_apart(properties, np.isin(peers, rows), _MOST_SLICES),
        "words": None,
        "examples": album.examples(pool, pool.shuffled(wrong)[:_SHOWN]),
    }
