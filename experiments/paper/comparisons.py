"""Tables 1 to 3: methods side by side, each after the same search."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from experiments.common import markdown_table, percent_and_spread
from experiments.paper.bench import TUNING_SEED, Bench, Row
from experiments.paper.published import COMPARISONS
from ula_jax.methods import METHODS
from ula_jax.selection import RULES, phases_with_bias_labels

_ALL = (
    "ula", "erm", "lc", "lff", "dfa", "jtt", "group_dro", "lc_unmixed", "sla", "masktune",
    "early_stopped",
)  # fmt: skip
RATIOS = {f"{100 * r:g}%": {"data.conflict_ratio": r} for r in (0.005, 0.01, 0.02, 0.05)}
# Where a set's ablations and its search take place.
USUAL_SETTING: dict[str, dict[str, Any]] = {
    "cmnist": {"data.conflict_ratio": 0.01},
    "ccifar10": {"data.conflict_ratio": 0.01},
    "smpi3d": {"data.colors_per_class": 3},
    "smnist": {"data.colors_per_class": 3},
}


class Column(NamedTuple):
    title: str
    fields: Mapping[str, Any]
    figure: str = "balanced"


def table1(bench: Bench) -> str:
    # On a frozen backbone, uLA+ has a search of its own in place of the trials.
    plus = () if bench.load(bench.config, {}).finetune.freeze_backbone else ("ula_plus",)
    return _comparison(bench, "table1", plus + _ALL, [Column(*each) for each in RATIOS.items()])


def table2(bench: Bench) -> str:
    methods = ("ula", "erm", "lc", "lff", "jtt", "group_dro", "masktune", "early_stopped")
    columns = [Column("i.i.d.", {}, "iid"), Column("worst group", {}, "worst")]
    return _comparison(bench, "table2", methods, columns)


def table3(bench: Bench) -> str:
    columns = [Column(f"{n} colours", {"data.colors_per_class": n}) for n in (2, 3, 4, 5)]
    return _comparison(bench, "table3", ("ula", "erm", "lc_unmixed", "jtt", "group_dro"), columns)


def method_fields(name: str) -> dict[str, Any]:
    """Selects without bias labels, and logs what other rules would have chosen."""
    return {
        "method": name.removesuffix("_unmixed"),
        **({"lc.mixup": False} if name == "lc_unmixed" else {}),
        "selection.rule": _label_free_rule(name),
        "selection.also": "true_groups, accuracy",
    }


def searches(bench: Bench, methods: Sequence[str]) -> dict[str, list[Row]]:
    """Each method's trials, from the best."""
    # The systematic split has no validation example from an unseen group to go by.
    bench = dataclasses.replace(bench, data="cmnist") if bench.data == "smnist" else bench
    paper_trials = 128 if bench.data == "waterbirds" else 64
    trials = bench.trials or (8 if bench.scale == "small" else paper_trials)
    setting = {"seed": TUNING_SEED, **USUAL_SETTING.get(bench.data, {})}
    # The probe takes fine-tuning's decay. With uLA's, the methods get the same reference proxy.
    setting["finetune.weight_decay"] = bench.load(bench.config, {}).finetune.weight_decay
    jobs = [bench.search_job(method_fields(name) | setting, trials) for name in methods]
    rows = bench.measure("search", jobs)
    return {name: row["trials"] for name, row in zip(methods, rows, strict=True)}


def _comparison(bench: Bench, name: str, methods: Sequence[str], columns: list[Column]) -> str:
    bench.check_overrides([column.fields for column in columns])  # Before hours of searching.
    trials = searches(bench, methods)
    keys = [(m, c, s) for s in bench.seeds for c in range(len(columns)) for m in methods]
    jobs = [
        bench.run_job(method_fields(m) | trials[m][0]["fields"] | {**columns[c].fields, "seed": s})
        for m, c, s in keys
    ]
    runs = dict(zip(keys, bench.measure(name, jobs), strict=True))

    def row(method: str, rule: str) -> list[str]:
        published = COMPARISONS.get(bench.data, {}).get((method, rule), [None] * len(columns))
        cells = [
            cell([runs[method, index, seed] for seed in bench.seeds], rule, column.figure, theirs)
            for index, (column, theirs) in enumerate(zip(columns, published, strict=True))
        ]
        return [title(method), RULES[rule].title, bias_labels(method, rule), *cells]

    label_free = [row(method, _label_free_rule(method)) for method in methods]
    by_groups = [row(method, "true_groups") for method in methods]
    header = ["method", "epoch selected by", "bias labels", *(column.title for column in columns)]
    table = markdown_table(header, [*label_free, row("erm", "accuracy"), *by_groups])
    return f"{table}\n\n{_winners(trials)}"


def _winners(trials: Mapping[str, list[Row]]) -> str:
    rows = [
        [title(method), ", ".join(f"`{name}` {value:g}" for name, value in best["fields"].items())]
        for method, (best, *_) in trials.items()
    ]
    return markdown_table(["method", "what its search chose"], rows)


def cell(runs: Sequence[Row], rule: str, figure: str, published: float | None = None) -> str:
    """The mean and the spread, and in brackets the paper's figure."""
    finished = [run["rules"][rule][figure] for run in runs if run["rules"]]
    parts = [percent_and_spread(finished)] if finished and None not in finished else []
    parts += [f"{len(runs) - len(finished)} diverged"] if len(finished) < len(runs) else []
    return ", ".join(parts) + ("" if published is None else f" ({published:.1f})")


def title(method: str) -> str:
    return "LC without MixUp" if method == "lc_unmixed" else METHODS[method].title


def bias_labels(method: str, rule: str) -> str:
    in_training = METHODS[method_fields(method)["method"]].uses_bias_labels
    return ", ".join(phases_with_bias_labels(in_training, rule)) or "none"


def _label_free_rule(method: str) -> str:
    return {"early_stopped": "early_cells", "ula_plus": "clusters"}.get(method, "cells")
