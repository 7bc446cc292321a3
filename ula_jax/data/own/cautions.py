"""Warnings about data that can be trained on, but whose results may mislead."""

import difflib
import itertools
from collections.abc import Sequence

import numpy as np

from ula_jax.data.own.classes import Coded
from ula_jax.data.own.listing import SPLIT_NAMES, TEST, TRAIN, VALIDATION, Listing
from ula_jax.wording import counted, some


def missing_classes(classes: Coded, parts: Sequence[np.ndarray]) -> list[str]:
    """`parts` has the rows of each split."""
    warnings, names = [], classes.names + classes.test_only
    for split, consequence in (
        (TRAIN, "The model cannot learn such a class, and will get all its examples wrong."),
        (VALIDATION, "Such a class has no say in which model is selected."),
        (TEST, "The test results say nothing about such a class."),
    ):
        counts = np.bincount(classes.codes[parts[split]], minlength=len(names))
        expected = names if split == TRAIN else classes.names
        absent = list(itertools.compress(expected, counts == 0))
        if absent and len(parts[split]):
            warnings.append(
                f"The {SPLIT_NAMES[split]} split lacks {counted(len(absent), 'class')}: "
                f"{some(absent)}. {consequence}"
            )
    return warnings


def typing_slips(classes: Coded) -> list[str]:
    """A class of one or two examples, whose name is nearly that of a large one."""
    sizes = dict(
        zip(classes.names + classes.test_only, np.bincount(classes.codes).tolist(), strict=False)
    )
    large = [name for name, size in sizes.items() if size >= 10]
    slips = [
        f"{name} for {meant[0]}"
        for name, size in sizes.items()
        if size <= 2
        and not any(map(str.isdigit, name))
        and (meant := difflib.get_close_matches(name, large, 1, 0.75))
    ]
    return [f"Some rare labels look like typing slips: {some(slips)}."] if slips else []


def black_images(listing: Listing, is_black: np.ndarray) -> list[str]:
    """A few are ordinary. Most being so is a matter of how they were saved."""
    if is_black.mean() <= 0.5:
        return []
    names = [row.name for row in itertools.compress(listing.rows, is_black)]
    return [
        f"Found {counted(len(names), 'image')} that are nearly black: {some(names, 3)}. In a "
        "16-bit file white is 65,535, so scale up any that use 12 bits or fewer."
    ]


def duplicates(
    listing: Listing, identities: np.ndarray, classes: Coded, parts: Sequence[np.ndarray]
) -> list[str]:
    """Identical examples in two splits, or with two labels. Equal `identities` mark them."""
    warnings = []

    def pairs(rows: np.ndarray, twins: np.ndarray) -> str:
        names = (
            (listing.rows[a].name, listing.rows[b].name) for a, b in zip(rows, twins, strict=True)
        )
        return some([f"{one} = {other}" for one, other in names], 3)

    for earlier, later in itertools.combinations(range(len(parts)), 2):
        twins = _first_with_identity(identities, parts[earlier])[parts[later]]
        if (found := twins >= 0).any():
            warnings.append(
                f"The {listing.split_names[later]} split has "
                f"{counted(int(found.sum()), listing.noun)} identical to one in the "
                f"{listing.split_names[earlier]} split: "
                f"{pairs(parts[later][found], twins[found])}. Such duplicates make the accuracy "
                "look better than it is."
            )
    used = np.sort(np.concatenate(parts))
    twins = _first_with_identity(identities, used)[used]
    if (found := classes.codes[used] != classes.codes[twins]).any():
        warnings.append(
            f"Found {counted(int(found.sum()), listing.noun)} identical to one with another label: "
            f"{pairs(used[found], twins[found])}. Check the labels of these duplicates."
        )
    return warnings


def parted_groups(listing: Listing, groups: np.ndarray, parts: Sequence[np.ndarray]) -> list[str]:
    warnings = []
    for earlier, later in itertools.combinations(range(len(parts)), 2):
        rows = parts[later][np.isin(groups[parts[later]], groups[parts[earlier]])]
        if shared := sorted({listing.rows[row].group for row in rows}):
            warnings.append(
                f"The {listing.split_names[earlier]} and the {listing.split_names[later]} split "
                f"share {counted(len(shared), 'group')}: {some(shared)}. That makes the accuracy "
                "look better than it is. Keep each group in one split."
            )
    return warnings


def _first_with_identity(identities: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """For every row, the first of `rows` that is identical to it, or -1."""
    present, first = np.unique(identities[rows], return_index=True)
    row_of = np.full(len(identities), -1)
    row_of[present] = rows[first]
    return row_of[identities]
