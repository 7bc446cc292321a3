"""Makes one of the paper's tables or figures, or one of ours. It continues if stopped.

    python -m experiments.paper table1 [--data=ccifar10] [--scale=paper] [--config.FIELD=VALUE ...]

The same command in several terminals shares the work.
"""

import argparse
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from experiments.paper import (
    ablations,
    benchmarks,
    comparisons,
    defaults,
    held_out,
    plus,
    probes,
    regret,
    scratch,
    validation,
)
from experiments.paper.bench import Bench
from experiments.paper.plots import figure_class
from ula_jax.cli import split_overrides
from ula_jax.config.ranges import parse_seeds
from ula_jax.errors import UserError
from ula_jax.methods import METHODS
from ula_jax.training.hardware import keep_compiled_programs, keep_freed_memory

_PRETRAINED = ("cmnist", "ccifar10", "smpi3d", "celeba", "smnist")
# What makes each, and the sets that it can be made on. The first is the default.
MAKERS: dict[str, tuple[Callable[[Bench], str], Sequence[str]]] = {
    "defaults": (defaults.defaults, defaults.SETS),
    "benchmark": (benchmarks.benchmark, benchmarks.SETS),
    "score": (held_out.score, ("waterbirds",)),
    "departures": (held_out.departures, ("waterbirds",)),
    "scratch": (scratch.scratch, ("ccifar10",)),
    "ceiling": (benchmarks.ceiling, ("ccifar10",)),
    "attributes": (benchmarks.attributes, ("celeba",)),
    "warped": (benchmarks.warped, ("cmnist",)),
    "table1": (comparisons.table1, ("cmnist", "ccifar10")),
    "table2": (comparisons.table2, ("waterbirds", "celeba")),
    "table3": (comparisons.table3, ("smnist", "smpi3d")),
    "table4": (ablations.table4, ("ccifar10",)),
    "table5": (validation.table5, _PRETRAINED),
    "table6": (probes.table6, _PRETRAINED),
    "figure3": (ablations.figure3, _PRETRAINED),
    "figure4": (validation.figure4, _PRETRAINED),
    "figure5": (probes.figure5, ("cmnist", "ccifar10")),
    "figure6": (ablations.figure6, _PRETRAINED),
    "plus_ablation": (plus.ablation, ("cmnist",)),
    "plus_regret": (regret.regret, ("cmnist",)),
    "plus_unsuited": (plus.unsuited, ("cmnist",)),
}


def main(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m experiments.paper",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("name", choices=MAKERS, type=str.lower)
    parser.add_argument("--data", type=str.lower, help="the data set, if there is a choice")
    parser.add_argument(
        "--scale",
        choices=("small", "head", "dinov2", "scratch", "tuned", "long", "paper"),
        default="small",
        help="the variant of the config (default: small, for two CPU cores)",
    )
    parser.add_argument(
        "--seeds", help="a count, or a list (default: 3; 5 at paper scale and for quick defaults)"
    )
    parser.add_argument("--trials", type=int, help="of each search")
    some = "for defaults, benchmark, departures, attributes and warped: only these"
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=(), help=some)
    parser.add_argument("--columns", nargs="+", type=int, default=(), help=f"{some}, from 1")
    parser.add_argument(
        "--workdir",
        type=Path,
        default=Path("runs/paper"),
        help="for the runs (default: runs/paper)",
    )
    parser.add_argument("--out", type=Path, help="for results, tables and plots (default: WORKDIR)")
    try:
        others, overrides = split_overrides(argv)
        given = parser.parse_args(others)
        make, sets = MAKERS[given.name]
        if (data := given.data or sets[0]) not in sets:
            raise UserError(f"For {given.name}, --data must be one of {', '.join(sets)}.")
        if given.name.startswith(("plus", "defaults")) and given.scale != "small":
            raise UserError(f"{given.name} has only the small scale. Leave out --scale.")
        is_quick = given.name == "defaults" and data not in defaults.ON_PHOTOGRAPHS
        has_few_seeds = given.scale != "paper" and not is_quick
        seeds = parse_seeds(given.seeds or ("3" if has_few_seeds else "5"), 0)
        out = given.out or given.workdir
        bench = Bench(
            data,
            given.scale,
            seeds,
            given.trials,
            given.workdir,
            out,
            overrides,
            given.methods,
            given.columns,
        )
        # Mistakes show now, and not after hours.
        bench.load(bench.config, {})
        if given.name.startswith("figure"):
            figure_class()
        keep_compiled_programs()
        keep_freed_memory()
        table = make(bench)
    except UserError as error:
        parser.exit(2, f"error: {error}\n")
    if overrides:
        table += "\n\nWith " + ", ".join(f"`{k}={value}`" for k, value in overrides.items()) + "."
    path = bench.path(given.name, ".md")
    path.write_text(table + "\n", encoding="utf-8")
    print(f"\n{table}\n\nSeeds: {', '.join(map(str, seeds))}. Files: {path.with_suffix('.*')}")


if __name__ == "__main__":
    main(sys.argv[1:])
