"""`ula sweep`: trains trials, ranks them on validation data, and tests only the winner."""

import contextlib
import dataclasses
import logging
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import optuna
from ml_collections import ConfigDict
from optuna.trial import TrialState

from ula_jax import pipeline, selection
from ula_jax.config.parsing import changed, config_of, settings_from
from ula_jax.config.settings import HostSettings, Settings
from ula_jax.errors import DivergedError, UserError
from ula_jax.fitting import Fitting
from ula_jax.report.spreadsheet import csv_text
from ula_jax.search import study as studies
from ula_jax.search.repeats import repeat
from ula_jax.search.space import SAMPLERS, Space, draw, space_as_text, space_of
from ula_jax.selection import Judge
from ula_jax.sharing import Shared
from ula_jax.startup import Prepared, checked_settings, claim, prepare
from ula_jax.storage.places import place
from ula_jax.training.keeper import best_record
from ula_jax.training.run_folder import (
    RunFolder,
    changes_from_defaults,
    default_workdir,
    short_hash,
)

_log = logging.getLogger(__name__)
_MOST_TRIALS = 10_000
_RECORD = "sweep.json"


def sweep(
    config: ConfigDict,
    workdir: str | os.PathLike[str],
    trials: int,
    *,
    storage: str | None = None,
    sampler: str = "random",
    shared: str | os.PathLike[str] | None = None,
) -> dict[str, Any]:
    """Runs or continues a search, and returns the content of its sweep.json.

    Args:
        config: the fixed fields and, in its section `search`, ranges besides the method's own.
        workdir: the sweep's folder, on a disk. Its `best` becomes the winner's finished run.
        trials: how many there are to be in all, over every worker and every attempt.
        storage: a database URL, for workers on several machines. The default is in `workdir`.
        sampler: "random", as in the paper, or "tpe".
        shared: where pretraining is kept, as for `pipeline.run`. The default is in `workdir`.
    """
    _check(settings_from(config), workdir, trials, sampler)
    space, settings = space_of(config), checked_settings(config, None)
    folder = Path(workdir).expanduser()
    shared = Path(shared) if shared else shared_folder(folder)
    url, plan = studies.storage_url(storage, folder), _plan(settings, space, sampler)
    _check_folder(folder, plan, bool(storage))
    prepared = prepare(settings, None)
    folder.mkdir(parents=True, exist_ok=True)
    with studies.opened(url, plan["study"]) as study:
        _check_origin(study, prepared)
        with filelock.FileLock(folder / ".lock"):
            if not (folder / _RECORD).exists():
                RunFolder(folder).write_json(_RECORD, plan | {"in_database": bool(storage)})
        _log.info("The sweep %s, of %d trials, searches:", plan["study"], trials)
        for name, text in plan["space"].items():
            _log.info("  %s: %s", name, text)
        worker = _Worker(study, settings, prepared, folder, Shared(shared))
        for trial in studies.open_trials(study, trials, folder):
            # A worker on another disk may have ended it meanwhile.
            with contextlib.suppress(optuna.exceptions.UpdateFinishedTrialError):
                worker.run(trial, draw(trial, space, sampler, settings.seed))
        ranking = _ranking(study)
    with filelock.FileLock(folder / ".lock"):
        return _conclude(folder, shared, settings, prepared, ranking)


def repeat_winner(
    config: ConfigDict,
    workdir: str | os.PathLike[str],
    record: dict[str, Any],
    seeds: Sequence[int],
) -> dict[str, Any]:
    """`repeat` for the winner in `record`, which `sweep` returned."""
    settings, best = settings_from(config), record["trials"][0]
    folder = Path(workdir).expanduser() / "repeats" / f"{best['trial']:03}"
    folder.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder / ".lock"):
        winner = config_of(changed(settings, best["fields"]))
        return repeat(winner, folder, seeds, finished={settings.seed: record["results"]})


def default_folder(config: ConfigDict, sampler: str) -> Path:
    """A folder that the same sweep finds again."""
    search = short_hash([space_as_text(space_of(config)), sampler])
    return Path(f"{default_workdir(settings_from(config))}-sweep-{search}")


def shared_folder(workdir: str | os.PathLike[str]) -> Path:
    """Where a sweep keeps its pretraining: the `shared` of `pipeline.run`."""
    return Path(workdir).expanduser() / "pretraining"


def ranking_rule(settings: Settings) -> str:
    return selection.main_rule(settings) or "cells"


class _Worker:
    def __init__(
        self,
        study: optuna.Study,
        settings: Settings,
        prepared: Prepared,
        folder: Path,
        shared: Shared,
    ) -> None:
        self._study, self._settings, self._prepared = study, settings, prepared
        self._folder, self._shared = folder, shared
        self._reference: Judge | None = None

    def run(self, trial: optuna.Trial, fields: dict[str, Any]) -> None:
        self._reference = self._reference or self._make_reference()
        listed = ", ".join(f"{name}={value}" for name, value in fields.items())
        _log.info("\nTrial %d: %s", trial.number, listed)
        trial.set_user_attr("fields", fields)
        began, settings = time.perf_counter(), changed(self._settings, fields)
        folder = RunFolder(studies.trial_folder(self._folder, trial.number))
        try:
            with claim(self._prepared, settings, folder) as started:
                fitted = Fitting(started, settings, self._shared).fit()
                predicted = fitted.validation_predictions()
        except DivergedError:
            _log.info("Trial %d diverged", trial.number)
            self._study.tell(trial, state=TrialState.FAIL, skip_if_finished=True)
            return
        stage, record = fitted.stage, fitted.outcome.record
        history = started.trainer.histories[stage.name]
        others = {name: best_record(history, name)[name] for name in stage.also_select_by}
        own = {"epoch": record["epoch"], "own_score": record[str(stage.select_by)], **others}
        trial.set_user_attr("run", own | {"seconds": round(time.perf_counter() - began, 1)})
        # Another machine's rounding gives another proxy, so all use the one in the study.
        columns = np.array(self._study.user_attrs["reference"], np.int32)
        score = self._reference._replace(columns=columns).score(predicted)
        self._study.tell(trial, score, skip_if_finished=True)
        _log.info("Trial %d scores %.1f%%", trial.number, 100 * score)

    def _make_reference(self) -> Judge:
        """A trial's own proxy may flatter it, so the config's one judges them all."""
        folder = RunFolder(self._folder / "reference")
        with (
            filelock.FileLock(self._folder / ".reference.lock"),
            claim(self._prepared, self._settings, folder) as started,
        ):
            fitting = Fitting(started, self._settings, self._shared)
            judge = fitting.judge(ranking_rule(self._settings))
        if "reference" not in self._study.user_attrs:
            self._study.set_user_attr("reference", judge.columns.tolist())
        return judge


