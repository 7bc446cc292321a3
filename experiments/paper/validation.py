"""Figure 4 and Table 5: how well the label-free score foretells a trial's test accuracy."""

from pathlib import Path

import numpy as np
from ml_collections import ConfigDict
from scipy import stats

from experiments.common import markdown_table
from experiments.paper.bench import Bench, Job, Row, rounded
from experiments.paper.comparisons import USUAL_SETTING
from experiments.paper.plots import panels
from ula_jax import pipeline
from ula_jax.config.parsing import changed, config_of, settings_from
from ula_jax.search.folder import SweepFolder
from ula_jax.search.sweep import sweep

_SCORES = {"own_score": "each trial's own proxy", "score": "the reference proxy"}


def tested_search(bench: Bench, pretraining: str) -> Job:
    """A search on the first seed. Its trials are tested only once it has ranked them."""
    trials = bench.trials or 64

    def search(config: ConfigDict, folder: Path) -> Row:
        ranked = sweep(config, folder, trials, tries_config=False)["trials"]
        scored = [t for t in ranked if t["score"] is not None]
        files = SweepFolder(folder)
        for trial in scored:
            own = config_of(changed(settings_from(config), trial["fields"]))
            test = pipeline.run(own, files.trial(trial["trial"]), shared=files.pretraining)["test"]
            trial["test"] = rounded(test["group_balanced_accuracy"])
        return {"trials": scored}

    fields = {"seed": bench.seeds[0], **USUAL_SETTING.get(bench.data, {})}
    fields |= {"method": "ula", "pretrain.method": pretraining}
    return Job(f"tested search of {trials}", bench.config, fields, search)


def table5(bench: Bench) -> str:
    return _table(_searches(bench))


def figure4(bench: Bench) -> str:
    searches = _searches(bench)
    with panels(bench.path("figure4", ".png"), len(_SCORES)) as row:
        for axes, (score, judge) in zip(row, _SCORES.items(), strict=True):
            for name, trials in searches.items():
                axes.scatter(*100 * _pairs(trials, score), label=name, s=14, alpha=0.8)
            axes.set(xlabel=f"validation score under {judge}, %", xlim=(0, 100), ylim=(0, 100))
        row[0].set_ylabel("group-balanced test accuracy, %")
        row[0].legend(title="pretraining")
    return _table(searches)


def _searches(bench: Bench) -> dict[str, list[Row]]:
    objectives = {"self-supervised": "moco", "supervised": "supervised"}
    rows = bench.measure("table5", [tested_search(bench, name) for name in objectives.values()])
    return {title: row["trials"] for title, row in zip(objectives, rows, strict=True)}


def _table(searches: dict[str, list[Row]]) -> str:
    header = ["pretraining", "scored by", "trials", "Pearson", "Spearman", "chosen, %", "best, %"]
    rows = []
    for name, trials in searches.items():
        for score, judge in _SCORES.items():
            scores, tests = _pairs(trials, score)
            ranks = stats.rankdata([scores, tests], axis=1)
            correlations = correlation(scores, tests), correlation(*ranks)
            accuracies = (f"{100 * each:.1f}" for each in (tests[scores.argmax()], tests.max()))
            rows.append([name, judge, str(len(trials)), *correlations, *accuracies])
    return markdown_table(header, rows)


def correlation(one: np.ndarray, other: np.ndarray) -> str:
    """With Fisher's 95% interval."""
    if len(one) < 4 or not (one.std() and other.std()):
        return "too few trials"
    found = stats.pearsonr(one, other)
    low, high = found.confidence_interval()
    return f"{found.statistic:.2f} ({low:.2f} to {high:.2f})"


def _pairs(trials: list[Row], score: str) -> np.ndarray:
    return np.array([(trial[score], trial["test"]) for trial in trials]).T
