"""Several values, as text: a sweep's "0.5 to 2.5" or "0 or log 1e-4 to 0.3", and lists of seeds."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from ula_jax.errors import UserError

FIXED = "fixed"
_MOST_SEEDS = 1000


class Span(NamedTuple):
    """The values from `low` to `high`, which are one if the two are equal."""

    text: str
    low: Any
    high: Any
    log: bool = False


def parse_range(name: str, text: str, checked: Callable[[str], Any]) -> tuple[Span, ...]:
    """The alternatives, which are equally likely; none for "fixed". `checked` reads a value."""
    text = text.strip().lower()
    if text in ("", FIXED):
        return ()
    alternatives = re.split(r",\s*or\s|,|\sor\s", text)
    return tuple(dict.fromkeys(_span(name, each.strip(), checked) for each in alternatives))


def parse_seeds(text: str, first: int) -> list[int]:
    """A count, which starts at `first`, or a list of seeds and of ranges of them.

    >>> parse_seeds("3", 10), parse_seeds("1, 4-6", 10)
    ([10, 11, 12], [1, 4, 5, 6])
    """
    mistake = UserError(
        f"--seeds must be a count up to {_MOST_SEEDS:,}, a list such as 1,2,3, or a range such as "
        f"1-3, not {text!r}."
    )
    if re.fullmatch(r"\s*\d{1,10}\s*", text):
        text = f"{first}-{first + int(text) - 1}"
    seeds: list[int] = []
    for part in re.sub(r"\s*(-|\bto\b)\s*", "-", text).replace(",", " ").split():
        ends = re.fullmatch(r"(\d{1,10})(?:-(\d{1,10}))?", part)
        if not (ends and 0 <= int(ends[2] or ends[1]) - int(ends[1]) < _MOST_SEEDS - len(seeds)):
            raise mistake
        seeds += range(int(ends[1]), int(ends[2] or ends[1]) + 1)
    if not seeds or max(seeds) >= 2**32:
        raise mistake
    return list(dict.fromkeys(seeds))


def _span(name: str, text: str, checked: Callable[[str], Any]) -> Span:
    parts = re.fullmatch(r"(log\s+)?(\S+)(?:\s+to\s+(\S+))?", text)
    try:
        if parts is None:
            raise UserError(f"{text!r} is neither a value nor a range.")
        low, high = checked(parts[2]), checked(parts[3] or parts[2])
    except UserError as error:
        raise UserError(
            f'In {name}: {error} Write "1 to 2", "log 1e-4 to 1e-2", "1, 2, 5" or "{FIXED}".'
        ) from None
    if parts[3] and (isinstance(low, bool | str) or low > high):
        raise UserError(f"In {name}, {text!r} has to go from a lower number to a higher one.")
    if parts[1] and not (parts[3] and low > 0):
        raise UserError(f'In {name}, {text!r} needs two numbers above 0, as in "log 1e-4 to 1e-2".')
    return Span(text, low, high, bool(parts[1]))
