"""The rules that choose an epoch. Any of them goes with any method."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ula_jax.config import Settings
from ula_jax.data.types import BiasLabels
from ula_jax.groups import group_accuracy
from ula_jax.methods import early_stopped, gets_pretraining, method_of, ula
from ula_jax.methods.method import Inputs
from ula_jax.methods.ula_plus.clustered import clusters
from ula_jax.training.inference import accuracy
from ula_jax.training.stage import Metrics, Stage

Columns = tuple[np.ndarray, int]  # [M] values, which split each class into cells, and their count.


class Rule(NamedTuple):
    """A way to score predictions on the validation set.

    Attributes:
        title: its name in tables.
        columns: splits the classes into cells, of which `selection.criterion` takes the mean or
            the worst. A rule without it has one score, under its own name.
        probes: whether it needs the pretrained backbone.
        uses_bias_labels: whether it gets the true bias.
        reads: the fields, or the starts of their names, that it uses.
    """

    title: str
    columns: Callable[[Inputs], Columns] | None = None
    probes: bool = False
    uses_bias_labels: bool = False
    reads: tuple[str, ...] = ()


def _cells(inputs: Inputs) -> Columns:
    logits = inputs.once(ula.fitted_probe).validation
    return np.asarray(logits).argmax(axis=1), inputs.data.num_classes


def _early_cells(inputs: Inputs) -> Columns:
    return early_stopped.early_predictions(inputs, "validation"), inputs.data.num_classes


def _true_groups(inputs: Inputs) -> Columns:
    assert inputs.bias_labels is not None
    return inputs.bias_labels.validation, inputs.bias_labels.num_bias


RULES = {
    "cells": Rule("label-free cells", _cells, probes=True, reads=("probe.",)),
    "accuracy": Rule("accuracy"),
    "worst_class": Rule("worst class"),
    "true_groups": Rule("true groups", _true_groups, uses_bias_labels=True),
    "early_cells": Rule("early-stopped cells", _early_cells, reads=("early.",)),
    "clusters": Rule(
        "label-free clusters",
        lambda inputs: inputs.once(clusters)[1:],
        probes=True,
        reads=("plus.clusters",),
    ),
}


class Judge(NamedTuple):
    """A rule, ready to score: `criterion` decides, and `shape` counts classes and columns."""

    rule: str
    criterion: str
    labels: Any
    columns: np.ndarray
    shape: tuple[int, int]

    def scores(self, predicted: Any) -> Metrics:
        cells = group_accuracy(predicted, self.labels, self.columns, *self.shape)
        if RULES[self.rule].columns:
            return {"balanced": cells.balanced, "worst": cells.worst}
        both = {"accuracy": accuracy(predicted, self.labels), "worst_class": cells.worst}
        return {self.criterion: both[self.criterion]}

    def score(self, predicted: Any) -> float:
        return float(self.scores(predicted)[self.criterion])

    @property
    def side_metric(self) -> str:
        """Its score's name in the log, if it is not the main judge."""
        suffix = "" if self.criterion == self.rule else f"_{self.criterion}"
        return f"validation_{self.rule}{suffix}"


def judge(name: str, unpretrained: Inputs, pretrained: Inputs, bias: BiasLabels) -> Judge:
    """Hands the rule what it may see."""
    rule, settings, data = RULES[name], pretrained.settings, pretrained.data
    inputs = pretrained if rule.probes or settings.finetune.start == "pretrained" else unpretrained
    inputs = dataclasses.replace(inputs, bias_labels=bias if rule.uses_bias_labels else None)
    labels, criterion = data.validation.labels, settings.selection.criterion
    columns, width = rule.columns(inputs) if rule.columns else (np.zeros(len(labels)), 1)
    shape = data.num_classes, width
    return Judge(name, criterion if rule.columns else name, labels, columns.astype(np.int32), shape)


def main_rule(settings: Settings) -> str | None:
    """`selection.rule`, with "auto" spelt out. None if the method selects in a way of its own."""
    rule = settings.selection.rule
    return method_of(settings).rule if rule == "auto" else rule


def other_rules(settings: Settings) -> list[str]:
    return [rule for rule in settings.selection.other_rules if rule != main_rule(settings)]


def rules_of(settings: Settings) -> dict[str, Rule]:
    return {name: RULES[name] for name in (main_rule(settings), *other_rules(settings)) if name}


def needs_pretraining(settings: Settings) -> bool:
    return gets_pretraining(settings) or any(rule.probes for rule in rules_of(settings).values())


def judged(stage: Stage, settings: Settings, judges: Sequence[Judge]) -> Stage:
    """The main rule picks the stage's result. The others are logged, and their best epochs kept."""
    stage = dataclasses.replace(stage, select_from=settings.selection.first_epoch)
    if not judges:
        return stage
    main, others = (judges[0], judges[1:]) if main_rule(settings) else (None, judges)

    def validate(state: Any) -> Metrics:
        predicted = stage.predict(state, "validation")
        if main is None:
            scores = stage.validate(state)
        else:
            own = {"accuracy": accuracy(predicted, main.labels), **main.scores(predicted)}
            scores = {f"validation_{name}": score for name, score in own.items()}
        return scores | {j.side_metric: j.scores(predicted)[j.criterion] for j in others}

    return dataclasses.replace(
        stage,
        validate=validate,
        select_by=f"validation_{main.criterion}" if main else stage.select_by,
        also_select_by=tuple(each.side_metric for each in others),
    )


def phases_with_bias_labels(in_training: bool, rule: str) -> list[str]:
    used = {"training": in_training, "validation": rule in RULES and RULES[rule].uses_bias_labels}
    return [phase for phase, is_used in used.items() if is_used]


def describe(
    trained_with_bias: bool, rule: str, criterion: str, epoch: int, score: float
) -> dict[str, Any]:
    """The "selection" object of results.json."""
    phases = phases_with_bias_labels(trained_with_bias, rule)
    return {
        "criterion": criterion,
        "epoch": epoch,
        "score": score,
        "uses_bias_labels": bool(phases),
        "rule": rule,
        "rule_title": RULES[rule].title if rule in RULES else "",
        "bias_labels": phases,
    }
