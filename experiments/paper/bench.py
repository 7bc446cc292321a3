"""Runs the jobs behind a table or a figure, each once, and keeps a line of results for each."""

import json
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import filelock
from ml_collections import ConfigDict

from experiments.common import machine
from ula_jax import pipeline
from ula_jax.config import load_config, settings_from
from ula_jax.config.identity import short_hash
from ula_jax.config.parsing import pinned
from ula_jax.errors import DivergedError, UserError
from ula_jax.report.summary import tested_models
from ula_jax.search.sweep import sweep
from ula_jax.selection import main_rule

Row = dict[str, Any]
TUNING_SEED = 100
_ALWAYS_SET = ("seed", "method", "data.name", "selection.rule", "selection.also")
_FIGURES = {
    "balanced": "group_balanced_accuracy",
    "worst": "worst_group_accuracy",
    "iid": "iid_accuracy",
}


class Job(NamedTuple):
    """`work` takes the config, and a folder of its own."""

    kind: str
    config: str
    fields: Mapping[str, Any]
    work: Callable[[ConfigDict, Path], Row]


@dataclass(frozen=True)
class Bench:
    """What the command line says. Several processes may work on one `workdir` and `out`."""

    data: str
    scale: str
    seeds: Sequence[int]
    trials: int | None
    workdir: Path
    out: Path
    overrides: Mapping[str, Any] = field(default_factory=dict)
    methods: Sequence[str] = ()
    columns: Sequence[int] = ()

    @property
    def config(self) -> str:
        return f"{self.data}:{self.scale}"

    @property
    def shared(self) -> Path:
        return self.workdir / "pretraining"

    def path(self, name: str, suffix: str) -> Path:
        self.out.mkdir(parents=True, exist_ok=True)
        return self.out / f"{name}_{self.data}_{self.scale}{suffix}"

    def load(self, config: str, fields: Mapping[str, Any]) -> ConfigDict:
        return load_config(config, {**fields, **pinned(self.overrides), **self.overrides})

    def rule(self, fields: Mapping[str, Any]) -> str:
        """The selection rule under which a run with those fields has its main figures."""
        return main_rule(settings_from(self.load(self.config, fields))) or "own"

    def run_job(self, fields: Mapping[str, Any]) -> Job:
        return Job("run", self.config, fields, self.run)

    def run(self, config: ConfigDict, folder: Path) -> Row:
        """The test figures under each selection rule. A run that diverges has none."""
        try:
            results = pipeline.run(config, folder, shared=self.shared)
        except DivergedError:
            return {"rules": {}}
        return {"rules": by_rule(results), "seconds": round(results["seconds"]["total"])}

    def search_job(self, fields: Mapping[str, Any], trials: int) -> Job:
        def search(config: ConfigDict, folder: Path) -> Row:
            found = sweep(config, folder, trials, shared=self.shared, tries_config=False)
            return {"trials": found["trials"]}

        return Job(f"search of {trials}", self.config, fields, search)

    def folder(self, job: Job) -> Path:
        return self.workdir / "jobs" / short_hash(self._name(job))

    def measure(self, name: str, jobs: Sequence[Job]) -> list[Row]:
        """A row for each job, from the file `name` if it is there. Other processes' are awaited."""
        self.check_overrides([job.fields for job in jobs])
        path = self.path(name, ".jsonl")
        while True:
            rows = [self._recorded(path, job) for job in jobs]
            missing = [job for job, row in zip(jobs, rows, strict=True) if row is None]
            if not missing:
                return [row for row in rows if row]
            if not any(self._attempt(path, job) for job in missing):
                time.sleep(2)

    def check_overrides(self, variants: Sequence[Mapping[str, Any]]) -> None:
        """An override of what tells the `variants` apart would put results under wrong headings."""
        for name in self.overrides:
            if name in _ALWAYS_SET or len({fields.get(name) for fields in variants}) > 1:
                raise UserError(f"This table or figure sets {name} itself. Leave it out.")

    def _name(self, job: Job) -> Row:
        return {"kind": job.kind, "config": job.config, "fields": {**job.fields, **self.overrides}}

    def _recorded(self, path: Path, job: Job) -> Row | None:
        lines = path.read_text().splitlines() if path.exists() else []
        name = self._name(job).items()
        return next((row for row in map(json.loads, lines) if row.items() >= name), None)

    def _attempt(self, path: Path, job: Job) -> bool:
        folder = self.folder(job)
        folder.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(folder.with_suffix(".lock")).acquire(blocking=False)
        except filelock.Timeout:
            return False
        with lock:
            if self._recorded(path, job) is None:
                result = job.work(self.load(job.config, job.fields), folder)
                line = json.dumps(self._name(job) | result | {"machine": machine()})
                with path.open("a") as file:
                    file.write(line + "\n")
                print(
                    f"Finished {job.kind} of {job.config}: {self._name(job)['fields']}", flush=True
                )
        return True


def by_rule(results: Mapping[str, Any]) -> Row:
    """The epoch that each selection rule chose, its score, and its test accuracies."""
    return {
        model["selection"]["rule"]: {
            "epoch": model["selection"]["epoch"],
            "score": rounded(model["selection"]["score"]),
            **{short: rounded(model["test"][name]) for short, name in _FIGURES.items()},
        }
        for _, model in tested_models(results)
    }


def rounded(figure: float | None) -> float | None:
    return None if figure is None else round(float(figure), 4)
