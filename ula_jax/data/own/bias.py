"""Makes one bias of several columns, bins a measured one, and says what the test's groups miss."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ula_jax.data.own.listing import NO_ATTRIBUTE, TEST, Listing
from ula_jax.data.own.names import number_of, tidy, words_of
from ula_jax.data.own.splits import truth_of
from ula_jax.data.types import UNKNOWN_BIAS
from ula_jax.wording import counted, some

_MOST_FRACTIONS, _MOST_INTEGERS = 10, 20  # With more values than this, a column is a measurement.
_MISSING = ("", "na", "n/a", "nan", "null", "none", "unknown", "?", "-")  # Among numbers only.
_SMALL_GROUP, _RARE_COMBINATION = 5, 50


def with_bias(listing: Listing, columns: Mapping[str, Sequence[str]]) -> Listing:
    """The rows, with their values in `columns` as the bias. It is unknown if any is missing."""
    if not columns:
        return listing
    if marks := _overlapping(list(columns.values())):
        return _with_attributes(listing, tuple(columns), marks)
    num_classes, notes, values = (
        len({row.label for row in listing.rows if row.split < TEST}),
        [],
        [],
    )
    for heading, cells in columns.items():
        if numbers := _measurements(heading, cells, num_classes):
            cells = _binned(cells, numbers, listing.splits() < TEST)
            notes.append(
                f"The {len(numbers):,} numbers in {heading!r} were binned at their quartiles: "
                f"{some(sorted(set(cells) - {''}))}. To choose the groups yourself, give them as "
                "words."
            )
        values.append(cells)
    rows = list(zip(*values, strict=True))
    name_of = {row: _joined(list(columns), row) for row in set(rows)}
    biased = [
        row._replace(bias=name_of[cells]) for row, cells in zip(listing.rows, rows, strict=True)
    ]
    return replace(listing, rows=biased, notes=(*listing.notes, *notes))


def _overlapping(columns: Sequence[Sequence[str]]) -> list[tuple[bool, ...]]:
    """Each row's attributes, if they are yes or no, and their combinations too thin to score."""
    truths = {
        cell: bool(tidy(cell)) and number_of(cell) != -1 and truth_of(cell)
        for cell in set[str]().union(*columns)
    }
    if len(columns) < 3 or None in truths.values():
        return []
    marks = [tuple(bool(truths[cell]) for cell in row) for row in zip(*columns, strict=True)]
    counts = Counter(marks)
    return marks if max(map(sum, counts)) > 1 and min(counts.values()) < _RARE_COMBINATION else []


def _with_attributes(
    listing: Listing, headings: tuple[str, ...], marks: Sequence[tuple[bool, ...]]
) -> Listing:
    names = (*headings, NO_ATTRIBUTE)
    rows = [
        row._replace(bias=names[(*own, True).index(True)], attributes=own)
        for row, own in zip(listing.rows, marks, strict=True)
    ]
    note = (
        f"The {len(headings)} attributes of the bias overlap, so a test group is a class and one "
        f"attribute. One {listing.noun} may be in several groups, or in none."
    )
    return replace(listing, rows=rows, attributes=headings, notes=(*listing.notes, note))


def group_notes(
    labels: np.ndarray, bias: np.ndarray, classes: Sequence[str], values: Sequence[str], noun: str
) -> list[str]:
    """What a reader of one test set's group accuracies has to know."""
    if not values or not len(labels):
        return []
    known, notes = bias != UNKNOWN_BIAS, []
    if not known.all():
        notes.append(
            f"There is no bias value for {(~known).sum():,} of the {counted(len(labels), noun)} "
            "tested. They count in the accuracy, and in no group."
        )
    if not known.any():
        return notes
    rows = known & (labels < len(classes))
    counts = np.bincount(
        labels[rows] * len(values) + bias[rows], minlength=len(classes) * len(values)
    )
    if len(absent := np.flatnonzero(counts == 0)):
        named = [f"({classes[at // len(values)]}, {values[at % len(values)]})" for at in absent[:5]]
        more = f" and {len(absent) - 5:,} more" if absent[5:].size else ""
        notes.append(
            f"The test lacks {counted(len(absent), 'group')} of class and bias: "
            f"{some(named)}{more}. The worst and the balanced accuracy leave such a group out, "
            "and may be too high."
        )
    if len(values) > _MOST_FRACTIONS and (small := np.sum((counts > 0) & (counts < _SMALL_GROUP))):
        notes.append(
            f"The bias has {len(values):,} values, which leaves {counted(int(small), 'group')} "
            f"with under {_SMALL_GROUP} {noun}s tested. The worst group's accuracy is then mostly "
            "chance."
        )
    return notes


def _measurements(heading: str, cells: Sequence[str], num_classes: int) -> dict[str, float]:
    """Each cell's number, if the column measures something. Empty if it names things."""
    try:
        numbers = {
            cell: float(cell.replace(",", "."))
            for cell in set(cells)
            if tidy(cell).lower() not in _MISSING
        }
    except ValueError:
        return {}
    distinct = set(numbers.values())
    if len(distinct) <= _MOST_FRACTIONS or not all(map(math.isfinite, distinct)):
        return {}
    if "age" in words_of(heading) or not all(map(float.is_integer, distinct)):
        return numbers
    are_codes = min(distinct) in (0, 1) and max(distinct) - min(distinct) == len(distinct) - 1
    is_id = "id" in words_of(heading)
    return (
        {} if are_codes or is_id or len(distinct) <= max(_MOST_INTEGERS, num_classes) else numbers
    )


def _binned(
    cells: Sequence[str], numbers: Mapping[str, float], outside_test: np.ndarray
) -> list[str]:
    values = np.array([numbers.get(cell, np.nan) for cell in cells])
    known = ~np.isnan(values)
    basis = values[known & outside_test] if (known & outside_test).any() else values[known]
    edges = np.unique(np.quantile(basis, [0.25, 0.5, 0.75], method="lower"))
    ranges = [*(f"up to {edge:g}" for edge in edges), f"over {edges[-1]:g}"]
    names = [*(f"Q{at} ({text})" for at, text in enumerate(ranges, start=1)), ""]
    return list(map(names.__getitem__, np.where(known, np.searchsorted(edges, values), -1)))


def _joined(headings: Sequence[str], cells: Sequence[str]) -> str:
    if len(cells) == 1:
        return cells[0]
    pairs = (f"{heading}={cell}" for heading, cell in zip(headings, cells, strict=True))
    return " & ".join(pairs) if all(map(tidy, cells)) else ""
