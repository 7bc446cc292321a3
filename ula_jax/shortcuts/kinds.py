"""The kinds of verdict. docs/audit.md says what each means."""

from typing import Literal

# From the most urgent.
Kind = Literal[
    "untested", "shortcut", "field_drop", "giveaway", "unlearnable", "too_thin", "none_found"
]
