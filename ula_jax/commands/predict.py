"""`ula predict`"""

import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePosixPath

import numpy as np

from ula_jax.commands.output import check_out, write_files, write_out
from ula_jax.data.images import LazyImages
from ula_jax.data.mirror import as_url, own_copy
from ula_jax.data.own import read_for_prediction
from ula_jax.features.maps import check_maps
from ula_jax.model import ERM, OURS, Model, assessed, load, load_all
from ula_jax.report.spreadsheet import csv_text
from ula_jax.report.thumbnails import encoded, with_maps
from ula_jax.runs.folder import RunFolder
from ula_jax.storage.places import Place, make_folder
from ula_jax.wording import counted

_log = logging.getLogger(__name__)
_COLUMNS = ("path", "prediction", "confidence", "unfamiliar")
_MAPS_AT_ONCE, _MAP_SIDE = 64, 256


def predict(
    run: Place,
    images: list[Place],
    out: Place | None,
    skip_unreadable: bool,
    baseline: bool,
    probabilities: bool,
    maps: Place | None,
) -> None:
    model = load(run, baseline=baseline)
    check_out(out, run, "predict", ",".join(_COLUMNS[:3]).encode())
    if maps:
        check_maps(model.network)
        make_folder(maps)
    names, inputs = read_for_prediction(
        [own_copy(source) for source in images],
        model.wanted._replace(skip_unreadable=skip_unreadable),
    )
    (logits,), unfamiliar = assessed([model], inputs)
    chances, chosen = model.probabilities_of(logits), logits.argmax(axis=1)
    marks = [None] * len(names) if unfamiliar is None else unfamiliar.astype(int).tolist()
    shown = range(len(model.classes) * probabilities)
    rows = [
        (as_url(name), model.classes[k], f"{each[k]:.4f}", mark, *(f"{each[c]:.4f}" for c in shown))
        for name, k, each, mark in zip(names, chosen, chances, marks, strict=True)
    ]
    header = [*_COLUMNS, *(f"p_{model.classes[k]}" for k in shown)]
    write_out(csv_text(header, rows), out, "predict")
    if count := marks.count(1):
        _log.warning("Unlike any training example: %s of %s.", f"{count:,}", f"{len(names):,}")
    if maps:
        assert isinstance(inputs, LazyImages)
        _write_maps(run, maps, names, inputs, [model.classes[k] for k in chosen])


def _write_maps(
    run: Place, folder: Place, names: Sequence[str], images: LazyImages, classes: Sequence[str]
) -> None:
    stored = load_all(RunFolder(run), [ERM])
    models: dict[str, Model] = {"ERM": stored[ERM]} if ERM in stored else {}
    models[stored[OURS].results["title"]] = stored[OURS]
    stems = [PurePosixPath(name).stem[:50] for name in names]
    repeats = Counter(map(str.lower, stems))
    files = [s if repeats[s.lower()] == 1 else f"{s}.{at + 1}" for at, s in enumerate(stems)]
    for rows in np.array_split(np.arange(len(names)), 1 + len(names) // _MAPS_AT_ONCE):
        taken, named = images.take(rows), [classes[row] for row in rows]
        maps = {title: each.maps(taken, named) for title, each in models.items()}
        pictures = (
            with_maps(pixels, {title: each[at] for title, each in maps.items()}, _MAP_SIDE)
            for at, pixels in enumerate(stored[OURS].rows_of(taken)[:])
        )
        paths = (folder / f"{files[row]}.map.png" for row in rows)
        write_files({p: encoded(i, "png") for p, i in zip(paths, pictures, strict=True)}, "maps")
    _log.info("Wrote %s to %s", counted(len(names), "map"), folder)
