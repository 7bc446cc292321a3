"""From a user's data to a `Dataset`."""

import hashlib
import json
import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ula_jax.config.settings import DataSettings
from ula_jax.data.blanking import Region, blanked, regions_in
from ula_jax.data.images import LazyImages
from ula_jax.data.mirror import as_url, naming_the_bucket, own_copy
from ula_jax.data.own import cautions
from ula_jax.data.own.account import account
from ula_jax.data.own.arrays import list_arrays
from ula_jax.data.own.bias import group_notes
from ula_jax.data.own.classes import Coded, almost_alike, code_bias, code_classes, code_groups
from ula_jax.data.own.inputs import Checked, check, check_quickly
from ula_jax.data.own.kinds import list_data
from ula_jax.data.own.listing import TEST, TRAIN, VALIDATION, Listing
from ula_jax.data.own.roles import Hints, parse_hints
from ula_jax.data.own.splits import capped, grouped_validation_mask, validation_mask
from ula_jax.data.pixels import Target
from ula_jax.data.types import (
    About,
    BiasLabels,
    Catalog,
    Dataset,
    EvaluationData,
    Examples,
    TrainingData,
)
from ula_jax.errors import UserError
from ula_jax.storage.places import place
from ula_jax.wording import counted, printable, some

_LEAST_SIDE, _MOST_SIDE = 8, 224
_log = logging.getLogger(__name__)


class _Plan(NamedTuple):
    """A listing's text as numbers, and the rows that a run uses of each split."""

    classes: Coded
    respellings: list[str]
    bias: Coded
    groups: np.ndarray | None
    parts: list[np.ndarray]


def read_own(settings: DataSettings, seed: int) -> Dataset:
    """The folder, table or .npz file at `settings.root`."""
    return _dataset(list_data(settings.root, _hints(settings)), settings, seed)


def read_whole(settings: DataSettings) -> tuple[Checked, Target]:
    """Every example in the data's own order, with no split drawn, and the size that they get."""
    with naming_the_bucket():
        listing = list_data(settings.root and own_copy(place(settings.root)), _hints(settings))
        return _inspected(listing, settings)


