"""The benchmarks at any scale, with each method under its own selection rule."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from experiments.common import markdown_table
from experiments.paper.bench import TUNING_SEED, Bench
from experiments.paper.comparisons import RATIOS, bias_labels, cell, title
from ula_jax.config import settings_from
from ula_jax.runs.preflight import has_effect

Fields = Mapping[str, Any]
_METHODS = ("ula_plus", "ula", "xrm", "jtt", "erm", "sla", "group_dro", "dfr")
_TRIALS = {"small": 16, "head": 16, "dinov2": 16, "paper": 64}  # The other scales have no search.
_WATERBIRDS_TRIALS = 128  # The paper searches twice as long there.
_AS_SHIPPED: Fields = {}
_DRAWN = {"data.validation_from": "train"}
_WARPS = {
    "finetune.augment.rotation": 12,
    "finetune.augment.zoom": 0.12,
    "finetune.augment.shift": 0.07,
}


class Column(NamedTuple):
    """`searched_at` has the fields under which its settings are searched for."""

    title: str
    figure: str
    fields: Fields = _AS_SHIPPED
    searched_at: Fields = _AS_SHIPPED


_COLUMNS = {
    "waterbirds": [
        Column("worst group", "worst"),
        Column("i.i.d.", "iid"),
        Column("worst group, validation drawn from training", "worst", _DRAWN, _DRAWN),
    ],
    "celeba": [Column("worst group", "worst"), Column("i.i.d.", "iid")],
    "cmnist": [Column(share, "balanced", fields, RATIOS["1%"]) for share, fields in RATIOS.items()],
    "ccifar10": [
        *(Column(share, "balanced", RATIOS[share], RATIOS["5%"]) for share in ("1%", "5%")),
        Column("no bias", "balanced", {"data.conflict_ratio": 0.9}, RATIOS["5%"]),
    ],
}
SETS = tuple(_COLUMNS)
_OTHER_PAIRS = ("Heavy_Makeup", "Male"), ("Smiling", "High_Cheekbones"), ("Young", "Male")


def benchmark(bench: Bench) -> str:
    return _table(
        bench,
        "benchmark",
        dict.fromkeys(bench.methods or _METHODS, _AS_SHIPPED),
        _COLUMNS[bench.data],
    )


def ceiling(bench: Bench) -> str:
    """What the proxy costs uLA+: the same run, with the true bias of each training image."""
    proxies = {"the finder's": {}, "the true bias": {"plus.use_tags": True}}
    rule = bench.rule({"method": "ula_plus"})

    def row(proxy: str) -> list[str]:
        fields = {"method": "ula_plus", **RATIOS["5%"], **proxies[proxy]}
        jobs = [bench.run_job({**fields, "seed": seed}) for seed in bench.seeds]
        return [proxy, cell(bench.measure("benchmark", jobs), rule, "balanced")]

    return markdown_table(["the proxy of uLA+", "5%"], map(row, proxies))


def attributes(bench: Bench) -> str:
    """Other labels and biases of CelebA, with the settings that were searched for blond hair."""
    columns = [
        Column(
            f"{label}, {bias}",
            "worst",
            {"data.label_attribute": label, "data.bias_attribute": bias},
        )
        for label, bias in _OTHER_PAIRS
    ]
    methods = bench.methods or ("ula_plus", "ula", "erm", "sla")
    return _table(bench, "attributes", dict.fromkeys(methods, _AS_SHIPPED), columns)


def warped(bench: Bench) -> str:
    """The rivals of uLA+ on coloured MNIST, with their shipped settings and its warps."""
    methods = bench.methods or ("ula", "xrm", "lc", "lff", "jtt", "erm", "group_dro", "dfr")
    columns = [
        Column(f"{share}, warped", "balanced", RATIOS[share] | _WARPS) for share in ("0.5%", "5%")
    ]
    columns.insert(0, Column("0.5%, as it is", "balanced", RATIOS["0.5%"]))
    rows = {method: {"probe.augment": False} for method in methods}
    return _table(dataclasses.replace(bench, trials=0), "warped", rows, columns)


def _table(
    bench: Bench, name: str, methods: Mapping[str, Fields], columns: Sequence[Column]
) -> str:
    columns = [c for at, c in enumerate(columns, start=1) if at in (bench.columns or [at])]
    bench.check_overrides([column.fields for column in columns])
    winners = _winners(bench, methods, columns)
    keys = [(m, at, seed) for seed in bench.seeds for at in range(len(columns)) for m in methods]
    jobs = [
        bench.run_job(
            {"method": m, **methods[m], **winners[m, at], **columns[at].fields, "seed": seed}
        )
        for m, at, seed in keys
    ]
    runs = dict(zip(keys, bench.measure(name, jobs), strict=True))

    def row(method: str) -> list[str]:
        rule = bench.rule({"method": method})
        cells = [
            cell([runs[method, at, seed] for seed in bench.seeds], rule, column.figure)
            for at, column in enumerate(columns)
        ]
        return [title(method), bias_labels(method, rule), *cells]

    return markdown_table(["method", "bias labels", *(c.title for c in columns)], map(row, methods))


def _winners(
    bench: Bench, methods: Mapping[str, Fields], columns: Sequence[Column]
) -> dict[tuple[str, int], Fields]:
    """What each method's search chose, by its own rule. Some methods have nothing to search."""
    usual = (
        _WATERBIRDS_TRIALS if bench.config == "waterbirds:paper" else _TRIALS.get(bench.scale, 0)
    )
    trials = usual if bench.trials is None else bench.trials
    winners: dict[tuple[str, int], Fields] = {
        (m, at): {} for m in methods for at in range(len(columns))
    }

    def has_a_rate(method: str) -> bool:
        settings = settings_from(bench.load(bench.config, {"method": method}))
        is_fitted = method == "dfr" and settings.finetune.freeze_backbone
        return has_effect(settings, "finetune.learning_rate") and not is_fitted

    keys = [(method, at) for method, at in winners if trials and has_a_rate(method)]
    jobs = [
        bench.search_job({"method": method, **columns[at].searched_at, "seed": TUNING_SEED}, trials)
        for method, at in keys
    ]
    found = zip(keys, bench.measure("search", jobs), strict=True)
    return winners | {key: row["trials"][0]["fields"] for key, row in found}
