"""A whole run: pretrain, fit the method, select an epoch, and only then test."""

import dataclasses
import os
import time
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from ml_collections import ConfigDict

from ula_jax import __version__, model, selection
from ula_jax.config import Settings
from ula_jax.data.sources import (
    conflict_ratio,
    describe_shortcut,
    title_of,
)
from ula_jax.data.types import Dataset
from ula_jax.errors import UserError
from ula_jax.evaluation import evaluate, held_out_scores
from ula_jax.fitting import Fitted, Fitting
from ula_jax.methods import METHODS, ula_plus
from ula_jax.methods.method import Inputs
from ula_jax.models import Classifier
from ula_jax.models.forward import Weights
from ula_jax.report.files import write_evidence, write_report
from ula_jax.report.observations import Observations
from ula_jax.report.observing import observe
from ula_jax.runs.folder import RunFolder
from ula_jax.runs.reuse import Shared
from ula_jax.runs.start import Started, checked_settings, earlier_results, start
from ula_jax.training import hosts
from ula_jax.training.hardware import resolve_precision
from ula_jax.training.keeper import best_record
from ula_jax.training.loop import Trainer
from ula_jax.training.mesh import describe_devices
from ula_jax.training.stage import Stage


class _Trained(NamedTuple):
    """A selected classifier, and its part of results.json."""

    classifier: model.Model
    validation_predictions: np.ndarray
    results: dict[str, Any]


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
    with start(settings, folder, dataset) as started:
        if pretraining_from is not None:
            hosts.on_first(lambda: folder.copy_pretraining(RunFolder(pretraining_from)))
        if shared is not None:
            # The run counts that time with the epochs that it finds done.
            began += _borrow_pretraining(started, settings, Shared(Path(shared)))
        method, fitting = METHODS[settings.method], Fitting(started, settings)
        inputs, fitted = fitting.inputs, fitting.fit()
        final = _selected(started, inputs, fitted, selection.main_rule(settings) or "own")
        trained = {settings.method: final}
        if settings.baseline.enabled and settings.method != "erm":
            trained["erm"] = _baseline(started, inputs)

        proxy = method.proxy(inputs) if method.proxy else None
        on_validation = {name: each.validation_predictions for name, each in trained.items()}
        observations = observe(settings, started.dataset, proxy, on_validation)
        results = _results(settings, started.dataset, trained, observations)
        results |= {"search": proxy.survey.summary()} if proxy and proxy.survey else {}
        results |= {"details": inputs.details} if inputs.details else {}
        if rules := selection.other_rules(settings):
            results["other_rules"] = {r: _by_other_rule(started, fitting, fitted, r) for r in rules}

        def write() -> dict[str, Any]:
            model.save(final.classifier, settings.model, folder)
            folder.write_metrics(started.trainer.records())
            write_evidence(folder, title_of(settings.data), started.dataset, observations)
            results["seconds"] = _seconds(started.trainer, fitting, time.perf_counter() - began)
            write_report(folder, results)
            return folder.write_results(results)  # Last, since it marks the run as finished.

        return hosts.on_first(write)


def audit(config: ConfigDict, workdir: str | os.PathLike[str]) -> dict[str, Any]:
    """Looks for a shortcut and writes its report, but trains no final model. Returns the verdict.

    `run`, with the same config and the method `ula_plus`, can go on in the same folder.
    """
    settings, folder = checked_settings(config, None), RunFolder(workdir)
    settings = dataclasses.replace(settings, method="ula_plus")
    if finished := earlier_results(settings, folder, None):
        return finished["verdict"]
    with start(settings, folder, None) as started:
        proxy = ula_plus.searched_proxy(Fitting(started, settings).inputs)
        observations = observe(settings, started.dataset, proxy, None)

        def write() -> dict[str, Any]:
            write_evidence(folder, title_of(settings.data), started.dataset, observations)
            write_report(folder, None)
            return observations.verdict._asdict()

        return hosts.on_first(write)


def _borrow_pretraining(started: Started, settings: Settings, shared: Shared) -> float:
    """Returns the seconds that it took."""
    began = time.perf_counter()
    if jax.process_count() > 1:
        raise UserError("Pretraining cannot be shared through a folder on several hosts.")
    if selection.needs_pretraining(settings) and settings.pretrain.method != "none":
        Fitting(started, settings, shared).pretrain()
        shared.copy_pretraining(started.trainer.folder)
    return time.perf_counter() - began


