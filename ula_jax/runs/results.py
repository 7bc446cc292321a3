"""Tests a run's models, for results.json."""

import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from ula_jax import __version__, selection
from ula_jax.audit.observations import Observations
from ula_jax.comparison import Answers, differences
from ula_jax.data.sources import conflict_ratio, describe_shortcut, title_of
from ula_jax.data.types import EvaluationData
from ula_jax.evaluation import held_out_scores, scores
from ula_jax.methods import BASELINE, method_of
from ula_jax.model import BALANCED, OURS, Model
from ula_jax.runs.fingerprints import whole_fingerprint
from ula_jax.runs.folder import FORMAT
from ula_jax.runs.models import classifier, logits_on
from ula_jax.runs.selecting import Selected, Trained
from ula_jax.runs.start import Run
from ula_jax.training.hardware import resolve_precision
from ula_jax.training.mesh import describe_devices


def results_of(
    run: Run, trained: Trained, erm: Trained | None, models: Mapping[str, Model], seen: Observations
) -> dict[str, Any]:
    """All but the verdict and the times."""
    settings, finding, labels = run.settings, trained.finding, run.dataset.training.labels()
    sections, answers = {}, {}
    for name, model in models.items():
        each = erm if erm and name != OURS else trained
        predicted = seen.predictions[method_of(each.inputs.settings).title]
        if name == BALANCED and finding:
            predicted = np.where(finding.counted, finding.balanced.predictions, -1)
        sections[name], answers[name] = _tested(run, each, model, each.selected[0])
        sections[name]["held_out"] = held_out_scores(predicted, labels, seen.proxy_logits)
    results = {
        "format": FORMAT,
        "dataset": title_of(settings.data),
        "method": settings.method,
        "title": method_of(settings).title,
        "seed": settings.seed,
        "conflict_ratio": conflict_ratio(settings.data),
        "shortcut": describe_shortcut(settings.data),
        **sections.pop(OURS),
        "devices": describe_devices(),
        "precision": resolve_precision(settings.precision),
        "version": __version__,
    }
    suspects = seen.noise and int(np.sum(seen.noise.likelier != labels))
    optional = sections | {
        "fingerprint": whole_fingerprint(run.dataset),
        "search": finding and finding.figures,
        "ignored": finding and finding.figures.get("ignored"),
        "wrong_labels": seen.noise and {"rate": seen.noise.rate, "suspects": suspects},
        "details": getattr(trained.final, "details", None),
        "other_rules": {
            other.rule: _tested(run, trained, classifier(run, trained, other), other)[0]
            for other in trained.selected[1:]
        },
    }
    if names := run.dataset.catalog:
        results |= {"classes": names.class_names, "bias_values": names.bias_names}
        optional["test_only_classes"] = names.test_only_classes
        for name, section in sections.items():
            section["differences"] = differences(answers[OURS], answers[name], run.dataset.test)
    return results | {key: value for key, value in optional.items() if value}


def seconds_of(run: Run, began: float) -> dict[str, float]:
    """`began` is when the run did, by `time.perf_counter`."""
    seconds = dict.fromkeys(("pretrain", "probe", "finetune"), 0.0) | run.seconds
    for stage, history in run.trainer.histories.items():
        seconds[stage] = sum(record["seconds"] for record in history)
    return seconds | {"total": time.perf_counter() - began + run.trainer.seconds_resumed}


def _tested(
    run: Run, trained: Trained, model: Model, selected: Selected
) -> tuple[dict[str, Any], Answers]:
    settings, groups = trained.inputs.settings, run.dataset.training_groups()

    def answered(test: EvaluationData) -> Answers:
        return Answers.of(logits_on(trained, model, test.examples.images), model.shifts)

    # A column that is ignored, or that bears a cue out, is a bias label by another name.
    figures = trained.finding.figures if trained.finding and settings.method != BASELINE else {}
    has_column = bool(figures.get("columns") or figures.get("ignored", {}).get("columns"))
    chosen = selected.rule, selected.criterion, selected.epoch, selected.score
    section = {
        "selection": selection.describe(
            method_of(settings).uses_bias_labels or has_column, *chosen
        ),
        "test": scores(answers := answered(run.dataset.test), run.dataset.test, groups),
    }
    others = {
        n: scores(answered(test), test, groups) for n, test in run.dataset.other_tests.items()
    }
    return section | ({"other_tests": others} if others else {}), answers
