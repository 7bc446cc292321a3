"""Audits a model of any framework by its predictions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ula_jax.audit.case import Case, Check, Section
from ula_jax.audit.describing import Pools, described
from ula_jax.audit.pools import DATA, Album
from ula_jax.audit.properties import setting_apart
from ula_jax.audit.seen import Seen, tally
from ula_jax.shortcuts.drift import looks_of
from ula_jax.shortcuts.rules import LEAST_MEMBERS
from ula_jax.shortcuts.slices import at_best, leans_on_cue, worst_slices
from ula_jax.shortcuts.words import Contrast

_MOST_SLICES, _MOST_DESCRIBED, _SHOWN, _DIRECTIONS = 4, 3, 8, 8
_FAILS = 0.5  # A model fails a class if it clearly gets less of it, and ERM more.
Slice = tuple[Seen, np.ndarray]


def examine(case: Case) -> Section:
    theirs, classes = case.theirs, case.classes
    covered = [
        each._replace(counted=each.counted & (theirs[name] >= 0))
        for name, each in case.seen.items()
        if name in theirs and (each.counted & (theirs[name] >= 0)).any()
    ]
    sets = [_of_pool(each, theirs[each.pool.name], classes) for each in covered]

    def hits(found: Slice) -> np.ndarray:
        each, rows = found
        return (theirs[each.pool.name] == each.pool.labels)[rows]

    slices = [s for each in covered for s in _slices(each, theirs[each.pool.name])]
    slices.sort(key=lambda found: at_best(int(hits(found).sum()), len(found[1])))
    slices = sorted(slices[:_MOST_SLICES], key=lambda found: hits(found).mean())
    entries = [_described(*each, theirs[each[0].pool.name], classes, case.album) for each in slices]
    if case.material.wording:
        contrasts = [_contrast(case, *each) for each in slices[:_MOST_DESCRIBED]]
        for entry, words in zip(entries, described(case, contrasts), strict=False):
            entry["words"] = words
    leanings = [each["leans_on_cue"] for each in sets]
    meant = range(0) if case.meant is None else case.meant.tolist()
    return {
        "leans_on_cue": any(leanings) if set(leanings) - {None} else None,
        "renumbered": [[classes[at], classes[to]] for at, to in enumerate(meant) if at != to],
        "sets": sets,
        "slices": entries,
    }


def _contrast(case: Case, seen: Seen, rows: np.ndarray) -> Contrast:
    pool, pools = seen.pool, Pools(case.material.pools)
    rest = np.setdiff1d(np.flatnonzero(pool.labels == pool.labels[rows[0]]), rows)
    return Contrast([(pools.few(pool, pool.shuffled(rows)), pools.few(pool, pool.shuffled(rest)))])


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
        "failed_classes": [
            {"class": name, **counts}
            for label, name in enumerate(classes)
            if not doubt and _fails(counts := _tally(seen, predicted, rows & (labels == label)))
        ],
        "models": ["your model", "ERM", "uLA+"][: 2 + (seen.cue is not None)],
        "sides": {cue: _tally(seen, predicted, side) for cue, side in sides.items()},
        "groups": [
            {"class": name, "cue": cue, **_tally(seen, predicted, members)}
            for label, name in enumerate(classes)
            for cue, side in sides.items()
            if (members := side & (labels == label)).any()
        ],
    }


def _fails(counts: dict[str, Any]) -> bool:
    count, (theirs, erm, *_) = counts["count"], counts["correct"]
    return count >= LEAST_MEMBERS and at_best(theirs, count) < _FAILS < erm / count


def _doubt(seen: Seen, hits: np.ndarray, easy: np.ndarray) -> str | None:
    """Why the predictions cannot show what a model leans on. The cue holds in the `easy` rows."""
    labels = seen.pool.labels[easy]
    recalls = [hits[easy][labels == label].mean() for label in np.unique(labels)]
    if len(recalls) > 1 and np.mean(recalls) <= 1.1 / len(recalls) and max(recalls) < 0.9:
        return "at_chance"
    return "by_heart" if seen.pool.name == DATA and hits[seen.counted].all() else None


def _tally(seen: Seen, predicted: np.ndarray, rows: np.ndarray) -> dict[str, Any]:
    models = predicted, seen.erm, *([seen.ours] if seen.cue is not None else [])
    counts = tally(rows, seen.pool.labels, *models)
    return counts | {"accuracy": counts["correct"][0] / counts["count"] if rows.any() else None}


def _slices(seen: Seen, predicted: np.ndarray) -> list[Slice]:
    labels, rows = seen.pool.labels, np.flatnonzero(seen.counted)
    against = np.zeros(len(labels), bool) if seen.cue is None else seen.cue != labels
    given = looks_of(seen.features.layers, _DIRECTIONS), labels, against, predicted == labels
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
        "class": classes[label],
        "count": len(rows),
        "correct": [len(rows) - len(wrong)],
        "accuracy": 1 - len(wrong) / len(rows),
        "taken_for": classes[int(np.bincount(predicted[wrong]).argmax())],
        "contradicts_cue": None if seen.cue is None else bool(seen.cue[rows[0]] != label),
        "properties": setting_apart(properties, np.isin(peers, rows), _MOST_SLICES),
        "words": None,
        "examples": album.examples(pool, pool.shuffled(wrong)[:_SHOWN]),
    }


CHECKS = (
    Check(
        "predictions", examine, needs=("data", "finding", "predictions"), reads=("field", "words")
    ),
)
