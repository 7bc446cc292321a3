"""CSV text in which a spreadsheet finds no formula."""

import re
from collections.abc import Iterable
from itertools import chain

from ula_jax.wording import printable

# Not `float`, which also takes "-inf" and "+1_0": a spreadsheet would evaluate those.
_NUMBER = re.compile(r"[+-]([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
# Some locales split at semicolons or tabs, which `csv` would leave outside quotes.
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')


def csv_text(header: Iterable[object], rows: Iterable[Iterable[object]]) -> str:
    """Text that starts with =, +, - or @ and is not a number gets a leading apostrophe.

    >>> print(csv_text(["path", "label"], [["=1+1.jpg", "007"], ["a, b.jpg", "-1"]]), end="")
    path,label
    '=1+1.jpg,007
    "a, b.jpg",-1
    """
    text = "".join(",".join(map(_field, row)) + "\n" for row in chain([header], rows))
    return printable(text)


def _field(value: object) -> str:
    text = "" if value is None else str(value)
    if text.startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(text):
        text = "'" + text
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