def drawn_splits(
    inputs: Checked, settings: DataSettings, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """The rows that a run takes, split by split, and the split of each."""
    identities = np.unique(inputs.facts["identity"], return_inverse=True)[1]
    parts = _plan(inputs.listing, identities, settings, seed).parts
    return np.concatenate(parts), np.repeat(np.arange(len(parts)), list(map(len, parts)))


def read_sample(settings: DataSettings, seed: int, size: int) -> tuple[Dataset, int] | None:
    """`size` of the images outside the test split, and how many there are, if over twice that."""
    with naming_the_bucket():
        listing = list_data(settings.root and own_copy(place(settings.root)), _hints(settings))
        rows = np.flatnonzero(listing.splits() < TEST)
        if listing.noun != "image" or len(rows) <= 2 * size or 0 < settings.train_size <= 2 * size:
            return None
        _log.info("Starting with a sample of %s of the %s images", f"{size:,}", f"{len(rows):,}")
        labels = code_classes(listing)[0].codes[rows]
        sample = listing.take(rows[capped(labels, size, np.random.default_rng(seed))])
        return _dataset(sample, settings, seed), len(rows)


def describe(settings: DataSettings, seed: int) -> str:
    """What `read_own` would understand, and its warnings, without the long look at every image."""
    with naming_the_bucket():
        listing = list_data(settings.root and own_copy(place(settings.root)), _hints(settings))
        listing = check_quickly(listing, settings.skip_unreadable)
        plan = _plan(listing, np.arange(len(listing.rows)), settings, seed)
    warnings = [f"Warning: {warning}" for warning in _warnings(listing, plan)]
    return as_url("\n".join([_account(listing, plan), *warnings]))


def from_arrays(
    features: Any,
    labels: Any,
    settings: DataSettings,
    seed: int,
    *,
    split: Any = None,
    bias: Any = None,
    names: Any = None,
    group: Any = None,
) -> Dataset:
    """Embeddings [N, D] in memory. The others are arrays, lists or pandas columns of length N."""
    if labels is None:
        raise UserError("No labels were given. Give one for each row of the features.")
    columns = {"labels": labels, "split": split, "bias": bias, "names": names, "group": group}
    read = _dataset(list_arrays("The data", features, columns, _hints(settings)), settings, seed)
    headings = tuple(map(str, getattr(features, "columns", ())))
    return replace(read, catalog=replace(read.names(), feature_names=headings))


def full_fingerprint(dataset: Dataset) -> str:
    """Changes with any example, label, bias value or name, and not when the data is moved."""
    training, test, catalog = dataset.training, dataset.test, dataset.names()
    # The folders are left out, since a table may give them from the root of the disk.
    files = [name.rpartition("/")[2] for name in (*catalog.train, *catalog.validation)]
    parts = training.train, training.validation, test.examples
    outline = [catalog.class_names, catalog.bias_names, files, [p.images.shape for p in parts]]
    outline += catalog.test_only_classes
    digest = hashlib.sha256(json.dumps([training.fingerprint(), *outline]).encode())
    digest.update(_content(test))
    biases = dataset.bias_labels.train, dataset.bias_labels.validation, test.bias
    digest.update(np.concatenate([test.examples.labels, *biases]).astype("<i4").tobytes())
    if test.attributes is not None:
        digest.update(test.attributes.tobytes())
    for name, other in dataset.other_tests.items():
        digest.update(
            name.encode()
            + np.concatenate([other.examples.labels, other.bias]).astype("<i4").tobytes()
        )
        digest.update(_content(other))
    return digest.hexdigest()[:16]


def evaluation_data(
    inputs: Checked,
    target: Target,
    classes: Coded,
    bias: Coded,
    rows: np.ndarray,
    masks: Sequence[Region] = (),
) -> EvaluationData:
    """The test set of `rows`."""
    examples = Examples(blanked(inputs.take(rows, target), masks), classes.codes[rows])
    notes = _notes(inputs.listing, classes, bias, rows)
    about, attributes = _about(inputs, rows), _attributes(inputs.listing, rows)
    return EvaluationData(examples, bias.codes[rows], len(bias.names), notes, about, attributes)


def _about(inputs: Checked, rows: np.ndarray) -> About:
    views = {name: view[rows] for name, view in inputs.listing.views.items()}
    return inputs.about(rows)._replace(views=views)


def _hints(settings: DataSettings) -> Hints:
    return parse_hints(settings.columns, skip_unlabelled=settings.skip_unlabelled)


def _attributes(listing: Listing, rows: np.ndarray) -> np.ndarray | None:
    if not listing.attributes:
        return None
    marks = [listing.rows[row].attributes for row in rows]
    return np.array(marks, bool).reshape(len(rows), len(listing.attributes))


def _content(test: EvaluationData) -> bytes | memoryview:
    images = test.examples.images
    if isinstance(images, LazyImages):
        return images.fingerprint.encode()
    return np.ascontiguousarray(images).ravel().data


def _dataset(listing: Listing, settings: DataSettings, seed: int) -> Dataset:
    # A misreading, or a refusal, need not wait for the long check.
    masks = regions_in(settings.mask)
    _log.info("%s", _account(listing, _plan(listing, np.arange(len(listing.rows)), settings, seed)))
    inputs, target = _inspected(listing, settings)
    listing = inputs.listing
    identities = np.unique(inputs.facts["identity"], return_inverse=True)[1]
    classes, _, bias, groups, parts = plan = _plan(listing, identities, settings, seed)
    warnings = (
        *_warnings(listing, plan),
        *cautions.black_images(listing, inputs.facts["is_black"]),
        *cautions.duplicates(listing, identities, classes, parts),
    )
    for warning in warnings:
        _log.warning("%s", warning)
    train, validation = (
        Examples(blanked(inputs.take(rows, target), masks), classes.codes[rows])
        for rows in parts[:TEST]
    )
    test, *others = (
        evaluation_data(inputs, target, classes, bias, rows, masks) for rows in parts[TEST:]
    )
    names = [tuple(printable(listing.rows[row].name) for row in rows) for rows in parts[:TEST]]
    if groups is not None:  # Numbered afresh, so that test rows have no say.
        groups = _by_appearance(groups[np.concatenate(parts[:TEST])])
    return Dataset(
        TrainingData(train, validation, len(classes.names), groups=groups),
        BiasLabels(bias.codes[parts[TRAIN]], bias.codes[parts[VALIDATION]], len(bias.names)),
        test,
        Catalog(
            classes.names,
            bias.names,
            names[TRAIN],
            names[VALIDATION],
            warnings,
            classes.test_only,
            _about(inputs, np.concatenate(parts[:TEST])),
        ),
        {
            name: other
            for name, other in zip(listing.other_tests, others, strict=True)
            if len(other.bias)
        },
    )


def _inspected(listing: Listing, settings: DataSettings) -> tuple[Checked, Target]:
    largest = settings.image_size or settings.largest_side or _MOST_SIDE
    inputs = check(listing, Target(largest, largest), settings.skip_unreadable, settings.workers)
    # Before any draw, so that all seeds share one size, and with it the cached features.
    side = _side(inputs.facts["shorter_side"][inputs.listing.splits() == TRAIN], settings)
    return inputs, Target(side, side)


def _plan(listing: Listing, identities: np.ndarray, settings: DataSettings, seed: int) -> _Plan:
    (classes, respellings), groups = code_classes(listing), code_groups(listing)
    parts = _parts(listing, classes.codes, identities, groups, settings, seed)
    return _Plan(classes, respellings, code_bias(listing), groups, parts)


def _account(listing: Listing, plan: _Plan) -> str:
    return account(listing, plan.classes, plan.bias, plan.groups, plan.parts)


def _warnings(listing: Listing, plan: _Plan) -> list[str]:
    """Those that need no look at the images."""
    classes, respellings, bias, groups, parts = plan
    return [
        *listing.warnings,
        *respellings,
        *almost_alike("Bias values", bias.names),
        *cautions.typing_slips(classes),
        *cautions.missing_classes(classes, parts),
        *(cautions.parted_groups(listing, groups, parts) if groups is not None else ()),
        *_bias_notes(listing, classes, bias, parts[TEST]),
    ]


def _bias_notes(listing: Listing, classes: Coded, bias: Coded, rows: np.ndarray) -> list[str]:
    labels, values, names = classes.codes[rows], bias.codes[rows], bias.names
    if (attributes := _attributes(listing, rows)) is not None:
        members, values = np.nonzero(attributes)
        labels, names = labels[members], listing.attributes
    return [*listing.notes, *group_notes(labels, values, classes.names, names, listing.noun)]


def _notes(listing: Listing, classes: Coded, bias: Coded, rows: np.ndarray) -> tuple[str, ...]:
    if not len(rows):
        return ()
    labels, known = classes.codes[rows], len(classes.names)
    notes = _bias_notes(listing, classes, bias, rows)
    if lacking := [
        classes.test_only[label - known] for label in np.unique(labels[labels >= known])
    ]:
        notes.append(
            f"The model lacks {counted(len(lacking), 'class')} of the test: {some(lacking)}. That "
            f"makes {counted(int(np.sum(labels >= known)), listing.noun)} wrong, in every figure."
        )
    return tuple(notes)


def _parts(
    listing: Listing,
    labels: np.ndarray,
    identities: np.ndarray,
    groups: np.ndarray | None,
    settings: DataSettings,
    seed: int,
) -> list[np.ndarray]:
    """The rows of each split. Each draw has its own generator, so that none affects another."""
    *rngs, holding_rng = np.random.default_rng(seed).spawn(4)
    splits = listing.splits()
    parts = [np.flatnonzero(splits == split) for split in range(len(listing.split_names))]
    if not len(parts[VALIDATION]) or settings.validation_from == "train":
        rows, most = parts[TRAIN], settings.validation_size
        if groups is not None:
            own = _by_appearance(groups[rows])
            held = grouped_validation_mask(labels[rows], identities[rows], own, most, holding_rng)
            if not held.any():
                raise UserError(
                    f"{listing.origin} has no group that training can spare for validation. Give "
                    "each class two groups or more that share no identical examples, or name the "
                    "validation rows in `split`."
                )
        else:
            held = validation_mask(labels[rows], identities[rows], most, holding_rng)
        if not held.any():  # All are copies. They have to be parted, which gets its warning.
            held = validation_mask(labels[rows], rows, most, holding_rng)
        if not held.any():
            raise UserError(
                f"{listing.origin} has one training {listing.noun} in each class, which leaves "
                "none for validation. Add more examples."
            )
        parts[TRAIN], parts[VALIDATION] = rows[~held], rows[held]
    for split, cap in enumerate(("train_size", "validation_size", "test_size")):
        rows = parts[split]
        parts[split] = rows[capped(labels[rows], getattr(settings, cap), rngs[split])]
    return parts


def _by_appearance(values: np.ndarray) -> np.ndarray:
    _, first, inverse = np.unique(values, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[inverse].astype(np.int32)


def _side(shorter_sides: np.ndarray, settings: DataSettings) -> int:
    natural = round(settings.enlargement * float(np.median(shorter_sides)))
    largest = settings.largest_side or _MOST_SIDE
    return settings.image_size or max(_LEAST_SIDE, min(largest, natural))
