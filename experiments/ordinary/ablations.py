"""What each of the finder's rules is worth, on design seeds of sets that it was designed on.

    python -m experiments.ordinary.ablations [--only RULE ...]

Each variant changes one rule, and runs on the panels that the rule can bear on. It continues if
stopped, and the same command in a second terminal shares the work.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from experiments.common import markdown_table
from experiments.natural.features import planted
from experiments.ordinary import images, tabular
from experiments.ordinary.case import as_embeddings
from experiments.scoring import (
    Row,
    complete,
    grouped,
    measured,
    parser_for,
    points,
    where,
    write_tables,
)
from experiments.shortcut_sets import FIRST_DEVELOPMENT_SEED
from ula_jax.shortcuts.rules import RULES

_STYLES, _ANIMALS = "dog or horse, painting or cartoon", "four animals, four styles"
_BIRDS, _SMILES, _BLOND = "bird, background", "smiling, gender", "CelebA, blond"
PANELS = {
    "cues": (_BIRDS, _SMILES, "young, gender", _STYLES, _ANIMALS),
    "embeddings": (_BIRDS, _SMILES, _STYLES, _ANIMALS, "young, gender", _BLOND),
    "wrong labels": (_BIRDS, _SMILES, _STYLES, _ANIMALS, _BLOND),
    "planted": ("tint", "one_class_marked"),
    "ordinary": (
        *("digits", "digits, odd or even", "Friedman's function, four grades", "five grades"),
        *("heavy tails", "a rare kind", "2% positives", "blobs of unlike spread"),
        *("two clusters a class", "glacier or mountain", "scenes"),
        *(
            "dogs with a few deer, or horses",
            "dog or horse, in any style",
            "birds on any background",
        ),
    ),
}
_CUED = ("cues", "embeddings")
_TESTING, _LABELS = ("cues", "embeddings", "ordinary"), ("wrong labels", "ordinary")
# Each rule, the value that takes it away or moves it far, and its panels.
VARIANTS: dict[str, tuple[Any, Sequence[str]]] = {
    "most_directions": (RULES.least_directions, ("cues", "planted")),
    "shrinkage": (0.002, ("embeddings",)),
    "rounds": (0, (*_CUED, "planted")),
    "reads_blind": (False, _TESTING),
    "allowance": (0.0, ("ordinary",)),
    "most_allowance": (1.0, ("embeddings",)),
    "unsure_share": (0.0, ("embeddings", "ordinary")),
    "least_likeness": (-1.0, ("ordinary",)),
    "lone_likeness": (0.0, ("embeddings", "ordinary")),
    "least_leaning": (-9.0, ("ordinary",)),
    "needs_witness": (False, ("embeddings", "ordinary")),
    "rival_share": (1.0, ("cues", "wrong labels")),
    "merges_guesses": (False, ("cues", "planted")),
    "penalties": ((0.03,), ("ordinary",)),
    "penalty_times_examples": (50.0, ("cues",)),
    "power": (0.0, ("cues",)),
    "farthest_mix": (1.0, ("cues",)),
    "cue_accuracy": (0.0, ("planted",)),
    "dear_alarm": (RULES.false_alarm, ("ordinary",)),
    "damps_loud_rows": (False, ("embeddings", "ordinary")),
    "least_return": (0.0, ("ordinary",)),
    "cheap_price": (-1.0, ("wrong labels",)),
    "neighbours": (0, _LABELS),
    "least_odds": (1e-9, ("wrong labels",)),
    "noise_rounds": (1, ("wrong labels",)),
}


class Job(NamedTuple):
    rule: str  # Empty for the rules as they are.
    panel: str
    set: str
    seed: int


def measure(job: Job) -> Row:
    if job.panel == "planted":
        case = planted(job.set, job.seed)
    elif job.panel != "ordinary":
        case = images.paired(job.set, None if job.set == _BLOND else 0.95, job.seed)
    elif job.set in tabular.DESIGNED_ON:
        case = tabular.DESIGNED_ON[job.set](np.random.default_rng(job.seed))
    else:
        case = images.DESIGNED_ON[job.set](job.seed)
    rules = RULES._replace(**{job.rule: VARIANTS[job.rule][0]}) if job.rule else RULES
    case = as_embeddings(case) if job.panel == "embeddings" else case
    return measured(case, job.seed, 0.05 * (job.panel == "wrong labels"), rules=rules)


def jobs(rules: Sequence[str], seeds: Sequence[int]) -> Iterator[Job]:
    """A set's jobs follow one another, so that its features are read once."""
    for name in dict.fromkeys(name for names in PANELS.values() for name in names):
        for rule, panel in ((rule, panel) for rule in rules for panel in PANELS):
            if name in PANELS[panel] and (not rule or panel in VARIANTS[rule][1]):
                yield from (Job(rule, panel, name, seed) for seed in seeds)


def tables(rows: Sequence[Row]) -> str:
    def cell(runs: Sequence[Row], panel: str) -> str:
        if not (runs := where(runs, panel=panel)):
            return ""
        figure = "balanced" if panel in ("ordinary", "planted") else "worst"
        usual = [where(rows, rule="", panel=panel, set=r["set"], seed=r["seed"])[0] for r in runs]
        if runs[0]["rule"]:
            gains = points(runs, "ours", figure) - points(usual, "ours", figure)
        else:
            gains = points(runs, "ours", figure) - points(runs, "erm", figure)
        text = f"{gains.mean():+.1f} ({gains.min():+.1f})"
        if panel in ("ordinary", "wrong labels"):
            mistaken = sum(run["labels"][1] - run["labels"][2] for run in runs)
            text += f"; {mistaken} right labels doubted"
        return f"{text}; {len(where(runs, verdict='shortcut'))} of {len(runs)} `shortcut`"

    order = ["", *VARIANTS]
    lines = [
        [
            f"`{rule}` = {VARIANTS[rule][0]}" if rule else "as shipped, against ERM",
            *(cell(runs, panel) for panel in PANELS),
        ]
        for (rule,), runs in grouped(sorted(rows, key=lambda r: order.index(r["rule"])), "rule")
    ]
    seeds = ", ".join(map(str, sorted({row["seed"] for row in rows})))
    return (
        f"# The finder's rules\n\nWritten by `python -m experiments.ordinary.ablations`, with the "
        f"seeds {seeds}. A cell has the mean change in points against the shipped rules, and the "
        "worst run's in brackets. That is balanced accuracy on ordinary and planted data, and else "
        f"the worst group's.\n\n{markdown_table(['variant', *PANELS], lines)}\n"
    )


def main() -> None:
    parser = parser_for(__doc__, "rules", "ablations", [FIRST_DEVELOPMENT_SEED])
    parser.add_argument("--only", nargs="*", choices=VARIANTS, default=list(VARIANTS))
    given = parser.parse_args()
    complete(jobs(["", *given.only], given.seeds), measure, given.out, given.workdir)
    write_tables(given.out, tables)


if __name__ == "__main__":
    main()
