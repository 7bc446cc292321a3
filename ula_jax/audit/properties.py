"""Which named properties give a class away, which of them is the cue, and which set rows apart."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ula_jax.audit.pools import Album, Pool
from ula_jax.data.properties import Property
from ula_jax.shortcuts.naming import Sample, follows_the_cue, one_against_the_rest
from ula_jax.wording import printable

# Classes differ a little in everything, so a property has to do well, and not only beat chance.
_GIVES_AWAY, _IS_CUE, _SETS_APART = 0.8, 0.75, 0.7
_SHOWN, _MOST_ILLUSTRATED = 4, 3


def giveaways(
    pool: Pool, rows: np.ndarray, units: np.ndarray, classes: Sequence[str], album: Album
) -> list[dict[str, Any]]:
    """Each property, with the class that it tells best among the `rows`. The best come first."""
    sample, found = Sample.of(pool.labels[rows], units[rows]), []
    tried = len(pool.about.properties) * (len(classes) if len(classes) > 2 else 1)
    for each in (whole.take(rows) for whole in pool.about.properties):
        score = one_against_the_rest(each.values, sample)
        passes = score.passes(_GIVES_AWAY, tried)
        label = int(np.argmax(score.accuracy + passes))
        if len(classes) == 2 and passes.all():  # Either would do, so take the unusual one.
            label = _more_unusual(each.values, sample.targets)
        found.append(
            _entry(each, sample.targets == label, score.accuracy[label])
            | {
                "class": printable(classes[label]),
                "label": label,
                "gives_away": bool(passes[label]),
            }
        )
    # The file type says already which files have a JPEG quality at all.
    found = _best_of_each(
        [
            each
            for each in found
            if each["name"] != "jpeg quality" or not str(each["how"]).endswith("JPEG")
        ]
    )
    for entry in [each for each in found if each["gives_away"]][:_MOST_ILLUSTRATED]:
        inside = pool.labels[rows] == entry["label"]
        entry["examples"] = album.examples(pool, pool.shuffled(rows[inside])[:_SHOWN])
        entry["others"] = album.examples(pool, pool.shuffled(rows[~inside])[:_SHOWN])
    return found


def of_the_cue(
    pool: Pool, rows: np.ndarray, units: np.ndarray, guesses: np.ndarray
) -> list[dict[str, Any]]:
    """The properties that go with the `guesses` within the classes, among the `rows`."""
    sample, properties = Sample.of(guesses[rows], units[rows]), pool.about.properties
    scores = [follows_the_cue(each.values[rows], sample, pool.labels[rows]) for each in properties]
    return _best_of_each(
        [
            {"name": printable(p.name), "is_column": p.is_column, "accuracy": float(score.accuracy)}
            for p, score in zip(properties, scores, strict=True)
            if score.passes(_IS_CUE, len(properties))
        ]
    )


def setting_apart(
    properties: Sequence[Property], inside: np.ndarray, comparisons: int
) -> list[dict[str, Any]]:
    """Those in which the rows `inside` differ. This is one of so many `comparisons`."""
    if inside.all() or not inside.any():
        return []
    sample = Sample.of(inside)
    scores = [one_against_the_rest(each.values, sample) for each in properties]
    return _best_of_each(
        [
            _entry(each, inside, score.accuracy[1])
            for each, score in zip(properties, scores, strict=True)
            if score.passes(_SETS_APART, comparisons * len(properties))[1]
        ]
    )


def _entry(each: Property, inside: np.ndarray, accuracy: float) -> dict[str, Any]:
    how = printable(_how(each, inside))
    return {
        "name": printable(each.name),
        "is_column": each.is_column,
        "accuracy": float(accuracy),
        "how": how,
    }


def _how(each: Property, inside: np.ndarray) -> str:
    """Finishes the sentence "They are ..." about the rows `inside`."""
    column = f" in {each.name!r}" * each.is_column
    if each.values.dtype.kind != "f":
        values, index = np.unique(each.values, return_inverse=True)
        ours, theirs = (np.bincount(index, side / max(side.sum(), 1)) for side in (inside, ~inside))
        value = str(values[np.argmax(ours - theirs)])
        return (
            f"more often {(repr(value) if value else 'empty') if each.is_column else value}{column}"
        )
    ours, theirs = (v[~np.isnan(v)] for v in (each.values[inside], each.values[~inside]))
    if min(len(ours) / max(inside.sum(), 1), len(theirs) / max((~inside).sum(), 1)) < 0.5:
        has_it = len(ours) / max(inside.sum(), 1) > len(theirs) / max((~inside).sum(), 1)
        return f"{'more' if has_it else 'less'} often {'filled' + column if column else 'JPEG'}"
    above = np.mean(
        np.searchsorted(np.sort(theirs), ours, "left")
        + np.searchsorted(np.sort(theirs), ours, "right")
    )
    rank = above / (2 * len(theirs))
    if abs(rank - 0.5) < 0.15:
        return f"spread differently in {each.name if not column else repr(each.name)}"
    return (each.high if rank > 0.5 else each.low) + column


def _more_unusual(values: np.ndarray, labels: np.ndarray) -> int:
    """The smaller class, or of two alike, the one that is narrower in `values`."""
    sizes = np.bincount(labels)
    if values.dtype.kind != "f" or np.isnan(values).any() or sizes.max() > 1.5 * sizes.min():
        return int(sizes.argmin())
    return int(np.argmin([np.ptp(np.quantile(values[labels == k], [0.25, 0.75])) for k in (0, 1)]))


def _best_of_each(entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A colour cast is measured along two axes."""
    best: dict[tuple[str, bool], dict[str, Any]] = {}
    for entry in sorted(entries, key=lambda e: (not e.get("gives_away"), -e["accuracy"])):
        best.setdefault((entry["name"], entry["is_column"]), entry)
    return list(best.values())
