"""uLA+ on coloured digits: what each part is worth, and data that do not suit it."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from experiments.common import markdown_table
from experiments.paper.bench import Bench, Job, Row, by_rule
from experiments.paper.comparisons import RATIOS, cell
from ula_jax import pipeline
from ula_jax.config import settings_from
from ula_jax.data.sources import load_dataset
from ula_jax.data.types import Dataset, Examples

Fields = Mapping[str, Any]
_NO_WARPS = {"plus.rotation": 0, "plus.zoom": 0, "plus.shift": 0}
_PARTS: dict[str, Fields] = {
    "uLA+": {},
    "the probe's guesses in place of clusters": {"plus.clusters": 0},
    "no resampling": {"plus.power": 0},
    "no warps": _NO_WARPS,
}
SYSTEMATIC: dict[str, Fields] = {
    f"{count} colours": {"data.name": "smnist", "data.colors_per_class": count} for count in (2, 5)
}
_WRONG_LABELS = 0.05
_FIGURES = {"balanced": "group-balanced, %", "iid": "i.i.d., %"}


def ablation(bench: Bench) -> str:
    columns = {"0.5%": RATIOS["0.5%"], "2 colours": SYSTEMATIC["2 colours"]}
    return _table(runs_of(bench, _PARTS, columns))


def unsuited(bench: Bench) -> str:
    """A ratio of 0.9 makes all ten colours equally likely."""
    erm = {"method": "erm", "selection.rule": "accuracy"}
    methods = {"ERM": (bench.config, erm), "uLA": (bench.config, {}), "uLA+": ("cmnist:plus", {})}
    columns = {"no bias": (0.9, 0.0), "1% conflicting, 5% wrong labels": (0.01, _WRONG_LABELS)}
    jobs = {
        (method, column, seed): _job(
            bench, config, fields | {"data.conflict_ratio": ratio, "seed": seed}, wrong
        )
        for seed in bench.seeds
        for column, (ratio, wrong) in columns.items()
        for method, (config, fields) in methods.items()
    }
    return _both_tests(_measured(bench, jobs))


def with_wrong_labels(dataset: Dataset, share: float, rng: np.random.Generator) -> Dataset:
    """That share of the training and of the validation labels becomes one of the other classes."""
    data = dataset.training

    def spoilt(examples: Examples) -> Examples:
        labels = examples.labels.copy()
        rows = rng.permutation(len(labels))[: round(share * len(labels))]
        labels[rows] += rng.integers(1, data.num_classes, len(rows))
        return Examples(examples.images, labels % data.num_classes)

    data = dataclasses.replace(data, train=spoilt(data.train), validation=spoilt(data.validation))
    return dataclasses.replace(dataset, training=data)


def _job(bench: Bench, config: str, fields: Fields, wrong_labels: float = 0.0) -> Job:
    def run(config: ConfigDict, folder: Path) -> Row:
        settings, given = settings_from(config), None
        if wrong_labels:
            clean, rng = (
                load_dataset(settings.data, settings.seed),
                np.random.default_rng(settings.seed),
            )
            given = with_wrong_labels(clean, wrong_labels, rng)
        results = pipeline.run(config, folder, shared=bench.shared, dataset=given)
        return {"rules": by_rule(results), "seconds": round(results["seconds"]["total"], 1)}

    return Job(f"run with {wrong_labels} wrong" if wrong_labels else "run", config, fields, run)


def runs_of(
    bench: Bench, rows: Mapping[str, Fields], columns: Mapping[str, Fields]
) -> dict[tuple[str, str], list[Row]]:
    jobs = {
        (row, column, seed): _job(bench, "cmnist:plus", {**changes, **data, "seed": seed})
        for seed in bench.seeds
        for column, data in columns.items()
        for row, changes in rows.items()
    }
    return _measured(bench, jobs)


def _measured(
    bench: Bench, jobs: Mapping[tuple[str, str, int], Job]
) -> dict[tuple[str, str], list[Row]]:
    runs: dict[tuple[str, str], list[Row]] = {}
    for key, run in zip(jobs, bench.measure("plus", list(jobs.values())), strict=True):
        runs.setdefault(key[:2], []).append(run)
    return runs


def _both_tests(runs: Mapping[tuple[str, str], Sequence[Row]]) -> str:
    """The second table is what debiasing costs where the shortcut still holds."""
    return f"{_table(runs)}\n\n{_table(runs, 'iid')}"


def _table(runs: Mapping[tuple[str, str], Sequence[Row]], figure: str = "balanced") -> str:
    def of(each: Sequence[Row]) -> str:
        return cell(each, next(iter(each[0]["rules"])), figure)

    rows, columns = (list(dict.fromkeys(titles)) for titles in zip(*runs, strict=True))
    lines = [[row, *(of(runs[row, column]) for column in columns)] for row in rows]
    return markdown_table([_FIGURES[figure], *columns], lines)
