"""What selection costs uLA+: the best epoch of a search's trials, less the chosen one."""

from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from experiments.common import markdown_table, percent_and_spread
from experiments.paper.bench import Bench, Job, Row, rounded
from experiments.paper.comparisons import USUAL_SETTING, bias_labels
from ula_jax import pipeline
from ula_jax.config.parsing import changed, settings_from
from ula_jax.evaluation import evaluate
from ula_jax.models import Classifier
from ula_jax.runs.folder import RunFolder
from ula_jax.runs.reuse import Shared
from ula_jax.runs.start import claim, prepare
from ula_jax.search.folder import SweepFolder
from ula_jax.search.sweep import sweep
from ula_jax.selection import RULES, judge
from ula_jax.training.stage import Stage

_RULES = ("clusters", "cells", "accuracy", "true_groups")


def regret(bench: Bench) -> str:
    trials = bench.trials or 64

    def search(config: ConfigDict, folder: Path) -> Row:
        ranked = sweep(config, folder, trials, shared=bench.shared, tries_config=False)["trials"]
        scored = sorted((t for t in ranked if t["score"] is not None), key=lambda t: t["trial"])
        return {"trials": _every_epoch(config, SweepFolder(folder), Shared(bench.shared), scored)}

    fields = {**USUAL_SETTING[bench.data], "finetune.keep_every": 1}
    kind = f"every epoch of {trials}"
    jobs = [Job(kind, "cmnist:plus", fields | {"seed": seed}, search) for seed in bench.seeds]
    searches = [row["trials"] for row in bench.measure("regret", jobs)]
    rows = []
    for rule in _RULES:
        chosen, best = np.transpose([chosen_and_best(each, rule) for each in searches])
        figures = (percent_and_spread(each.tolist()) for each in (chosen, best, best - chosen))
        rows.append([RULES[rule].title, bias_labels("ula_plus", rule), *figures])
    return markdown_table(["selected by", "bias labels", "chosen, %", "best, %", "regret"], rows)


def chosen_and_best(trials: list[Row], rule: str) -> tuple[float, float]:
    """As in a sweep, ties go to the earlier trial, and to its earlier epoch."""
    scores, tests = (np.concatenate([trial[name] for trial in trials]) for name in (rule, "test"))
    return tests[scores.argmax()], tests.max()


def _every_epoch(
    config: ConfigDict, folder: SweepFolder, shared: Shared, trials: list[Row]
) -> list[Row]:
    """Once the search is over: each epoch's test accuracy, and its score under each rule."""
    prepared = prepare(settings_from(config), {}, None)
    with claim(prepared, RunFolder(folder.path / "reference"), shared) as run:
        starts = pipeline.pretrain(run, True)
        judges = [judge(rule, *starts, run.dataset.bias_labels) for rule in _RULES]
        network = Classifier(run.backbone.network, run.data.num_classes)

    def of(trial: Row) -> Row:
        own = prepared._replace(settings=changed(prepared.settings, trial["fields"]))
        with claim(own, RunFolder(folder.trial(trial["trial"])), shared) as run:
            stage = pipeline.train(run).final
            assert isinstance(stage, Stage)
            states = [run.trainer.run(stage).state_at(epoch + 1) for epoch in range(stage.epochs)]
        guesses = [stage.predict(state, "validation") for state in states]
        tests = [
            evaluate(network, s.params, prepared.dataset.test, stage.batch_size) for s in states
        ]
        return {
            "fields": trial["fields"],
            "test": [rounded(test["group_balanced_accuracy"]) for test in tests],
            **{j.rule: [round(j.score(each), 6) for each in guesses] for j in judges},
        }

    return list(map(of, trials))
