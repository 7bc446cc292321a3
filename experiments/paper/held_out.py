"""Checks of uLA against the validation split's true groups, on seeds that no table reports."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict
from PIL import Image, ImageOps
from scipy import stats

from experiments.common import markdown_table, percent_and_spread
from experiments.natural.pools import waterbirds
from experiments.paper.bench import TUNING_SEED, Bench, Job, Row, rounded
from ula_jax import pipeline
from ula_jax.config import settings_from
from ula_jax.data.images import Digests, LazyImages
from ula_jax.data.sources import load_dataset
from ula_jax.data.types import Dataset
from ula_jax.runs.folder import RunFolder
from ula_jax.runs.start import claim, prepare
from ula_jax.search.folder import SweepFolder
from ula_jax.search.sweep import sweep

# So that a trial takes seconds.
_HEAD_ALONE = {
    "finetune.trained_blocks": 0,
    "finetune.freeze_backbone": True,
    "finetune.epochs": 8,
    "finetune.augment.min_crop_area": 1.0,
    "finetune.augment.flip_probability": 0.0,
    "selection.also": "true_groups",
}
_CROPPED = "training images cropped, not squashed"
_DEPARTURES: dict[str, dict[str, Any]] = {
    "none": {},
    "the probe trains for 1 epoch, on a cosine": {"probe.steps": 0, "probe.epochs": 1},
    "the probe trains for 10 epochs, on a cosine": {"probe.steps": 0, "probe.epochs": 10},
    "AdamW at 0.001 in place of SGD": {
        "finetune.optimizer": "adamw",
        "finetune.learning_rate": 1e-3,
        "probe.learning_rate": 1e-3,
    },
    _CROPPED: {},
}


def score(bench: Bench) -> str:
    """How well a sweep's label-free score ranks its trials, for a head alone."""
    trials = bench.trials or 16

    def search(config: ConfigDict, folder: Path) -> Row:
        tried = sweep(config, folder, trials, tries_config=False)["trials"]
        ranked = [t for t in tried if t["score"] is not None]
        runs = (RunFolder(SweepFolder(folder).trial(each["trial"])) for each in ranked)
        pairs = zip(ranked, runs, strict=True)
        return {"trials": [t | {"true": _by_true_groups(run, t["epoch"])} for t, run in pairs]}

    fields = [_HEAD_ALONE | {"seed": TUNING_SEED + seed} for seed in bench.seeds]
    jobs = [Job(f"search of {trials}", bench.config, each, search) for each in fields]
    found = [
        np.array([(t["score"], t["true"]) for t in each["trials"]]).T
        for each in bench.measure("score", jobs)
    ]
    ranks = np.mean([stats.spearmanr(*pairs).statistic for pairs in found])
    figures = np.array([(scores[0], true[0], true.max()) for scores, true in found]).T.tolist()
    header = ["trials", "Spearman", "the winner's score", "its worst group", "the best trial's"]
    return markdown_table(
        header, [[str(trials), f"{ranks:.2f}", *map(percent_and_spread, figures)]]
    )


def departures(bench: Bench) -> str:
    """One change at a time to `waterbirds:small`, with a head alone."""

    def row(name: str) -> list[str]:
        def trial(config: ConfigDict, folder: Path) -> Row:
            settings = settings_from(config)
            dataset = load_dataset(settings.data, settings.seed)
            prepared = prepare(settings, {}, _cropped(dataset) if name == _CROPPED else dataset)
            with claim(prepared, files := RunFolder(folder)) as run:
                chosen = pipeline.train(run).selected[0]
            return {"score": rounded(chosen.score), "true": _by_true_groups(files, chosen.epoch)}

        fields = [_HEAD_ALONE | _DEPARTURES[name] | {"seed": TUNING_SEED + s} for s in bench.seeds]
        runs = bench.measure("departures", [Job(name, bench.config, f, trial) for f in fields])
        return [name, *(percent_and_spread([run[n] for run in runs]) for n in ("score", "true"))]

    names = [n for at, n in enumerate(_DEPARTURES, start=1) if at in (bench.columns or [at])]
    return markdown_table(["change", "label-free score", "worst group"], map(row, names))


def _by_true_groups(run: RunFolder, epoch: int) -> float | None:
    (record,) = (r for r in run.metrics() if (r["stage"], r["epoch"]) == ("finetune", epoch))
    return rounded(record["validation_true_groups_worst"])


def _cropped(dataset: Dataset) -> Dataset:
    """The authors crop training views from the original, and squash only the other splits."""
    (files, columns), train = waterbirds(), dataset.training.train
    files = [files[row] for row in np.flatnonzero(columns["split"] == 0)]
    assert isinstance(train.images, LazyImages)

    def read(row: int) -> np.ndarray:
        with Image.open(files[row]) as image:
            size = train.images.shape[1:3]
            return np.asarray(ImageOps.fit(image.convert("RGB"), size, Image.Resampling.BILINEAR))

    digests = Digests(lambda row: b"cropped" + files[row].read_bytes(), len(files))
    images = dataclasses.replace(train.images, read=read, digests=digests)
    training = dataclasses.replace(
        dataset.training, train=dataclasses.replace(train, images=images)
    )
    return dataclasses.replace(dataset, training=training)
