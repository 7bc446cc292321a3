"""How the test split, or data from the field, differs from the training data."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from scipy.stats import binom

from ula_jax.audit.case import Case, Check, Flag, Judgement, Section
from ula_jax.audit.describing import Pools, described
from ula_jax.audit.pools import DATA, FIELD, TEST, named
from ula_jax.audit.properties import setting_apart
from ula_jax.audit.seen import Seen, tally
from ula_jax.data.properties import Property
from ula_jax.shortcuts import drift
from ula_jax.shortcuts.copies import Looks, copies_across
from ula_jax.shortcuts.familiarity import MARKED_SHARE, Familiar
from ula_jax.shortcuts.naming import FALSE_ALARM
from ula_jax.shortcuts.rules import LEAST_MEMBERS
from ula_jax.shortcuts.words import Contrast

_MOST_COMPARED, _MOST_ROWS, _DIRECTIONS = 24, 400, 16
_MOST_ILLUSTRATED, _MOST_DESCRIBED, _SHOWN, _LISTED = 4, 2, 8, 24
_LOOKS_DIFFERENT, _FEW_UNFAMILIAR = 0.65, 3 * MARKED_SHARE
_THEIRS = "your model"
_FIGURES = ("accuracy", "model", "held_out_accuracy", "expected_accuracy", "erm_accuracy")


def examine(name: str, case: Case) -> Section:
    if not (other := case.seen.get(name)):
        return None
    data, is_labelled = case.seen[DATA], bool(other.counted.any())
    models = {"ERM": other.erm} | ({"uLA+": other.ours} if case.finding.strength else {})
    # A table may leave part of a set out, so the user's model is only tallied if it has all.
    if name in case.theirs and (case.theirs[name] >= 0).all():
        models[_THEIRS] = case.theirs[name]
    members = other.pool.labels if is_labelled else other.erm
    twins = copies_across(*(Looks(s.features.last, s.pool.about.sketches) for s in (data, other)))
    copied = np.flatnonzero(twins >= 0)
    unmeasured: dict[str, Any] = {**dict.fromkeys(_FIGURES), "drops": [], "collapsed": []}
    return {
        "count": len(other.pool),
        "labelled": is_labelled,
        **(_accuracies(case, data, other) if is_labelled else unmeasured),
        "models": list(models),
        "overall": tally(other.counted, other.pool.labels, *models.values()),
        "cue_agreement": _agreement(data, other, is_labelled),
        "classes": _with_looks(case, other, members, _by_class(case, other, members, models)),
        "unfamiliar": _unfamiliar(case, other),
        "copies": len(copied),
        "copy_pairs": case.album.pairs(other.pool, copied, data.pool, twins[copied], case.classes),
    }


def judge(section: Section) -> Judgement:
    if section["drops"] or section["collapsed"]:
        return Judgement(Flag("field_drop", "accuracy" if section["drops"] else "one_class"))
    differs = section["unfamiliar"] or any(each["looks_different"] for each in section["classes"])
    is_open = differs and not section["labelled"]
    return Judgement(Flag("too_thin", "unlabelled_field") if is_open else None)


def _accuracies(case: Case, data: Seen, other: Seen) -> dict[str, Any]:
    """Another mix of classes explains no drop: each class is held to its own accuracy."""
    known, classes = data.pool.labels[data.counted], len(case.classes)
    hits, figures = data.erm[data.counted] == known, {}
    models = {"ERM": other.erm, _THEIRS: case.theirs.get(other.pool.name, np.array(-1))}
    drops, collapsed = [], []
    for model, predicted in models.items():
        labels = other.pool.labels[rows := other.counted & (predicted >= 0)]
        if not len(labels):
            continue
        right, promises = predicted[rows] == labels, [(hits, known)]
        # It may have learnt the training data by heart, so it is held to no more than ERM.
        if model == _THEIRS and (before := case.theirs.get(DATA)) is not None:
            promises.append(
                ((before == data.pool.labels)[before >= 0], data.pool.labels[before >= 0])
            )
        expected = min(drift.expected_accuracy(*promise, labels) for promise in promises)
        figures[model] = float(right.mean()), expected
        drops += [model] * drift.is_clear_drop(expected, len(known), right.mean(), len(labels))
        counts = (
            np.bincount(c, w, classes).astype(int)
            for c, w in ((known, hits), (known, None), (labels, right), (labels, None))
        )
        collapsed += [
            {"model": model, "class": name, "held_out": each[:2], "here": each[2:]}
            for name, each in zip(case.classes, np.column_stack([*counts]).tolist(), strict=True)
            if drift.has_collapsed(each[:2], each[2:], classes)
        ]
    last, (erm, expected) = list(figures)[-1], figures["ERM"]
    shown = figures[last][0], last, float(hits.mean()), expected, erm
    return dict(zip(_FIGURES, shown, strict=True)) | {"drops": drops, "collapsed": collapsed}


def _agreement(data: Seen, other: Seen, is_labelled: bool) -> dict[str, float] | None:
    """How often the cue points to the class. Without labels, that is the one that uLA+ gives."""
    if other.cue is None:
        return None
    training, here = (
        np.mean(s.cue == s.pool.labels, where=s.counted)
        if is_labelled
        else np.mean(s.cue == s.ours)
        for s in (data, other)
    )
    return {"training": float(training), "here": float(here)}


def _unfamiliar(case: Case, other: Seen) -> dict[str, Any] | None:
    """The examples that are unlike any in training, if they are more than some always are."""
    familiar = Familiar.of(case.seen[DATA].features.last[case.rows], case.units[case.rows])
    distances = familiar.distances(other.features.last)
    count, usual = int(np.sum(distances > 1)), max(_FEW_UNFAMILIAR, 3 / len(case.rows))
    if binom.sf(count - 1, len(distances), min(usual, 1)) >= FALSE_ALARM:
        return None
    shown = np.argsort(-distances, kind="stable")[: min(count, _LISTED)]
    return {"count": count, "examples": case.album.examples(other.pool, shown)}


def _by_class(
    case: Case, other: Seen, members: np.ndarray, models: Mapping[str, np.ndarray]
) -> list[dict[str, Any]]:
    """The classes that lose most accuracy come first."""
    data, labels, known = case.seen[DATA], other.pool.labels, case.pool.labels
    entries: list[dict[str, Any]] = [
        {
            "class": name,
            "label": label,
            "training_share": float(np.mean(known == label)),
            "share": float(np.mean(members == label)),
            "held_out": tally(data.counted & (known == label), known, data.erm),
            "here": tally(labels == label, labels, *models.values()),
            "told_apart": None,
            "looks_different": False,
            "properties": [],
            "words": None,
        }
        for label, name in enumerate(case.classes)
    ]

    def loss(entry: dict[str, Any]) -> float:
        before, here = entry["held_out"], entry["here"]
        return before["correct"][0] / max(before["count"], 1) * here["count"] - here["correct"][0]

    return sorted(entries, key=lambda entry: (-loss(entry), -entry["share"]))


def _with_looks(
    case: Case, other: Seen, members: np.ndarray, entries: list[dict[str, Any]]
) -> list[dict[str, Any]]:
    """Fills in how each class differs, and moves those that do to the front."""
    data, pools, differing = case.seen[DATA], Pools(case.material.pools), []
    is_enough = np.bincount(members[members >= 0], minlength=len(entries)) >= LEAST_MEMBERS
    tried = [entry for entry in entries if is_enough[entry["label"]]][:_MOST_COMPARED]
    # Field embeddings may come without the further views.
    layers = list(zip(data.features.layers[::-1], other.features.layers[::-1], strict=False))[::-1]
    for entry in tried:
        old = data.pool.shuffled(case.rows[data.pool.labels[case.rows] == entry["label"]])
        new = other.pool.shuffled(np.flatnonzero(members == entry["label"]))
        old, new = old[:_MOST_ROWS], new[:_MOST_ROWS]
        if len(old) < LEAST_MEMBERS:
            continue
        points = drift.looks_of([np.vstack([a[old], b[new]]) for a, b in layers], _DIRECTIONS)
        margins, score = drift.strangeness(points, is_new := np.arange(len(points)) >= len(old))
        entry["told_apart"] = float(score.accuracy)
        entry["properties"] = setting_apart(_shared(data, old, other, new), is_new, len(tried))
        if score.passes(_LOOKS_DIFFERENT, len(tried)) or entry["properties"]:
            entry["looks_different"] = True
            differing.append((entry, new[np.argsort(-margins[is_new])], old))
    for entry, strangest, old in differing[:_MOST_ILLUSTRATED]:
        case.album.examples(other.pool, strangest[:_SHOWN])
        entry["examples"] = [named(other.pool, row) for row in strangest[:_LISTED]]
        entry["others"] = case.album.examples(data.pool, old[:_SHOWN])
    if case.material.wording and other.pool.name == FIELD:
        asked = differing[:_MOST_DESCRIBED]
        pairs = [(pools.few(other.pool, new), pools.few(data.pool, old)) for _, new, old in asked]
        words = described(case, [Contrast([pair]) for pair in pairs])
        for (entry, *_), found in zip(asked, words, strict=True):
            entry["words"] = found
    return sorted(entries, key=lambda entry: not entry["looks_different"])


def _shared(data: Seen, old: np.ndarray, other: Seen, new: np.ndarray) -> list[Property]:
    """The images' own properties. Columns such as a date differ by the nature of field data."""
    ours, theirs = ([p for p in s.pool.about.properties if not p.is_column] for s in (data, other))
    return [
        a._replace(values=np.concatenate([a.values[old], b.values[new]]))
        for a, b in zip(ours, theirs, strict=True)
    ]


CHECKS = (
    Check(
        FIELD, partial(examine, FIELD), judge, ("data", "finding", FIELD), ("predictions", "words")
    ),
    Check(TEST, partial(examine, TEST), judge, reads=("predictions",)),
)
