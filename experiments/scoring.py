"""What the benchmarks of the finder share: one run on one draw, and a list of runs that resumes."""

import argparse
import json
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import filelock
import numpy as np
from scipy.special import softmax

from experiments.common import RESULTS, machine, percent_and_spread
from experiments.natural.sets import spoilt
from experiments.ordinary.case import Case
from ula_jax.config.identity import short_hash
from ula_jax.metrics import calibration_error
from ula_jax.shortcuts.calibration import calibration_for
from ula_jax.shortcuts.features import Features
from ula_jax.shortcuts.finder import Known, Wishes, find
from ula_jax.shortcuts.finding import Finding
from ula_jax.shortcuts.heads import Head
from ula_jax.shortcuts.rules import RULES, Rules
from ula_jax.training.hardware import keep_compiled_programs, keep_freed_memory

Row = dict[str, Any]
MODELS = {"erm": "ERM", "balanced": "class-balanced ERM", "ours": "uLA+"}
Job = TypeVar("Job", bound=NamedTuple)


def scores(head: Head, case: Case) -> dict[str, float]:
    """On the test rows: the worst group, and all groups counting equally."""
    hits = (
        case.features.take(case.test).logits(head.params).argmax(axis=1) == case.labels[case.test]
    )
    groups = np.unique(case.groups[case.test], return_inverse=True)[1]
    each = np.bincount(groups, hits) / np.bincount(groups)
    return {"worst": round(float(each.min()), 4), "balanced": round(float(each.mean()), 4)}


def measured(
    case: Case,
    seed: int,
    wrong: float = 0.0,
    wishes: Wishes = Wishes(),  # noqa: B008
    rules: Rules = RULES,
) -> Row:
    """The finder gets the training rows' features, and their labels with that share `wrong`."""
    true = case.labels[case.train].astype(np.int32)
    labels = spoilt(true, wrong, np.random.default_rng(seed)).astype(np.int32)
    features, began = case.features.take(case.train), time.perf_counter()
    found = find(features, labels, int(case.labels.max()) + 1, seed, Known(), wishes, rules)
    seconds = time.perf_counter() - began
    flagged, is_wrong = found.noise.likelier != labels, labels != true
    rare = ~is_wrong & (False if case.rare is None else case.rare[case.train])
    return {
        "examples": len(labels),
        "smallest_class": int(np.bincount(labels).min()),
        "verdict": found.kind,
        "reason": found.reason,
        "strength": found.strength,
        "cues": len(found.cues),
        "erm": scores(found.plain, case),
        "balanced": scores(found.balanced, case),
        "ours": scores(found.head, case),
        "calibration_error": _calibration_error(found, labels, case),
        "labels": [int(np.sum(each)) for each in (is_wrong, flagged, flagged & is_wrong)],
        "rare": [int(rare.sum()), int(np.sum(rare & flagged))],
        "seconds": round(seconds, 1),
    }


def _calibration_error(found: Finding, labels: np.ndarray, case: Case) -> float:
    """On the test rows, weighted to the mix of classes that the probabilities are stated for."""
    (scale, shifts), head = calibration_for(found.head.logits, labels, found.weights), found.head
    logits = case.features.take(case.test).logits(head.params)
    true = case.labels[case.test]
    mix = np.bincount(labels, minlength=len(shifts))[true] / np.bincount(true)[true]
    chances = softmax(scale * logits + shifts, axis=1)
    return round(float(calibration_error(chances, true, mix[None])[0]), 4)


def with_true_groups(case: Case, seed: int) -> dict[str, float]:
    """What the same head reaches when it is told each training example's cue."""
    classes, rows = int(case.labels.max()) + 1, case.train
    known = Known(tags=case.groups[rows] % ((case.groups.max() + 1) // classes))
    last = Features([case.features.last[rows]])
    return scores(find(last, case.labels[rows].astype(np.int32), classes, seed, known).head, case)


def recorded_rows(out: Path) -> list[Row]:
    return list(map(json.loads, out.read_text().splitlines())) if out.exists() else []


def parser_for(
    description: str, results: str, work: str, seeds: Iterable[int] = range(5)
) -> argparse.ArgumentParser:
    """With the options that every benchmark has."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seeds", nargs="+", type=int, default=list(seeds))
    parser.add_argument("--workdir", type=Path, default=Path("runs", work))
    parser.add_argument("--out", type=Path, default=RESULTS / f"{results}.jsonl")
    return parser


def write_tables(out: Path, tables: Callable[[list[Row]], str]) -> None:
    """Of all the rows in `out`: beside it, and to the terminal."""
    out.with_suffix(".md").write_text(text := tables(recorded_rows(out)))
    print(text)


def complete(jobs: Iterable[Job], measure: Callable[[Job], Row], out: Path, work: Path) -> None:
    """Adds a row to `out` for each job that it lacks. Processes with one `work` folder share."""
    keep_compiled_programs()
    keep_freed_memory()
    (locks := work / "locks").mkdir(parents=True, exist_ok=True)
    for job in jobs:
        try:
            with filelock.FileLock(locks / short_hash(job)).acquire(blocking=False):
                if not any(row.items() >= job._asdict().items() for row in recorded_rows(out)):
                    row = job._asdict() | measure(job)
                    with out.open("a") as file:
                        file.write(json.dumps(row | {"processor": machine()["processor"]}) + "\n")
                    print(row, flush=True)
        except filelock.Timeout:
            continue


def where(rows: Iterable[Row], **values: Any) -> list[Row]:
    return [row for row in rows if row.items() >= values.items()]


def points(runs: Iterable[Row], model: str, figure: str) -> np.ndarray:
    return 100 * np.array([run[model][figure] for run in runs])


def grouped(rows: Iterable[Row], *keys: str) -> list[tuple[tuple[Any, ...], list[Row]]]:
    groups: dict[tuple[Any, ...], list[Row]] = {}
    for row in rows:
        groups.setdefault(tuple(row[key] for key in keys), []).append(row)
    return list(groups.items())


def spread(runs: Iterable[Row], model: str, figure: str) -> str:
    figures = [run[model][figure] for run in runs if model in run]
    return percent_and_spread(figures) if figures else ""


def thrown_away(runs: Iterable[Row]) -> str:
    """The share of the rightly labelled rare examples that were taken for wrong labels."""
    count, flagged = np.sum([run["rare"] for run in runs], axis=0)
    return f"{flagged / count:.1%}" if count else ""
