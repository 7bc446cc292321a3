"""Tells the rows that have a label from those that lack one, however that was written."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from ula_jax.data.formats import TABLE_SUFFIXES, suffix_of
from ula_jax.data.own.listing import TEST
from ula_jax.data.own.names import folded, number_of, split_within, tidy
from ula_jax.data.own.roles import Hints, quoted
from ula_jax.data.own.splits import truth_of
from ula_jax.data.sheet import keyword
from ula_jax.errors import UnlabelledError, UserError
from ula_jax.wording import counted, some

_UNLABELLED = re.compile(
    r"((un|not)(labell?ed|annotated|sorted)|(no|to)labels?)(images?|data|set)?|withheld"
)
_NO_NUMBER = ("na", "nan", "null", "none")


class Labelled(NamedTuple):
    """The `rows` to keep, the `labels` of all rows, and what the user should hear about."""

    rows: list[int]
    labels: list[str]
    warnings: list[str]


def says_unlabelled(name: str, hints: Hints) -> bool:
    return bool(_UNLABELLED.fullmatch(keyword(name))) and not hints.is_class(name)


def labelled(
    labels: list[str],
    parts: Sequence[str | None],
    hints: Hints,
    noun: str,
    finding: Callable[[list[int]], str],
) -> Labelled:
    """A whole part may lack labels, as a contest's test does. Other gaps are asked about.

    `parts` has each row's test split, or else its file, or None for a row to pass over. `finding`
    words which rows have no label.
    """
    pairs = Counter(pair for pair in zip(parts, labels, strict=True) if pair[0] is not None)
    withheld = _withheld(pairs, hints)
    warnings = [
        f"Left out {counted(pairs[part, label], noun)} of {part}, which has no labels"
        f"{f' but {label!r}' if tidy(label) else ''}. `ula predict` can label them."
        for part, label in withheld.items()
    ]
    rows = [at for at, part in enumerate(parts) if part is not None and part not in withheld]
    present = {label for part, label in pairs if part not in withheld}
    if hints.blank:
        name = _spelt_as(hints.blank, {*present, *hints.known_classes})
        filled = dict.fromkeys(_blanks(present), name)
        labels = [filled.get(label, label) for label in labels]
        present = {filled.get(label, label) for label in present}
    missing = _blanks(present) | _placeholders(present, hints)
    if not (gaps := [at for at in rows if labels[at] in missing]):
        return Labelled(rows, labels, warnings)
    if len(gaps) == len(rows):
        raise UnlabelledError(f"{finding(gaps)}. Give each {noun} a label.")
    # A trained model has no use for such rows, unless a blank among yes and no means no.
    may_mean_no = bool(_blanks(missing)) and None not in map(truth_of, present - missing)
    if not (hints.skip_unlabelled or (hints.known_classes and not may_mean_no)):
        raise UserError(f"{finding(gaps)}. {_cures(missing, may_mean_no, hints)}")
    warnings.append(f"Left out {counted(len(gaps), f'unlabelled {noun}')}. {finding(gaps)}.")
    return Labelled([at for at in rows if labels[at] not in missing], labels, warnings)


def _withheld(pairs: Collection[tuple[str | None, str]], hints: Hints) -> dict[str | None, str]:
    """The parts whose only label is blank or, in a test split, one that no other split has."""
    sizes = Counter(part for part, _ in pairs)
    tests = {part for part in sizes if part and _is_test(part)}
    outside = {folded(label) for part, label in pairs if part not in tests} - {""}

    def is_stand_in(label: str) -> bool:
        return bool(outside) and folded(label) not in outside and not hints.is_class(label)

    found = {
        part: label
        for part, label in pairs
        if sizes[part] == 1 and (not tidy(label) or (part in tests and is_stand_in(label)))
    }
    return found if len(found) < len(sizes) else {}


def _is_test(part: str) -> bool:
    return suffix_of(part) not in TABLE_SUFFIXES and split_within(part) == TEST


def _blanks(labels: Collection[str]) -> set[str]:
    return {label for label in labels if not tidy(label)}


def _placeholders(labels: set[str], hints: Hints) -> set[str]:
    """Among numbers, `NA` is one. So is a lone negative, except in a pair such as -1 and 1."""
    found = {label for label in labels if tidy(label) == "?" or says_unlabelled(label, hints)}
    others = labels - found - _blanks(labels)
    numbers = {label: number for label in others if (number := number_of(label)) is not None}
    texts = others - numbers.keys()
    if len(numbers) > 1 and all(keyword(text) in _NO_NUMBER for text in texts):
        found |= texts
    negative = {label for label, number in numbers.items() if number < 0}
    if len(negative) == 1 and len(others - found) > 2:
        found |= negative
    return {label for label in found if not hints.is_class(label)}


def _spelt_as(name: str, labels: Collection[str]) -> str:
    """`0` joins the class `0.0`."""
    if name in labels or (number := number_of(name)) is None:
        return name
    return min((label for label in labels if number_of(label) == number), default=name)


def _cures(missing: set[str], may_mean_no: bool, hints: Hints) -> str:
    flag = "--column blank= with no name" if hints.known_classes else "--skip-unlabelled"
    cures = ["If an empty cell means 0, pass --column blank=0."] * may_mean_no
    cures += [f"Label such rows, or leave them out with {flag}."]
    if written := sorted(missing - _blanks(missing)):
        keep = " ".join(f"--column keep={quoted(label)}" for label in written)
        cures += [f"If {some(list(map(repr, written)))} is a class, pass {keep}."]
    return " ".join(cures)
