"""Reads data for a model that is already trained."""

import contextlib
import logging
import posixpath
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ula_jax.data.files import files_under
from ula_jax.data.formats import TABLE_SUFFIXES, is_image
from ula_jax.data.images import LazyImages
from ula_jax.data.own.arrays import ARRAY_SUFFIXES, list_embeddings
from ula_jax.data.own.classes import code_bias, code_labels
from ula_jax.data.own.datasets import evaluation_data
from ula_jax.data.own.folders import images_among
from ula_jax.data.own.inputs import Checked, check
from ula_jax.data.own.kinds import existing, list_data
from ula_jax.data.own.listing import SPLIT_NAMES, TEST, TRAIN, Listing, Row
from ula_jax.data.own.masks import without_masks
from ula_jax.data.own.names import match_names
from ula_jax.data.own.roles import parse_hints
from ula_jax.data.own.table import list_paths
from ula_jax.data.pixels import Target
from ula_jax.data.types import UNLABELLED, EvaluationData, Examples
from ula_jax.errors import UnlabelledError, UserError
from ula_jax.wording import counted, printable, some

_log = logging.getLogger(__name__)
_READERS = 8


class Wanted(NamedTuple):
    """What a model takes. `shape` is (height, width, 3) or (D,)."""

    shape: tuple[int, ...]
    as_benchmarks: bool = False
    skip_unreadable: bool = False

    @property
    def target(self) -> Target:
        return Target(self.shape[0], self.shape[:2][-1], self.as_benchmarks)


def read_for_evaluation(
    data: Path,
    class_names: Sequence[str],
    wanted: Wanted,
    columns: str = "",
    skip_unlabelled: bool = False,
) -> tuple[EvaluationData, tuple[str, ...]]:
    """The test split, or else the validation split, or else all of `data`; and the bias names.

    `columns` has a line ROLE=NAME for each `--column`.
    """
    hints = parse_hints(columns, class_names, skip_unlabelled)
    return _labelled(list_data(data, hints), class_names, wanted)


def read_field(
    data: Path, class_names: Sequence[str], wanted: Wanted, columns: str = ""
) -> EvaluationData:
    """The same for data that may have no labels. It may have `columns`, which are another set's."""
    hints, listing = parse_hints(columns, class_names), None
    named = {role: names for role, names in hints.roles.items() if role in ("path", "label")}
    with contextlib.suppress(UserError):
        listing = list_data(data, hints._replace(roles=named)) if named else None
    with contextlib.suppress(UnlabelledError):
        listing = listing or list_data(data, hints._replace(roles={}))
    labels = sorted({row.label for row in listing.rows}) if listing else []
    if listing and match_names(labels, class_names):
        return _labelled(listing, class_names, wanted)[0]
    why = f"has none of the classes ({some(class_names)}), but {some(labels)}"
    _log.warning(
        "%s %s, so no accuracy can be measured on it.", data, why if labels else "has no labels"
    )
    inputs = _unlabelled([data], wanted, is_field=True)
    rows, unknown = np.arange(len(inputs.facts)), np.full(len(inputs.facts), UNLABELLED, np.int32)
    examples = Examples(inputs.take(rows, wanted.target), unknown)
    return EvaluationData(examples, unknown, 0, about=inputs.about(rows))


def read_for_prediction(
    sources: Sequence[Path], wanted: Wanted
) -> tuple[list[str], np.ndarray | LazyImages]:
    """The names and the inputs of all that `sources` hold, one source after the other."""
    if not sources:
        raise UserError("There is nothing to predict. Give images, or folders of them.")
    inputs = _unlabelled(sources, wanted, is_field=False)
    names = [printable(row.name) for row in inputs.listing.rows]
    return names, inputs.take(np.arange(len(names)), wanted.target)


def _labelled(
    listing: Listing, class_names: Sequence[str], wanted: Wanted
) -> tuple[EvaluationData, tuple[str, ...]]:
    _require_fit(listing, wanted.shape)
    for title, text in listing.reading:
        if text:
            _log.info("%s: %s", title, text)
    splits = listing.splits()
    if (last := splits[splits <= TEST].max()) != TRAIN:
        _log.info("Evaluating on the %s split", SPLIT_NAMES[last])
    else:
        _log.info("Evaluating on all of the data, which has no test or validation split")
    # From all splits, so that the groups are numbered as they were in training.
    bias_names = code_bias(listing).names
    outside_test = list({row.label for row in listing.rows if row.split < TEST})
    listing = listing.take(np.flatnonzero(splits == last))
    inputs = _checked(
        listing.warn(*_unknown_classes(listing, class_names, outside_test)), wanted, True
    )
    classes = code_labels([row.label for row in inputs.listing.rows], class_names)
    bias, rows = code_bias(inputs.listing, bias_names), np.arange(len(inputs.facts))
    return evaluation_data(inputs, wanted.target, classes, bias, rows), bias_names


