"""The default of `ula train DATA` on real photographs with natural cues, and on planted cues.

    python -m experiments.natural [--parts published pairings planted] [--seeds 0 1 2 3 4]

It continues if stopped, and the same command in a second terminal shares the work. Runs that the
results have are not repeated, so with all of them there it only prints the tables.
"""

import argparse
import csv
import functools
import itertools
import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import numpy as np

from experiments import shortcut_sets
from experiments.common import RESULTS, machine
from experiments.natural.features import default_views
from experiments.natural.pools import POOLS
from experiments.natural.sets import AS_PUBLISHED, DESIGNED_ON, PAIRINGS, UNSEEN, Draw, draw, spoilt
from experiments.natural.tables import tables
from ula_jax.config import load_config, settings_from
from ula_jax.config.identity import short_hash
from ula_jax.runs.migrations.search import format_1_finding
from ula_jax.shortcuts.finder import find
from ula_jax.shortcuts.finding import Head
from ula_jax.training.hardware import keep_compiled_programs


class Job(NamedTuple):
    set: str
    agreement: float | None
    wrong: float
    seed: int


def measure(job: Job, workdir: Path) -> dict[str, Any]:
    is_planted = job.set not in PAIRINGS
    views, rows = _planted(job, workdir) if is_planted else _natural(job)
    seen, true = [view[rows.train] for view in views], rows.labels[rows.train].astype(np.int32)
    labels = spoilt(true, job.wrong, np.random.default_rng(job.seed)).astype(np.int32)
    classes, began = int(rows.labels.max()) + 1, time.perf_counter()
    found = find(seen, labels, classes, job.seed)
    seconds = time.perf_counter() - began

    def scores(head: Head) -> dict[str, float]:
        hits = (views[-1][rows.test] @ head.kernel + head.bias).argmax(1) == rows.labels[rows.test]
        groups = np.unique((classes * rows.labels + rows.cue)[rows.test], return_inverse=True)[1]
        each = np.bincount(groups, hits) / np.bincount(groups)
        return {"worst": round(each.min(), 4), "balanced": round(each.mean(), 4)}

    flagged, is_wrong = found.noise.likelier != labels, labels != true
    row = {
        "examples": len(labels),
        "verdict": found.kind,
        "strength": round(found.strength, 2),
        "erm": scores(found.plain),
        "ours": scores(found.head),
        "rate": round(found.noise.rate, 4),
        "labels": [int(np.sum(each)) for each in (is_wrong, flagged, flagged & is_wrong)],
        "seconds": round(seconds, 1),
    }
    if is_planted:
        settings = settings_from(load_config("own", {"seed": job.seed}))
        row["earlier"] = scores(format_1_finding(seen, labels, classes, settings, len(labels)).head)
    elif job.agreement != 0 and not job.wrong:
        row["true"] = scores(
            find(seen[-1:], labels, classes, job.seed, tags=rows.cue[rows.train]).head
        )
    return row


def jobs(arguments: argparse.Namespace) -> Iterator[Job]:
    for part in arguments.parts:
        if part == "planted":
            yield from (
                Job(n, None, 0.0, s) for s in arguments.seeds for n in shortcut_sets.RECIPES
            )
            continue
        names = AS_PUBLISHED if part == "published" else DESIGNED_ON | UNSEEN
        agreements = [None] if part == "published" else arguments.agreements
        by_pool = sorted(names, key=lambda name: PAIRINGS[name].pool)
        yield from itertools.starmap(
            Job, itertools.product(by_pool, agreements, arguments.wrong, arguments.seeds)
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parts = ["published", "pairings", "planted"]
    parser.add_argument("--parts", nargs="*", choices=parts, default=parts)
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5))
    parser.add_argument("--agreements", nargs="+", type=float, default=[0.9, 0.95, 0.98, 0.0])
    parser.add_argument("--wrong", nargs="+", type=float, default=[0.0, 0.05, 0.1])
    parser.add_argument("--workdir", type=Path, default=Path("runs/natural"))
    parser.add_argument("--out", type=Path, default=RESULTS / "natural.jsonl")
    arguments = parser.parse_args()
    keep_compiled_programs()
    (locks := arguments.workdir / "locks").mkdir(parents=True, exist_ok=True)

    def recorded() -> list[dict[str, Any]]:
        lines = arguments.out.read_text().splitlines() if arguments.out.exists() else []
        return list(map(json.loads, lines))

    for job in jobs(arguments):
        try:
            with filelock.FileLock(locks / short_hash(job)).acquire(blocking=False):
                if not any(row.items() >= job._asdict().items() for row in recorded()):
                    row = job._asdict() | measure(job, arguments.workdir)
                    with arguments.out.open("a") as file:
                        file.write(json.dumps(row | {"processor": machine()["processor"]}) + "\n")
                    print(row, flush=True)
        except filelock.Timeout:
            continue
    print("\n\n".join(tables(recorded()).values()))


@functools.lru_cache(1)
def _pool(name: str) -> tuple[list[np.ndarray], dict[str, np.ndarray]]:
    files, columns = POOLS[name]()
    return list(default_views(files).layers), columns


def _natural(job: Job) -> tuple[list[np.ndarray], Draw]:
    views, columns = _pool(PAIRINGS[job.set].pool)
    return views, draw(PAIRINGS[job.set], columns, job.agreement, job.seed)


def _planted(job: Job, workdir: Path) -> tuple[list[np.ndarray], Draw]:
    recipe = shortcut_sets.RECIPES[job.set]
    table = shortcut_sets.write(recipe, job.seed, workdir / f"{job.set}-{job.seed}")
    with table.open(newline="") as file:
        rows = list(csv.DictReader(file))
    labels, cue, split = (
        np.unique([row[n] for row in rows], return_inverse=True)[1]
        for n in ("label", "bias", "split")
    )
    views = list(default_views([table.parent / row["path"] for row in rows]).layers)
    # Sorted, "test" comes before "train", and the training rows' empty cue before the others.
    return views, Draw(
        np.flatnonzero(split), np.flatnonzero(split == 0), labels, np.maximum(cue - 1, 0)
    )


if __name__ == "__main__":
    main()
