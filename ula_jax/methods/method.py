"""What a method is, and what it is given."""

import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import flax.linen as nn
import numpy as np

from ula_jax.config.settings import Settings
from ula_jax.data.types import BiasLabels
from ula_jax.features.extract import layer_outputs
from ula_jax.models.forward import Weights
from ula_jax.shortcuts.search import Survey
from ula_jax.training.loop import Outcome
from ula_jax.training.mesh import replicate
from ula_jax.training.resident import ResidentData, Split
from ula_jax.training.stage import Params, Stage

Result = TypeVar("Result")


def _cannot_run(stage: Stage) -> Outcome:
    raise TypeError(f"The stage {stage.name} needs Inputs that were given `run`.")


@dataclass(frozen=True)
class Inputs:
    """All that a method can reach. The test set is never among it.

    Attributes:
        settings: the run's settings.
        data: images and class labels.
        backbone: the network below the head.
        pretrained: its weights, from pretraining if the method or `finetune.start` asks for that,
            and otherwise from `model.weights`; None stands for random ones.
        bias_labels: the true bias, for a method that declares `uses_bias_labels`.
        train: runs a preparatory stage, and returns the parameters that it ends with.
        pretrained_stats: the batch statistics that go with `pretrained`.
        run: runs a preparatory stage too, and returns all that it has kept.
        known_layers: `layers`, if another run has computed them. Otherwise they are put there.
        details: figures for results.json, such as the size of an error set.
        seconds: the time of work that no stage's log has.
    """

    settings: Settings
    data: ResidentData
    backbone: nn.Module
    pretrained: Params | None
    bias_labels: BiasLabels | None
    train: Callable[[Stage], Params]
    pretrained_stats: Any = None
    run: Callable[[Stage], Outcome] = _cannot_run
    known_layers: list[np.ndarray] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict, init=False)
    seconds: dict[str, float] = field(default_factory=dict, init=False)
    _computed: dict[Callable[..., Any], Any] = field(default_factory=dict, init=False)

    @property
    def pretrained_weights(self) -> Weights:
        return Weights(self.pretrained, self.pretrained_stats)

    @property
    def layers(self) -> list[np.ndarray]:
        """The pretrained backbone's summaries and, last, its features: [N + M, D] each.

        The training examples come first, and then the validation examples.
        """
        if not self.known_layers:
            splits = [self.data.train.inputs, self.data.validation.inputs]
            with self.timing("features"):
                self.known_layers.extend(
                    layer_outputs(self.backbone, self.pretrained_weights, splits, self.data.framing)
                )
        return self.known_layers

    @cached_property
    def features(self) -> ResidentData:
        """`data`, with the pretrained backbone's features in place of the images."""
        data = self.data
        train, validation = replicate(np.split(self.layers[-1], [len(data.train.labels)]))
        return ResidentData(
            Split(train, data.train.labels),
            Split(validation, data.validation.labels),
            data.num_classes,
        )

    def once(self, compute: Callable[["Inputs"], Result]) -> Result:
        """`compute(self)`, which is remembered."""
        if compute not in self._computed:
            self._computed[compute] = compute(self)
        return self._computed[compute]

    @contextlib.contextmanager
    def timing(self, name: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.seconds[name] = time.perf_counter() - began


class Proxy(NamedTuple):
    """A method's stand-in for the bias, as the report shows it."""

    logits: np.ndarray  # [N + M, K]
    description: str
    survey: Survey | None = None


@dataclass(frozen=True)
class Method:
    """A method, as the pipeline knows it.

    Attributes:
        title: its name in tables.
        pretrains: whether it starts from the pretrained backbone.
        uses_bias_labels: whether its training gets the true bias.
        final_stage: trains a `Classifier` on the backbone.
        proxy: its stand-in for the bias, for the report.
        baseline_stage: the ERM that it is compared with, where that is on its own backbone.
        rule: what `selection.rule=auto` stands for. None leaves the choice to `final_stage`.
        space: what a sweep searches besides the rate and the decay: a range for each field.
        reads: the fields, or the starts of their names, that only some methods use.
        final_backbone: builds the final classifier's backbone from the run's.
        trains_backbone: whether it cannot do with a head alone.
    """

    title: str
    pretrains: bool
    uses_bias_labels: bool
    final_stage: Callable[[Inputs], Stage]
    proxy: Callable[[Inputs], Proxy] | None = None
    baseline_stage: Callable[[Inputs], Stage | None] | None = None
    rule: str | None = None
    space: Callable[[Settings], dict[str, str]] = lambda _: {}
    reads: tuple[str, ...] = ()
    final_backbone: Callable[[nn.Module], nn.Module] = lambda backbone: backbone
    trains_backbone: bool = False
