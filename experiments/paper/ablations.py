"""Figures 3 and 6, and Table 4: uLA with one of its parts changed."""

import itertools
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

import ula_jax
from experiments.common import markdown_table, percent_and_spread
from experiments.paper.bench import Bench, Job, Row, rounded
from experiments.paper.comparisons import USUAL_SETTING, bias_labels, cell, title
from experiments.paper.plots import mean_and_spread, panels
from experiments.paper.published import PRETRAINING
from ula_jax.config import settings_from
from ula_jax.data.sources import load_dataset
from ula_jax.evaluation import evaluate
from ula_jax.models.forward import Weights
from ula_jax.runs.folder import RunFolder
from ula_jax.training.checkpoints import Checkpoints

_REGIMES = {
    "from scratch": {"finetune.start": "scratch", "finetune.freeze_backbone": False},
    "frozen backbone": {"finetune.start": "pretrained", "finetune.freeze_backbone": True},
    "fine-tuned": {"finetune.start": "pretrained", "finetune.freeze_backbone": False},
}
# solo-learn's settings for CIFAR-10. MoCo has the config's.
_OBJECTIVES: dict[str, dict[str, Any]] = {
    "moco": {},
    "byol": {"learning_rate": 1.0, "weight_decay": 1e-5, "trust_coefficient": 0.02},
    "barlow_twins": {"learning_rate": 0.3, "weight_decay": 1e-4, "trust_coefficient": 0.02},
}
_OBJECTIVE_TITLES = {"moco": "MoCo v2+", "byol": "BYOL", "barlow_twins": "Barlow Twins"}
# `ccifar10:small` starts from ImageNet's weights, which would hide what pretraining does.
_SMALL_FROM_SCRATCH = {
    "data.train_size": 10_000,
    "data.validation_size": 2000,
    "model.width": 16,
    "model.stem": "imagenet",
    "pretrain.epochs": 10,
    "pretrain.warmup_epochs": 1,
    "pretrain.queue_size": 1024,
    "pretrain.projector_width": 512,
    "pretrain.embedding_size": 128,
    "pretrain.augment.min_crop_area": 0.35,
    "probe.epochs": 20,
    "probe.learning_rate": 3e-3,
    "probe.augment": False,
    "finetune.epochs": 8,
    "finetune.learning_rate": 2e-3,
    "finetune.augment.min_crop_area": 0.5,
}


def figure3(bench: Bench) -> str:
    """As in the paper, true validation groups select the epoch."""
    methods, figure = ("erm", "ula", "sla"), "worst" if bench.data == "celeba" else "balanced"
    common = {"selection.rule": "true_groups", **USUAL_SETTING.get(bench.data, {})}
    keys = list(itertools.product(bench.seeds, methods, _REGIMES))
    jobs = [bench.run_job({"method": m, "seed": s, **common, **_REGIMES[r]}) for s, m, r in keys]
    rows = dict(zip(keys, bench.measure("figure3", jobs), strict=True))

    def runs(method: str, regime: str) -> list[Row]:
        return [rows[seed, method, regime] for seed in bench.seeds]

    with panels(bench.path("figure3", ".png"), 1, width=6) as (axes,):
        for index, method in enumerate(methods):
            samples = [_figures(runs(method, r), "true_groups", figure) for r in _REGIMES]
            means, spreads = mean_and_spread(samples)
            places = np.arange(len(_REGIMES)) + 0.27 * (index - 1)
            axes.bar(places, means, 0.25, yerr=spreads, label=title(method), capsize=3)
        axes.set_xticks(range(len(_REGIMES)), _REGIMES)
        axes.set(ylabel=_label(figure), ylim=(0, 100))
        axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)
    table = [
        [title(m), bias_labels(m, "true_groups")]
        + [cell(runs(m, regime), "true_groups", figure) for regime in _REGIMES]
        for m in methods
    ]
    return markdown_table(["method", "bias labels", *_REGIMES], table)


