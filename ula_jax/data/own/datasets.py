"""From a user's data to a `Dataset`."""

import hashlib
import json
import logging
from typing import Any

import numpy as np

from ula_jax.config.settings import DataSettings
from ula_jax.data.images import LazyImages
from ula_jax.data.own import cautions
from ula_jax.data.own.arrays import list_arrays
from ula_jax.data.own.classes import code_bias, code_classes, code_groups
from ula_jax.data.own.inputs import check
from ula_jax.data.own.kinds import list_data
from ula_jax.data.own.listing import SPLIT_NAMES, TEST, TRAIN, VALIDATION, Listing
from ula_jax.data.own.splits import capped, grouped_validation_mask, validation_mask
from ula_jax.data.types import BiasLabels, Catalog, Dataset, EvaluationData, Examples, TrainingData
from ula_jax.data.wording import printable
from ula_jax.errors import UserError

_LEAST_SIDE, _MOST_SIDE = 8, 224
_log = logging.getLogger(__name__)


def read_own(settings: DataSettings, seed: int) -> Dataset:
    """The folder, CSV file or .npz file at `settings.root`."""
    return _dataset(list_data(settings.root), settings, seed)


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
    return _dataset(list_arrays("The data", features, **columns), settings, seed)


def full_fingerprint(dataset: Dataset) -> str:
    """Changes with any example, label, bias value or name, and not when the data is moved."""
    training, test, catalog = dataset.training, dataset.test, dataset.names()
    # The folders are left out, since a table may give them from the root of the disk.
    files = [name.rpartition("/")[2] for name in (*catalog.train, *catalog.validation)]
    parts = training.train, training.validation, test.examples
    outline = [catalog.class_names, catalog.bias_names, files, [p.images.shape for p in parts]]
    outline += catalog.test_only_classes
    digest = hashlib.sha256(json.dumps([training.fingerprint(), *outline]).encode())
    if isinstance(test.examples.images, LazyImages):
        digest.update(test.examples.images.fingerprint.encode())
    else:
        digest.update(np.ascontiguousarray(test.examples.images).ravel().data)
    biases = dataset.bias_labels.train, dataset.bias_labels.validation, test.bias
    digest.update(np.concatenate([test.examples.labels, *biases]).astype("<i4").tobytes())
    return digest.hexdigest()[:16]


def _dataset(listing: Listing, settings: DataSettings, seed: int) -> Dataset:
    code_classes(listing), code_bias(listing)  # Their refusals need not wait for the long check.
    inputs = check(listing, settings.skip_unreadable, settings.workers)
    listing = inputs.listing
    (classes, respellings), bias = code_classes(listing), code_bias(listing)
    identities = np.unique(inputs.facts["identity"], return_inverse=True)[1]
    groups = code_groups(listing)
    parts = _parts(listing, classes.codes, identities, groups, settings, seed)
    # Before any draw, so that all seeds share one size, and with it the cached features.
    side = _side(inputs.facts["shorter_side"][listing.splits() == TRAIN], settings)
    warnings = (
        *listing.warnings,
        *respellings,
        *cautions.typing_slips(classes),
        *cautions.missing_classes(classes, parts),
        *cautions.black_images(listing, inputs.facts["is_black"]),
        *cautions.duplicates(listing, identities, classes, parts),
        *(cautions.parted_groups(listing, groups, parts) if groups is not None else ()),
    )
    for warning in warnings:
        _log.warning("%s", warning)
    train, validation, test = (
        Examples(inputs.take(rows, (side, side)), classes.codes[rows]) for rows in parts
    )
    names = [tuple(printable(listing.rows[row].name) for row in rows) for rows in parts[:TEST]]
    if groups is not None:  # Numbered afresh, so that test rows have no say.
        groups = _by_appearance(groups[np.concatenate(parts[:TEST])])
    return Dataset(
        TrainingData(train, validation, len(classes.names), groups=groups),
        BiasLabels(bias.codes[parts[TRAIN]], bias.codes[parts[VALIDATION]], len(bias.names)),
        EvaluationData(test, bias.codes[parts[TEST]], len(bias.names)),
        Catalog(
            classes.names, bias.names, names[TRAIN], names[VALIDATION], warnings, classes.test_only
        ),
    )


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
    parts = [np.flatnonzero(splits == split) for split in (TRAIN, VALIDATION, TEST)]
    if not len(parts[VALIDATION]):
        rows, most = parts[TRAIN], settings.validation_size
        if groups is not None:
            own = _by_appearance(groups[rows])
            held = grouped_validation_mask(labels[rows], identities[rows], own, most, holding_rng)
            if not held.any():
                raise UserError(
                    f"{listing.origin} has no group that training can spare for validation. Give "
                    "each class two groups or more, or name the validation rows in `split`."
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
        if len(parts[split]) < len(rows):
            used = f"{len(parts[split]):,} of {len(rows):,} {SPLIT_NAMES[split]} {listing.noun}s"
            _log.info("Using %s, as data.%s says", used, cap)
    return parts


def _by_appearance(values: np.ndarray) -> np.ndarray:
    _, first, inverse = np.unique(values, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[inverse].astype(np.int32)


def _side(shorter_sides: np.ndarray, settings: DataSettings) -> int:
    natural = round(settings.enlargement * float(np.median(shorter_sides)))
    largest = settings.largest_side or _MOST_SIDE
    return settings.image_size or max(_LEAST_SIDE, min(largest, natural))
