"""From a run's last stage to its selected models, and to the content of results.json."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ula_jax import __version__, selection
from ula_jax.data.sources import conflict_ratio, describe_shortcut, title_of
from ula_jax.data.types import EvaluationData
from ula_jax.evaluation import evaluate, held_out_scores
from ula_jax.methods import BASELINE, METHODS, method_of
from ula_jax.methods.method import Final, Inputs, Refitted
from ula_jax.model import Model
from ula_jax.models import Classifier
from ula_jax.models.forward import Weights
from ula_jax.report.observations import Observations
from ula_jax.runs.folder import FORMAT
from ula_jax.runs.start import Run, caches_features
from ula_jax.selection import Judge
from ula_jax.shortcuts.verdict import (
    Subject,
    reading,
    verdict_of_finding,
    verdict_of_proxy,
    verdict_without_proxy,
)
from ula_jax.training.hardware import resolve_precision
from ula_jax.training.keeper import best_record
from ula_jax.training.mesh import describe_devices, replicate
from ula_jax.training.stage import Stage

_ERM = METHODS[BASELINE].title


class Selected(NamedTuple):
    """The epoch that a rule chose, by the score that the log calls `metric`."""

    rule: str
    criterion: str
    metric: str
    epoch: int
    score: float
    weights: Weights  # Without the backbone, if that is frozen.
    predictions: np.ndarray  # [N + M], and -1 for an example that it trained on.


class Trained(NamedTuple):
    """What a method was given, its last stage, and each rule's choice: the model's comes first."""

    inputs: Inputs
    unpretrained: Inputs
    final: Final | None = None
    selected: Sequence[Selected] = ()


def select(
    run: Run, final: Final, judges: Sequence[Judge], is_baseline: bool = False
) -> list[Selected]:
    size, main = len(run.data.train.labels), selection.main_rule(run.settings)
    rule = "accuracy" if is_baseline else main or "own"
    if not isinstance(final, Stage):  # It is the only candidate, and has held-out predictions.
        head = final.head if isinstance(final, Refitted) else final
        predicted, weights = head.predictions[size:], replicate(Weights({"head": head.params}))
        if isinstance(final, Refitted):
            weights = weights.with_part("backbone", final.backbone)
        scores = [(j.rule, j.criterion, j.side_metric, 1, j.score(predicted)) for j in judges]
        if is_baseline or not main:
            accuracy = float(np.mean(predicted == np.asarray(run.data.validation.labels)))
            scores.insert(0, (rule, "accuracy", "validation_accuracy", 1, accuracy))
        return [Selected(*each, weights, head.predictions) for each in scores]

    def chosen(rule: str, criterion: str, metric: str) -> Selected:
        record = best_record(final, run.trainer.histories[final.name], metric)
        state = run.trainer.run(final).state_at(record["epoch"])
        predicted = np.append(np.full(size, -1), final.predict(state, "validation"))
        weights = Weights(state.params, state.stats)
        return Selected(
            rule, criterion, metric, record["epoch"], record[metric], weights, predicted
        )

    assert final.select_by is not None
    others = (chosen(j.rule, j.criterion, j.side_metric) for j in judges if j.rule != main)
    return [chosen(rule, final.select_by.removeprefix("validation_"), final.select_by), *others]


def classifier(run: Run, trained: Trained, selected: Selected | None = None) -> Model:
    inputs, weights = trained.inputs, (selected or trained.selected[0]).weights
    if inputs.settings.finetune.freeze_backbone:
        weights = weights.with_part("backbone", inputs.pretrained)
    backbone = method_of(inputs.settings).final_backbone(inputs.backbone)
    classes, shape = run.dataset.names().class_names, run.dataset.training.train.images.shape[1:]
    return Model(classes, shape, Classifier(backbone, len(classes)), weights, run.data.framing)


def observe(run: Run, trained: Trained, erm: Trained | None) -> Observations:
    """What the method found, and what its models predicted. An audit has the finder's heads."""
    data, proxy, title = run.dataset.training, trained.inputs.proxy, method_of(run.settings).title
    models = {_ERM: erm, title: trained} if erm else {title: trained}
    predictions = {name: s.predictions for name, each in models.items() for s in each.selected[:1]}
    if not proxy:
        return Observations(verdict_without_proxy(title), None, "", predictions)
    names = run.dataset.names()
    subject = Subject(
        data.labels(), data.noun(), names.class_names, [*names.train, *names.validation]
    )
    shown = proxy.logits, proxy.description
    if not (finding := proxy.finding):
        verdict = verdict_of_proxy(proxy.logits, proxy.noise, predictions[title], subject)
        return Observations(verdict, *shown, predictions, proxy.noise)
    heads = {_ERM: finding.plain.predictions, title: finding.head.predictions}
    counted = {n: np.where(finding.counted, each, -1) for n, each in (predictions or heads).items()}
    verdict = verdict_of_finding(finding, subject, [*counted.values()], trained=bool(predictions))
    grounds = tuple(reading(finding, subject))
    return Observations(verdict, *shown, counted, proxy.noise, finding.counted, grounds)


