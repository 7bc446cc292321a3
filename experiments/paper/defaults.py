"""The shipped configs as they are, with no search: the figures that the docs lead with."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from experiments.common import markdown_table
from experiments.paper import plus
from experiments.paper.bench import Bench, Job, Row
from experiments.paper.comparisons import RATIOS, bias_labels, cell, title
from experiments.paper.plus import Fields
from experiments.paper.published import COMPARISONS
from ula_jax.selection import RULES

_NAME = "defaults"
_COLUMNS: dict[str, dict[str, Fields]] = {
    "cmnist": {**RATIOS},
    "smnist": {f"{count} colours": {"data.colors_per_class": count} for count in (2, 5)},
    "ccifar10": {"5%": RATIOS["5%"]},
    "waterbirds": {"Waterbirds": {}},
    "celeba": {"CelebA": {}},
}
_METHODS = {
    "cmnist": ("ula", "sla", "erm"),
    "waterbirds": ("ula", "ula_plus", "xrm", "erm"),
    "celeba": ("ula", "ula_plus", "erm"),
}
_CAPTIONS = {
    "balanced": "Group-balanced accuracy",
    "worst": "Worst-group accuracy",
    "iid": "I.i.d. accuracy",
}
ON_PHOTOGRAPHS = "waterbirds", "celeba"
SETS = tuple(_COLUMNS)


class Line(NamedTuple):
    """A row of the table. `runs` has every seed's run, for each column."""

    title: str
    method: str
    rule: str
    runs: Sequence[Sequence[Row]]


def defaults(bench: Bench) -> str:
    bench.check_overrides(list(_COLUMNS[bench.data].values()))  # Before any run.
    lines = [_plus_on_digits(bench)] if bench.data.endswith("mnist") else []
    methods = bench.methods or _METHODS.get(bench.data, ("ula", "erm"))
    lines += [_measured(bench, {"method": method}) for method in methods]
    figures = "worst" if bench.data in ON_PHOTOGRAPHS else "balanced", "iid"
    return "\n\n".join(f"{_CAPTIONS[f]}, %:\n\n{_table(bench, lines, f)}" for f in figures)


def _plus_on_digits(bench: Bench) -> Line:
    """These runs are recorded with those of the ablation, which shares some of them."""
    columns = RATIOS if bench.data == "cmnist" else plus.SYSTEMATIC
    runs = plus.runs_of(dataclasses.replace(bench, data="cmnist"), {"": {}}, columns)
    return Line(title("ula_plus"), "ula_plus", "clusters", list(runs.values()))


def _jobs(bench: Bench, fields: Fields) -> list[Job]:
    return [
        bench.run_job({**fields, **column, "seed": seed})
        for seed in bench.seeds
        for column in _COLUMNS[bench.data].values()
    ]


def _measured(bench: Bench, fields: Fields) -> Line:
    runs, width = bench.measure(_NAME, _jobs(bench, fields)), len(_COLUMNS[bench.data])
    rule = bench.rule(fields)
    by_column = [runs[column::width] for column in range(width)]
    return Line(title(fields["method"]), fields["method"], rule, by_column)


def _table(bench: Bench, lines: Sequence[Line], figure: str) -> str:
    # Only on coloured MNIST is our network the paper's, so that its figures compare.
    published = COMPARISONS["cmnist"] if (bench.data, figure) == ("cmnist", "balanced") else {}

    def row(line: Line) -> list[str]:
        theirs = published.get((line.method, line.rule), [None] * len(line.runs))
        return [
            line.title,
            RULES[line.rule].title if line.rule in RULES else "its own rule",
            bias_labels(line.method, line.rule),
            *(cell(runs, line.rule, figure, t) for runs, t in zip(line.runs, theirs, strict=True)),
        ]

    header = ["method", "epoch selected by", "bias labels", *_COLUMNS[bench.data]]
    return markdown_table(header, map(row, lines))
