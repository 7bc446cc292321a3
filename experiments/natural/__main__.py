"""The default of `ula train DATA` on real photographs with natural cues, and on planted cues.

    python -m experiments.natural [--parts published pairings planted] [--seeds 0 1 2 3 4]

It continues if stopped, and the same command in a second terminal shares the work. It ends by
writing the tables, from all the runs that the results have.
"""

from collections.abc import Iterator
from typing import NamedTuple

from experiments import shortcut_sets
from experiments.natural.features import planted
from experiments.natural.sets import AS_PUBLISHED, DESIGNED_ON, PAIRINGS, UNSEEN
from experiments.natural.tables import USUAL, tables
from experiments.ordinary.case import Case, as_embeddings
from experiments.ordinary.images import paired
from experiments.scoring import Row, complete, measured, parser_for, with_true_groups, write_tables


class Job(NamedTuple):
    set: str
    form: str  # "images" or "embeddings"
    agreement: float | None
    wrong: float
    seed: int


def case_of(job: Job) -> Case:
    if job.set not in PAIRINGS:
        return planted(job.set, job.seed)
    case = paired(job.set, job.agreement, job.seed)
    return as_embeddings(case) if job.form == "embeddings" else case


def measure(job: Job) -> Row:
    case = case_of(job)
    row = measured(case, job.seed, job.wrong)
    if job.set in PAIRINGS and job[1:4] in (("images", USUAL, 0), ("images", None, 0)):
        row["true"] = with_true_groups(case, job.seed)
    return row


def jobs(
    parts: list[str], seeds: list[int], agreements: list[float], wrongs: list[float]
) -> Iterator[Job]:
    for part in parts:
        if part == "planted":
            yield from (
                Job(n, "images", None, 0.0, s) for s in seeds for n in shortcut_sets.RECIPES
            )
            continue
        names, usual = (
            (AS_PUBLISHED, None) if part == "published" else (DESIGNED_ON | UNSEEN, USUAL)
        )
        ways = [("images", usual, wrong) for wrong in (0.0, *wrongs)]
        ways += [("embeddings", usual, 0.0)]
        ways += [("images", agreement, 0.0) for agreement in agreements if usual]
        for name in sorted(names, key=lambda name: PAIRINGS[name].pool):
            yield from (Job(name, *way, seed) for way in ways for seed in seeds)


def main() -> None:
    parser = parser_for(__doc__, "natural", "natural")
    parts = ["published", "pairings", "planted"]
    parser.add_argument("--parts", nargs="*", choices=parts, default=parts)
    parser.add_argument("--agreements", nargs="*", type=float, default=[0.98], help="besides 0.95")
    parser.add_argument("--wrong", nargs="*", type=float, default=[0.05, 0.1], help="besides 0")
    given = parser.parse_args()
    wanted = jobs(given.parts, given.seeds, given.agreements, given.wrong)
    complete(wanted, measure, given.out, given.workdir)
    write_tables(given.out, tables)


if __name__ == "__main__":
    main()
