"""Writes the report's files. The page is made from the folder alone, so it can be made again."""

from collections.abc import Mapping
from functools import partial
from itertools import groupby
from typing import Any

from ula_jax.audit.case import Case
from ula_jax.audit.cells import cell_rows, gather, suspect_rows, weight_rows
from ula_jax.audit.pools import picture
from ula_jax.audit.questions import QUESTIONS
from ula_jax.report.page import render_page
from ula_jax.report.spreadsheet import csv_text
from ula_jax.runs.auditing import Audit
from ula_jax.runs.folder import RunFolder
from ula_jax.storage.places import Place, make_folder


def write_evidence(folder: RunFolder, title: str, case: Case) -> None:
    dataset, seen = case.dataset, case.observed
    if seen.proxy_logits is not None:
        folder.write_text("cells.csv", csv_text(*cell_rows(dataset, seen)))
    if seen.noise:
        folder.write_text("suspect_labels.csv", csv_text(*suspect_rows(dataset, seen.noise)))
    if case.found and dataset.catalog:
        folder.write_text("weights.csv", csv_text(*weight_rows(dataset, case.found)))
    folder.write_json("evidence.json", _evidence(title, case))


def write_audit(folder: RunFolder, audit: Audit) -> None:
    """An earlier audit's pictures stay as long as any of its answers does."""
    material, earlier = audit.case.material, _pictures(folder)
    has_kept = any(audit.content[name] and name not in material.fingerprints for name in QUESTIONS)
    if (pictures := (earlier if has_kept else {}) | audit.case.album.pictures()) or earlier:
        folder.write_json("pictures.json", {"pictures": pictures})
    folder.write_json("audit.json", audit.content | {"sample": None})


def write_sample(folder: RunFolder, title: str, audit: Audit, total: int) -> Place:
    """Only the page and audit.json, both marked, for the whole audit to replace."""
    make_folder(folder.path)
    sample = {"count": len(audit.case.pool), "of": total}
    content = folder.write_json("audit.json", audit.content | {"sample": sample})
    page = render_page(None, {}, _evidence(title, audit.case), content, audit.case.album.pictures())
    folder.write_text("report.html", page)
    return folder.path / "report.html"


def write_report(folder: RunFolder, results: Mapping[str, Any] | None) -> Place:
    """The page of a run, or of an audit, which has no `results`."""
    stages = groupby(folder.metrics() if results else (), key=lambda record: record["stage"])
    histories = {stage: list(lines) for stage, lines in stages}
    found = folder.evidence(), folder.audit(), _pictures(folder), _evaluations(folder)
    folder.write_text("report.html", render_page(results, histories, *found))
    return folder.path / "report.html"


def add_evaluation(folder: RunFolder, title: str, evaluation: Mapping[str, Any]) -> Place:
    """It replaces an earlier one with that `title`."""
    folder.write_json("evaluations.json", {"sets": _evaluations(folder) | {title: evaluation}})
    return write_report(folder, folder.finished_results())


def _evidence(title: str, case: Case) -> dict[str, Any]:
    of_pool = partial(picture, case.pool) if case.material.pools else None
    return {"dataset": title, **gather(case.dataset, case.observed, of_pool)}


def _pictures(folder: RunFolder) -> dict[str, str]:
    return (folder.read_json("pictures.json", ("pictures",)) or {}).get("pictures", {})


def _evaluations(folder: RunFolder) -> dict[str, Any]:
    return (folder.read_json("evaluations.json", ("sets",)) or {}).get("sets", {})
