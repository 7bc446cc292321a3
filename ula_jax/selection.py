"""The rules that choose an epoch. Any of them goes with any method."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ula_jax.config import Settings
from ula_jax.groups import group_accuracy
from ula_jax.methods import METHODS, gets_pretraining
from ula_jax.training.inference import accuracy
from ula_jax.training.stage import Metrics, Stage


class Judge(NamedTuple):
    """Scores predictions on the validation set.

    Attributes:
        rule: one of `SELECTION_RULES`.
        criterion: the score that decides.
        labels: [M] classes.
        columns: [M], which split each class into cells.
        shape: how many classes and columns there are.
    """

    rule: str
    criterion: str
    labels: Any
    columns: np.ndarray
    shape: tuple[int, int]

    def scores(self, predicted: Any) -> Metrics:
        if self.rule == "accuracy":
            return {"accuracy": accuracy(predicted, self.labels)}
        cells = group_accuracy(predicted, self.labels, self.columns, *self.shape)
        if self.rule == "worst_class":
            return {"worst_class": cells.worst}
        return {"balanced": cells.balanced, "worst": cells.worst}

    def score(self, predicted: Any) -> float:
        return float(self.scores(predicted)[self.criterion])


def main_rule(settings: Settings) -> str | None:
    """`selection.rule`, with "auto" spelt out. None if the method selects in a way of its own."""
    rule = settings.selection.rule
    return METHODS[settings.method].rule if rule == "auto" else rule


def other_rules(settings: Settings) -> list[str]:
    return [rule for rule in settings.selection.other_rules if rule != main_rule(settings)]


def all_rules(settings: Settings) -> list[str]:
    return [rule for rule in (main_rule(settings), *other_rules(settings)) if rule]


def probing_rules(settings: Settings) -> list[str]:
    """Those that need a pretrained backbone."""
    return [rule for rule in all_rules(settings) if rule in ("cells", "clusters")]


def needs_pretraining(settings: Settings) -> bool:
    return gets_pretraining(settings) or bool(probing_rules(settings))


def other_metric(judge: Judge) -> str:
    """Its score's name in the log, if it is not the main judge."""
    suffix = "" if judge.criterion == judge.rule else f"_{judge.criterion}"
    return f"validation_{judge.rule}{suffix}"


def judged(stage: Stage, main: Judge | None, others: Sequence[Judge]) -> Stage:
    """`main` picks the stage's result. The `others` are logged, and their best epochs kept."""
    if main is None and not others:
        return stage

    def validate(state: Any) -> Metrics:
        predicted = stage.predict(state, "validation")
        if main is None:
            scores = stage.validate(state)
        else:
            own = {"accuracy": accuracy(predicted, main.labels), **main.scores(predicted)}
            scores = {f"validation_{name}": score for name, score in own.items()}
        return scores | {other_metric(j): j.scores(predicted)[j.criterion] for j in others}

    return dataclasses.replace(
        stage,
        validate=validate,
        select_by=f"validation_{main.criterion}" if main else stage.select_by,
        keep_last=stage.keep_last and main is None,
        also_select_by=tuple(map(other_metric, others)),
    )


def phases_with_bias_labels(method: str, rule: str) -> list[str]:
    used = {"training": METHODS[method].uses_bias_labels, "validation": rule == "true_groups"}
    return [phase for phase, is_used in used.items() if is_used]


def describe(method: str, rule: str, criterion: str, epoch: int, score: float) -> dict[str, Any]:
    """The "selection" object of results.json."""
    phases = phases_with_bias_labels(method, rule)
    return {
        "criterion": criterion,
        "epoch": epoch,
        "score": score,
        "uses_bias_labels": bool(phases),
        "rule": rule,
        "bias_labels": phases,
    }
