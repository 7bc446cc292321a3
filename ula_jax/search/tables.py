"""What a sweep and a repeat print when they end."""

from collections.abc import Mapping
from typing import Any

from ula_jax.report.summary import aligned
from ula_jax.selection import RULES

_SHOWN = 10
_FIGURES = {
    "held_out_accuracy": "held out",
    "accuracy": "accuracy",
    "group_balanced_accuracy": "group-balanced",
    "worst_group_accuracy": "worst group",
}


def render_ranking(record: Mapping[str, Any]) -> str:
    """`record` is the content of sweep.json."""
    scored = [trial for trial in record["trials"] if trial["score"] is not None]
    names = list(scored[0]["fields"])
    rows = [
        [str(t["trial"]), f"{t['score']:.1%}", *map(str, [t["epoch"], *t["fields"].values()])]
        for t in scored[:_SHOWN]
    ]
    header = ("trial", "score", "epoch", *(name.removeprefix("finetune.") for name in names))
    diverged = len(record["trials"]) - len(scored)
    caption = (
        f"The best {len(rows)} of {len(record['trials'])} trials, by {RULES[record['rule']].title} "
        f"on validation data{f' ({diverged} diverged)' if diverged else ''}"
    )
    return "\n".join([caption, *aligned([header, *rows], ">" * len(header))])


def render_repeats(record: Mapping[str, Any]) -> str:
    """`record` is the content of seeds.json."""
    models = record["models"]
    tested = [name for name in _FIGURES if name != "held_out_accuracy" and models[0][name]]
    shown = tested or ["held_out_accuracy"]
    header = ("method", *(_FIGURES[name] for name in shown), "selected by", "bias labels")
    rows = [
        (
            m["method"],
            *(_percent(m.get(name)) for name in shown),
            m["selected_by"],
            m["bias_labels"],
        )
        for m in models
    ]
    caption = (
        f"{'Test accuracy' if tested else 'Accuracy'} on {record['dataset']}, in %: mean and "
        f"standard deviation over seeds {', '.join(map(str, record['seeds']))}"
    )
    return "\n".join([caption, *aligned([header, *rows], "<" + ">" * len(shown) + "<<")])


def _percent(figure: Mapping[str, Any] | None) -> str:
    if figure is None:
        return ""
    deviation = figure["standard_deviation"]
    return f"{100 * figure['mean']:.1f}" + (
        "" if deviation is None else f" ± {100 * deviation:.1f}"
    )
