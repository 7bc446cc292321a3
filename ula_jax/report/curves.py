"""Each model's training loss and validation score, by epoch."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from ula_jax.report import summary

History = Sequence[Mapping[str, Any]]

_SCORES = {
    "accuracy": "Validation accuracy",
    "balanced": "Validation accuracy, with every cell counting equally",
    "worst_class": "Validation accuracy in the worst class",
    "worst": "Validation accuracy in the worst cell",
}


class Chart:
    """Where a value for each epoch lies in a picture. `kept` is the epoch to mark."""

    LEFT, RIGHT, TOP, BOTTOM = 52, 388, 22, 170

    def __init__(self, title: str, series: Mapping[int, float], unit: str, kept: int) -> None:
        self.title, self.series, self.unit, self.kept = title, series, unit, kept
        self.first, self.last = min(series), max(series)
        self.levels = _ticks(min(series.values()), max(series.values()))

    def x(self, epoch: int) -> float:
        across = (epoch - self.first) / (self.last - self.first) if self.last > self.first else 0.5
        return round(self.LEFT + across * (self.RIGHT - self.LEFT), 1)

    def y(self, value: float) -> float:
        up = (value - self.levels[0]) / (self.levels[-1] - self.levels[0])
        return round(self.BOTTOM - up * (self.BOTTOM - self.TOP), 1)


def curves(results: Mapping[str, Any], histories: Mapping[str, History]) -> dict[str, list[Chart]]:
    """By title, the charts of each model that has any."""
    found = {}
    for title, stage, model in summary.compared(results):
        history, selection = histories.get(stage, []), model["selection"]
        criterion = selection["criterion"]
        score = _SCORES.get(criterion, f"Validation score ({criterion})")
        if selection["rule"] == "true_groups":
            score = score.replace("cell", "true group")
        wanted = [
            ("Training loss", _series(history, "loss"), ""),
            (score, _series(history, f"validation_{criterion}", scale=100), "%"),
        ]
        found[title] = [Chart(*each, selection["epoch"]) for each in wanted if each[1]]
    return {title: charts for title, charts in found.items() if charts}


def _series(history: History, key: str, scale: float = 1) -> dict[int, float]:
    return {
        record["epoch"]: scale * record[key]
        for record in history
        if record.get(key) is not None and math.isfinite(record[key])
    }


def _ticks(low: float, high: float) -> list[float]:
    """A few round numbers that enclose `low` and `high`.

    >>> _ticks(61.2, 97.5)
    [60, 70, 80, 90, 100]
    """
    if low == high:  # A flat line still needs a scale, and it should not pass 0 or 100%.
        low, high = (0, high or 1) if high >= 0 else (low, 0)
    # The floor keeps rounding noise from filling the chart.
    least = max(high - low, abs(high) / 100) / 5
    power = 10 ** math.floor(math.log10(least))
    step = next(power * factor for factor in (1, 2, 5, 10, 20) if power * factor >= least)
    top = math.ceil(high / step)
    return [index * step for index in range(min(math.floor(low / step), top - 1), top + 1)]
