"""The commands that take data or a config."""

import sys
from collections.abc import Sequence
from typing import Any

from ml_collections import ConfigDict

from ula_jax import auditor, pipeline
from ula_jax.config import settings_from
from ula_jax.data.own import describe
from ula_jax.report.summary import render_summary, render_verdict
from ula_jax.runs.folder import RunFolder, default_workdir
from ula_jax.search.repeats import repeat
from ula_jax.search.tables import render_ranking, render_repeats
from ula_jax.storage.places import place
from ula_jax.training import hosts

_GATE_CLOSED = 3


def train(config: ConfigDict, workdir: str | None, seeds: Sequence[int] | None = None) -> None:
    folder = workdir or default_workdir(settings_from(config), lambda _: "-seeds" if seeds else "")
    if seeds:
        table = render_repeats(repeat(config, folder, seeds))
    else:
        results = pipeline.run(config, folder)
        table = render_summary(results, hosts.on_first(RunFolder(folder).audit))
    if hosts.is_first():
        advice = "" if seeds else f"\nOpen {place(folder) / 'report.html'} for what to do next."
        print(f"\n{table}\nFiles: {place(folder)}{advice}")


def sweep(
    config: ConfigDict,
    workdir: str | None,
    trials: int,
    storage: str | None,
    sampler: str,
    seeds: Sequence[int] | None = None,
) -> None:
    from ula_jax.search import sweep as sweeps  # Only this command needs Optuna.

    folder = workdir or sweeps.default_folder(config, sampler)
    record = sweeps.sweep(config, folder, trials, storage=storage, sampler=sampler)
    winner = f"The winner's own run\n{render_summary(record['results'])}"
    print(f"\n{render_ranking(record)}\n\n{winner}", flush=True)
    if seeds:
        print(f"\n{render_repeats(sweeps.repeat_winner(config, folder, record, seeds))}")
    print(f"Files: {place(folder)}, and the winner's in {place(folder) / 'best'}")


def audit(config: ConfigDict, workdir: str | None, fail_on: Sequence[str], **questions: Any) -> int:
    folder = workdir or default_workdir(settings_from(auditor.for_audit(config)))
    verdict = auditor.audit(config, folder, **questions)
    if hosts.is_first() and (found := RunFolder(folder).audit()):
        print(f"\n{render_verdict(found, with_steps=True)}\n\nOpen {place(folder) / 'report.html'}")
    if verdict["kind"] not in fail_on:
        return 0
    print(f"The verdict is {verdict['kind']}, which --fail-on names.", file=sys.stderr)
    return _GATE_CLOSED


def check(config: ConfigDict) -> None:
    settings = settings_from(config)
    print(describe(settings.data, settings.seed))
