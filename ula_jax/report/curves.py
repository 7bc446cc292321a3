"""Each model's training loss and validation score, by epoch."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from ula_jax.report import summary
from ula_jax.report.markup import Section, note, text

History = Sequence[Mapping[str, Any]]

_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 388, 22, 170
_SCORES = {
    "accuracy": "Validation accuracy",
    "balanced": "Validation accuracy, with every cell counting equally",
    "worst_class": "Validation accuracy in the worst class",
    "worst": "Validation accuracy in the worst cell",
}


def curves_section(results: Mapping[str, Any], histories: Mapping[str, History]) -> Section | None:
    body = ""
    for title, stage, model in summary.compared(results):
        history, selection = histories.get(stage, []), model["selection"]
        criterion, epoch = selection["criterion"], selection["epoch"]
        score = _SCORES.get(criterion, f"Validation score ({criterion})")
        if summary.rule_of(selection) == "true_groups":
            score = score.replace("cell", "true group")
        charts = _chart("Training loss", _series(history, "loss"), epoch, unit="") + _chart(
            score, _series(history, f"validation_{criterion}", scale=100), epoch, unit="%"
        )
        if charts:
            body += f'<article><h3>{text(title)}</h3><div class="pair">{charts}</div></article>'
    if not body:
        return None
    introduction = (
        "<p>The dot marks the epoch that was kept. It is the best on validation data or, for a fit "
        "whose settings were chosen beforehand by cross-validation, the last. The test set had no "
        "part in the choice.</p>"
    ) + note("Methods differ in their losses and scores, so compare each curve only with itself.")
    return Section("training", "Training", introduction + body)


def _series(history: History, key: str, scale: float = 1) -> dict[int, float]:
    return {
        record["epoch"]: scale * record[key]
        for record in history
        if record.get(key) is not None and math.isfinite(record[key])
    }


def _chart(title: str, series: Mapping[int, float], selected: int | None, unit: str) -> str:
    if not series:
        return ""
    first, last = min(series), max(series)
    levels = _ticks(min(series.values()), max(series.values()))

    def x(epoch: float) -> float:
        across = (epoch - first) / (last - first) if last > first else 0.5
        return round(_LEFT + across * (_RIGHT - _LEFT), 1)

    def y(value: float) -> float:
        return round(_BOTTOM - (value - levels[0]) / (levels[-1] - levels[0]) * (_BOTTOM - _TOP), 1)

    marks = [
        f'<path class="grid" d="M{_LEFT} {y(level)}H{_RIGHT}"/>'
        f'<text x="{_LEFT - 8}" y="{y(level) + 4:.1f}" text-anchor="end">{level:g}{unit}</text>'
        for level in levels
    ]
    marks += [
        f'<text x="{_LEFT}" y="{_BOTTOM + 18}">epoch {first}</text>'
        f'<text x="{_RIGHT}" y="{_BOTTOM + 18}" text-anchor="end">{last}</text>'
        if last > first
        else "",
        f'<polyline points="{" ".join(f"{x(e)},{y(value)}" for e, value in series.items())}"/>',
    ]
    if selected is not None and selected in series:
        at, anchor = x(selected), "end" if 2 * selected > first + last else "start"
        marks.append(
            f'<path class="selected" d="M{at} {_TOP - 5}V{_BOTTOM}"/>'
            f'<circle cx="{at}" cy="{y(series[selected])}" r="4.5"/>'
            f'<text class="selected" x="{at}" y="{_TOP - 10}" text-anchor="{anchor}">'
            f"epoch {selected}: {series[selected]:.3g}{unit}</text>"
        )
    return (
        f'<figure><figcaption>{text(title)}</figcaption><svg viewBox="0 0 400 194" role="img" '
        f'aria-label="{text(title)}, by epoch">{"".join(marks)}</svg></figure>'
    )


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
