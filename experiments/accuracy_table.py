"""Runs methods over seeds and the values of one field, and prints their test accuracies."""

import argparse
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path

from experiments.common import (
    RESULTS,
    machine,
    markdown_table,
    percent_and_spread,
    recorded,
    run_summary,
    save,
)
from ula_jax import pipeline
from ula_jax.config import load_config
from ula_jax.methods import METHODS


def table_parser(description: str | None, config: str, seeds: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--config", default=config)
    parser.add_argument("--seeds", type=int, nargs="+", default=list(range(seeds)))
    parser.add_argument("--workdir", type=Path, help="default: runs/table_CONFIG")
    parser.add_argument("--out", type=Path, help="default: experiments/results/table_CONFIG.jsonl")
    return parser


def accuracy_table(
    arguments: argparse.Namespace, methods: Sequence[str], field: str, columns: Mapping[str, float]
) -> str:
    """`columns` maps a title to a value of `field`. Runs that the results have are not repeated."""
    name = f"table_{Path(arguments.config.replace(':', '_')).stem}"
    out = arguments.out or RESULTS / f"{name}.jsonl"
    rows = recorded(out)
    for seed, value, method in itertools.product(arguments.seeds, columns.values(), methods):
        fields = {"method": method, field: value, "seed": seed}
        if any(row.items() >= fields.items() for row in rows):
            continue
        folder = (arguments.workdir or Path("runs", name)) / f"{value}-{seed}"
        results = pipeline.run(
            load_config(arguments.config, fields | {"baseline.enabled": False}),
            folder / method,
            shared=folder / "pretraining",
        )
        rows.append(fields | run_summary(results) | {"processor": machine()["processor"]})
        print(rows[-1], flush=True)
        save(out, machine() | {"config": arguments.config}, rows)

    def cell(method: str, value: float) -> str:
        runs = [row for row in rows if (row["method"], row[field]) == (method, value)]
        return percent_and_spread([r["balanced"] for r in runs if r["seed"] in arguments.seeds])

    table = [
        [METHODS[method].title, *(cell(method, value) for value in columns.values())]
        for method in methods
    ]
    return markdown_table(["group-balanced, %", *columns], table)
