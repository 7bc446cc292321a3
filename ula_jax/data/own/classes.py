"""From labels and bias values as text to their numbers."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ula_jax.data.own.folders import table_hint
from ula_jax.data.own.listing import NO_ATTRIBUTE, TEST, TRAIN, VALIDATION, Listing
from ula_jax.data.own.names import (
    folded,
    match_names,
    naturally_sorted,
    tidy,
    usual_spellings,
    whole_number,
)
from ula_jax.data.types import UNKNOWN_BIAS
from ula_jax.errors import UserError
from ula_jax.wording import counted, some

MAX_CLASSES = 2000
_MAYBE_MISSING = ("nan", "none", "null", "<na>", "n/a", "unknown", "unclassified")
_STRAY_MARKS = ".,;'\"“”„"
_FORMULA_ERROR = re.compile(r"#(\S+[!?]|\w[/.]\w\.?|NV)|Err:\d+")  # Such as #N/A and #WERT!.


class Coded(NamedTuple):
    """Each row's number, and the name of each. The numbers count on into `test_only`."""

    codes: np.ndarray
    names: tuple[str, ...]
    test_only: tuple[str, ...] = ()


def code_classes(listing: Listing) -> tuple[Coded, list[str]]:
    """The classes, spelt as in training, with warnings. Refuses what no classifier could learn."""
    labels = [row.label for row in listing.rows]
    training = [row.label for row in listing.rows if row.split == TRAIN]
    learnt = usual_spellings(training) if listing.typed else sorted(set(map(tidy, set(training))))
    _require_learnable(listing, naturally_sorted(learnt), len(training))
    matched = match_names(set(labels), learnt)
    selecting = {row.label for row in listing.rows if row.split == VALIDATION}
    if selecting and selecting.isdisjoint(matched):
        raise UserError(
            f"{listing.origin} has no class in both training ({some(naturally_sorted(learnt))}) "
            f"and validation ({some(naturally_sorted(selecting))}). Name the classes alike, or "
            "leave out the validation split to have one drawn."
        )
    others = (row.label for row in listing.rows if row.split < TEST and row.label not in matched)
    names = naturally_sorted([*learnt, *usual_spellings(others)])
    if len(names) > MAX_CLASSES:
        raise UserError(
            f"{listing.origin} has {len(names):,} classes ({some(names)}), and the limit is "
            f"{MAX_CLASSES:,}. Check that these are the labels, or merge or leave out rare classes."
        )
    coded = code_labels(labels, names)
    return coded, _spelling_warnings(set(labels), names + coded.test_only)


def code_labels(labels: Sequence[str], names: Sequence[str]) -> Coded:
    """As a model with the classes `names` numbers them."""
    matched = match_names(set(labels), names)
    unknown = naturally_sorted(usual_spellings(s for s in labels if s not in matched))
    return Coded(_codes(labels, [*names, *unknown]), tuple(names), unknown)


def code_groups(listing: Listing) -> np.ndarray | None:
    """Numbered in order of appearance. A row without a group is one of its own."""
    name_of = {group: tidy(group) for group in {row.group for row in listing.rows}}
    if not any(name_of.values()):
        return None
    number: dict[str | int, int] = {}
    keys = (name_of[row.group] or at for at, row in enumerate(listing.rows))
    return np.array([number.setdefault(key, len(number)) for key in keys], np.int32)


def code_bias(listing: Listing, known: tuple[str, ...] = ()) -> Coded:
    """The bias values, numbered as in `known` if that is given. An empty one is unknown."""
    values = [row.bias for row in listing.rows]
    distinct = usual_spellings(values) if listing.typed else set(map(tidy, set(values))) - {""}
    listed = (*listing.attributes, NO_ATTRIBUTE) if listing.attributes else ()
    names = known or listed or naturally_sorted(distinct)
    if len(names) > MAX_CLASSES:
        raise UserError(
            f"{listing.origin} has {len(names):,} values of `bias` ({some(names)}), and the limit "
            f"is {MAX_CLASSES:,}. Put them in a few groups, or remove the column."
        )
    return Coded(_codes(values, names), names)


def _codes(spellings: Sequence[str], names: Sequence[str]) -> np.ndarray:
    number = {name: at for at, name in enumerate(names)}
    code = {s: number[name] for s, name in match_names(set(spellings), names).items()}
    return np.array([code.get(spelling, UNKNOWN_BIAS) for spelling in spellings], np.int32)


def _require_learnable(listing: Listing, classes: Sequence[str], num_rows: int) -> None:
    is_folder = isinstance(listing.inputs, Path) and not listing.typed
    hint = table_hint(Path(listing.origin)) if is_folder else ""
    if not classes:
        cure = "Put class folders in train/" if is_folder else "Give some rows the split `train`"
        raise UserError(f"{listing.origin} has no labelled training {listing.noun}s. {cure}.{hint}")
    if len(classes) == 1:
        cure = "Give the folder that holds a folder for each" if is_folder else "Check the labels"
        raise UserError(
            f"{listing.origin} has only one class to train on, {classes[0]!r}, and a classifier "
            f"needs two or more. {cure}.{hint}"
        )
    if num_rows >= 10 and len(classes) > 0.8 * num_rows:
        raise UserError(
            f"{listing.origin} has {len(classes):,} classes ({some(classes)}) for "
            f"{counted(num_rows, f'training {listing.noun}')}, so the labels look like names or "
            f"measurements. Label each {listing.noun} with a class that others share.{hint}"
        )


def _spelling_warnings(spellings: set[str], names: Sequence[str]) -> list[str]:
    merged = {
        f"{tidy(spelling)!r} as {name!r}"
        for spelling, name in match_names(spellings, names).items()
        if tidy(spelling) != name
    }
    warnings, known = [], set(map(folded, names))
    if merged:
        warnings.append(
            f"Labels that differ only in letter case were read as one: {some(sorted(merged))}."
        )
    warnings += almost_alike("Classes", names)
    if blanks := [name for name in names if name.lower() in _MAYBE_MISSING]:
        warnings.append(
            f"Labels that may stand for a missing one were read as classes: {some(blanks)}. If "
            "those rows are unlabelled, delete them."
        )
    if several := [name for name in names if _is_several(name, known)]:
        warnings.append(
            "Some labels look like two labels or more, and each was read as one class: "
            f"{some(several)}. A model gives an example one class. Keep one label in each cell, "
            "or train a model for each."
        )
    if errors := list(filter(_FORMULA_ERROR.fullmatch, names)):
        warnings.append(
            f"Labels that look like a spreadsheet's errors were read as classes: {some(errors)}. "
            "Correct or delete those rows."
        )
    return warnings


def almost_alike(what: str, names: Sequence[str]) -> list[str]:
    alike: dict[str, list[str]] = {}
    for name in names:
        plain = unicodedata.normalize("NFKC", folded(name)).strip(_STRAY_MARKS)
        alike.setdefault(whole_number(name) or plain, []).append(repr(name))
    apart = [" and ".join(group) for group in alike.values() if len(group) > 1]
    return [f"{what} that are spelt almost alike were kept apart: {some(apart)}."] if apart else []


def _is_several(name: str, known: set[str]) -> bool:
    """`hot dog` is one label unless both `hot` and `dog` are labels too."""
    if "|" in name:
        return True
    for marks, enough in ((";", any), (",+/&", all), (" ", all)):
        parts = [part.strip("[]'\" ") for part in re.split(f"[{marks}]", folded(name))]
        if parts[1:] and enough(part in known for part in parts):
            return True
    return False