def _unlabelled(sources: Sequence[Path], wanted: Wanted, is_field: bool) -> Checked:
    listings = [_list_source(existing(source), len(sources) > 1, is_field) for source in sources]
    for listing in listings:
        _require_fit(listing, wanted.shape)
    rows = [row for listing in listings for row in listing.rows]
    origin = some([listing.origin for listing in listings], 3)
    if not rows:
        raise UserError(f"There are no images in {origin}. Give image files, or folders of them.")
    arrays = [listing.inputs for listing in listings if isinstance(listing.inputs, np.ndarray)]
    warnings = tuple(warning for listing in listings for warning in listing.warnings)
    joined = Listing(
        origin, rows, np.concatenate(arrays) if arrays else Path.cwd(), warnings=warnings
    )
    return _checked(joined, wanted, remembers=is_field)


def _unknown_classes(
    listing: Listing, known: Sequence[str], outside_test: Sequence[str]
) -> list[str]:
    """One that only the test split has is wrong, as it was in the run. Any other is a mistake."""
    classes = code_labels([row.label for row in listing.rows], known)
    finding = (
        f"{listing.origin} has {counted(len(classes.test_only), 'class')} that the model was not "
        f"trained on: {some(classes.test_only)}."
    )
    if match_names(classes.test_only, outside_test) or classes.codes.min() >= len(known):
        raise UserError(
            f"{finding} The model's are: {some(known, 20)}. Rename or leave out the others."
        )
    return [f"{finding} Such examples count as wrong."] if classes.test_only else []


def _list_source(path: Path, among_others: bool, is_field: bool) -> Listing:
    """Images are named from the working folder, as the user gave them."""
    here, suffix = Path(), path.suffix.lower()
    if path.is_dir():
        images, warnings = images_among(path, files_under(path))
        if is_field:
            images, masks = without_masks(path, images)
            warnings += masks
        prefix = "" if path == here else f"{path.as_posix().rstrip('/')}/"
        if not images:
            warnings.append(f"There are no images in {path}.")
        rows = [Row(prefix + image) for image in images]
        return Listing(str(path), rows, here, warnings=tuple(warnings))
    if suffix in ARRAY_SUFFIXES:
        listing = list_embeddings(path)
        prefix = f"{path}:" if among_others else ""
        return replace(listing, rows=[Row(prefix + row.name) for row in listing.rows])
    # A shell's `*` sweeps up whatever lies beside the images.
    if among_others and suffix not in (".csv", ".tsv") and not is_image(str(path)):
        return Listing(str(path), [], here, warnings=(f"Left out {path}, which is no image.",))
    if suffix in TABLE_SUFFIXES:
        listing = list_paths(path)
        folder = "" if path.parent == here else path.parent.as_posix()
        rows = [row._replace(name=posixpath.join(folder, row.name)) for row in listing.rows]
        return replace(listing, rows=rows, inputs=here)
    return Listing(str(path), [Row(path.as_posix())], here)


def _require_fit(listing: Listing, input_shape: tuple[int, ...]) -> None:
    given = listing.inputs
    if len(input_shape) > 1:
        if isinstance(given, np.ndarray):
            raise UserError(
                f"{listing.origin} holds embeddings, and the model was trained on images. Give it "
                "images."
            )
    elif isinstance(given, Path) or given.shape[1:] != tuple(input_shape):
        found = "no embeddings" if isinstance(given, Path) else f"embeddings of {given.shape[1]:,}"
        raise UserError(
            f"The model was trained on embeddings of {input_shape[0]:,} numbers, and "
            f"{listing.origin} holds {found}. Give an .npz file of features from the same encoder."
        )


def _checked(listing: Listing, wanted: Wanted, remembers: bool) -> Checked:
    inputs = check(listing, wanted.target, wanted.skip_unreadable, _READERS, remembers)
    for warning in inputs.listing.warnings:
        _log.warning("%s", warning)
    return inputs
