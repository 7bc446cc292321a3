"""Pieces of messages."""

import itertools
import re
from collections.abc import Collection

# The surrogates that stand for no byte of a file's name.
_HALF_CHARACTER = re.compile("[\ud800-\udc7f\udd00-\udfff]")


def counted(number: int, noun: str, plural: str = "") -> str:
    """The number with its noun.

    >>> counted(1, "image"), counted(2000, "class")
    ('1 image', '2,000 classes')
    """
    plural = plural or noun + ("es" if noun.endswith("s") else "s")
    return f"{number:,} {noun if number == 1 else plural}"


def some(items: Collection[str], shown: int = 5) -> str:
    """The first few items.

    >>> some("abcd", 2)
    'a, b and 2 more'
    """
    rest = f" and {len(items) - shown:,} more" if len(items) > shown else ""
    return printable(", ".join(itertools.islice(items, shown))) + rest


def printable(name: str) -> str:
    """Spells out the bytes of a file name that are not UTF-8, which no page or CSV could hold."""
    if name.isascii():
        return name
    name = _HALF_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], name)
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")
