"""Writes the report's files. The page is made from the folder alone, so it can be made again."""

from collections.abc import Mapping
from itertools import groupby
from typing import Any

from ula_jax.data.types import Dataset
from ula_jax.report.evidence import cell_rows, gather, suspect_rows
from ula_jax.report.observations import Observations
from ula_jax.report.page import render_audit, render_page
from ula_jax.report.spreadsheet import csv_text
from ula_jax.runs.folder import RunFolder
from ula_jax.storage.places import Place


def write_evidence(
    folder: RunFolder, title: str, dataset: Dataset, observations: Observations
) -> None:
    if observations.proxy_logits is not None:
        folder.write_text("cells.csv", csv_text(*cell_rows(dataset, observations)))
    if observations.noise:
        folder.write_text(
            "suspect_labels.csv", csv_text(*suspect_rows(dataset, observations.noise))
        )
    folder.write_json("evidence.json", {"dataset": title, **gather(dataset, observations)})


def write_report(folder: RunFolder, results: Mapping[str, Any] | None) -> Place:
    """The page of a run, or of an audit, which has no `results`."""
    evidence = folder.read_json("evidence.json", ("dataset", "verdict", "proxy"))
    if results is None:
        assert evidence is not None
        page = render_audit(evidence["dataset"], evidence)
    else:
        stages = groupby(folder.metrics(), key=lambda record: record["stage"])
        page = render_page(results, {stage: list(lines) for stage, lines in stages}, evidence)
    folder.write_text("report.html", page)
    return folder.path / "report.html"
