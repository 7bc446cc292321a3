"""Gives columns their roles: as `--column` says, or else by their headings and values."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ula_jax.data.formats import has_image_suffix
from ula_jax.data.own.columns import Columns
from ula_jax.data.own.listing import TRAIN
from ula_jax.data.own.names import folded, split_within, words_of
from ula_jax.data.own.splits import flagged_split, truth_of
from ula_jax.data.sheet import keyword
from ula_jax.errors import UnlabelledError, UserError
from ula_jax.wording import some

Roles = Mapping[str, Sequence[str]]  # The names that the user gave. None at all rules a role out.

_IMAGE = ("image", "img")
# Each role's own name, and then what else it may be called.
HEADINGS = {
    "path": (
        *("path", "paths", "file", "filename", "filepath", "filenames", "filepaths", *_IMAGE),
        *(word + end for word in _IMAGE for end in ("path", "file", "name", "filename")),
    ),
    "label": ("label", "labels", "class", "classname", "category", "target", "y"),
    "split": ("split", "set", "subset", "partition"),
    "bias": ("bias",),
    "group": ("group",),
}
_SPLIT_LIKE = re.compile(r"splits?|k?folds?|holdout|partition|usage|phase")
_GROUP_LIKE = re.compile(
    r"(group|patient|subject|lesion|case|study|series|person|participant|user|driver|individual"
    r"|identity|video|clip|seq|sequence|session|slide|scan|site|hospital|camera|location)s?(id)?"
)
_PREDICTION_LIKE = re.compile(r"pred(s|icted|ictions?)?")
_OUTCOME_LIKE = re.compile(
    r"labels?|class(es|name)?|category|target|confidence|probs?|probability|logits?"
)
# Seldom what a model is to learn, so these are the last to be offered as the label.
_CIRCUMSTANCE_LIKE = re.compile(r"sex|gender|age|race|view|frontal|ap|no|[xyzwh]|width|height")
_MOST_CUES = 200
_ABOUT_LABELS = ("blank", "keep")  # `--column` takes these beside the roles.


class UndecidedError(UnlabelledError):
    """A table does not say which are the images or the classes. Folders beside it might."""


class Hints(NamedTuple):
    """What is known of the data before it is read.

    Attributes:
        roles: those that `--column` gives.
        known_classes: those of a trained model, if the data is for one.
        skip_unlabelled: whether to leave out the rows that have no label.
        blank: the class that an empty label means, if any.
        kept: labels that are classes, though they look like the lack of one.
    """

    roles: Roles
    known_classes: Collection[str] = ()
    skip_unlabelled: bool = False
    blank: str = ""
    kept: Collection[str] = ()

    def is_class(self, label: str) -> bool:
        return folded(label) in map(folded, (*self.known_classes, *self.kept, self.blank))


def parse_hints(text: str, known: Collection[str] = (), skip_unlabelled: bool = False) -> Hints:
    r"""From lines of ROLE=NAME.

    >>> parse_hints("bias=sex\nbias=age\nsplit=").roles
    {'bias': ['sex', 'age'], 'split': []}
    """
    roles: dict[str, list[str]] = {}
    for entry in filter(str.strip, text.splitlines()):
        role, equals, name = map(str.strip, entry.partition("="))
        if not equals or role.lower() not in (*HEADINGS, *_ABOUT_LABELS):
            raise UserError(
                f"--column takes ROLE=NAME, not {entry!r}. The roles are {', '.join(HEADINGS)}."
            )
        names = roles.setdefault(role.lower(), [])
        names += [name] if name and name not in names else []
        if len(names) > 1 and role.lower() not in ("bias", "label", "keep"):
            raise UserError(f"--column names more than one {role}: {some(names)}. Keep one.")
    for role in ("path", "label"):
        if roles.get(role) == []:
            raise UserError(f"--column {role}= names no column. Add a heading after the `=`.")
    blank, kept = roles.pop("blank", None), roles.pop("keep", [])
    return Hints(roles, known, skip_unlabelled or blank == [], "".join(blank or ()), kept)


def without_bias(text: str) -> str:
    """Lines of ROLE=NAME, less those that name the bias."""
    return "\n".join(e for e in text.splitlines() if e.partition("=")[0].strip().lower() != "bias")


def position(origin: str, headings: Sequence[str], role: str, name: str) -> int:
    """Of what `--column role=name` names: by its heading, however spelt, or else by its number."""
    for found in (
        [at for at, heading in enumerate(headings) if heading == name],
        [at for at, heading in enumerate(headings) if keyword(heading) == keyword(name)],
        [at for at in range(len(headings)) if str(at + 1) == name],
    ):
        if len(found) == 1:
            return found[0]
    raise UserError(
        f"--column {role}={name} does not name one column of {origin}, which has: "
        f"{_listed(headings)}. Give one of those, or its number, counting from 1."
    )


def path_column(table: Columns, given: Roles, share_found: Callable[[Sequence[str]], float]) -> int:
    """The column that names the images. `share_found` tells how many of a column's are there."""
    if "path" in given:
        return position(str(table.path), table.headings, "path", given["path"][0])
    everything = range(len(table.cells))
    named = _named(table.headings, "path", everything)
    if len(named) == 1 and share_found(table.cells[named[0]]):
        return named[0]
    possible = [at for at in everything if _could_be_path(table.headings[at], table.cells[at])]
    found = [at for at in possible if share_found(table.cells[at]) >= 0.5]
    suffixed = [at for at in everything if has_image_suffix(table.cells[at][0])]
    # With nothing found, the images are then reported as missing.
    likeliest = _narrowed(found or named or suffixed, suffixed, named)
    if len(likeliest) != 1:
        raise UndecidedError(_question(table, "path", likeliest))
    return likeliest[0]


