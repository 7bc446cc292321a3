"""The rows of the benchmark of ordinary data, as tables."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from experiments.common import markdown_table
from experiments.scoring import MODELS, Row, grouped, points, spread, thrown_away, where

_ENOUGH = 500  # Examples in the smallest class, for a verdict of `none_found` to be expected.


def tables(rows: Sequence[Row]) -> str:
    ordinary, never_failing = where(rows, never_fails=False), where(rows, never_fails=True)
    return "\n\n".join(
        [
            "# Ordinary data",
            "Written by `python -m experiments.ordinary`. Figures are test percentages.",
            _summary(ordinary),
            "## Class-balanced accuracy by set",
            _by_set(ordinary, "balanced"),
            "## The worst group, where a cue never fails",
            _by_set(never_failing, "worst") + "\n",
        ]
    )


def _summary(rows: Sequence[Row]) -> str:
    def line(runs: Sequence[Row]) -> list[str]:
        gains = points(runs, "ours", "balanced") - points(runs, "erm", "balanced")
        fair = points(runs, "ours", "balanced") - points(runs, "balanced", "balanced")
        large = [run for run in runs if run["smallest_class"] >= _ENOUGH]
        return [
            f"{len(runs)}",
            f"{gains.mean():+.2f}",
            f"{gains.min():+.1f}",
            f"{np.sum(gains < -2)}",
            f"{fair.mean():+.2f}",
            f"{len(where(runs, verdict='shortcut'))}",
            f"{len(where(large, verdict='none_found'))} of {len(large)}",
        ]

    header = ["sets", "runs", "mean against ERM", "worst run", "runs over 2 points under"]
    header += ["mean against class-balanced ERM", "`shortcut`", "`none_found`, with 500 a class"]
    lines = [[part.replace("_", " "), *line(runs)] for (part,), runs in grouped(rows, "part")]
    return markdown_table(header, lines)


def _by_set(rows: Sequence[Row], figure: str) -> str:
    lines = [
        [
            f"*{name}*" if part == "put_aside" else name,
            form,
            *(spread(runs, model, figure) for model in MODELS),
            f"{(points(runs, 'ours', figure) - points(runs, 'erm', figure)).min():+.1f}",
            ", ".join(f"{n} {why}" for why, n in Counter(r["reason"] for r in runs).most_common()),
            f"{np.mean([run['calibration_error'] for run in runs]):.3f}",
            thrown_away(runs),
        ]
        for (part, name, form), runs in grouped(rows, "part", "set", "form")
    ]
    header = ["set (*put aside*)", "as", *MODELS.values(), "worst run against ERM", "reasons"]
    return markdown_table([*header, "calibration error", "rare examples thrown away"], lines)
