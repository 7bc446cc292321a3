"""Trains a sweep's trials, and scores them on validation data."""

import logging
import time
from typing import Any

import filelock
import numpy as np
import optuna
from optuna.trial import TrialState

from ula_jax import pipeline, selection
from ula_jax.config.parsing import changed
from ula_jax.config.settings import Settings
from ula_jax.errors import DivergedError, UserError
from ula_jax.runs.folder import RunFolder
from ula_jax.runs.resolving import resolved
from ula_jax.runs.reuse import Shared
from ula_jax.runs.start import Prepared, claim
from ula_jax.search.folder import SweepFolder
from ula_jax.selection import Judge

_log = logging.getLogger(__name__)


def ranking_rule(settings: Settings) -> str:
    return selection.main_rule(settings) or "cells"


def ranking(study: optuna.Study) -> list[dict[str, Any]]:
    """The trials that have ended, from the best. One that diverged has no score."""
    ended = study.get_trials(states=(TrialState.COMPLETE, TrialState.FAIL))
    return [
        {"trial": t.number, "score": t.value, "fields": t.user_attrs.get("fields", {})}
        | t.user_attrs.get("run", {})
        for t in sorted(ended, key=lambda t: (t.value is None, -(t.value or 0), t.number))
    ]


class Worker:
    """One process's part in a study. It refuses a study that was started on other data."""

    def __init__(
        self, study: optuna.Study, prepared: Prepared, folder: SweepFolder, shared: Shared
    ) -> None:
        self._study, self._prepared, self._folder, self._shared = study, prepared, folder, shared
        self._reference: Judge | None = None
        origin = [prepared.fingerprints[what] for what in ("data", "model")]
        code = prepared.fingerprints["method"]
        if self._agreed("origin", origin) != origin or self._agreed("code", code) != code:
            raise UserError(
                f"The sweep {study.study_name} was started on other data, first weights or code. "
                "Give it those, or use another --workdir and, if you gave one, --storage."
            )

    def run(self, trial: optuna.Trial, fields: dict[str, Any]) -> None:
        self._reference = self._reference or self._make_reference()
        listed = ", ".join(f"{name}={value}" for name, value in fields.items())
        _log.info("\nTrial %d: %s", trial.number, listed)
        trial.set_user_attr("fields", fields)
        began, settings = (
            time.perf_counter(),
            resolved(changed(self._prepared.settings, fields), {}),
        )
        folder = RunFolder(self._folder.trial(trial.number))
        try:
            with claim(self._prepared._replace(settings=settings), folder, self._shared) as run:
                chosen, *others = pipeline.train(run).selected
        except DivergedError:
            _log.info("Trial %d diverged", trial.number)
            self._study.tell(trial, state=TrialState.FAIL, skip_if_finished=True)
            return
        own = {"epoch": chosen.epoch, "own_score": chosen.score}
        own |= {other.metric: other.score for other in others}
        trial.set_user_attr("run", own | {"seconds": round(time.perf_counter() - began, 1)})
        # Another machine's rounding gives another proxy, so all use the one in the study.
        columns = np.array(self._agreed("reference", self._reference.columns.tolist()), np.int32)
        score = self._reference._replace(columns=columns).score(chosen.predictions[-len(columns) :])
        self._study.tell(trial, score, skip_if_finished=True)
        _log.info("Trial %d scores %.1f%%", trial.number, 100 * score)

    def _make_reference(self) -> Judge:
        """A trial's own proxy may flatter it, so the config's one judges them all."""
        path = self._folder.path
        with (
            filelock.FileLock(path / ".reference.lock"),
            claim(self._prepared, RunFolder(path / "reference"), self._shared) as run,
        ):
            rule = ranking_rule(run.settings)
            starts = pipeline.pretrain(run, selection.RULES[rule].probes)
            judge = selection.judge(rule, *starts, run.dataset.bias_labels)
        self._agreed("reference", judge.columns.tolist())
        return judge

    def _agreed(self, name: str, ours: Any) -> Any:
        """The study's value, which is ours if it had none."""
        if name not in self._study.user_attrs:
            self._study.set_user_attr(name, ours)
        return self._study.user_attrs[name]
