"""The paper's central claim: pretraining on the biased images gives the proxy and the start."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from experiments.common import markdown_table, percent_and_spread
from experiments.paper.bench import Bench, Job, Row, rounded
from experiments.paper.comparisons import bias_labels, cell
from ula_jax import pipeline
from ula_jax.config import settings_from
from ula_jax.methods.ula import fitted_probe
from ula_jax.runs.folder import RunFolder
from ula_jax.runs.reuse import Shared
from ula_jax.runs.start import claim, prepare

Fields = Mapping[str, Any]
_NAME = "scratch"
_METHODS: dict[str, Fields] = {
    "uLA": {"method": "ula"},
    "uLA+": {"method": "ula_plus"},
    "sLA": {"method": "sla"},
    "ERM": {"method": "erm"},
    "LfF": {"method": "lff"},
    "uLA without its adjustment": {"method": "ula", "finetune.eta": 0.0},
    "uLA, asking the proxy about each view": {"method": "ula", "probe.each_view": True},
    "uLA, with the proxy's batch norm refitted": {"method": "ula", "probe.adapt_statistics": True},
}
_PARTS_OF_PRETRAINING = (12, 4, 2, 1)


def scratch(bench: Bench) -> str:
    return f"{_methods(bench)}\n\n{_by_epochs(bench)}"


def _cells(bench: Bench, fields: Fields, *figures: str) -> list[str]:
    runs = bench.measure(_NAME, [bench.run_job({**fields, "seed": seed}) for seed in bench.seeds])
    return [cell(runs, bench.rule(fields), figure) for figure in figures]


def _methods(bench: Bench) -> str:
    rows = [
        [name, bias_labels(f["method"], bench.rule(f)), *_cells(bench, f, "balanced", "iid")]
        for name, f in _METHODS.items()
    ]
    return markdown_table(["method", "bias labels", "group-balanced", "i.i.d."], rows)


def _by_epochs(bench: Bench) -> str:
    pretrain = settings_from(bench.load(bench.config, {})).pretrain

    def errors(config: ConfigDict, folder: Path) -> Row:
        return _proxys_errors(config, folder, Shared(bench.shared))

    def row(epoch: int) -> list[str]:
        start = {} if epoch == pretrain.epochs else {"pretrain.checkpoint": epoch}
        jobs = [Job("proxy", bench.config, start | {"seed": s}, errors) for s in bench.seeds]
        proxies = bench.measure(_NAME, jobs)
        return [
            str(epoch),
            *(_cells(bench, {"method": m, **start}, "balanced")[0] for m in ("ula", "sla")),
            *(percent_and_spread([each[n] for each in proxies]) for n in ("wrong", "conflicting")),
        ]

    epochs = [e for e in pretrain.kept_epochs if pretrain.epochs / e in _PARTS_OF_PRETRAINING]
    header = ["epochs of MoCo", "uLA", "sLA", "the proxy's errors", "of those, truly conflicting"]
    return markdown_table(header, map(row, epochs))


def _proxys_errors(config: ConfigDict, folder: Path, shared: Shared) -> Row:
    """On the training images. uLA takes each error for an image that goes against the bias."""
    with claim(prepare(settings_from(config), {}, None), RunFolder(folder), shared) as run:
        guesses = np.argmax(fitted_probe(pipeline.pretrain(run, True)[1]).train, axis=1)
        labels, bias = run.dataset.training.train.labels, run.dataset.bias_labels.train
    wrong = np.asarray(guesses) != labels
    return {"wrong": rounded(wrong.mean()), "conflicting": rounded((bias != labels)[wrong].mean())}
