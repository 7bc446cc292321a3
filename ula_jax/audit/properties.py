"""How some examples differ from others in a named property."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ula_jax.data.properties import Property
from ula_jax.shortcuts.naming import Sample, one_against_the_rest
from ula_jax.wording import printable

_SETS_APART, _LEAST_SHIFT = 0.7, 0.15  # The second is of the chance that ours is the higher.
_LEAST_TAIL = 0.2  # Of a class, beyond each end of the range that the others keep to.


def setting_apart(
    properties: Sequence[Property], inside: np.ndarray, comparisons: int
) -> list[dict[str, Any]]:
    """Those in which the rows `inside` differ. This is one of so many `comparisons`."""
    if inside.all() or not inside.any():
        return []
    sample = Sample.of(inside)
    scores = [one_against_the_rest(each.values, sample) for each in properties]
    return best_of_each(
        [
            entry_for(each, score.accuracy[1]) | {"difference": difference(each, inside)[0]}
            for each, score in zip(properties, scores, strict=True)
            if score.passes(_SETS_APART, comparisons * len(properties))[1]
        ]
    )


def entry_for(each: Property, accuracy: float) -> dict[str, Any]:
    return {"name": printable(each.name), "is_column": each.is_column, "accuracy": float(accuracy)}


def difference(each: Property, inside: np.ndarray) -> tuple[dict[str, str], np.ndarray]:
    """How the rows `inside` differ, and [N]: whether each row is on their side in that."""
    values = each.values

    def shares(marks: np.ndarray) -> list[float]:
        return [marks[side].sum() / max(side.sum(), 1) for side in (inside, ~inside)]

    if values.dtype.kind != "f":
        distinct, index = np.unique(values, return_inverse=True)
        ours, theirs = (np.bincount(index, side / max(side.sum(), 1)) for side in (inside, ~inside))
        at = np.argmax(ours - theirs)
        return {"relation": "value", "value": printable(str(distinct[at]))}, index == at
    if min(filled := shares(is_known := ~np.isnan(values))) < 0.5:
        has_more = filled[0] > filled[1]
        return {"relation": "filled" if has_more else "empty"}, is_known == has_more
    ours, theirs = (np.sort(values[side & is_known]) for side in (inside, ~inside))
    low, high = np.quantile(theirs, [0.05, 0.95])
    if min(np.mean(ours < low), np.mean(ours > high)) >= _LEAST_TAIL:
        return {"relation": "varied"}, (values < low) | (values > high)
    above = sum(np.searchsorted(theirs, ours, side).mean() for side in ("left", "right"))
    if abs(shift := above / (2 * len(theirs)) - 0.5) < _LEAST_SHIFT:
        return {"relation": "spread"}, inside
    is_high = values > (np.median(ours) + np.median(theirs)) / 2
    shown = {"relation": "shifted", "value": each.high if shift > 0 else each.low}
    return shown, is_high == (shift > 0)


def best_of_each(entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A colour cast is measured along two axes."""
    best: dict[tuple[str, bool], dict[str, Any]] = {}
    for entry in sorted(entries, key=lambda e: (not e.get("gives_away"), -e["accuracy"])):
        best.setdefault((entry["name"], entry["is_column"]), entry)
    return list(best.values())
