"""`ula train` with its defaults, and with `method=ula`, on folders with and without a shortcut.

It continues: to repeat a run, delete its line from the results and its folder.
"""

import argparse
import itertools
from pathlib import Path
from typing import Any

from experiments import shortcut_sets
from experiments.common import RESULTS, machine, markdown_table, percent_and_spread, recorded, save
from ula_jax import pipeline
from ula_jax.config import load_config

_SCORES = ("class_balanced", "group_balanced", "worst_group")
_METHODS = ("erm", "ula", "ula_plus")


def run(name: str, seed: int, backbone: str, workdir: Path, method: str) -> dict[str, Any]:
    folder = workdir / f"{name}-{seed}"
    table = shortcut_sets.write(shortcut_sets.RECIPES[name], seed, folder / "images")
    fields = {"data.root": str(table), "seed": seed, "model.backbone": backbone, "method": method}
    config = load_config("own", fields | {"baseline.enabled": method == "ula_plus"})
    return pipeline.run(config, folder / f"{backbone}-{method}")


def measure(name: str, seed: int, backbone: str, workdir: Path) -> dict[str, Any]:
    results = run(name, seed, backbone, workdir, "ula_plus")
    return {
        "set": name,
        "seed": seed,
        "backbone": backbone,
        "verdict": results["verdict"]["kind"],
        "erm": _scores(results["baseline"]),
        "ula_plus": _scores(results),
        "seconds": {stage: round(seconds, 1) for stage, seconds in results["seconds"].items()},
        "processor": machine()["processor"],
    }


def summary(rows: list[dict[str, Any]]) -> str:
    def line(name: str, backbone: str) -> list[str]:
        runs = [row for row in rows if (row["set"], row["backbone"]) == (name, backbone)]
        scores = [
            [run[method][score] for run in runs if method in run] or [None]
            for score in _SCORES
            for method in _METHODS
        ]
        cells = ["" if None in values else percent_and_spread(values) for values in scores]
        return [name, backbone, *cells, ", ".join(run["verdict"] for run in runs)]

    columns = [f"{score}, {method}" for score in _SCORES for method in _METHODS]
    pairs = dict.fromkeys((row["set"], row["backbone"]) for row in rows)
    return markdown_table(["set", "backbone", *columns, "verdicts"], itertools.starmap(line, pairs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", default=list(shortcut_sets.RECIPES))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--backbones", nargs="+", default=[load_config("own").model.backbone])
    parser.add_argument("--workdir", type=Path, default=Path("runs/table_own"))
    parser.add_argument("--out", type=Path, default=RESULTS / "table_own.jsonl")
    arguments = parser.parse_args()
    out = arguments.out
    rows = recorded(out)
    by_key = {(row["set"], row["seed"], row["backbone"]): row for row in rows}
    for seed, name, backbone in itertools.product(
        arguments.seeds, arguments.sets, arguments.backbones
    ):
        key = name, seed, backbone
        row = by_key[key] = by_key.get(key) or measure(*key, arguments.workdir)
        if "ula" not in row:
            row["ula"] = _scores(run(*key, arguments.workdir, "ula"))
            print(row, flush=True)
            save(out, machine(), by_key.values())
    print(summary(list(by_key.values())))


def _scores(results: dict[str, Any]) -> dict[str, float | None]:
    fractions = {score: results["test"][f"{score}_accuracy"] for score in _SCORES}
    return {score: fraction and round(fraction, 4) for score, fraction in fractions.items()}


if __name__ == "__main__":
    main()
