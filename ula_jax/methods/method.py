"""What a method is, and what it is given."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import flax.linen as nn

from ula_jax.config.settings import Settings
from ula_jax.data.types import BiasLabels
from ula_jax.training.inference import outputs
from ula_jax.training.resident import ResidentData, Split
from ula_jax.training.stage import Params, Stage


@dataclass(frozen=True)
class Inputs:
    """All that a method can reach. The test set is never among it.

    Attributes:
        settings: the run's settings.
        data: images and class labels.
        backbone: the network below the head.
        pretrained: its weights, from pretraining if the method declares `pretrains`, and otherwise
            from `model.weights`; None stands for random ones.
        bias_labels: the true bias, for a method that declares `uses_bias_labels`.
        train: runs a preparatory stage, and returns the parameters that it ends with.
        pretrained_stats: the batch statistics that go with `pretrained`.
    """

    settings: Settings
    data: ResidentData
    backbone: nn.Module
    pretrained: Params | None
    bias_labels: BiasLabels | None
    train: Callable[[Stage], Params]
    pretrained_stats: Any = None

    @cached_property
    def features(self) -> ResidentData:
        """`data`, with the pretrained backbone's features in place of the images."""
        data, batch_size = self.data, self.settings.finetune.batch_size
        params, stats = self.pretrained, self.pretrained_stats
        train, validation = (
            Split(outputs(self.backbone, params, images, batch_size, stats, data.framing), labels)
            for images, labels in (data.train, data.validation)
        )
        return ResidentData(train, validation, data.num_classes)


@dataclass(frozen=True)
class Method:
    """`final_stage` trains a `Classifier` on the backbone, and says how to select its epoch."""

    title: str
    pretrains: bool
    uses_bias_labels: bool
    final_stage: Callable[[Inputs], Stage]
