"""When two spellings are one name, the order of names, and the words for the splits."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from ula_jax.data.own.listing import TEST, TRAIN, VALIDATION
from ula_jax.data.sheet import keyword
from ula_jax.wording import printable

_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev"), VALIDATION),
    **dict.fromkeys(("test", "testing"), TEST),
}
_SPLIT = re.compile(r"([a-z]+?)(?:set|data|dataset|split|images)?")
_INVISIBLE = dict.fromkeys(map(ord, "\0\N{ZERO WIDTH SPACE}\N{ZERO WIDTH NO-BREAK SPACE}"))


def tidy(name: str) -> str:
    """The name less what nobody can see: stray spaces, and the way its accents are stored."""
    if name.isascii() and "\0" not in name:
        return " ".join(name.split())
    return " ".join(unicodedata.normalize("NFC", printable(name)).translate(_INVISIBLE).split())


def folded(name: str) -> str:
    return tidy(name).lower()


def whole_number(word: str) -> str | None:
    """The digits of a whole number, however a spreadsheet has formatted it.

    >>> whole_number("007"), whole_number("7,0"), whole_number("7.5")
    ('7', '7', None)
    """
    match = re.fullmatch(r"0*([0-9]+)(?:[.,]0+)?", unicodedata.normalize("NFKC", word))
    return match[1] if match else None


def number_of(word: str) -> float | None:
    """Any finite number, however a spreadsheet or NumPy has written it.

    >>> number_of("-1,0"), number_of("1.0e+00"), number_of("nan")
    (-1.0, 1.0, None)
    """
    try:
        number = float(word.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def path_order(path: str) -> tuple[str, str]:
    """A sort key that stays the same when a copy to or from macOS respells the accents."""
    return unicodedata.normalize("NFC", path), path


def naturally_sorted(names: Iterable[str]) -> tuple[str, ...]:
    """In a file manager's order.

    >>> naturally_sorted(["b10", "B9", "7", "007", "a"])
    ('007', '7', 'a', 'B9', 'b10')
    """

    def key(name: str) -> tuple[list[tuple[int, str]], str]:
        parts = re.split(r"0*([0-9]+)", unicodedata.normalize("NFD", name.lower()))
        return [(len(part) if at % 2 else 0, part) for at, part in enumerate(parts)], name

    return tuple(sorted(names, key=key))


def split_of(word: str) -> int | None:
    """The split that a word such as `Valid` or `test_set` names, if any."""
    match = _SPLIT.fullmatch(keyword(word))
    return _SPLIT_WORDS.get(match[1]) if match else None


def split_within(name: str) -> int | None:
    """The same for a name that may say more, such as `seg_test`, unless it names two splits."""
    words = words_of(name)
    splits = {*map(split_of, [name, *words])} - {None}
    if not splits and {"eval", "evaluation"} & {*words}:  # As Hugging Face has it.
        return TEST
    return splits.pop() if len(splits) == 1 else None


def words_of(name: str) -> list[str]:
    """In lower case.

    >>> words_of("PatientID"), words_of("ood_test2")
    (['patient', 'id'], ['ood', 'test'])
    """
    return [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def match_names(spellings: Iterable[str], known: Sequence[str]) -> dict[str, str]:
    """The `known` name of each spelling that has one. Letter case counts only to break a tie."""
    exact = {tidy(name): name for name in known}
    loose = {folded(name): name for name in reversed(known)}
    found = {s: exact.get(tidy(s)) or loose.get(folded(s)) for s in spellings}
    return {spelling: name for spelling, name in found.items() if name}


def usual_spellings(spellings: Iterable[str]) -> list[str]:
    """One for each name: the most frequent."""
    counts: Counter[str] = Counter()
    for spelling, count in Counter(spellings).items():
        counts[tidy(spelling)] += count
    rarest_first = sorted(counts, key=lambda name: (counts[name], name))
    return list({folded(name): name for name in rarest_first if name}.values())


def as_text(cell: Any) -> str:
    """A value of an array, of JSON or of Parquet. It is empty for a missing one."""
    if isinstance(cell, str):
        return str(cell)
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    if isinstance(cell, list):
        return "|".join(map(as_text, cell))
    if hasattr(cell, "item"):
        cell = cell.item()
    if isinstance(cell, float) and cell.is_integer():  # pandas, in a column of integers with gaps.
        return str(int(cell))
    return "" if str(cell) in ("None", "nan", "<NA>", "NaT") else str(cell)
