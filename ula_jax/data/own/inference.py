"""Reads data for a model that is already trained."""

import logging
import posixpath
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ula_jax.data.files import files_under
from ula_jax.data.formats import TABLE_SUFFIXES, is_image
from ula_jax.data.images import LazyImages
from ula_jax.data.own.arrays import ARRAY_SUFFIXES, list_embeddings
from ula_jax.data.own.classes import code_bias, code_labels
from ula_jax.data.own.datasets import tested
from ula_jax.data.own.folders import images_among
from ula_jax.data.own.inputs import SKIP_SETTING, check
from ula_jax.data.own.kinds import existing, list_data
from ula_jax.data.own.listing import SPLIT_NAMES, TEST, TRAIN, Listing, Row
from ula_jax.data.own.names import match_names
from ula_jax.data.own.table import list_paths
from ula_jax.data.types import EvaluationData
from ula_jax.data.wording import counted, printable, some
from ula_jax.errors import UserError

_log = logging.getLogger(__name__)


def read_for_evaluation(
    data: Path,
    class_names: Sequence[str],
    input_shape: tuple[int, ...],
    *,
    columns: str = "",
    skip_unreadable: bool = False,
    workers: int = 8,
    skip_option: str = SKIP_SETTING,
) -> tuple[EvaluationData, tuple[str, ...]]:
    """The test split, or else the validation split, or else all of `data`; and the bias names.

    `input_shape` is (height, width, 3) or (D,). `skip_option` is how a message tells the user to
    ask for `skip_unreadable`. `columns` has a line ROLE=NAME for each `--column`.
    """
    listing = list_data(data, columns, class_names)
    _require_fit(listing, input_shape)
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
    listing = listing.warn(*_unknown_classes(listing, class_names, outside_test))
    listing, inputs = _checked(listing, input_shape, skip_unreadable, workers, skip_option)
    classes = code_labels([row.label for row in listing.rows], class_names)
    rows = np.arange(len(inputs))
    return tested(listing, inputs, classes, code_bias(listing, bias_names), rows), bias_names


def read_for_prediction(
    sources: Sequence[Path],
    input_shape: tuple[int, ...],
    *,
    skip_unreadable: bool = False,
    workers: int = 8,
    skip_option: str = SKIP_SETTING,
) -> tuple[list[str], np.ndarray | LazyImages]:
    """The names and the inputs of all that `sources` hold, one source after the other."""
    if not sources:
        raise UserError("There is nothing to predict. Give images, or folders of them.")
    listings = [_list_source(existing(source), len(sources) > 1) for source in sources]
    for listing in listings:
        _require_fit(listing, input_shape)
    rows = [row for listing in listings for row in listing.rows]
    origin = some([listing.origin for listing in listings], 3)
    if not rows:
        raise UserError(f"There are no images in {origin}. Give image files, or folders of them.")
    arrays = [listing.inputs for listing in listings if isinstance(listing.inputs, np.ndarray)]
    warnings = tuple(warning for listing in listings for warning in listing.warnings)
    joined = Listing(
        origin, rows, np.concatenate(arrays) if arrays else Path.cwd(), warnings=warnings
    )
    joined, inputs = _checked(joined, input_shape, skip_unreadable, workers, skip_option)
    return [printable(row.name) for row in joined.rows], inputs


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


def _list_source(path: Path, among_others: bool) -> Listing:
    """Images are named from the working folder, as the user gave them."""
    here, suffix = Path(), path.suffix.lower()
    if path.is_dir():
        images, warnings = images_among(path, files_under(path))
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


def _checked(
    listing: Listing, shape: tuple[int, ...], skip_unreadable: bool, workers: int, skip_option: str
) -> tuple[Listing, np.ndarray | LazyImages]:
    inputs = check(listing, skip_unreadable, workers, skip_option)
    for warning in inputs.listing.warnings:
        _log.warning("%s", warning)
    return inputs.listing, inputs.take(np.arange(len(inputs.facts)), shape)
