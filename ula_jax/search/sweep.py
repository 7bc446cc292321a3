"""`ula sweep`: trains trials, ranks them on validation data, and tests only the winner."""

import contextlib
import dataclasses
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import optuna
from ml_collections import ConfigDict

from ula_jax import pipeline
from ula_jax.config.identity import changes_from_defaults, short_hash
from ula_jax.config.parsing import changed, config_of, search_ranges, settings_from
from ula_jax.config.settings import HostSettings, Settings
from ula_jax.data.sources import title_of
from ula_jax.errors import UserError
from ula_jax.runs.folder import default_workdir
from ula_jax.runs.resolving import filled
from ula_jax.runs.reuse import Shared
from ula_jax.runs.start import checked_settings, prepare
from ula_jax.search.folder import SweepFolder
from ula_jax.search.repeats import repeat
from ula_jax.search.space import SAMPLERS, Space, draw, own_values, space_as_text, space_of
from ula_jax.search.study import open_trials, opened, storage_url
from ula_jax.search.worker import Worker, ranking, ranking_rule

_log = logging.getLogger(__name__)
_MOST_TRIALS = 10_000


def sweep(
    config: ConfigDict,
    workdir: str | os.PathLike[str],
    trials: int,
    *,
    storage: str | None = None,
    sampler: str = "random",
    shared: str | os.PathLike[str] | None = None,
    tries_config: bool = True,
) -> dict[str, Any]:
    """Runs or continues a search, and returns the content of its sweep.json.

    Args:
        config: the fixed fields and, in its section `search`, ranges besides the method's own.
        workdir: the sweep's folder, on a disk. Its `best` becomes the winner's finished run.
        trials: how many there are to be in all, over every worker and every attempt.
        storage: a database URL, for workers on several machines. The default is in `workdir`.
        sampler: "random", as in the paper, or "tpe".
        shared: where pretraining is kept, as for `pipeline.run`. The default is in `workdir`.
        tries_config: whether trial 0 has the config's own values. Without it, a comparison of
            methods owes less to how well each config was tuned.
    """
    _check(settings_from(config), trials, sampler)
    folder, asked = SweepFolder(workdir), checked_settings(config, None)
    shared, url = Path(shared or folder.pretraining), storage_url(storage, folder.path)
    space, prepared = (
        space_of(config, earlier := folder.earlier_choices()),
        prepare(asked, earlier, None),
    )
    settings, beside = prepared.settings, {"in_database": bool(storage), "auto": prepared.auto}
    plan = folder.checked_plan(_plan(settings, space, sampler) | beside, settings)
    folder.path.mkdir(parents=True, exist_ok=True)
    with opened(url, plan["study"]) as study:
        worker = Worker(study, prepared, folder, Shared(shared))
        folder.begin(plan, settings)
        _log.info("The sweep %s, of %d trials, searches:", plan["study"], trials)
        for name, text in plan["space"].items():
            _log.info("  %s: %s", name, text)
        first = own_values(settings, space, search_ranges(config)) if tries_config else None
        for trial in open_trials(study, trials, folder):
            # A worker on another disk may end it first.
            with contextlib.suppress(optuna.exceptions.UpdateFinishedTrialError):
                worker.run(trial, draw(trial, space, sampler, settings.seed, first))
        best, *_ = ranked = ranking(study)
    if best["score"] is None:
        raise UserError(
            f"All {len(ranked)} trials diverged. Lower the range of the rate with "
            "--config.search.finetune.learning_rate, and use a new --workdir."
        )
    with folder.lock():
        _log.info("\nTesting the winner, trial %d", best["trial"])
        winner, run = config_of(changed(settings, best["fields"])), folder.trial(best["trial"])
        results = pipeline.run(winner, run, shared=shared, dataset=prepared.dataset)
        return folder.conclude(ranking_rule(settings), ranked, results)


def repeat_winner(
    config: ConfigDict,
    workdir: str | os.PathLike[str],
    record: dict[str, Any],
    seeds: Sequence[int],
) -> dict[str, Any]:
    """`repeat` for the winner in `record`, which `sweep` returned."""
    settings, best, folder = settings_from(config), record["trials"][0], SweepFolder(workdir)
    winner = config_of(changed(filled(settings, record["auto"]), best["fields"]))
    with folder.lock():
        path = folder.path / "repeats" / folder.trial(best["trial"]).name
        return repeat(winner, path, seeds, finished={settings.seed: record["results"]})


def default_folder(config: ConfigDict, sampler: str) -> Path:
    """A folder that the same sweep finds again."""

    def ending(settings: Settings) -> str:
        space = space_of(
            ConfigDict(config_of(settings).to_dict() | {"search": config.get("search", {})})
        )
        return f"-sweep-{short_hash([space_as_text(space), sampler])}"

    return default_workdir(settings_from(config), ending)


def _check(settings: Settings, trials: int, sampler: str) -> None:
    if not 1 <= trials <= _MOST_TRIALS:
        raise UserError(f"--trials must be from 1 to {_MOST_TRIALS:,}, not {trials}.")
    if sampler not in SAMPLERS:
        raise UserError(f"--sampler must be {' or '.join(SAMPLERS)}, not {sampler!r}.")
    if dataclasses.replace(settings.hosts, timeout=HostSettings.timeout) != HostSettings():
        raise UserError("A sweep's worker is one host. Leave out hosts.*, and give --storage.")


def _plan(settings: Settings, space: Space, sampler: str) -> dict[str, Any]:
    """What makes two commands the same sweep."""
    fields = changes_from_defaults(settings)
    plan = {"fields": fields, "space": space_as_text(space), "sampler": sampler}
    return {"study": f"{title_of(settings.data)}-{settings.method}-{short_hash(plan)}", **plan}
