"""The rows of the benchmark of natural shortcuts, as tables."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from experiments.common import markdown_table
from experiments.natural.sets import AS_PUBLISHED, DESIGNED_ON, UNSEEN
from experiments.scoring import MODELS, Row, grouped, points, spread, thrown_away, where
from experiments.shortcut_sets import RECIPES

Rows = Sequence[Row]
USUAL = 0.95  # How often the cue agrees with the class, where no more is said.
_PAIRINGS = {name: name for name in DESIGNED_ON} | {name: f"*{name}*" for name in UNSEEN}
_WAY = ("set", "form", "agreement", "wrong")


def tables(rows: Rows) -> str:
    def of(names: Sequence[str]) -> list[Row]:
        ordered = sorted(
            rows, key=lambda r: (r["form"] != "images", r["wrong"], r["agreement"] or 0)
        )
        return [row for name in names for row in where(ordered, set=name)]

    return "\n\n".join(
        [
            "# Natural and planted shortcuts",
            "Written by `python -m experiments.natural`. Figures are test percentages. Sets in "
            "italics had no part in the design.",
            "## The worst group, on the published sets",
            _by_way(of([*AS_PUBLISHED]), "worst"),
            f"## The pairings at {USUAL:.0%}, counted",
            _counts(of([*_PAIRINGS])),
            "## The worst group, on each pairing",
            _by_way(of([*_PAIRINGS]), "worst"),
            "## Group-balanced accuracy, with planted cues",
            _by_way(of([*RECIPES]), "balanced") + "\n",
        ]
    )


def _by_way(chosen: Rows, figure: str) -> str:
    lines = [
        [
            _PAIRINGS.get(name, name.replace("_", " ")),
            form,
            f"{agreement:.0%}" if agreement else "",
            f"{wrong:.0%}",
            str(len(runs)),
            *(spread(runs, model, figure) for model in (*MODELS, "true")),
            ", ".join(f"{n} {kind}" for kind, n in Counter(r["verdict"] for r in runs).items()),
            _found(runs),
            thrown_away(runs),
        ]
        for (name, form, agreement, wrong), runs in grouped(chosen, *_WAY)
    ]
    header = ["class, cue", "as", "cue agrees", "wrong labels", "seeds", *MODELS.values()]
    header += ["true groups", "verdicts", "wrong labels found: precision, recall"]
    return markdown_table([*header, "rare examples thrown away"], lines)


def _counts(rows: Rows) -> str:
    def means(model: str, form: str = "images", wrong: float = 0.0) -> np.ndarray:
        chosen = where(rows, agreement=USUAL, form=form, wrong=wrong)
        return np.array([points(runs, model, "worst").mean() for _, runs in grouped(chosen, "set")])

    clean, true = means("ours"), means("true")
    lines = []
    for form, wrong in (("images", 0.0), ("images", 0.05), ("images", 0.1), ("embeddings", 0.0)):
        erm, balanced, ours = (means(model, form, wrong) for model in MODELS)
        if len(ours) and len(ours) == len(true):
            gained, possible = ours - erm, true - erm
            marks = gained >= possible / 2, gained >= 0.8 * possible, ours >= clean - 5
            figures = (f"{each.mean():.1f}" for each in (erm, balanced, ours, true))
            counts = (f"{each.sum()} of {len(each)}" for each in marks)
            lines.append([form, f"{wrong:.0%}", *figures, *counts])
    header = ["as", "wrong labels", *MODELS.values(), "true groups", "half of the way"]
    return markdown_table([*header, "80% of the way", "within 5 points of clean images"], lines)


def _found(runs: Rows) -> str:
    """Over all the runs' labels."""
    wrong, flagged, both = np.sum([run["labels"] for run in runs], axis=0)
    return f"{both / max(flagged, 1):.2f}, {both / wrong:.2f}" if wrong else ""