def assign_roles(
    table: Columns, images: int, given: Roles, last_is_label: bool
) -> dict[str, list[int]]:
    """The columns of each role, given that of the `images`. Several for `label` are one-hot.

    With `last_is_label`, a column is the label if no other is left.
    """
    roles = {
        role: [position(str(table.path), table.headings, role, name) for name in names]
        for role, names in given.items()
        if role != "path"
    } | {"path": [images]}

    def free() -> list[int]:
        taken = {at for columns in roles.values() for at in columns}
        return [at for at in range(len(table.cells)) if at not in taken]

    # First, since a class may well be called `train`, `target` or `Y`.
    if "label" not in roles and (hot := _one_hot_columns(table, free())):
        roles["label"] = hot
    for role in ("bias", "group", "split"):
        if role not in roles:
            roles[role] = _named(table.headings, role, free())
            if len(roles[role]) > 1:
                raise UserError(_question(table, role, roles[role]))
    if "split" not in given and not roles["split"]:
        labels = _named(table.headings, "label", free())
        roles["split"] = _split_by_values(table, [at for at in free() if at not in labels])
    if "label" not in roles:
        roles["label"] = _label_columns(table, free(), last_is_label)
    return roles


def unused_warnings(
    table: Columns, unused: Iterable[int], given: Roles, is_grouped: bool
) -> list[str]:
    """Training on test rows, or on a patient who is also validated on, shows in no result."""
    warnings = []
    for at in unused:
        heading, words = table.headings[at], words_of(table.headings[at])
        flag = quoted(heading)
        if any(map(_PREDICTION_LIKE.fullmatch, words)):
            warnings.append(
                f"The column {heading!r} is not used. To audit the model that made it, pass this "
                "table to `ula audit` as --predictions too."
            )
        elif "split" not in given and (
            any(map(_SPLIT_LIKE.fullmatch, words)) or _could_be_split(heading, table.cells[at])
        ):
            warnings.append(
                f"The column {heading!r} looks like a split, and is not used. If it is one, pass "
                f"--column split={flag}. If it numbers folds, pass --column group={flag}."
            )
        elif not is_grouped and "group" not in given and _could_be_group(heading, table.cells[at]):
            warnings.append(
                f"The column {heading!r} looks like a group, and is not used. To keep each of its "
                f"values on one side of a drawn split, pass --column group={flag}."
            )
    return warnings


def cue_columns(headings: Sequence[str], unused: Iterable[int]) -> list[int]:
    """Those to audit: not a column that restates the label, or a model's guess at it."""

    def restates(word: str) -> bool:
        return bool(_OUTCOME_LIKE.fullmatch(word) or _PREDICTION_LIKE.fullmatch(word))

    return [at for at in unused if not any(map(restates, words_of(headings[at])))][:_MOST_CUES]


def hot_labels(table: Columns, columns: Sequence[int]) -> list[str]:
    """For each row, the heading of the one of `columns` that is marked. Empty if none is."""
    marks = np.array([_truths(table.cells[at]) for at in columns])
    headings = [table.headings[at] for at in columns]
    if marks.sum(axis=0).max() > 1 or not all(_is_binary(table.cells[at]) for at in columns):
        raise UserError(
            f"{table.path}: the columns {some(headings)} are not one-hot, with 0 or 1 in each cell "
            "and a single 1 in each row. Name one column as the label."
        )
    chosen = np.where(marks.any(axis=0), marks.argmax(axis=0), -1)
    return list(map([*headings, ""].__getitem__, chosen))


def _is_binary(cells: Sequence[str]) -> bool:
    return all(truth_of(cell) is not None for cell in set(cells) if cell)


def _truths(cells: Sequence[str]) -> np.ndarray:
    true = set(filter(truth_of, set(cells)))
    return np.fromiter(map(true.__contains__, cells), bool, len(cells))


