"""What a method is, and what it is given."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import flax.linen as nn
import numpy as np

from ula_jax.config.settings import Settings
from ula_jax.data.types import BiasLabels
from ula_jax.models.forward import Weights
from ula_jax.shortcuts.features import Features
from ula_jax.shortcuts.finding import Finding
from ula_jax.shortcuts.heads import Head
from ula_jax.shortcuts.noise import Noise
from ula_jax.training.loop import Outcome
from ula_jax.training.mesh import replicate
from ula_jax.training.resident import ResidentData, Split
from ula_jax.training.stage import Stage

Result = TypeVar("Result")
PROBE = "a linear probe on the frozen backbone"


class Proxy(NamedTuple):
    """A method's stand-in for the bias."""

    logits: np.ndarray  # [N + M, K]
    description: str
    finding: Finding | None = None
    noise: Noise | None = None


class Refitted(NamedTuple):
    """A head that was fitted on a backbone which the method had trained.

    Its held-out logits are those of the validation examples alone.
    """

    head: Head
    backbone: Weights


Final = Stage | Head | Refitted


@dataclass(frozen=True)
class Inputs:
    """All that a method can reach. The test set is never among it.

    Attributes:
        settings: the run's settings.
        data: images and class labels, N for training and M for validation.
        backbone: the network below the head.
        pretrained: its weights, from pretraining if the method or `finetune.start` asks for that,
            and otherwise from `model.weights`. Parameters of None stand for random ones.
        run: runs a preparatory stage.
        views: gives what one pass through that backbone shows of the N + M examples.
        find: gives what the finder makes of those, given any tags of the cue.
        bias_labels: the true bias, for a method that declares `uses_bias_labels`.
        proxy: what the method's `proxy` gave.
    """

    settings: Settings
    data: ResidentData
    backbone: nn.Module
    pretrained: Weights
    run: Callable[[Stage], Outcome]
    views: Callable[[], Features]
    find: Callable[[np.ndarray | None], Finding]
    bias_labels: BiasLabels | None = None
    proxy: Proxy | None = None
    _computed: dict[Callable[..., Any], Any] = field(default_factory=dict)

    def layers(self) -> list[np.ndarray]:
        """The backbone's summaries and, last, its features: [N + M, D] each."""
        return list(self.views().layers)

    def features(self) -> ResidentData:
        """`data`, with the pretrained backbone's features in place of the images."""
        data = self.data
        train, validation = replicate(np.split(self.layers()[-1], [len(data.train.labels)]))
        return ResidentData(
            Split(train, data.train.labels),
            Split(validation, data.validation.labels),
            data.num_classes,
        )

    def once(self, compute: Callable[["Inputs"], Result]) -> Result:
        """`compute(self)`, for work that a method and a selection rule may both ask for."""
        if compute not in self._computed:
            self._computed[compute] = compute(self)
        return self._computed[compute]


@dataclass(frozen=True)
class Method:
    """A method, as the pipeline knows it.

    Attributes:
        title: its name in tables.
        pretrains: whether it starts from the pretrained backbone.
        uses_bias_labels: whether its training gets the true bias.
        needs_every_bias: whether it then needs that of every example.
        final_stage: trains a `Classifier` on the backbone, or gives a head that is fitted already.
        proxy: finds its stand-in for the bias, before `final_stage`.
        baseline_stage: the ERM that it is compared with, where that is on its own backbone.
        rule: what `selection.rule=auto` stands for. None leaves the choice to `final_stage`.
        settings: its own sections of the config, each a dataclass with defaults, by name.
        space: what a sweep searches besides the rate and the decay: a range for each field.
        reads: which it uses of `finetune.eta`, `finetune.tau` and `probe.`.
        ignores: the other fields, or the starts of their names, that have no effect on it.
        check: raises `UserError` for settings that it cannot work with.
        recipe: picks one of its forms, if it has several.
        final_backbone: builds the final classifier's backbone from the run's.
        trains_backbone: whether it cannot do with a head alone.
    """

    title: str
    pretrains: bool
    uses_bias_labels: bool
    final_stage: Callable[[Inputs], Final]
    proxy: Callable[[Inputs], Proxy] | None = None
    baseline_stage: Callable[[Inputs], Stage | Head] | None = None
    rule: str | None = None
    settings: Mapping[str, type] = field(default_factory=dict)
    space: Callable[[Settings], dict[str, str]] = lambda _: {}
    reads: tuple[str, ...] = ()
    ignores: tuple[str, ...] = ()
    check: Callable[[Settings], None] = lambda _: None
    recipe: Callable[[Settings], "Method"] | None = None
    final_backbone: Callable[[nn.Module], nn.Module] = lambda backbone: backbone
    trains_backbone: bool = False
    needs_every_bias: bool = True
