"""A sweep's folder, which several workers may have open. docs/runs.md gives the format."""

import filecmp
import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock

from ula_jax.config import Settings
from ula_jax.config.identity import deciding, fields_of
from ula_jax.errors import UserError
from ula_jax.report.spreadsheet import csv_text
from ula_jax.runs.folder import RunFolder
from ula_jax.storage.places import place

_RECORD = "sweep.json"
_PLAN = ("study", "fields", "space", "sampler", "in_database")


class SweepFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not isinstance(local := place(path), Path):
            raise UserError(
                "A sweep's --workdir has to be on a disk. Machines share one through --storage."
            )
        self.path, self._files = local, RunFolder(local)
        self.pretraining = local / "pretraining"

    def trial(self, number: int) -> Path:
        return self.path / "trials" / f"{number:03}"

    def trial_lock(self, number: int) -> filelock.BaseFileLock:
        return filelock.FileLock(self.path / "trials" / f".{number}.lock")

    def lock(self) -> filelock.BaseFileLock:
        return filelock.FileLock(self.path / ".sweep.lock")

    def earlier_choices(self) -> dict[str, Any]:
        """What the config's open fields came to when the sweep was begun."""
        return (self._files.read_json(_RECORD, _PLAN) or {"auto": {}})["auto"]

    def checked_plan(self, plan: Mapping[str, Any], settings: Settings) -> Mapping[str, Any]:
        """The stored plan, which has to be of the same sweep, or `plan` in a new folder."""
        if stored := self._files.read_json(_RECORD, _PLAN):
            old, new = _as_typed(stored, settings), _as_typed(plan, settings)
            changes = [
                f"{name} was {old.get(name, 'fixed')}, is now {new.get(name, 'fixed')}"
                for name in old | new
                if old.get(name) != new.get(name)
            ]
            if changes:
                raise UserError(
                    f"{self.path} holds a sweep with other settings ({'; '.join(changes)}). "
                    "Choose another --workdir, or repeat that sweep's settings to continue it."
                )
            return stored
        names = ("config.json", "trials", "trials.csv", "best", "reference")
        if self.path.is_file() or any((self.path / name).exists() for name in names):
            raise UserError(
                f"{self.path} holds something other than a sweep. Choose another --workdir."
            )
        return plan

    def begin(self, plan: Mapping[str, Any], settings: Settings) -> None:
        with self.lock():
            if self.checked_plan(plan, settings) is plan:
                self._files.write_json(_RECORD, plan)
        (self.path / "trials").mkdir(exist_ok=True)

    def conclude(
        self, rule: str, ranking: Sequence[Mapping[str, Any]], results: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Returns the content of sweep.json. `results` are those of the first in `ranking`."""
        rows = [{**trial, **trial["fields"]} for trial in ranking]
        columns = [name for name in rows[0] if name != "fields"]
        cells = [["" if row.get(c) is None else str(row[c]) for c in columns] for row in rows]
        self._files.write_text("trials.csv", csv_text(columns, cells))
        self._mark_best(self.trial(ranking[0]["trial"]))
        stored = self._files.read_json(_RECORD, _PLAN) or {}
        outcome = {"rule": rule, "trials": ranking, "results": results}
        return self._files.write_json(_RECORD, stored | outcome)

    def _mark_best(self, winner: Path) -> None:
        best = self.path / "best"
        if best.exists() and not best.is_symlink():  # A copy, to which the user may have added.
            if _is_copy(best, winner):
                return
            best.rename(self.path / f"best-before-{len(list(self.path.glob('best-before-*')))}")
        best.unlink(missing_ok=True)
        try:
            best.symlink_to(winner.relative_to(self.path), target_is_directory=True)
        except OSError:  # Windows asks for a privilege, and some disks have no links.
            shutil.rmtree(partial := self.path / ".best", ignore_errors=True)
            shutil.copytree(winner, partial).rename(best)


def _is_copy(folder: Path, run: Path) -> bool:
    return not any(filecmp.cmpfiles(folder, run, ["config.json", "results.json"], False)[1:])


def _as_typed(plan: Mapping[str, Any], like: Settings) -> dict[str, Any]:
    ranges = {f"search.{name}": text for name, text in plan["space"].items()}
    storage = "a database's URL" if plan["in_database"] else "not given"
    flags = {"--sampler": plan["sampler"], "--storage": storage}
    return deciding(fields_of(type(like)())) | plan["fields"] | ranges | flags
