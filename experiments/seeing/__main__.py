"""Backgrounds, marks, two cues at once, maps and unfamiliar images, on real photographs.

    python -m experiments.seeing [--parts backgrounds marks ...] [--seeds 0 1 2 3 4]

It continues if stopped, and ends by writing the tables.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from experiments.common import markdown_table, percent_and_spread
from experiments.scoring import Row, complete, grouped, parser_for, where, write_tables
from experiments.seeing import on_features, on_pixels


class Part(NamedTuple):
    """`measure` gives shares, and yes-or-no answers, by their headings."""

    title: str
    measure: Callable[[str, int], Row]
    sets: Sequence[str]
    draws: int = 1  # For each seed.


class Job(NamedTuple):
    part: str
    set: str
    seed: int


PARTS = {
    "backgrounds": Part(
        "The worst group, with and without `--ignore=background`",
        on_features.ignoring,
        list(on_features.IGNORED),
    ),
    "named": Part(
        "Whether the background alone gives the class away",
        on_features.named,
        list(on_features.NAMED),
        4,
    ),
    "two_cues": Part(
        "Two cues at 95% each: the examples with both against them",
        on_features.two_cues,
        list(on_features.TWO_CUES),
    ),
    "unfamiliar": Part("Images marked as unfamiliar", on_features.unfamiliar, on_features.POOLED),
    "marks": Part("A planted mark that never fails", on_pixels.located, list(on_pixels.MARKS), 4),
    "masks": Part("Accuracy where the mark is on either class", on_pixels.masked, ["tag"]),
    "maps": Part(
        "The share of the log-odds that hiding 15% of the patches costs",
        on_pixels.faithfulness,
        ["dinov2_small", "resnet18"],
    ),
    "lesions": Part(
        "Malignant lesions in a part of HAM10000", on_pixels.lesions, list(on_pixels.WAYS)
    ),
}


def tables(rows: Sequence[Row]) -> str:
    def cell(values: Sequence[float]) -> str:
        if values and isinstance(values[0], bool):
            return f"{sum(values)} of {len(values)}"
        return percent_and_spread(values) if values else ""

    blocks = [
        "# Where a cue is",
        "Written by `python -m experiments.seeing`. Figures are percentages.",
    ]
    for name, part in PARTS.items():
        if own := where(rows, part=name):
            headings = list(own[0]["figures"])
            lines = [
                [
                    title,
                    str(len(runs)),
                    *(cell([r["figures"][h] for r in runs if h in r["figures"]]) for h in headings),
                ]
                for (title,), runs in grouped(own, "set")
            ]
            blocks += [f"## {part.title}", markdown_table(["set", "seeds", *headings], lines)]
    return "\n\n".join(blocks) + "\n"


def main() -> None:
    parser = parser_for(__doc__, "seeing", "seeing")
    parser.add_argument("--parts", nargs="*", choices=PARTS, default=list(PARTS))
    given = parser.parse_args()
    jobs = (
        Job(name, each, seed + draw * len(given.seeds))
        for name in given.parts
        for each in PARTS[name].sets
        for draw in range(PARTS[name].draws)
        for seed in given.seeds
    )

    def measure(job: Job) -> Row:
        return {"figures": PARTS[job.part].measure(job.set, job.seed)}

    complete(jobs, measure, given.out, given.workdir)
    write_tables(given.out, tables)


if __name__ == "__main__":
    main()
