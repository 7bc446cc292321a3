"""A whole run: pretrain, fit the method, select an epoch, and only then test."""

import dataclasses
import logging
import os
import time
from functools import partial
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from ula_jax import __version__
from ula_jax.config import Settings, settings_from
from ula_jax.data.sources import conflict_ratio, describe_shortcut, load_dataset
from ula_jax.data.types import Dataset
from ula_jax.errors import UserError
from ula_jax.evaluation import evaluate
from ula_jax.methods import METHODS
from ula_jax.methods.method import Inputs
from ula_jax.models import Classifier
from ula_jax.models.backbones import Backbone, load_backbone
from ula_jax.models.forward import Weights
from ula_jax.models.user_module import check_backbone
from ula_jax.pretrain import PRETRAINING
from ula_jax.report.page import render_page
from ula_jax.training.loop import Trainer
from ula_jax.training.mesh import describe_devices, replicate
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

    _check_start(settings)
    dataset = load_dataset(settings.data, settings.seed)  # First, since weights may be a download.
    backbone = load_backbone(settings.model)
    check_backbone(backbone.network, dataset.training.view_shape())
    with folder.claim(settings, dataset.training.fingerprint(), backbone.fingerprint):
        _announce(settings, dataset, folder)
        if pretraining_from is not None:
            folder.copy_pretraining(RunFolder(Path(pretraining_from)))
        trainer = Trainer(folder)
        data = to_device(dataset.training, settings.data.feed, settings.data.workers)
        train_and_test = partial(_train_and_test, dataset, data, backbone, trainer)
        results = {
            "dataset": settings.data.name,
            "method": settings.method,
            "seed": settings.seed,
            "conflict_ratio": conflict_ratio(settings.data),
            "shortcut": describe_shortcut(settings.data),
            **train_and_test(settings, "finetune"),
        }
        if settings.baseline.enabled and settings.method != "erm":
            results["baseline"] = train_and_test(_baseline_settings(settings), "baseline")
        results["seconds"] = _seconds(trainer, time.perf_counter() - began)
        results |= {"devices": describe_devices(), "version": __version__}

        folder.write_metrics(trainer.records())
        folder.write_text("report.html", render_page(results, trainer.histories))
        return folder.write_results(results)  # Last, since it marks the run as finished.


def _check_start(settings: Settings) -> None:
    pretrains = METHODS[settings.method].pretrains
    if pretrains and settings.pretrain.method == "none" and not settings.model.weights:
        raise UserError(
            f"{settings.method} needs a pretrained backbone, but pretrain.method is none and "
            f"model.weights is empty. Give weights, or choose from {', '.join(PRETRAINING)}."
        )
    trains_erm = not pretrains or settings.baseline.enabled
    if settings.finetune.freeze_backbone and trains_erm and not settings.model.weights:
        raise UserError(
            "ERM does not pretrain, so finetune.freeze_backbone would keep a random backbone. "
            "Give model.weights, or run without ERM (see method and baseline.enabled)."
        )


def _train_and_test(
    dataset: Dataset,
    data: ResidentData,
    backbone: Backbone,
    trainer: Trainer,
    settings: Settings,
    stage_name: str,
) -> dict[str, Any]:
    method, weights = METHODS[settings.method], backbone.weights
    if method.pretrains and settings.pretrain.method != "none":
        build = PRETRAINING[settings.pretrain.method]
        last = trainer.run(build(backbone.network, data, settings.pretrain, settings.seed, weights))
        weights = Weights(last.params, last.stats).part("backbone")

    pretrained = replicate(weights or Weights(None))
    inputs = Inputs(
        settings=settings,
        data=data,
        backbone=backbone.network,
        pretrained=pretrained.params,
        pretrained_stats=pretrained.stats,
        bias_labels=dataset.bias_labels if method.uses_bias_labels else None,
        train=lambda stage: trainer.run(stage).params,
    )
    stage = dataclasses.replace(method.final_stage(inputs), name=stage_name)
    selected = trainer.run(stage)
    classifier = Weights(selected.params, selected.stats)
    if settings.finetune.freeze_backbone:
        classifier = classifier.with_part("backbone", pretrained)

    assert stage.select_by is not None
    test = evaluate(
        Classifier(backbone.network, data.num_classes),
        classifier.params,
        dataset.test,
        stage.batch_size,
        stats=classifier.stats,
        framing=data.framing,
        workers=settings.data.workers,
        training_groups=dataset.bias_labels.training_groups(
            dataset.training.train.labels, data.num_classes
        ),
    )
    return {
        "selection": {
            "criterion": stage.select_by.removeprefix("validation_"),
            "epoch": selected.record["epoch"],
            "score": selected.record[stage.select_by],
            "uses_bias_labels": method.uses_bias_labels,
        },
        "test": test,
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
        "%s on %s, seed %d: %s training and %s validation images, %s",
        METHODS[settings.method].title,
        settings.data.name,
        settings.seed,
        f"{len(dataset.training.train):,}",
        f"{len(dataset.training.validation):,}",
        describe_shortcut(settings.data),
    )
    _log.info("Running on %s, in %s", describe_devices(), folder.path)


def _seconds(trainer: Trainer, elapsed: float) -> dict[str, float]:
    seconds = dict.fromkeys(("pretrain", "probe", "finetune"), 0.0)
    for stage, history in trainer.histories.items():
        seconds[stage] = sum(record["seconds"] for record in history)
    return seconds | {"total": elapsed + trainer.seconds_resumed}
