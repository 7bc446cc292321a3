"""`ula audit`: the finder and the checks, with no final model."""

import dataclasses
import logging
import os
from collections.abc import Mapping
from typing import Any

import jax
from ml_collections import ConfigDict

from ula_jax import pipeline
from ula_jax.audit.questions import Material, Questions
from ula_jax.config import Settings
from ula_jax.config.identity import fields_of
from ula_jax.config.parsing import changed, config_of, default_settings, settings_from
from ula_jax.data.own import read_sample
from ula_jax.data.sources import title_of
from ula_jax.methods import AUDITOR, BASELINE, METHODS
from ula_jax.methods.ula_plus.found import found_proxy
from ula_jax.model import ERM, OURS, load_all
from ula_jax.runs.auditing import Audit, audit_of, material_in, observe
from ula_jax.runs.folder import FINDING, OVERRULING, RunFolder
from ula_jax.runs.models import with_head
from ula_jax.runs.reporting import write_audit, write_evidence, write_report, write_sample
from ula_jax.runs.resolving import resolved
from ula_jax.runs.start import (
    Run,
    checked_settings,
    earlier_choices,
    earlier_results,
    prepare,
    start,
)
from ula_jax.training import hosts

_log = logging.getLogger(__name__)
SAMPLE_SIZE = 5000
_TITLES = {ERM: METHODS[BASELINE].title, OURS: METHODS[AUDITOR].title}


def audit(config: ConfigDict, workdir: str | os.PathLike[str], **options: Any) -> dict[str, Any]:
    """Looks for a shortcut and writes its report. Returns the verdict.

    `pipeline.run` can go on in the same folder. The `options` are those of `Questions`, and may
    also be put to a run that has finished.
    """
    settings, folder = checked_settings(for_audit(config), None), RunFolder(workdir)
    with hosts.sharing_mistakes():
        (questions := Questions(**options)).check()
    settings = changed(settings, hosts.on_first(lambda: _overruling_of(folder, settings)))
    results = earlier_results(settings, folder, None)
    if not results and hosts.on_first(lambda: bool(folder.results())):
        results = pipeline.run(config_of(settings), workdir)  # A column has changed.
    if results and not (
        any(questions) or hosts.on_first(lambda: (folder.audit() or {}).get("asked"))
    ):
        return results["verdict"]
    _audit_a_sample(settings, folder)
    prepared = prepare(settings, earlier_choices(folder), None)
    material = material_in(folder, prepared.settings, prepared.dataset, questions.as_stored())
    with start(prepared, folder) as run:
        found = _audited(run, material, results)
        hosts.on_first(lambda: _write(run, folder, found, results))
    return found.content["verdict"]


def for_audit(config: ConfigDict) -> ConfigDict:
    """`config`, with the method that has the finder."""
    fields, blank = fields_of(settings_from(config)), default_settings()
    return config_of(changed(blank, {n: fields[n] for n in fields_of(blank)} | {"method": AUDITOR}))


def _audited(run: Run, material: Material, results: Mapping[str, Any] | None) -> Audit:
    inputs = pipeline.pretrain(run, is_needed=True)[1]
    bias = run.dataset.bias_labels if run.settings.plus.use_tags else None
    proxy = found_proxy(dataclasses.replace(inputs, bias_labels=bias))
    inputs, finding = dataclasses.replace(inputs, proxy=proxy), proxy.finding
    assert finding is not None
    heads = {ERM: finding.plain, OURS: finding.head}
    if results and run.folder:
        models = load_all(run.folder, [ERM] * (results["format"] > 1))
    else:
        models = {name: with_head(run, inputs, head) for name, head in heads.items()}
    seen = observe(inputs.proxy, {_TITLES[name]: head.predictions for name, head in heads.items()})
    shown = {title: models[name] for name, title in _TITLES.items() if name in models}
    return audit_of(run, inputs, material, seen, shown, results)


def _write(run: Run, folder: RunFolder, found: Audit, results: Mapping[str, Any] | None) -> None:
    write_audit(folder, found)
    if results:
        results = folder.write_json(
            "results.json", {**results, "verdict": found.content["verdict"]}
        )
    else:
        write_evidence(folder, title_of(run.settings.data), found.case)
    write_report(folder, results)


def _overruling_of(folder: RunFolder, settings: Settings) -> dict[str, Any]:
    """What `ula train` was told in a finished run, which an audit has no flags for."""
    if settings.plus.overrules_the_finder or not (folder.path / "results.json").is_file():
        return {}
    stored = origin.fields if (origin := folder.origin()) else {}
    return {name: stored[name] for name in OVERRULING if name in stored}


def _audit_a_sample(settings: Settings, folder: RunFolder) -> None:
    """A first report on many images. Their features stay in the cache, for the whole audit."""
    is_plain = settings.data.name == "own" and settings.pretrain.method == "none"
    is_begun = any((folder.path / name).exists() for name in (FINDING, "evidence.json"))
    if not is_plain or jax.process_count() > 1 or is_begun:
        return
    if drawn := read_sample(resolved(settings, {}).data, settings.seed, SAMPLE_SIZE):
        with start(prepare(settings, earlier_choices(folder), drawn[0]), None) as run:
            found = _audited(run, material_in(None, settings, run.dataset, {}), None)
        page = write_sample(folder, title_of(settings.data), found, drawn[1])
        headline = found.content["verdict"]["headline"]
        _log.info("\nFrom the sample: %s\nOpen %s. The whole audit goes on.\n", headline, page)
