"""Whether the finder does harm on data with no known shortcut, and where a cue never fails.

    python -m experiments.ordinary [--parts designed_on put_aside] [--seeds 0 1 2 3 4]

It continues if stopped, and the same command in a second terminal shares the work. It ends by
writing the tables, from all the runs that the results have.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from experiments.ordinary import images, tabular
from experiments.ordinary.case import Case, as_embeddings
from experiments.ordinary.tables import tables
from experiments.scoring import complete, measured, parser_for, write_tables

PARTS = {
    "designed_on": (tabular.DESIGNED_ON, images.DESIGNED_ON, images.NEVER_FAILING),
    "put_aside": (tabular.PUT_ASIDE, images.PUT_ASIDE, images.NEVER_FAILING_PUT_ASIDE),
}


class Job(NamedTuple):
    part: str
    set: str
    form: str  # "table", "images" or "embeddings"
    never_fails: bool
    seed: int


def case_of(job: Job) -> Case:
    tables, pictured, never_failing = PARTS[job.part]
    if job.form == "table":
        return tables[job.set](np.random.default_rng(job.seed))
    case = (never_failing if job.never_fails else pictured)[job.set](job.seed)
    return as_embeddings(case) if job.form == "embeddings" else case


def jobs(parts: list[str], seeds: list[int]) -> Iterator[Job]:
    for part in parts:
        tables, *pictured = PARTS[part]
        yield from (Job(part, name, "table", False, seed) for name in tables for seed in seeds)
        for never_fails, names in zip((False, True), pictured, strict=True):
            for name, form in ((name, form) for name in names for form in ("images", "embeddings")):
                yield from (Job(part, name, form, never_fails, seed) for seed in seeds)


def main() -> None:
    parser = parser_for(__doc__, "ordinary", "ordinary")
    parser.add_argument("--parts", nargs="*", choices=PARTS, default=list(PARTS))
    given = parser.parse_args()
    wanted = jobs(given.parts, given.seeds)
    complete(wanted, lambda job: measured(case_of(job), job.seed), given.out, given.workdir)
    write_tables(given.out, tables)


if __name__ == "__main__":
    main()
