"""How the test split, or data from the field, differs from the training data."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ula_jax.audit.pools import Album, named
from ula_jax.audit.properties import setting_apart
from ula_jax.audit.views import Seen, tally
from ula_jax.data.properties import Property
from ula_jax.shortcuts.evidence import LEAST_MEMBERS
from ula_jax.shortcuts.field import (
    copies_across,
    expected_accuracy,
    is_clear_drop,
    looks_of,
    strangeness,
)
from ula_jax.wording import printable

_MOST_COMPARED, _MOST_ROWS, _MOST_ILLUSTRATED, _SHOWN = 24, 400, 4, 8
_LISTED = 24
_LOOKS_DIFFERENT = 0.65
MOST_PAIRS, PAIRS_SHOWN = 1000, 8


def compared(
    data: Seen, other: Seen, theirs: dict[str, np.ndarray], classes: Sequence[str], album: Album
) -> dict[str, Any]:
    """The "field" object of audit.json. `theirs` has the user's predictions, by pool."""
    models = {"ERM": other.erm} | ({"uLA+": other.ours} if data.cue is not None else {})
    if other.pool.name in theirs:
        models["your model"] = theirs[other.pool.name]
    is_labelled = bool(other.counted.any())
    members = other.pool.labels if is_labelled else other.erm
    by_class = _by_class(data, other, members, models, classes)
    _compare_looks(data, other, members, by_class, album)
    twins = copies_across(data.layers[-1], other.layers[-1])
    copied = np.flatnonzero(twins >= 0)
    for row in copied[:PAIRS_SHOWN]:
        album.examples(other.pool, [row])
        album.examples(data.pool, [twins[row]])
    return {
        "count": len(other.pool),
        "labelled": is_labelled,
        **(_accuracies(data, other, theirs) if is_labelled else _NO_ACCURACIES),
        "models": list(models),
        "overall": tally(other.counted, other.pool.labels, *models.values()),
        "cue_agreement": _agreement(data, other, is_labelled),
        "classes": by_class,
        "copies": len(copied),
        "copy_pairs": [
            [named(other.pool, r), named(data.pool, twins[r])] for r in copied[:MOST_PAIRS]
        ],
    }


_NO_ACCURACIES: dict[str, Any] = {
    **dict.fromkeys(
        ("accuracy", "model", "held_out_accuracy", "expected_accuracy", "erm_accuracy")
    ),
    "drops": [],
}


def _accuracies(data: Seen, other: Seen, theirs: dict[str, np.ndarray]) -> dict[str, Any]:
    """Another mix of classes explains no drop: each class is held to its own accuracy."""
    known, labels = data.pool.labels[data.counted], other.pool.labels[other.counted]
    hits = data.erm[data.counted] == known
    expected = {"ERM": expected_accuracy(hits, known, labels)}
    found = {"ERM": float(np.mean(other.erm[other.counted] == labels))}
    if (own := theirs.get(other.pool.name)) is not None:
        found["your model"] = float(np.mean(own[other.counted] == labels))
        # It may have learnt the training data by heart, so it is held to no more than ERM.
        expected["your model"] = expected["ERM"]
        if (before := theirs.get(data.pool.name)) is not None:
            rows = before >= 0
            promise = expected_accuracy(
                (before == data.pool.labels)[rows], data.pool.labels[rows], labels
            )
            expected["your model"] = min(expected["ERM"], promise)
    model = list(found)[-1]
    return {
        "accuracy": found[model],
        "model": model,
        "held_out_accuracy": float(hits.mean()),
        "expected_accuracy": expected["ERM"],
        "erm_accuracy": found["ERM"],
        "drops": [
            m for m in found if is_clear_drop(expected[m], len(known), found[m], len(labels))
        ],
    }


def _agreement(data: Seen, other: Seen, is_labelled: bool) -> dict[str, float] | None:
    """How often the cue points to the class. Without labels, that is the one that uLA+ gives."""
    if data.cue is None:
        return None
    if not is_labelled:
        return {
            "training": float(np.mean(data.cue == data.ours)),
            "here": float(np.mean(other.cue == other.ours)),
        }
    training, here = (
        float(np.mean(s.pool.labels == s.cue, where=s.counted)) for s in (data, other)
    )
    return {"training": training, "here": here}


def _by_class(
    data: Seen,
    other: Seen,
    members: np.ndarray,
    models: dict[str, np.ndarray],
    classes: Sequence[str],
) -> list[dict[str, Any]]:
    """The classes that lose most accuracy come first."""
    labels = other.pool.labels
    entries: list[dict[str, Any]] = [
        {
            "class": printable(name),
            "label": label,
            "training_share": float(np.mean(data.pool.labels == label)),
            "share": float(np.mean(members == label)),
            "held_out": tally(
                data.counted & (data.pool.labels == label), data.pool.labels, data.erm
            ),
            "here": tally(labels == label, labels, *models.values()),
            "told_apart": None,
            "looks_different": False,
            "properties": [],
            "words": None,
        }
        for label, name in enumerate(classes)
    ]

    def loss(entry: dict[str, Any]) -> float:
        before, here = entry["held_out"], entry["here"]
        return before["correct"][0] / max(before["count"], 1) * here["count"] - here["correct"][0]

    return sorted(entries, key=lambda entry: (-loss(entry), -entry["share"]))


def _compare_looks(
    data: Seen, other: Seen, members: np.ndarray, entries: list[dict[str, Any]], album: Album
) -> None:
    """Fills in how each class differs, and moves those that do to the front."""
    is_enough = np.bincount(members[members >= 0], minlength=len(entries)) >= LEAST_MEMBERS
    tried = [entry for entry in entries if is_enough[entry["label"]]][:_MOST_COMPARED]
    shown = 0
    for entry in tried:
        old = data.pool.shuffled(
            np.flatnonzero(data.counted & (data.pool.labels == entry["label"]))
        )
        new = other.pool.shuffled(np.flatnonzero(members == entry["label"]))
        old, new = old[:_MOST_ROWS], new[:_MOST_ROWS]
        if len(old) < LEAST_MEMBERS:
            continue
        layers = [
            np.vstack([a[old], b[new]]) for a, b in zip(data.layers, other.layers, strict=True)
        ]
        is_new = np.arange(len(old) + len(new)) >= len(old)
        margins, score = strangeness(looks_of(layers, 16), is_new)
        entry["told_apart"] = float(score.accuracy)
        entry["properties"] = setting_apart(_shared(data, old, other, new), is_new, len(tried))
        entry["looks_different"] = bool(
            score.passes(_LOOKS_DIFFERENT, len(tried)) or entry["properties"]
        )
        if entry["looks_different"] and (shown := shown + 1) <= _MOST_ILLUSTRATED:
            strangest = new[np.argsort(-margins[is_new])]
            album.examples(other.pool, strangest[:_SHOWN])
            entry["examples"] = [named(other.pool, row) for row in strangest[:_LISTED]]
            entry["others"] = album.examples(data.pool, old[:_SHOWN])
    entries.sort(key=lambda entry: not entry["looks_different"])


def _shared(data: Seen, old: np.ndarray, other: Seen, new: np.ndarray) -> list[Property]:
    """The images' own properties. Columns such as a date differ by the nature of field data."""
    ours, theirs = ([p for p in s.pool.about.properties if not p.is_column] for s in (data, other))
    return [
        a._replace(values=np.concatenate([a.values[old], b.values[new]]))
        for a, b in zip(ours, theirs, strict=True)
    ]
