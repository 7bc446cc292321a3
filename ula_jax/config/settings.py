"""Every field of a config, with its default and its legal values. docs/settings.md explains them.

The defaults are the paper's for coloured MNIST. Stored runs rely on them: a field that their
config.json lacks is read as its default, so a new field's default has to change nothing.
A run that lacks the section `plus` trains by `PLUS_WITHOUT_RECIPE` instead.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Annotated, NamedTuple


class Rule(NamedTuple):
    """The legal values of a field, as a test and in words."""

    allows: Callable[..., bool]
    wording: str


def _between(low: float, high: float) -> Rule:
    return Rule(lambda value: low <= value <= high, f"from {low:,} to {high:,}")


def _one_of(*choices: str) -> Rule:
    return Rule(lambda value: value in choices, "one of " + ", ".join(choices))


METHOD_NAMES = (
    "ula", "erm", "sla", "ula_plus", "group_dro", "jtt", "lff", "dfa", "lc", "masktune",
    "early_stopped",
)  # fmt: skip
SELECTION_RULES = ("cells", "accuracy", "worst_class", "true_groups", "early_cells", "clusters")


def _words(text: str) -> list[str]:
    return text.replace(",", " ").split()


Positive = Annotated[float, Rule(lambda value: 0 < value < math.inf, "above 0")]
NonNegative = Annotated[float, Rule(lambda value: 0 <= value < math.inf, "0 or more")]
Fraction = Annotated[float, Rule(lambda value: 0 <= value <= 1, "a fraction from 0 to 1")]
Epochs = Annotated[int, _between(1, 100_000)]
EpochsOrZero = Annotated[int, _between(0, 100_000)]
Width = Annotated[int, _between(1, 16_384)]
BatchSize = Annotated[int, _between(1, 65_536)]
Count = Annotated[int, _between(0, 100_000_000)]


@dataclass(frozen=True)
class DataSettings:
    name: Annotated[
        str,
        _one_of("cmnist", "demo", "smnist", "ccifar10", "smpi3d", "waterbirds", "celeba", "own"),
    ] = "cmnist"
    root: str = ""
    conflict_ratio: Annotated[
        float, Rule(lambda value: 0 <= value <= 0.9, "a fraction from 0 to 0.9 (5% is 0.05)")
    ] = 0.01
    validation_size: Annotated[int, _between(1, 1_000_000)] = 5000
    verify_checksums: bool = True
    source: Annotated[str, _one_of("auto", "original", "tfds", "dfa", "split_files")] = "auto"
    colors_per_class: Annotated[int, _between(1, 10)] = 2
    label_attribute: str = "Blond_Hair"
    bias_attribute: str = "Male"
    train_size: Count = 0
    test_size: Count = 0
    image_size: Annotated[
        int, Rule(lambda value: value == 0 or 8 <= value <= 1024, "0, or from 8 to 1,024")
    ] = 0
    feed: Annotated[str, _one_of("auto", "resident", "stream")] = "auto"
    workers: Annotated[int, _between(0, 256)] = 8
    enlargement: Annotated[float, _between(1, 32)] = 1.0
    skip_unreadable: bool = False
    largest_side: Annotated[
        int, Rule(lambda value: value == 0 or 8 <= value <= 1024, "0, or from 8 to 1,024")
    ] = 0
    columns: str = ""


@dataclass(frozen=True)
class ModelSettings:
    width: Width = 100
    depth: Annotated[int, _between(1, 64)] = 3
    backbone: str = "mlp"
    stem: Annotated[str, _one_of("imagenet", "cifar", "mpi3d")] = "imagenet"
    weights: str = ""

    @property
    def file(self) -> str:
        """The Python file of a user's own backbone, or nothing."""
        source = self.backbone.rpartition(":")[0]
        return source if source.endswith(".py") else ""


@dataclass(frozen=True)
class AugmentSettings:
    min_crop_area: Annotated[float, Rule(lambda value: 0 < value <= 1, "above 0 and at most 1")] = (
        0.7
    )
    blur_probability: Fraction = 0.5
    min_aspect: Annotated[float, _between(0.1, 1)] = 3 / 4
    flip_probability: Fraction = 0.0
    jitter_probability: Fraction = 0.0
    grey_probability: Fraction = 0.0
    solarize_probability: Fraction = 0.0

    @property
    def changes_images(self) -> bool:
        return replace(self, min_aspect=NO_AUGMENTATION.min_aspect) != NO_AUGMENTATION


NO_AUGMENTATION = AugmentSettings(min_crop_area=1.0, blur_probability=0.0)


@dataclass(frozen=True)
class PretrainSettings:
    epochs: Epochs = 100
    batch_size: BatchSize = 256
    learning_rate: Positive = 1.0
    weight_decay: NonNegative = 1e-3
    warmup_epochs: EpochsOrZero = 5
    trust_coefficient: Positive = 0.002
    temperature: Positive = 0.1
    queue_size: Annotated[int, _between(1, 1_048_576)] = 32_768
    projector_width: Width = 2048
    embedding_size: Width = 256
    first_key_momentum: Fraction = 0.99
    last_key_momentum: Fraction = 0.999
    keep_every: Epochs = 10
    augment: AugmentSettings = field(default_factory=AugmentSettings)
    method: Annotated[str, _one_of("moco", "byol", "barlow_twins", "supervised", "none")] = "moco"
    redundancy_weight: NonNegative = 0.0051
    checkpoint: EpochsOrZero = 0

    @property
    def used_epoch(self) -> int:
        return self.checkpoint or self.epochs

    @property
    def kept_epochs(self) -> list[int]:
        return [*range(self.keep_every, self.epochs, self.keep_every), self.epochs]