def _baseline(started: Started, inputs: Inputs) -> _Trained:
    """ERM with the same network and budget, but a rate and a decay that suit it."""
    settings = inputs.settings
    build = METHODS[settings.method].baseline_stage
    if not (stage := build(inputs) if build else None):
        finetune = dataclasses.replace(
            settings.finetune,
            learning_rate=settings.baseline.learning_rate,
            weight_decay=settings.baseline.weight_decay,
            start="auto",
        )
        erm = dataclasses.replace(settings, method="erm", finetune=finetune)
        inputs = Fitting(started, erm).inputs
        stage = METHODS["erm"].final_stage(inputs)
    stage = dataclasses.replace(stage, name="baseline")
    return _selected(started, inputs, Fitted(stage, started.trainer.run(stage)), "accuracy")


def _selected(started: Started, inputs: Inputs, fitted: Fitted, rule: str) -> _Trained:
    (stage, outcome), method = fitted, inputs.settings.method
    assert stage.select_by is not None
    epoch, criterion = outcome.record["epoch"], stage.select_by.removeprefix("validation_")
    chosen = selection.describe(method, rule, criterion, epoch, outcome.record[stage.select_by])
    classifier = _classifier(started, inputs, fitted, epoch)
    test = _test(started, inputs, classifier, stage)
    results = {"selection": chosen, "test": test}
    return _Trained(classifier, fitted.validation_predictions(), results)


def _by_other_rule(started: Started, fitting: Fitting, fitted: Fitted, rule: str) -> dict[str, Any]:
    """What the run would have reported, had that rule chosen its epoch."""
    inputs, judge = fitting.inputs, fitting.judge(rule)
    metric = selection.other_metric(judge)
    best = best_record(started.trainer.histories[fitted.stage.name], metric)
    chosen = inputs.settings.method, rule, judge.criterion, best["epoch"], best[metric]
    classifier = _classifier(started, inputs, fitted, best["epoch"])
    test = _test(started, inputs, classifier, fitted.stage)
    return {"selection": selection.describe(*chosen), "test": test}


def _classifier(started: Started, inputs: Inputs, fitted: Fitted, epoch: int) -> model.Model:
    dataset, settings, state = started.dataset, inputs.settings, fitted.outcome.state_at(epoch)
    weights = Weights(state.params, getattr(state, "stats", None))
    if settings.finetune.freeze_backbone:
        weights = weights.with_part("backbone", inputs.pretrained_weights)
    backbone = METHODS[settings.method].final_backbone(inputs.backbone)
    classes, shape = dataset.names().class_names, dataset.training.train.images.shape[1:]
    network = Classifier(backbone, started.data.num_classes)
    return model.Model(classes, shape, network, weights, started.data.framing)


def _test(started: Started, inputs: Inputs, tested: model.Model, stage: Stage) -> dict[str, Any]:
    return evaluate(
        tested.network,
        tested.weights.params,
        started.dataset.test,
        stage.batch_size,
        stats=tested.weights.stats,
        framing=tested.framing,
        workers=inputs.settings.data.workers,
        training_groups=started.dataset.training_groups(),
        cached=inputs.settings.finetune.freeze_backbone,
    )


def _results(
    settings: Settings, dataset: Dataset, trained: dict[str, _Trained], seen: Observations
) -> dict[str, Any]:
    def of(method: str) -> dict[str, Any]:
        predicted, labels = seen.predictions[METHODS[method].title], dataset.training.labels()
        held_out = held_out_scores(predicted, labels, seen.proxy_logits)
        return {**trained[method].results, "held_out": held_out}

    results = {
        "dataset": title_of(settings.data),
        "method": settings.method,
        "seed": settings.seed,
        "conflict_ratio": conflict_ratio(settings.data),
        "shortcut": describe_shortcut(settings.data),
        "verdict": seen.verdict._asdict(),
        **of(settings.method),
        "devices": describe_devices(),
        "precision": resolve_precision(settings.precision),
        "version": __version__,
    }
    if len(trained) > 1:
        results["baseline"] = of("erm")
    if names := dataset.catalog:
        results |= {"classes": names.class_names, "bias_values": names.bias_names}
    return results


def _seconds(trainer: Trainer, fitting: Fitting, elapsed: float) -> dict[str, float]:
    seconds = dict.fromkeys(("pretrain", "probe", "finetune"), 0.0) | fitting.seconds()
    for stage, history in trainer.histories.items():
        seconds[stage] = sum(record["seconds"] for record in history)
    return seconds | {"total": elapsed + trainer.seconds_resumed}