def _label_columns(table: Columns, free: list[int], last_is_label: bool) -> list[int]:
    named, binary = _named(table.headings, "label", free), _binary(table, free)
    # Beside an x, a y is a coordinate. Among one-hot letters, it is a class.
    letters = [at for at in binary if re.fullmatch("[A-Za-z]", table.headings[at])]
    if "x" in (keyword(table.headings[at]) for at in free):
        named = [at for at in named if keyword(table.headings[at]) != "y"]
    if len(named) == 1 and not (named[0] in letters and letters[1:]):
        return named
    if hot := _one_hot_columns(table, free):
        return hot
    if len(free) == 1:
        heading, cells = table.headings[free[0]], table.cells[free[0]]
        if heading.isdecimal() or (last_is_label and not _could_be_group(heading, cells)):
            return free
    rivals = named if named[1:] else []
    likely = sorted(
        _possible_labels(table, free),
        key=lambda at: any(map(_CIRCUMSTANCE_LIKE.fullmatch, words_of(table.headings[at]))),
    )
    question = _question(table, "label", rivals, likely)
    hint = " One-hot columns serve if each cell is 0 or 1, with a single 1 in each row."
    raise UndecidedError(question + hint * bool(binary))


def _one_hot_columns(table: Columns, free: list[int]) -> list[int]:
    """The columns of 0 and 1, if they mark one class in a row and no other could be the label."""
    binary, named = _binary(table, free), _named(table.headings, "label", free)
    if len(binary) < (3 if named else 2) or not {*named, *_possible_labels(table, free)} <= {
        *binary
    }:
        return []
    marks = sum(_truths(table.cells[at]).astype(int) for at in binary)
    return binary if np.max(marks) == 1 and np.mean(marks) > 0.5 else []


def _binary(table: Columns, among: Iterable[int]) -> list[int]:
    return [
        at for at in among if _is_binary(table.cells[at]) and not _truths(table.cells[at]).all()
    ]


def _possible_labels(table: Columns, among: Iterable[int]) -> list[int]:
    """Not a column that differs in every row, or in none."""
    return [
        at
        for at in among
        if 1 < len(set(table.cells[at])) < len(table.lines)
        and not _could_be_group(table.headings[at], table.cells[at])
    ]


def _split_by_values(table: Columns, free: Iterable[int]) -> list[int]:
    found = [at for at in free if _could_be_split(table.headings[at], table.cells[at])]
    # `is_valid` may also mean that an image is sound, and is then true of most.
    is_doubtful = any(
        flagged_split(table.headings[at]) not in (None, TRAIN)
        and _truths(table.cells[at]).mean() > 0.5
        for at in found
    )
    if len(found) > 1 or is_doubtful:
        raise UserError(_question(table, "split", found))
    return found


def _could_be_path(heading: str, cells: Sequence[str]) -> bool:
    """A label, or a count of rows or epochs, may happen to be some image's name."""
    if keyword(heading) in ("id", "imageid", "imgid", *HEADINGS["path"]):
        return True
    is_count = cells[0].isdecimal() and not {"id", "name", "photo", *_IMAGE} & {*words_of(heading)}
    return not is_count and 2 * len(set(cells)) > len(cells)


def _could_be_split(heading: str, cells: Sequence[str]) -> bool:
    counts = Counter(cells)
    if len(counts) > 20:
        return False
    if flagged_split(heading) is not None and {*map(truth_of, counts)} == {True, False}:
        return True
    # A path such as train/cat names a split too, and says more than that.
    named = {
        cell: split
        for cell in counts
        if "/" not in cell and (split := split_within(cell)) is not None
    }
    return len({*named.values()}) > 1 and 2 * sum(map(counts.__getitem__, named)) > len(cells)


def _could_be_group(heading: str, cells: Sequence[str]) -> bool:
    words = words_of(heading)
    is_named = any(map(_GROUP_LIKE.fullmatch, words[:1] + words[-1:]))
    distinct = len(set(cells) - {""})
    is_id = words[-1:] == ["id"] and not {"class", "label", "category", "annotation"} & {*words}
    return (is_named or is_id) and 1 < distinct < sum(map(bool, cells))


def _named(headings: Sequence[str], role: str, among: Iterable[int]) -> list[int]:
    words = {at: keyword(headings[at]) for at in among}
    wanted = (role,) if role in words.values() else HEADINGS[role]
    return [at for at, word in words.items() if word in wanted]


def _narrowed(columns: list[int], *preferences: list[int]) -> list[int]:
    for preferred in preferences:
        columns = [at for at in columns if at in preferred] or columns
    return columns


def _question(table: Columns, role: str, rivals: Sequence[int], likely: Sequence[int] = ()) -> str:
    names = [table.headings[at] for at in rivals or likely]
    doubt = (
        f"{_listed(names)} could be the {role}"
        if rivals
        else f"no column is known to be the {role}"
    )
    example = f", as in --column {role}={quoted(names[0])}" if names else ""
    otherwise = {
        "path": " The images have to be in the table's folder, or below it.",
        "split": " If none is, pass --column split= with no name.",
    }
    return (
        f"{table.path}: {doubt}. The columns are: {_listed(table.headings)}. Say which with "
        f"--column {role}=NAME{example}.{otherwise.get(role, '')}"
    )


def _listed(headings: Sequence[str]) -> str:
    return some([repr(heading[:40]) for heading in headings], 50)


def quoted(heading: str) -> str:
    return heading if re.fullmatch(r"[\w.-]+", heading) else f'"{heading}"'
