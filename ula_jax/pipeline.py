"""The paper's five stages, and the runs that go through them."""

import dataclasses
import json
import os
import time
from pathlib import Path
from typing import Any, NamedTuple

import jax
from ml_collections import ConfigDict

from ula_jax import model, selection
from ula_jax.config.parsing import changed
from ula_jax.data.sources import title_of
from ula_jax.data.types import Dataset
from ula_jax.errors import UserError
from ula_jax.methods import BASELINE, gets_pretraining, has_baseline, method_of
from ula_jax.methods.method import Inputs
from ula_jax.models.forward import Weights
from ula_jax.pretrain import PRETRAINING
from ula_jax.runs.auditing import Audit, audit_of, material_in, observe
from ula_jax.runs.folder import RunFolder
from ula_jax.runs.inputs import inputs_for
from ula_jax.runs.known import write_known
from ula_jax.runs.models import models_of
from ula_jax.runs.reporting import write_audit, write_evidence, write_report
from ula_jax.runs.results import results_of, seconds_of
from ula_jax.runs.reuse import Shared
from ula_jax.runs.selecting import Trained, select
from ula_jax.runs.start import (
    Run,
    checked_settings,
    earlier_choices,
    earlier_results,
    prepare,
    start,
)
from ula_jax.training import hosts
from ula_jax.training.stage import Stage


class _Finished(NamedTuple):
    models: dict[str, model.Model]
    audit: Audit
    results: dict[str, Any]


def train(run: Run) -> Trained:
    """All of a run that comes before the test."""
    settings, method, bias = run.settings, method_of(run.settings), run.dataset.bias_labels

    # 1. Pretrain.
    unpretrained, pretrained = pretrain(run, selection.needs_pretraining(settings))
    inputs = pretrained if gets_pretraining(settings) else unpretrained
    inputs = dataclasses.replace(inputs, bias_labels=bias if method.uses_bias_labels else None)

    # 2. Find a proxy for the bias: a probe, its clusters, the finder's, or none.
    inputs = dataclasses.replace(inputs, proxy=method.proxy(inputs) if method.proxy else None)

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
    if results := earlier_results(settings, folder, dataset):
        return results
    with start(prepare(settings, earlier_choices(folder), dataset), folder) as run:
        if pretraining_from is not None:
            hosts.on_first(lambda: folder.copy_pretraining(RunFolder(pretraining_from)))
        if shared is not None:
            # The run counts that time with the epochs that it finds done.
            began += _borrow_pretraining(run, folder, Shared(Path(shared)))
        finished = _finish(run, *_train_with_baseline(run), began)
        return hosts.on_first(lambda: _write(run, folder, finished))


def run_in_memory(config: ConfigDict, dataset: Dataset) -> model.Model:
    """Like `run`, but writes nothing."""
    began = time.perf_counter()
    with start(prepare(checked_settings(config, dataset), {}, dataset), None) as run:
        models, _, results = _finish(run, *_train_with_baseline(run), began)
    return dataclasses.replace(models[model.OURS], results=json.loads(json.dumps(results)))


def _finish(run: Run, trained: Trained, erm: Trained | None, began: float) -> _Finished:
    """Tests the models, and audits the data."""
    models = models_of(run, trained, erm)
    both = {model.ERM: erm, model.OURS: trained} if erm else {model.OURS: trained}
    titles = {name: method_of(each.inputs.settings).title for name, each in both.items()}
    predictions = {titles[name]: each.selected[0].predictions for name, each in both.items()}
    seen = observe(trained.inputs.proxy, predictions)
    results = results_of(run, trained, erm, models, seen)
    material = material_in(run.folder, run.settings, run.dataset, {})
    shown = {title: models[name] for name, title in titles.items()}
    audit = audit_of(run, trained.inputs, material, seen, shown, results)
    results |= {"verdict": audit.content["verdict"], "seconds": seconds_of(run, began)}
    return _Finished(models, audit, results)


def _write(run: Run, folder: RunFolder, finished: _Finished) -> dict[str, Any]:
    model.save(finished.models, run.settings.model, folder)
    folder.write_metrics(run.trainer.records())
    write_known(folder, run.dataset)
    write_evidence(folder, title_of(run.settings.data), finished.audit.case)
    write_audit(folder, finished.audit)
    write_report(folder, finished.results)
    return folder.write_json(
        "results.json", finished.results
    )  # Last: it marks the run as finished.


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
        # An earlier release chose from the first epoch on, and has kept only that choice.
        is_earlier = hosts.on_first(lambda: bool(run.folder and run.folder.is_of_earlier_format()))
        first = 1 if is_earlier else settings.selection.first_epoch
        run.trainer.run(final := dataclasses.replace(final, name="baseline", select_from=first))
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
