"""Says what was understood of a user's data, so that a misreading shows before any training."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from ula_jax.data.own.classes import Coded
from ula_jax.data.own.listing import TEST, VALIDATION, Listing
from ula_jax.wording import counted, printable, some

_CLASSES_SHOWN = 20


def account(
    listing: Listing,
    classes: Coded,
    bias: Coded,
    groups: np.ndarray | None,
    parts: Sequence[np.ndarray],
) -> str:
    """`parts` has the rows that a run uses of each split."""
    lines = [
        ("Data", f"{listing.origin}, with {counted(len(listing.rows), listing.noun)}"),
        *listing.reading,
    ]
    if isinstance(listing.inputs, np.ndarray):
        lines.append(("Features", f"{listing.inputs.shape[1]:,} in a row"))
    elif listing.typed:
        folders = Counter(row.name.rpartition("/")[0] or "." for row in listing.rows)
        lines.append(("Images in", some([folder for folder, _ in folders.most_common()])))
    lines.append(("Classes", f"{len(classes.names):,}: {some(classes.names, _CLASSES_SHOWN)}"))
    if bias.names:
        lines.append(("Bias values", f"{len(bias.names):,}: {some(bias.names, 10)}"))
    if groups is not None:
        lines.append(("Groups", f"{groups.max() + 1:,}"))
    lines.append(("Splits", _splits(listing, parts)))
    if unused := len(listing.rows) - sum(map(len, parts)):
        lines.append(
            (
                "Left out",
                f"{counted(unused, listing.noun)}, beyond data.*_size",
            )
        )
    text = [f"{title}: {value}" for title, value in lines if value]
    return printable("\n".join([*text, *_counts(listing, classes, parts)]))


def _splits(listing: Listing, parts: Sequence[np.ndarray]) -> str:
    sizes = [f"{len(rows):,} {name}" for name, rows in zip(listing.split_names, parts, strict=True)]
    if VALIDATION not in listing.splits():
        sizes[VALIDATION] += " (drawn from training)"
    return ", ".join(size + " (a further test set)" * (at > TEST) for at, size in enumerate(sizes))


def _counts(listing: Listing, classes: Coded, parts: Sequence[np.ndarray]) -> list[str]:
    """A table with a row for each class, and a column for each split."""
    names = [*classes.names, *(f"{name} (test only)" for name in classes.test_only)]
    columns = [["class", *names[:_CLASSES_SHOWN]]]
    for split, rows in zip(listing.split_names, parts, strict=True):
        counts = np.bincount(classes.codes[rows], minlength=len(names))[:_CLASSES_SHOWN]
        columns.append([split, *(f"{count:,}" for count in counts)])
    first, *widths = (max(map(len, column)) for column in columns)
    table = [
        "  ".join(["", name.ljust(first), *map(str.rjust, cells, widths)])
        for name, *cells in zip(*columns, strict=True)
    ]
    return table + [f"  and {len(names) - _CLASSES_SHOWN:,} more"] * (len(names) > _CLASSES_SHOWN)