def table4(bench: Bench) -> str:
    size = _SMALL_FROM_SCRATCH if bench.scale == "small" else {"pretrain.epochs": 1000}
    common = {**USUAL_SETTING[bench.data], **size, "finetune.eta": 1.0, "finetune.tau": 1.0}
    variants: dict[str, dict[str, Any]] = {name: {"method": name} for name in ("erm", "group_dro")}
    for name, fields in _OBJECTIVES.items():
        variants[name] = {f"pretrain.{k}": v for k, v in {"method": name, **fields}.items()}
    if bench.scale == "paper":
        variants["byol"]["pretrain.projector_width"] = 4096
    keys = list(itertools.product(bench.seeds, variants))
    jobs = [Job("run", bench.data, common | variants[v] | {"seed": s}, bench.run) for s, v in keys]
    rows = dict(zip(keys, bench.measure("table4", jobs), strict=True))

    def row(name: str) -> list[str]:
        method = "ula" if name in _OBJECTIVES else name
        rule = {"erm": "accuracy", "group_dro": "true_groups", "ula": "cells"}[method]
        shown = f"uLA with {_OBJECTIVE_TITLES[name]}" if method == "ula" else title(method)
        runs = [rows[seed, name] for seed in bench.seeds]
        return [shown, bias_labels(method, rule), cell(runs, rule, "balanced", PRETRAINING[name])]

    return markdown_table(["method", "bias labels", _label("balanced")], map(row, variants))


def figure6(bench: Bench) -> str:
    usual, common = bench.load(bench.config, {}).probe.epochs, USUAL_SETTING.get(bench.data, {})
    lengths = sorted({max(1, round(usual * factor)) for factor in (0.1, 0.3, 1, 3, 10)})

    def with_curves(config: ConfigDict, folder: Path) -> Row:
        row = bench.run(config, folder)
        return row | ({"curves": _curves(config, folder)} if row["rules"] else {})

    def job(seed: int, epochs: int) -> Job:
        fields = {"method": "ula", "seed": seed, **common, "probe.epochs": epochs}
        if epochs != usual:
            return bench.run_job(fields)
        return Job("curves", bench.config, fields | {"finetune.keep_every": 1}, with_curves)

    keys = list(itertools.product(bench.seeds, lengths))
    rows = dict(zip(keys, bench.measure("figure6", [job(*key) for key in keys]), strict=True))
    samples = [_figures([rows[s, n] for s in bench.seeds], "cells", "balanced") for n in lengths]
    curves = [row["curves"] for row in rows.values() if "curves" in row]
    with panels(bench.path("figure6", ".png"), 2) as (left, right):
        left.errorbar(lengths, *mean_and_spread(samples), marker="o", capsize=3)
        left.set(xscale="log", xlabel="the probe's epochs", ylabel=_label("balanced"))
        for name in curves[0] if curves else ():
            by_epoch = list(zip(*(curve[name] for curve in curves), strict=True))
            (means, spreads), epochs = np.array(mean_and_spread(by_epoch)), range(len(by_epoch))
            right.plot(np.add(epochs, 1), means, label=name)
            right.fill_between(np.add(epochs, 1), means - spreads, means + spreads, alpha=0.2)
        right.set(xlabel="fine-tuning epoch", ylabel="accuracy, %")
        right.xaxis.get_major_locator().set_params(integer=True)
        right.legend()
    results = [percent_and_spread(sample) if sample else "diverged" for sample in samples]
    header = ["the probe's epochs", *map(str, lengths)]
    return markdown_table(header, [["uLA, no bias labels", *results]])


def _curves(config: ConfigDict, folder: Path) -> dict[str, list[float | None]]:
    """Tests every epoch of a run that has finished, and so has chosen one already."""
    settings, run, model = settings_from(config), RunFolder(folder), ula_jax.load(folder)
    test, stored = load_dataset(settings.data, settings.seed).test, run.checkpoints("finetune")
    log = [record for record in run.metrics() if record["stage"] == "finetune"]

    def tested(epoch: int) -> float | None:
        if settings.finetune.freeze_backbone:
            head = Checkpoints(stored).weights(
                epoch, Weights({"head": model.weights.params["head"]})
            )
            params, stats = head.with_part("backbone", model.weights.part("backbone"))
        else:
            params, stats = Checkpoints(stored).weights(epoch, model.weights)
        scores = evaluate(model.network, params, test, 256, stats=stats, framing=model.framing)
        return rounded(scores["group_balanced_accuracy"])

    return {
        "validation, plain": [rounded(record["validation_accuracy"]) for record in log],
        "validation, label-free cells": [rounded(record["validation_balanced"]) for record in log],
        "test, group-balanced": [tested(record["epoch"]) for record in log],
    }


def _figures(runs: list[Row], rule: str, figure: str) -> list[float]:
    return [run["rules"][rule][figure] for run in runs if run["rules"]]


def _label(figure: str) -> str:
    return f"{'worst-group' if figure == 'worst' else 'group-balanced'} test accuracy, %"
