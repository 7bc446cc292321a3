"""Writes the report's files. The page is made from the folder alone, so it can be made again."""

import json
from collections.abc import Mapping
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from ula_jax.audit.pools import data_pool, picture
from ula_jax.data.types import Dataset
from ula_jax.errors import UserError
from ula_jax.report.evidence import cell_rows, gather, suspect_rows
from ula_jax.report.observations import Observations
from ula_jax.report.page import render_audit, render_page
from ula_jax.report.spreadsheet import csv_text
from ula_jax.runs.auditing import Audit
from ula_jax.runs.folder import RunFolder
from ula_jax.storage.places import Place, make_folder

_EXAMPLES = "examples.safetensors"


def write_evidence(
    folder: RunFolder, title: str, dataset: Dataset, observations: Observations
) -> None:
    if observations.proxy_logits is not None:
        folder.write_text("cells.csv", csv_text(*cell_rows(dataset, observations)))
    if observations.noise:
        folder.write_text(
            "suspect_labels.csv", csv_text(*suspect_rows(dataset, observations.noise))
        )
    folder.write_json("evidence.json", _evidence(title, dataset, observations))


def write_audit(folder: RunFolder, audit: Audit) -> None:
    """An earlier audit's pictures stay as far as its sections have."""
    text, earlier = json.dumps(audit.content), _pictures(folder)
    place = '"set": "{}", "row": {},'.format
    kept = {key: uri for key, uri in earlier.items() if place(*key.split("/")) in text}
    if (pictures := kept | audit.album.pictures()) or earlier:
        folder.write_json("pictures.json", {"pictures": pictures})
    folder.write_json("audit.json", audit.content | {"sample": None})


def write_sample(
    folder: RunFolder, title: str, dataset: Dataset, seen: Observations, audit: Audit, total: int
) -> Place:
    """Only the page and audit.json, both marked, for the whole audit to replace."""
    make_folder(folder.path)
    sample = {"count": len(dataset.training.labels()), "of": total}
    content = folder.write_json("audit.json", audit.content | {"sample": sample})
    page = render_audit(title, _evidence(title, dataset, seen), content, audit.album.pictures())
    folder.write_text("report.html", page)
    return folder.path / "report.html"


def write_report(folder: RunFolder, results: Mapping[str, Any] | None) -> Place:
    """The page of a run, or of an audit, which has no `results`."""
    evidence = folder.read_json("evidence.json", ("dataset", "verdict", "proxy"))
    found = evidence, folder.audit(), _pictures(folder)
    if results is None:
        assert evidence is not None
        page = render_audit(evidence["dataset"], evidence, *found[1:])
    else:
        stages = groupby(folder.metrics(), key=lambda record: record["stage"])
        histories = {stage: list(lines) for stage, lines in stages}
        page = render_page(results, histories, *found, _evaluations(folder))
    folder.write_text("report.html", page)
    return folder.path / "report.html"


def add_evaluation(folder: RunFolder, title: str, evaluation: Mapping[str, Any]) -> Place:
    """It replaces an earlier one with that `title`."""
    folder.write_json("evaluations.json", {"sets": _evaluations(folder) | {title: evaluation}})
    return write_report(folder, folder.finished_results())


def write_examples(folder: RunFolder, dataset: Dataset) -> None:
    """A hash of each training and validation example, by which `ula evaluate` knows them again."""
    if about := dataset.names().about:
        hashes = np.frombuffer(about.identities.tobytes(), np.uint8).reshape(len(about.names), -1)
        folder.write_bytes(_EXAMPLES, save({"identities": hashes}))


def count_known(folder: RunFolder, identities: np.ndarray) -> int | None:
    """How many of them the run learnt from. None if it has no record of that."""
    if not (path := folder.path / _EXAMPLES).is_file():
        return None
    try:
        known = set(map(bytes, load(path.read_bytes())["identities"]))
    except SafetensorError:
        raise UserError(f"{path} is damaged. Restore it from a copy, or delete it.") from None
    return sum(identity.tobytes() in known for identity in identities)


def _evidence(title: str, dataset: Dataset, observations: Observations) -> dict[str, Any]:
    pool = data_pool(dataset)
    of_names = partial(picture, pool) if pool and not pool.are_images else None
    return {"dataset": title, **gather(dataset, observations, of_names)}


def _pictures(folder: RunFolder) -> dict[str, str]:
    return (folder.read_json("pictures.json", ("pictures",)) or {}).get("pictures", {})


def _evaluations(folder: RunFolder) -> dict[str, Any]:
    return (folder.read_json("evaluations.json", ("sets",)) or {}).get("sets", {})
