"""Training and selection: all of a run that comes before the test."""

import dataclasses
from typing import NamedTuple

import numpy as np

from ula_jax import selection
from ula_jax.config.settings import PLUS_WITHOUT_RECIPE, Settings
from ula_jax.methods import METHODS, early_stopped, gets_pretraining, ula, ula_plus
from ula_jax.methods.method import Inputs
from ula_jax.models.forward import Weights
from ula_jax.pretrain import PRETRAINING
from ula_jax.runs.reuse import Shared
from ula_jax.runs.start import Started
from ula_jax.selection import Judge
from ula_jax.training import hosts
from ula_jax.training.loop import Outcome
from ula_jax.training.mesh import replicate
from ula_jax.training.stage import Stage


class Fitted(NamedTuple):
    """A method's last stage, and how it ended."""

    stage: Stage
    outcome: Outcome

    def validation_predictions(self) -> np.ndarray:
        """Those of the selected epoch."""
        state = self.outcome.state_at(self.outcome.record["epoch"])
        return np.asarray(self.stage.predict(state, "validation"))


class Fitting:
    """Hands the method and the selection rules what each may see, and runs their stages."""

    def __init__(self, started: Started, settings: Settings, shared: Shared | None = None) -> None:
        if settings.method == "ula_plus" and hosts.on_first(started.trainer.folder.predates_plus):
            settings = dataclasses.replace(settings, plus=PLUS_WITHOUT_RECIPE)
        self._started, self._settings, self._shared = started, settings, shared
        self._method = METHODS[settings.method]
        self._inputs: dict[bool, Inputs] = {}

    def fit(self) -> Fitted:
        main, others = selection.main_rule(self._settings), selection.other_rules(self._settings)
        stage = selection.judged(
            self._method.final_stage(self.inputs),
            self.judge(main) if main else None,
            [self.judge(rule) for rule in others],
        )
        return Fitted(stage, self._started.trainer.run(stage))

    @property
    def inputs(self) -> Inputs:
        """The method's."""
        return self._given(gets_pretraining(self._settings))

    def seconds(self) -> dict[str, float]:
        """The time of work that no stage's log has."""
        return {name: t for each in self._inputs.values() for name, t in each.seconds.items()}

    def judge(self, rule: str) -> Judge:
        labels, classes = self._started.data.validation.labels, self._started.data.num_classes
        criterion, width = self._settings.selection.criterion, classes
        if rule == "true_groups":
            bias = self._started.dataset.bias_labels
            columns, width = bias.validation, bias.num_bias
        elif rule == "cells":
            columns = np.asarray(self._given(pretrained=True).once(ula.proxy_logits)[1]).argmax(1)
        elif rule == "clusters":
            _, columns, width = self._given(pretrained=True).once(ula_plus.clusters)
        elif rule == "early_cells":
            as_erm = self._given(self._settings.finetune.start == "pretrained")
            columns = early_stopped.early_predictions(as_erm, "validation")
        else:
            columns, width, criterion = np.zeros(len(labels)), 1, rule
        return Judge(rule, criterion, labels, columns.astype(np.int32), (classes, width))

    def pretrain(self) -> Outcome:
        started, settings = self._started, self._settings

        def stage() -> Stage:
            build, (network, weights, _) = PRETRAINING[settings.pretrain.method], started.backbone
            return build(network, started.data, settings.pretrain, settings.seed, weights)

        if self._shared:
            return self._shared.pretraining(started.trainer.folder, stage)
        return started.trainer.run(stage())

    def _given(self, pretrained: bool) -> Inputs:
        pretrained = pretrained and self._settings.pretrain.method != "none"
        if pretrained not in self._inputs:
            self._inputs[pretrained] = self._make_inputs(pretrained)
        return self._inputs[pretrained]

    def _make_inputs(self, pretrained: bool) -> Inputs:
        (dataset, data, backbone, trainer), settings = self._started, self._settings
        weights, epoch = backbone.weights, None
        if pretrained:
            epoch = settings.pretrain.used_epoch
            state = self.pretrain().state_at(epoch)
            weights = Weights(state.params, state.stats).part("backbone")
        params, stats = replicate(weights or Weights(None))
        return Inputs(
            settings=settings,
            data=data,
            backbone=backbone.network,
            pretrained=params,
            pretrained_stats=stats,
            bias_labels=dataset.bias_labels if self._method.uses_bias_labels else None,
            train=lambda stage: trainer.run(stage).params,
            run=trainer.run,
            known_layers=self._shared.layers(trainer.folder, epoch) if self._shared else [],
        )