def _check(settings: Settings, workdir: str | os.PathLike[str], trials: int, sampler: str) -> None:
    if not 1 <= trials <= _MOST_TRIALS:
        raise UserError(f"--trials must be from 1 to {_MOST_TRIALS:,}, not {trials}.")
    if sampler not in SAMPLERS:
        raise UserError(f"--sampler must be {' or '.join(SAMPLERS)}, not {sampler!r}.")
    if not isinstance(place(workdir), Path):
        raise UserError(
            "A sweep's --workdir has to be on a disk. To share it among machines, give --storage."
        )
    if dataclasses.replace(settings.hosts, timeout=HostSettings.timeout) != HostSettings():
        raise UserError("A sweep's worker is one host. Leave out hosts.*, and give --storage.")


def _plan(settings: Settings, space: Space, sampler: str) -> dict[str, Any]:
    """What makes two commands the same sweep."""
    fields = changes_from_defaults(settings)
    plan = {"fields": fields, "space": space_as_text(space), "sampler": sampler}
    return {"study": f"{settings.data.name}-{settings.method}-{short_hash(plan)}", **plan}


def _check_folder(folder: Path, plan: dict[str, Any], in_database: bool) -> None:
    stored = RunFolder(folder).read_json(_RECORD, ("study", "fields", "space", "sampler"))
    if stored is None:
        ours = ("config.json", "trials", "trials.csv", "best", "reference")
        if folder.is_file() or any((folder / name).exists() for name in ours):
            raise UserError(
                f"{folder} holds something else than a sweep. Choose another --workdir."
            )
        return

    def listed(plan: dict[str, Any]) -> dict[str, Any]:
        ranges = {f"search.{name}": text for name, text in plan["space"].items()}
        return plan["fields"] | ranges | {"--sampler": plan["sampler"]}

    old = listed(stored) | {"--storage": stored["in_database"]}
    new = listed(plan) | {"--storage": in_database}
    if differing := [name for name in old | new if old.get(name) != new.get(name)]:
        raise UserError(
            f"{folder} holds a sweep that differs in {', '.join(differing)}. "
            f"Choose another --workdir, or repeat what its {_RECORD} says to continue it."
        )


def _check_origin(study: optuna.Study, prepared: Prepared) -> None:
    origin = [prepared.data_fingerprint, prepared.backbone.fingerprint]
    if "origin" not in study.user_attrs:
        study.set_user_attr("origin", origin)
    if study.user_attrs["origin"] != origin:
        raise UserError(
            f"The sweep {study.study_name} was started on other data or other first weights. "
            "Point data.root at that data, or use another --workdir and database."
        )


def _ranking(study: optuna.Study) -> list[dict[str, Any]]:
    """The trials that have ended, from the best. One that diverged has no score."""
    ended = study.get_trials(states=(TrialState.COMPLETE, TrialState.FAIL))
    return [
        {"trial": t.number, "score": t.value, "fields": t.user_attrs["fields"]}
        | t.user_attrs.get("run", {})
        for t in sorted(ended, key=lambda t: (t.value is None, -(t.value or 0), t.number))
    ]


def _conclude(
    folder: Path,
    shared: Path,
    settings: Settings,
    prepared: Prepared,
    ranking: list[dict[str, Any]],
) -> dict[str, Any]:
    best, files = ranking[0], RunFolder(folder)
    if best["score"] is None:
        raise UserError(
            f"All {len(ranking)} trials diverged. Lower the range of the rate with "
            "--config.search.finetune.learning_rate, and use a new --workdir."
        )
    rows = [{**row, **row["fields"]} for row in ranking]
    columns = [name for name in rows[0] if name != "fields"]
    cells = [["" if row.get(c) is None else str(row[c]) for c in columns] for row in rows]
    files.write_text("trials.csv", csv_text(columns, cells))

    _log.info("\nTesting the winner, trial %d", best["trial"])
    winner = studies.trial_folder(folder, best["trial"])
    config = config_of(changed(settings, best["fields"]))
    results = pipeline.run(config, winner, shared=shared, dataset=prepared.dataset)
    link = folder / "best"
    if link.is_symlink() or not link.exists():  # A copy of the sweep may have made it a folder.
        link.unlink(missing_ok=True)
        link.symlink_to(winner.relative_to(folder), target_is_directory=True)
    stored = files.read_json(_RECORD, ()) or {}
    outcome = {"rule": ranking_rule(settings), "trials": ranking, "results": results}
    return files.write_json(_RECORD, stored | outcome)
