"""The paper's five stages, and the runs and audits that go through them."""

import dataclasses
import json
import logging
import os
import time
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict

from ula_jax import model, selection
from ula_jax.audit.questions import Material, Questions, material_for, wording_for
from ula_jax.audit.sections import ASKED
from ula_jax.config import Settings
from ula_jax.config.identity import fields_of
from ula_jax.config.parsing import changed, config_of, default_settings, settings_from
from ula_jax.data.own import read_sample
from ula_jax.data.sources import title_of
from ula_jax.data.types import Dataset
from ula_jax.errors import UserError
from ula_jax.methods import AUDITOR, BASELINE, gets_pretraining, has_baseline, method_of
from ula_jax.methods.method import Inputs
from ula_jax.methods.ula_plus.found import found_proxy
from ula_jax.models.forward import Weights
from ula_jax.pretrain import PRETRAINING
from ula_jax.report.observations import Observations
from ula_jax.runs.auditing import Audit, examine
from ula_jax.runs.folder import OVERRULING, RunFolder
from ula_jax.runs.inputs import inputs_for
from ula_jax.runs.reporting import (
    write_audit,
    write_evidence,
    write_examples,
    write_report,
    write_sample,
)
from ula_jax.runs.resolving import resolved
from ula_jax.runs.results import Trained, classifier, observe, results_of, select
from ula_jax.runs.reuse import Shared
from ula_jax.runs.start import (
    Run,
    checked_settings,
    earlier_choices,
    earlier_results,
    prepare,
    start,
)
from ula_jax.shortcuts.verdict import Verdict
from ula_jax.training import hosts
from ula_jax.training.stage import Stage

_log = logging.getLogger(__name__)
SAMPLE_SIZE = 5000


def train(run: Run, *, audit: bool = False) -> Trained:
    """All of a run that comes before the test. An audit stops once it has a proxy."""
    settings, method, bias = run.settings, method_of(run.settings), run.dataset.bias_labels

    # 1. Pretrain.
    unpretrained, pretrained = pretrain(run, selection.needs_pretraining(settings))
    inputs = pretrained if gets_pretraining(settings) else unpretrained
    inputs = dataclasses.replace(inputs, bias_labels=bias if method.uses_bias_labels else None)

    # 2. Find a proxy for the bias: a probe, its clusters, the finder's, or none.
    find_proxy = found_proxy if audit else method.proxy
    inputs = dataclasses.replace(inputs, proxy=find_proxy(inputs) if find_proxy else None)
    if audit:
        return Trained(inputs, unpretrained)

    # 3. Count what the proxy says of each class, and build the loss that adjusts for it.
    final = method.final_stage(inputs)

    # 4. Fine-tune, with each selection rule scoring every epoch.
    rules = selection.rules_of(settings)
    judges = [selection.judge(rule, unpretrained, pretrained, bias) for rule in rules]
    if isinstance(final, Stage):
        run.trainer.run(final := selection.judged(final, settings, judges))

    # 5. Select.
    return Trained(inputs, unpretrained, final, select(run, final, judges))


def pretrain(run: Run, is_needed: bool) -> tuple[Inputs, Inputs]:
    """What a method has to work with before pretraining, and after it."""
    settings, (network, weights, _) = run.settings, run.backbone
    unpretrained = inputs_for(run, weights or Weights(None), None)
    if not is_needed or settings.pretrain.method == "none":
        return unpretrained, unpretrained

    def stage() -> Stage:
        build = PRETRAINING[settings.pretrain.method]
        return build(network, run.data, settings.pretrain, settings.seed, weights)

    if run.shared and run.folder:
        outcome = run.shared.pretraining(run.folder, stage)
    else:
        outcome = run.trainer.run(stage())
    state = outcome.state_at(epoch := settings.pretrain.used_epoch)
    return unpretrained, inputs_for(run, Weights(state.params, state.stats).part("backbone"), epoch)


def run(
    config: ConfigDict,
    workdir: str | os.PathLike[str],
    *,
    pretraining_from: str | os.PathLike[str] | None = None,
    dataset: Dataset | None = None,
    shared: str | os.PathLike[str] | None = None,
) -> dict[str, Any]:
    """Runs or continues `config` in `workdir`, and returns the content of results.json.

    Args:
        config: see `ula_jax.config.load_config`. With several hosts, each makes this call.
        workdir: the run's folder, local or gs://. If the run has finished, nothing is trained.
        pretraining_from: a finished run whose pretraining to copy, which saves time and
            changes no result. Its seed, data, model and pretraining settings have to match.
        dataset: data that is in memory already, in place of what the config names.
        shared: a local folder in which runs keep their pretraining, so that each is done once.

    Raises:
        UserError: for a mistake in the config, the data or the folder, or a diverging loss.
        Preempted: a `SystemExit`, once the run has been saved after SIGTERM.
    """
    began = time.perf_counter()
    settings, folder = checked_settings(config, dataset), RunFolder(workdir)
    if finished := earlier_results(settings, folder, dataset):
        return finished
    with start(prepare(settings, earlier_choices(folder), dataset), folder) as run:
        if pretraining_from is not None:
            hosts.on_first(lambda: folder.copy_pretraining(RunFolder(pretraining_from)))
        if shared is not None:
            # The run counts that time with the epochs that it finds done.
            began += _borrow_pretraining(run, folder, Shared(Path(shared)))
        trained, erm = _train_with_baseline(run)
        seen, audit = _looked_into(run, trained, erm)
        results = results_of(run, trained, erm, seen, began)

        def write() -> dict[str, Any]:
            baseline = erm and classifier(run, erm)
            model.save(classifier(run, trained), baseline, run.settings.model, folder)
            folder.write_metrics(run.trainer.records())
            write_evidence(folder, title_of(settings.data), run.dataset, seen)
            write_audit(folder, audit)
            write_examples(folder, run.dataset)
            write_report(folder, results)
            return folder.write_json("results.json", results)  # Last: it marks the run as finished.

        return hosts.on_first(write)


