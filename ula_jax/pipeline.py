"""A whole run: pretrain, fit the method, select an epoch, and only then test."""

import dataclasses
import logging
import os
import time
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from ula_jax import __version__
from ula_jax.config import Settings, settings_from
from ula_jax.data.sources import load_dataset
from ula_jax.data.types import Dataset
from ula_jax.evaluation import evaluate
from ula_jax.methods import METHODS
from ula_jax.methods.method import Inputs
from ula_jax.models import MLP, Classifier
from ula_jax.pretrain.moco import moco_stage
from ula_jax.report.page import render_page
from ula_jax.training.loop import Trainer
from ula_jax.training.mesh import describe_devices
from ula_jax.training.resident import ResidentData, to_device
from ula_jax.training.run_folder import RunFolder

_log = logging.getLogger(__name__)


def run(
    config: ConfigDict,
    workdir: str | os.PathLike[str],
    *,
    pretraining_from: str | os.PathLike[str] | None = None,
) -> dict[str, Any]:
    """Runs or continues `config` in `workdir`, and returns the content of results.json.

    Args:
        config: see `ula_jax.config.load_config`.
        workdir: the run's folder. If the run there has finished, nothing is trained.
        pretraining_from: a finished run whose pretraining to copy, which saves time and
            changes no result. Its seed, data, model and pretraining settings have to match.

    Raises:
        UserError: for a mistake in the config, the data or the folder, or a diverging loss.
    """
    began = time.perf_counter()
    settings, folder = settings_from(config), RunFolder(Path(workdir))
    folder.check_usable(settings)
    if finished := folder.results():
        _log.info("The run in %s has finished already.", folder.path)
        return finished

    dataset = load_dataset(settings.data, settings.seed)
    with folder.claim(settings, dataset.training.fingerprint()):
        _announce(settings, dataset, folder)
        if pretraining_from is not None:
            folder.copy_pretraining(RunFolder(Path(pretraining_from)))
        trainer, data = Trainer(folder), to_device(dataset.training)
        results = {
            "dataset": settings.data.name,
            "method": settings.method,
            "seed": settings.seed,
            "conflict_ratio": settings.data.conflict_ratio,
            **_train_and_test(settings, dataset, data, trainer, "finetune"),
        }
        if settings.baseline.enabled and settings.method != "erm":
            baseline = _baseline_settings(settings)
            results["baseline"] = _train_and_test(baseline, dataset, data, trainer, "baseline")
        results["seconds"] = _seconds(trainer, time.perf_counter() - began)
        results |= {"devices": describe_devices(), "version": __version__}

        folder.write_metrics(trainer.records())
        folder.write_text("report.html", render_page(results, trainer.histories))
        return folder.write_results(results)  # Last, since it marks the run as finished.


def _train_and_test(
    settings: Settings, dataset: Dataset, data: ResidentData, trainer: Trainer, stage_name: str
) -> dict[str, Any]:
    method = METHODS[settings.method]
    backbone = MLP(settings.model.width, settings.model.depth)

    pretrained = None
    if method.pretrains:
        pretraining = trainer.run(moco_stage(backbone, data, settings.pretrain, settings.seed))
        pretrained = pretraining.params["backbone"]

    inputs = Inputs(
        settings=settings,
        data=data,
        backbone=backbone,
        pretrained=pretrained,
        bias_labels=dataset.bias_labels if method.uses_bias_labels else None,
        train=lambda stage: trainer.run(stage).params,
    )
    stage = dataclasses.replace(method.final_stage(inputs), name=stage_name)
    selected = trainer.run(stage)

    assert stage.select_by is not None
    network = Classifier(backbone, data.num_classes)
    return {
        "selection": {
            "criterion": stage.select_by.removeprefix("validation_"),
            "epoch": selected.record["epoch"],
            "score": selected.record[stage.select_by],
            "uses_bias_labels": method.uses_bias_labels,
        },
        "test": evaluate(network, selected.params, dataset.test, stage.batch_size),
    }


def _baseline_settings(settings: Settings) -> Settings:
    """ERM with the same network and budget, but a rate and a decay that suit it."""
    finetune = dataclasses.replace(
        settings.finetune,
        learning_rate=settings.baseline.learning_rate,
        weight_decay=settings.baseline.weight_decay,
    )
    return dataclasses.replace(settings, method="erm", finetune=finetune)


def _announce(settings: Settings, dataset: Dataset, folder: RunFolder) -> None:
    _log.info(
        "%s on %s, seed %d: %s training and %s validation images, %g%% conflicting",
        METHODS[settings.method].title,
        settings.data.name,
        settings.seed,
        f"{len(dataset.training.train):,}",
        f"{len(dataset.training.validation):,}",
        100 * settings.data.conflict_ratio,
    )
    _log.info("Running on %s, in %s", describe_devices(), folder.path)


def _seconds(trainer: Trainer, elapsed: float) -> dict[str, float]:
    seconds = dict.fromkeys(("pretrain", "probe", "finetune"), 0.0)
    for stage, history in trainer.histories.items():
        seconds[stage] = sum(record["seconds"] for record in history)
    return seconds | {"total": elapsed + trainer.seconds_resumed}
