"""Figure 5 and Table 6: what a linear probe reads from the pretrained features."""

import dataclasses
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from experiments.common import markdown_table, percent_and_spread
from experiments.paper.bench import Bench, Job, Row, rounded
from experiments.paper.comparisons import USUAL_SETTING
from experiments.paper.plots import panels
from experiments.paper.published import PROBES
from ula_jax import pipeline
from ula_jax.config import settings_from
from ula_jax.data.types import Examples
from ula_jax.groups import group_accuracy, soft_confusion
from ula_jax.methods.method import Inputs
from ula_jax.methods.ula import fitted_probe
from ula_jax.runs.folder import RunFolder
from ula_jax.runs.inputs import inputs_for
from ula_jax.runs.reuse import Shared
from ula_jax.runs.start import Run, claim, prepare
from ula_jax.training.resident import ResidentData, to_device

_COLUMNS = ("class, validation", "class, test", "bias, validation", "bias, test")


def table6(bench: Bench) -> str:
    rows, published = _probes(bench), PROBES.get(bench.data)
    ours = [percent_and_spread([row["accuracies"][name] for row in rows]) for name in _COLUMNS]
    theirs = [["published", *(f"{figure:.1f}" for figure in published)]] if published else []
    return markdown_table(["accuracy of a probe, %", *_COLUMNS], [["ours", *ours], *theirs])


def figure5(bench: Bench) -> str:
    rows = _probes(bench)
    maps = {
        name: np.mean([row[name] for row in rows], axis=0) for name in ("soft", "true", "named")
    }
    titles = {
        "soft": "the proxy's p(class, ẑ), %",
        "true": "the true p(class, bias), %",
        "named": "test images where ẑ is the bias, %",
    }
    with panels(bench.path("figure5", ".png"), len(titles), width=3.9) as row:
        for axes, (name, title) in zip(row, titles.items(), strict=True):
            if name == "named":
                image = axes.imshow(100 * maps[name], vmin=0, vmax=100)
            else:
                image = axes.imshow(
                    np.maximum(100 * maps[name], 1e-3), norm="log", vmin=1e-3, vmax=30
                )
            axes.set(title=title, xlabel="ẑ" if name == "soft" else "bias", ylabel="class")
            axes.figure.colorbar(image, shrink=0.8)
    aligned = np.identity(len(maps["named"])) > 0
    shares = [
        percent_and_spread([np.array(row["named"])[part].mean() for row in rows])
        for part in (aligned, ~aligned)
    ]
    header = ["", "aligned groups", "conflicting groups"]
    return markdown_table(header, [["test images where ẑ is the bias, %", *shares]])


def _probes(bench: Bench) -> list[Row]:
    def probe(config: ConfigDict, folder: Path) -> Row:
        return _measure(config, folder, Shared(bench.shared))

    setting = {"method": "ula", **USUAL_SETTING.get(bench.data, {})}
    jobs = [Job("probes", bench.config, setting | {"seed": s}, probe) for s in bench.seeds]
    return bench.measure("table6", jobs)


def _measure(config: ConfigDict, folder: Path, shared: Shared) -> Row:
    """Each probe keeps its last epoch, so the split that it is scored on selects nothing."""
    settings = settings_from(config)
    with claim(prepare(settings, {}, None), RunFolder(folder), shared) as run:
        dataset, inputs = run.dataset, pipeline.pretrain(run, True)[1]
        data, bias, test = dataset.training, dataset.bias_labels, dataset.test

        def logits(
            name: str, targets: np.ndarray, count: int, scored: Examples
        ) -> list[np.ndarray]:
            train = Examples(data.train.images, targets)
            relabelled = dataclasses.replace(
                data, train=train, validation=scored, num_classes=count
            )
            return _probe_logits(run, inputs, name, to_device(relabelled, settings.data.feed))

        classes = "class", data.train.labels, data.num_classes
        biases = "bias", bias.train, bias.num_bias
        on_train, class_on_test = logits(*classes, test.examples)
        class_on_validation = logits(*classes, data.validation)[1]
        bias_on_test = logits(*biases, Examples(test.examples.images, test.bias))[1]
        bias_on_validation = logits(*biases, Examples(data.validation.images, bias.validation))[1]

    def by_group(scores: np.ndarray, targets: np.ndarray) -> tuple[float, np.ndarray]:
        """Over the test groups. `group_accuracy` counts a hit where it is given the class."""
        labels = test.examples.labels
        hits = np.where(scores.argmax(axis=1) == targets, labels, -1)
        found = group_accuracy(hits, labels, test.bias, data.num_classes, bias.num_bias)
        return float(found.balanced), np.asarray(found.per_group)

    accuracies = (
        np.mean(class_on_validation.argmax(axis=1) == data.validation.labels),
        by_group(class_on_test, test.examples.labels)[0],
        np.mean(bias_on_validation.argmax(axis=1) == bias.validation),
        by_group(bias_on_test, test.bias)[0],
    )
    labels, tau = data.train.labels, settings.finetune.tau
    maps = {
        "soft": soft_confusion(on_train, labels, data.num_classes, tau),
        "true": bias.training_groups(labels, data.num_classes) / len(labels),
        "named": by_group(class_on_test, test.bias)[1],
    }
    return {
        "accuracies": dict(zip(_COLUMNS, map(rounded, accuracies), strict=True)),
        **{name: np.float64(values).round(6).tolist() for name, values in maps.items()},
    }


def _probe_logits(run: Run, inputs: Inputs, name: str, data: ResidentData) -> list[np.ndarray]:
    """uLA's probe, on other labels. One with this name is trained only once."""
    own = dataclasses.replace(
        inputs_for(dataclasses.replace(run, data=data, shared=None), inputs.pretrained, None),
        run=lambda stage: inputs.run(dataclasses.replace(stage, name=f"{name}_probe")),
    )
    probe = fitted_probe(own)
    return [np.asarray(probe.train), np.asarray(probe.validation)]