@dataclass(frozen=True)
class ProbeSettings:
    epochs: Epochs = 10
    learning_rate: Positive = 1e-4
    augment: bool = True


@dataclass(frozen=True)
class FinetuneSettings:
    epochs: Epochs = 100
    batch_size: BatchSize = 256
    learning_rate: Positive = 1e-4
    weight_decay: NonNegative = 0.0
    eta: Annotated[float, _between(0, 10)] = 1.0
    tau: Positive = 1.0
    optimizer: Annotated[str, _one_of("adamw", "adam", "sgd")] = "adamw"
    schedule: Annotated[str, _one_of("cosine", "constant")] = "cosine"
    augment: AugmentSettings = NO_AUGMENTATION
    head_rate_factor: Positive = 1.0
    freeze_statistics: bool = False
    freeze_backbone: bool = False
    keep_every: EpochsOrZero = 0
    start: Annotated[str, _one_of("auto", "pretrained", "scratch")] = "auto"

    @property
    def reuses_features(self) -> bool:
        return self.freeze_backbone and not self.augment.changes_images


@dataclass(frozen=True)
class SelectionSettings:
    criterion: Annotated[str, _one_of("balanced", "worst")] = "balanced"
    rule: Annotated[str, _one_of("auto", *SELECTION_RULES)] = "auto"
    also: Annotated[
        str,
        Rule(
            lambda value: set(_words(value)) <= set(SELECTION_RULES),
            "a list of any of " + ", ".join(SELECTION_RULES),
        ),
    ] = ""

    @property
    def other_rules(self) -> list[str]:
        return list(dict.fromkeys(_words(self.also)))


@dataclass(frozen=True)
class PlusSettings:
    proxy: Annotated[str, _one_of("auto", "search", "clusters")] = "auto"
    clusters: Annotated[int, _between(0, 20)] = 3
    power: Fraction = 0.5
    rotation: Annotated[float, _between(0, 180)] = 12.0
    zoom: Annotated[float, _between(0, 0.5)] = 0.12
    shift: Annotated[float, _between(0, 0.5)] = 0.07


PLUS_WITHOUT_RECIPE = PlusSettings(proxy="search", power=0.0, rotation=0.0, zoom=0.0, shift=0.0)


@dataclass(frozen=True)
class EarlySettings:
    epochs: Epochs = 1


@dataclass(frozen=True)
class GceSettings:
    q: Annotated[float, Rule(lambda value: 0 < value <= 1, "above 0 and at most 1")] = 0.7


@dataclass(frozen=True)
class GroupDroSettings:
    step_size: NonNegative = 0.01
    adjustment: NonNegative = 0.0


@dataclass(frozen=True)
class JttSettings:
    copies: NonNegative = 50.0


@dataclass(frozen=True)
class DfaSettings:
    bias_weight: Positive = 10.0
    swap_after: Fraction = 0.2


@dataclass(frozen=True)
class LcSettings:
    mixup: bool = True
    ramp_epochs: EpochsOrZero = 2
    momentum: Annotated[float, Rule(lambda value: 0 <= value < 1, "from 0 to below 1")] = 0.5
    temperature: Positive = 1.0
    biased_rate_factor: Positive = 1.0


@dataclass(frozen=True)
class MaskTuneSettings:
    rate_factor: Positive = 0.1


@dataclass(frozen=True)
class BaselineSettings:
    enabled: bool = False
    learning_rate: Positive = 1e-4
    weight_decay: NonNegative = 0.0


@dataclass(frozen=True)
class HostSettings:
    detect: bool = False
    coordinator: str = ""
    count: Annotated[int, _between(1, 4096)] = 1
    index: Annotated[int, _between(0, 4095)] = 0
    timeout: Annotated[int, _between(5, 3600)] = 100


@dataclass(frozen=True)
class Settings:
    """A config that has been checked and frozen."""

    seed: Annotated[int, _between(0, 2**32 - 1)] = 0
    method: Annotated[str, _one_of(*METHOD_NAMES)] = "ula"
    data: DataSettings = field(default_factory=DataSettings)
    model: ModelSettings = field(default_factory=ModelSettings)
    pretrain: PretrainSettings = field(default_factory=PretrainSettings)
    probe: ProbeSettings = field(default_factory=ProbeSettings)
    finetune: FinetuneSettings = field(default_factory=FinetuneSettings)
    selection: SelectionSettings = field(default_factory=SelectionSettings)
    baseline: BaselineSettings = field(default_factory=BaselineSettings)
    precision: Annotated[str, _one_of("auto", "float32", "bfloat16")] = "auto"
    hosts: HostSettings = field(default_factory=HostSettings)
    early: EarlySettings = field(default_factory=EarlySettings)
    gce: GceSettings = field(default_factory=GceSettings)
    group_dro: GroupDroSettings = field(default_factory=GroupDroSettings)
    jtt: JttSettings = field(default_factory=JttSettings)
    dfa: DfaSettings = field(default_factory=DfaSettings)
    lc: LcSettings = field(default_factory=LcSettings)
    masktune: MaskTuneSettings = field(default_factory=MaskTuneSettings)
    plus: PlusSettings = field(default_factory=PlusSettings)
