"""report.html: one page, with no scripts and no outside files."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from itertools import groupby
from typing import Any

from ula_jax.report import summary

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem; }
h1 { font-size: 1.5rem; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: .2rem .5rem; text-align: right; }
section { display: flex; flex-wrap: wrap; gap: 2rem; }
figure { margin: 0; max-width: 28rem; }
figcaption { color: #555; font-size: .9rem; margin-top: .5rem; }
svg { width: 28rem; max-width: 100%; font-size: 12px; }
"""
_LEFT, _RIGHT, _TOP, _BOTTOM = 50, 430, 15, 265


def render_page(
    results: Mapping[str, Any], histories: Mapping[str, Sequence[Mapping[str, Any]]]
) -> str:
    """The closing table and, for each model, its test groups and its validation curve."""
    title = escape(summary.caption(results))
    table = _row(summary.HEADER, "th") + "".join(_row(row, "td") for row in summary.rows(results))
    notes = "".join(f"<p>{escape(note)}</p>" for note in summary.notes(results))
    sections = "".join(
        f"<h2>{escape(name)}</h2><section>{_groups(model['test']['groups'])}"
        f"{_curve(histories[stage], model['selection'])}</section>\n"
        for name, stage, model in summary.compared(results)
    )
    return (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width">'
        f"<title>{title}</title><style>{_STYLE}</style>\n"
        f"<h1>{title}</h1><table>{table}</table>{notes}\n{sections}</html>\n"
    )


def _row(cells: Iterable[object], tag: str) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(str(cell))}</{tag}>" for cell in cells) + "</tr>"


def _groups(groups: Sequence[Mapping[str, Any]]) -> str:
    rows = [_row(["", *dict.fromkeys(group["bias"] for group in groups)], "th")]
    for label, members in groupby(groups, key=lambda group: group["label"]):
        rows.append(f"<tr><th>{escape(str(label))}</th>{''.join(map(_group_cell, members))}</tr>")
    return (
        f"<figure><table>{''.join(rows)}</table><figcaption>Test accuracy (%) by class (rows) and "
        "true bias (columns). A model that takes the shortcut is right only in the groups "
        "that are common in training.</figcaption></figure>"
    )


def _group_cell(group: Mapping[str, Any]) -> str:
    if group["accuracy"] is None:
        return '<td title="no images">-</td>'
    shade = f"background: hsl(205 75% {100 - 35 * group['accuracy']:.0f}%)"
    return f'<td style="{shade}" title="{group["count"]} images">{100 * group["accuracy"]:.0f}</td>'


def _curve(history: Sequence[Mapping[str, Any]], selection: Mapping[str, Any]) -> str:
    scores = [record[f"validation_{selection['criterion']}"] for record in history]
    low, high = min(scores), max(scores)

    def point(epoch: int) -> tuple[float, float]:
        across = (epoch - 1) / max(len(scores) - 1, 1)
        down = (high - scores[epoch - 1]) / (high - low or 1)
        return round(_LEFT + across * (_RIGHT - _LEFT), 1), round(_TOP + down * (_BOTTOM - _TOP), 1)

    line = " ".join(f"{x},{y}" for x, y in map(point, range(1, len(scores) + 1)))
    x, y = point(selection["epoch"])
    return (
        '<figure><svg viewBox="0 0 448 295" role="img" aria-label="Validation score by epoch">'
        f'<path d="M{_LEFT} {_TOP}V{_BOTTOM}H{_RIGHT}" fill="none" stroke="#999"/>'
        f'<polyline points="{line}" fill="none" stroke="#17a" stroke-width="2"/>'
        f'<circle cx="{x}" cy="{y}" r="5" fill="#d50"/><g text-anchor="end">'
        f'<text x="{_LEFT - 8}" y="{_TOP + 4}">{high:.1%}</text>'
        f'<text x="{_LEFT - 8}" y="{_BOTTOM + 4}">{low:.1%}</text>'
        f'<text x="{_RIGHT}" y="{_BOTTOM + 20}">epoch {len(scores)}</text></g></svg>'
        f"<figcaption>The validation score after each epoch. The dot marks epoch "
        f"{selection['epoch']}, which was selected and tested.</figcaption></figure>"
    )
