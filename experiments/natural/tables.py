"""The benchmark's rows as the tables of docs/results.md."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from experiments.common import markdown_table, percent_and_spread
from experiments.natural.sets import AS_PUBLISHED, DESIGNED_ON, UNSEEN
from experiments.shortcut_sets import RECIPES

Rows = Sequence[dict[str, Any]]
_AGREEMENTS = (0.9, 0.95, 0.98)
_PAIRINGS = {name: name for name in DESIGNED_ON} | {name: f"*{name}*" for name in UNSEEN}


def tables(rows: Rows) -> dict[str, str]:
    return {
        make.__name__: make(rows) for make in (published, pairings, wrong_labels, controls, planted)
    }


def published(rows: Rows) -> str:
    lines = [
        [
            name,
            f"{wrong:.0%}",
            *(_spread(runs, model, "worst") for model in ("erm", "ours", "true")),
            _spread(runs, "ours", "balanced"),
            _found(runs),
        ]
        for name in AS_PUBLISHED
        for wrong in (0.0, 0.05, 0.1)
        if (runs := _where(rows, set=name, wrong=wrong))
    ]
    return markdown_table(
        [
            "set",
            "wrong labels",
            "ERM",
            "uLA+",
            "true groups",
            "uLA+, group-balanced",
            "wrong labels found",
        ],
        lines,
    )


def pairings(rows: Rows) -> str:
    def cell(runs: Rows) -> str:
        if not runs:
            return ""
        erm, true = (_mean(runs, model) for model in ("erm", "true"))
        return f"{erm:.0f} → **{_spread(runs, 'ours', 'worst')}** ({true:.0f})"

    lines = [
        [title, *(cell(_where(rows, set=name, agreement=a, wrong=0.0)) for a in _AGREEMENTS)]
        for name, title in _PAIRINGS.items()
    ]
    return markdown_table(["class, cue", *(f"{a:.0%}" for a in _AGREEMENTS)], lines)


def wrong_labels(rows: Rows) -> str:
    shares = sorted({row["wrong"] for row in _where(rows, agreement=0.95)})
    lines = [
        [
            title,
            *(_spread(_where(runs, wrong=share), "ours", "worst") for share in shares),
            _found(_where(runs, wrong=0.05)),
        ]
        for name, title in _PAIRINGS.items()
        if (runs := _where(rows, set=name, agreement=0.95))
    ]
    return markdown_table(["class, cue", *(f"{s:.0%} wrong" for s in shares), "found at 5%"], lines)


def controls(rows: Rows) -> str:
    lines = []
    for wrong in (0.0, 0.05, 0.1):
        if runs := _where(rows, agreement=0.0, wrong=wrong):
            gains = np.array(
                [100 * (run["ours"]["balanced"] - run["erm"]["balanced"]) for run in runs]
            )
            sets = np.array([run["set"] for run in runs])
            by_set = min(gains[sets == name].mean() for name in set(sets))
            called = sum(run["verdict"] == "shortcut" for run in runs)
            lines.append(
                [
                    f"{wrong:.0%}",
                    f"{gains.mean():+.1f}",
                    f"{by_set:+.1f}",
                    f"{gains.min():+.1f}",
                    f"{called} of {len(runs)}",
                ]
            )
    return markdown_table(
        ["wrong labels", "mean", "worst set", "worst run", "called a shortcut"], lines
    )


def planted(rows: Rows) -> str:
    lines = [
        [
            name.replace("_", " "),
            *(
                f"{_mean(runs, m, 'balanced'):.1f} ({_mean(runs, m):.0f})"
                for m in ("erm", "earlier", "ours")
            ),
            ", ".join(sorted({f"`{run['verdict']}`" for run in runs})),
        ]
        for name in RECIPES
        if (runs := _where(rows, set=name))
    ]
    return markdown_table(["set", "ERM", "`plus.recipe=1`", "uLA+", "verdict"], lines)


def _where(rows: Rows, **values: Any) -> Rows:
    return [row for row in rows if row.items() >= values.items()]


def _mean(runs: Rows, model: str, figure: str = "worst") -> float:
    return 100 * float(np.mean([run[model][figure] for run in runs]))


def _spread(runs: Rows, model: str, figure: str) -> str:
    figures = [run[model][figure] for run in runs if model in run]
    return percent_and_spread(figures) if figures else ""


def _found(runs: Rows) -> str:
    """Precision and recall, over all the runs' labels."""
    wrong, flagged, both = np.sum([run["labels"] for run in runs] or [[0, 0, 0]], axis=0)
    return f"{both / max(flagged, 1):.2f}, {both / wrong:.2f}" if wrong else ""