def results_of(
    run: Run, trained: Trained, erm: Trained | None, seen: Observations, began: float
) -> dict[str, Any]:
    """Tests the selected models. `began` is when the run did, by `time.perf_counter`."""
    settings, (_, *others) = run.settings, trained.selected

    def of(each: Trained) -> dict[str, Any]:
        predicted, labels = (
            seen.predictions[method_of(each.inputs.settings).title],
            run.dataset.training.labels(),
        )
        held_out = held_out_scores(predicted, labels, seen.proxy_logits)
        return _tested(run, each, each.selected[0]) | {"held_out": held_out}

    finding = trained.inputs.proxy and trained.inputs.proxy.finding
    results = {
        "format": FORMAT,
        "dataset": title_of(settings.data),
        "method": settings.method,
        "title": method_of(settings).title,
        "seed": settings.seed,
        "conflict_ratio": conflict_ratio(settings.data),
        "shortcut": describe_shortcut(settings.data),
        "verdict": seen.verdict._asdict(),
        **of(trained),
        "devices": describe_devices(),
        "precision": resolve_precision(settings.precision),
        "version": __version__,
    }
    optional = {
        "baseline": erm and of(erm),
        "search": finding and finding.figures,
        "ignored": finding and finding.figures.get("ignored"),
        "wrong_labels": seen.noise
        and {
            "rate": seen.noise.rate,
            "suspects": int(np.sum(seen.noise.likelier != run.dataset.training.labels())),
        },
        "details": getattr(trained.final, "details", None),
        "other_rules": {other.rule: _tested(run, trained, other) for other in others},
    }
    if names := run.dataset.catalog:
        results |= {"classes": names.class_names, "bias_values": names.bias_names}
        optional["test_only_classes"] = names.test_only_classes
    seconds = dict.fromkeys(("pretrain", "probe", "finetune"), 0.0) | run.seconds
    for stage, history in run.trainer.histories.items():
        seconds[stage] = sum(record["seconds"] for record in history)
    seconds["total"] = time.perf_counter() - began + run.trainer.seconds_resumed
    return results | {key: value for key, value in optional.items() if value} | {"seconds": seconds}


def _tested(run: Run, trained: Trained, selected: Selected) -> dict[str, Any]:
    settings, tested = trained.inputs.settings, classifier(run, trained, selected)
    chosen = selected.rule, selected.criterion, selected.epoch, selected.score

    def scores(test: EvaluationData) -> dict[str, Any]:
        return evaluate(
            tested.network,
            tested.weights.params,
            test,
            getattr(trained.final, "batch_size", settings.finetune.batch_size),
            stats=tested.weights.stats,
            framing=tested.framing,
            workers=settings.data.workers,
            training_groups=run.dataset.training_groups(),
            cached=caches_features(settings),
            recipe=settings.finetune,
        )

    # A column that is ignored is a bias label by another name.
    has_column = settings.method != BASELINE and bool(
        run.ignored and run.ignored.declaration()["columns"]
    )
    described = selection.describe(method_of(settings).uses_bias_labels or has_column, *chosen)
    others = {name: scores(test) for name, test in run.dataset.other_tests.items()}
    return {"selection": described, "test": scores(run.dataset.test)} | (
        {"other_tests": others} if others else {}
    )
