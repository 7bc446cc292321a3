"""`ula clean` and `ula embed`, which write a user's data anew."""

import dataclasses
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from ula_jax.commands.output import check_out, write_files
from ula_jax.config import settings_from
from ula_jax.data.blanking import blanked, regions_in
from ula_jax.data.mirror import own_copy
from ula_jax.data.own.classes import code_classes, code_groups
from ula_jax.data.own.datasets import drawn_splits, read_whole
from ula_jax.data.own.kinds import existing
from ula_jax.data.own.listing import Listing
from ula_jax.data.own.rewriting import as_npz, columns_of, decided, without_leaks
from ula_jax.data.own.roles import without_bias
from ula_jax.data.types import AS_STORED
from ula_jax.errors import UserError
from ula_jax.features.extract import features_of
from ula_jax.models.backbones import computing_in, load_backbone
from ula_jax.report.spreadsheet import csv_text
from ula_jax.runs.folder import RunFolder
from ula_jax.runs.resolving import resolved
from ula_jax.shortcuts.copies import Looks, alike, copies_among
from ula_jax.shortcuts.features import COPIES
from ula_jax.shortcuts.rows import joined
from ula_jax.storage.places import Place
from ula_jax.training.feed import Streamed
from ula_jax.training.hardware import resolve_precision
from ula_jax.wording import counted


def clean(run: Place, decisions: Place | None, out: Place) -> None:
    folder = RunFolder(run)
    if not (origin := folder.origin()) or origin.fields["data.name"] != "own":
        raise UserError(
            f"{run} is no run on your own data. Give the --workdir of `ula audit DATA`."
        )
    data = settings_from({n: v for n, v in origin.fields.items() if n.startswith("data.")}).data
    root = (folder.audit() or {}).get("data") or data.root
    is_arrays = out.name.lower().endswith(".npz")
    if is_arrays and not root.lower().endswith(".npz"):
        raise UserError("Images are written as a table. Give --out a name that ends in .csv.")
    check_out(out, run, "clean")
    # A column that was named as the bias then keeps its own heading and cells.
    inputs, _ = read_whole(dataclasses.replace(data, root=root, columns=without_bias(data.columns)))
    listing, kept = inputs.listing, np.arange(len(inputs.facts))
    if decisions:
        listing, kept = decided(listing, existing(own_copy(decisions)))
    relabelled = sum(
        listing.rows[at].label != inputs.listing.rows[at].label for at in kept.tolist()
    )
    listing, sketches = listing.take(kept), inputs.about(kept).sketches
    found = (
        copies_among(Looks(np.asarray(listing.inputs)))
        if sketches is None
        else alike(sketches).groups
    )
    groups = _with_given(found, listing)
    code_classes(listing)  # It refuses what is left, if nothing can be learnt from it.
    splits = without_leaks(listing.splits(), groups)
    columns = columns_of(listing, _folder_of(out), splits, groups)
    if is_arrays:
        content = as_npz(columns, {"features": np.asarray(listing.inputs), **listing.views})
    else:
        content = csv_text(columns, zip(*columns.values(), strict=True)).encode()
    write_files({out: content}, "clean")
    print(
        f"Wrote {out}: {counted(len(kept), listing.noun)} in {counted(groups.max() + 1, 'group')}. "
        f"Relabelled: {relabelled:,}. Dropped: {len(inputs.facts) - len(kept):,}. "
        f"Moved to the split of their group: {np.sum(splits != listing.splits()):,}."
    )


def embed(config: ConfigDict, out: Place) -> None:
    settings = resolved(settings_from(config), {})
    if not out.name.lower().endswith(".npz") or settings.data.root.lower().endswith(".npz"):
        raise UserError("`ula embed` takes images as DATA, and writes --out=FILE.npz.")
    check_out(out, None, "embed")
    inputs, target = read_whole(settings.data)
    network, weights, _ = load_backbone(resolved(settings, {}, target.height).model)
    if weights is None:
        raise UserError("`ula embed` needs a pretrained backbone. Give --config.model.weights.")
    network = computing_in(network, resolve_precision(settings.precision))
    rows, splits = drawn_splits(inputs, settings.data, settings.seed)
    images = blanked(inputs.take(rows, target), regions_in(settings.data.mask))
    features = features_of(network, weights, [Streamed(images, settings.data.workers)], AS_STORED)
    listing, about = inputs.listing.take(rows), inputs.about(rows)
    assert about.sketches is not None
    copies, groups = alike(about.sketches)
    columns = columns_of(listing, _folder_of(out), splits, _with_given(groups, listing))
    for each in (each for each in about.properties if not each.is_column):
        columns[each.name + " 2" * (each.name in columns)] = each.values.tolist()
    views = {"features": features.last, **features.further(), COPIES: copies[:, None].astype("f4")}
    write_files({out: as_npz(columns, views)}, "embed")
    print(f"Wrote {out}: {len(rows):,} rows of {features.last.shape[1]:,} features.")


def _with_given(groups: np.ndarray, listing: Listing) -> np.ndarray:
    return joined(groups, *([] if (given := code_groups(listing)) is None else [given]))


def _folder_of(out: Place) -> Path | None:
    return out.absolute().parent if isinstance(out, Path) else None