def run_in_memory(config: ConfigDict, dataset: Dataset) -> model.Model:
    """Like `run`, but writes nothing."""
    began = time.perf_counter()
    with start(prepare(checked_settings(config, dataset), {}, dataset), None) as run:
        trained, erm = _train_with_baseline(run)
        results = results_of(run, trained, erm, _looked_into(run, trained, erm)[0], began)
        return dataclasses.replace(
            classifier(run, trained), results=json.loads(json.dumps(results))
        )


def audit(config: ConfigDict, workdir: str | os.PathLike[str], **options: Any) -> dict[str, Any]:
    """Looks for a shortcut and writes its report, but trains no final model. Returns the verdict.

    `run`, with the same config and the method `ula_plus`, can go on in the same folder. The
    `options` are those of `Questions`, and may also be put to a run that has finished.
    """
    settings, folder = checked_settings(for_audit(config), None), RunFolder(workdir)
    with hosts.sharing_mistakes():
        wording = wording_for(questions := Questions(**options))
    settings = changed(settings, hosts.on_first(lambda: _overruling_of(folder, settings)))
    finished = earlier_results(settings, folder, None)
    has_answers = hosts.on_first(lambda: any(map((folder.audit() or {}).get, ASKED)))
    if finished and not (any(questions) or has_answers):
        return finished["verdict"]
    _audit_a_sample(settings, folder)
    prepared = prepare(settings, earlier_choices(folder), None)
    with hosts.sharing_mistakes():
        material = material_for(prepared.dataset, settings.data, questions, wording)
    with start(prepared, folder) as run:
        seen, audit = _looked_into(run, train(run, audit=True), None, material)

        def write() -> dict[str, Any]:
            if not finished:
                write_evidence(folder, title_of(settings.data), run.dataset, seen)
            write_audit(folder, audit)
            write_report(folder, finished)
            return seen.verdict._asdict()

        return hosts.on_first(write)


def _overruling_of(folder: RunFolder, settings: Settings) -> dict[str, Any]:
    """What `ula train` was told in a finished run, which an audit has no flags for."""
    if settings.plus.overrules_the_finder or not (folder.path / "results.json").is_file():
        return {}
    stored = origin.fields if (origin := folder.origin()) else {}
    return {name: stored[name] for name in OVERRULING if name in stored}


def _audit_a_sample(settings: Settings, folder: RunFolder) -> None:
    """A first report on many images. Their features stay in the cache, for the whole audit."""
    is_plain = settings.data.name == "own" and settings.pretrain.method == "none"
    if not is_plain or jax.process_count() > 1 or folder.has_finding():
        return
    if drawn := read_sample(resolved(settings, {}).data, settings.seed, SAMPLE_SIZE):
        with start(prepare(settings, earlier_choices(folder), drawn[0]), None) as run:
            seen, audit = _looked_into(run, train(run, audit=True), None)
        page = write_sample(folder, title_of(settings.data), run.dataset, seen, audit, drawn[1])
        _log.info(
            "\nFrom the sample: %s\nOpen %s. The whole audit goes on.\n",
            seen.verdict.headline,
            page,
        )


def _looked_into(
    run: Run, trained: Trained, erm: Trained | None, material: Material | None = None
) -> tuple[Observations, Audit]:
    """What the run has seen, under a verdict that allows for the properties and for other data."""
    seen, material = (
        observe(run, trained, erm),
        material or material_for(run.dataset, run.settings.data),
    )
    audit = examine(run, trained.inputs, seen, material, is_trained=bool(trained.selected))
    return seen._replace(verdict=Verdict(**audit.content["verdict"])), audit


def for_audit(config: ConfigDict) -> ConfigDict:
    """`config`, with the method that has the finder."""
    fields, blank = fields_of(settings_from(config)), default_settings()
    return config_of(changed(blank, {n: fields[n] for n in fields_of(blank)} | {"method": AUDITOR}))


def _train_with_baseline(run: Run) -> tuple[Trained, Trained | None]:
    """The second is ERM with the same network and budget, but a rate and a decay that suit it."""
    trained, settings = train(run), run.settings
    if not has_baseline(settings):
        return trained, None
    rates = {
        f"finetune.{n}": getattr(settings.baseline, n) for n in ("learning_rate", "weight_decay")
    }
    erm = changed(settings, rates | {"method": BASELINE, "finetune.start": "auto"})
    build = method_of(settings).baseline_stage
    inputs = dataclasses.replace(trained.inputs if build else trained.unpretrained, settings=erm)
    final = build(trained.inputs) if build else method_of(erm).final_stage(inputs)
    if isinstance(final, Stage):
        run.trainer.run(final := dataclasses.replace(final, name="baseline"))
    return trained, Trained(inputs, inputs, final, select(run, final, [], is_baseline=True))


def _borrow_pretraining(run: Run, folder: RunFolder, shared: Shared) -> float:
    """Returns the seconds that it took."""
    began = time.perf_counter()
    if jax.process_count() > 1:
        raise UserError("Pretraining cannot be shared through a folder on several hosts.")
    if selection.needs_pretraining(run.settings) and run.settings.pretrain.method != "none":
        pretrain(dataclasses.replace(run, shared=shared), True)
        shared.copy_pretraining(folder)
    return time.perf_counter() - began
