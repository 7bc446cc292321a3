"""The fields that methods share, with defaults and legal values. docs/settings.md explains them.

The defaults are the paper's for coloured MNIST. Stored runs rely on them: a field that their
config.json lacks is read as its default, so a new field's default has to change nothing.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from ula_jax.config.tables import names_in


class Legal(NamedTuple):
    """The legal values of a field, as a test and in words. "{}" stands for the names in `table`."""

    allows: Callable[..., bool]
    wording: str
    table: str = ""

    def in_words(self) -> str:
        return self.wording.format(", ".join(names_in(self.table))) if self.table else self.wording


def between(low: float, high: float) -> Legal:
    return Legal(lambda value: low <= value <= high, f"from {low:,} to {high:,}")


def one_of(*choices: str) -> Legal:
    return Legal(lambda value: value in choices, "one of " + ", ".join(choices))


def __getattr__(name: str) -> tuple[str, ...]:
    if name != "METHOD_NAMES":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return names_in("METHODS")


def _words(text: str) -> list[str]:
    return text.replace(",", " ").split()


_METHOD = Legal(
    lambda value: ":" in value or value in names_in("METHODS"),
    "one of {}, or your own as FILE.py:NAME",
    "METHODS",
)
_SOURCE = Legal(lambda value: value in names_in("SOURCES"), "one of {}", "SOURCES")
_RULE = Legal(lambda value: value in ("auto", *names_in("RULES")), "one of auto, {}", "RULES")
_RULES = Legal(
    lambda value: set(_words(value)) <= set(names_in("RULES")), "a list of any of {}", "RULES"
)
Side = Annotated[
    int, Legal(lambda value: value == 0 or 8 <= value <= 1024, "0, or from 8 to 1,024")
]
Share = Annotated[float, Legal(lambda value: 0 < value <= 1, "above 0 and at most 1")]
Positive = Annotated[float, Legal(lambda value: 0 < value < math.inf, "above 0")]
NonNegative = Annotated[float, Legal(lambda value: 0 <= value < math.inf, "0 or more")]
Rate = Annotated[
    float, Legal(lambda value: 0 <= value < math.inf, "above 0, or 0 to have one chosen")
]
Fraction = Annotated[float, Legal(lambda value: 0 <= value <= 1, "a fraction from 0 to 1")]
Epochs = Annotated[int, between(1, 100_000)]
EpochsOrZero = Annotated[int, between(0, 100_000)]
Width = Annotated[int, between(1, 16_384)]
BatchSize = Annotated[int, between(1, 65_536)]
Count = Annotated[int, between(0, 100_000_000)]


@dataclass(frozen=True)
class DataSettings:
    name: Annotated[str, _SOURCE] = "cmnist"
    root: str = ""
    conflict_ratio: Annotated[
        float, Legal(lambda value: 0 <= value <= 0.9, "a fraction from 0 to 0.9 (5% is 0.05)")
    ] = 0.01
    validation_size: Annotated[int, between(1, 1_000_000)] = 5000
    verify_checksums: bool = True
    source: Annotated[str, one_of("auto", "original", "tfds", "dfa", "split_files")] = "auto"
    colors_per_class: Annotated[int, between(1, 10)] = 2
    label_attribute: str = "Blond_Hair"
    bias_attribute: str = "Male"
    train_size: Count = 0
    test_size: Count = 0
    image_size: Side = 0
    feed: Annotated[str, one_of("auto", "resident", "stream")] = "auto"
    workers: Annotated[int, between(0, 256)] = 8
    enlargement: Annotated[float, between(1, 32)] = 1.0
    skip_unreadable: bool = False
    largest_side: Side = 0
    columns: str = ""
    validation_from: Annotated[str, one_of("given", "train")] = "given"
    skip_unlabelled: bool = False
    mask: str = ""


@dataclass(frozen=True)
class ModelSettings:
    width: Width = 100
    depth: Annotated[int, between(1, 64)] = 3
    backbone: str = "mlp"
    stem: Annotated[str, one_of("imagenet", "cifar", "mpi3d", "half")] = "imagenet"
    weights: str = ""

    @property
    def file(self) -> str:
        """The Python file of a user's own backbone, or nothing."""
        source = self.backbone.rpartition(":")[0]
        return source if source.endswith(".py") else ""


@dataclass(frozen=True)
class AugmentSettings:
    min_crop_area: Share = 0.7
    blur_probability: Fraction = 0.5
    min_aspect: Annotated[float, between(0.1, 1)] = 3 / 4
    flip_probability: Fraction = 0.0
    jitter_probability: Fraction = 0.0
    grey_probability: Fraction = 0.0
    solarize_probability: Fraction = 0.0
    rotation: Annotated[float, between(0, 180)] = 0.0
    zoom: Annotated[float, between(0, 0.5)] = 0.0
    shift: Annotated[float, between(0, 0.5)] = 0.0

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
    queue_size: Annotated[int, between(1, 1_048_576)] = 32_768
    projector_width: Width = 2048
    embedding_size: Width = 256
    first_key_momentum: Fraction = 0.99
    last_key_momentum: Fraction = 0.999
    keep_every: Epochs = 10
    augment: AugmentSettings = field(default_factory=AugmentSettings)
    method: Annotated[str, one_of("moco", "byol", "barlow_twins", "supervised", "none")] = "moco"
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
    adapt_statistics: bool = False
    each_view: bool = False
    steps: Count = 0


@dataclass(frozen=True)
class FinetuneSettings:
    epochs: Epochs = 100
    batch_size: BatchSize = 256
    learning_rate: Rate = 1e-4
    weight_decay: NonNegative = 0.0
    eta: Annotated[float, between(0, 10)] = 1.0
    tau: Positive = 1.0
    optimizer: Annotated[str, one_of("adamw", "adam", "sgd")] = "adamw"
    schedule: Annotated[str, one_of("cosine", "constant")] = "cosine"
    augment: AugmentSettings = NO_AUGMENTATION
    head_rate_factor: Positive = 1.0
    freeze_statistics: bool = False
    freeze_backbone: bool = False
    keep_every: EpochsOrZero = 0
    start: Annotated[str, one_of("auto", "pretrained", "scratch")] = "auto"
    trained_blocks: Annotated[int, between(0, 64)] = 0
    cached_views: Annotated[int, between(0, 64)] = 2
    cache_gb: Positive = 20.0

    def __post_init__(self) -> None:
        if self.trained_blocks:  # So that one flag is enough, whatever the config freezes.
            object.__setattr__(self, "freeze_backbone", False)

    @property
    def caches_trunk(self) -> bool:
        return bool(self.trained_blocks and self.cached_views)

    @property
    def reuses_features(self) -> bool:
        return self.freeze_backbone and not self.augment.changes_images


@dataclass(frozen=True)
class SelectionSettings:
    criterion: Annotated[str, one_of("balanced", "worst")] = "balanced"
    rule: Annotated[str, _RULE] = "auto"
    also: Annotated[str, _RULES] = ""
    first_epoch: EpochsOrZero = 1

    @property
    def other_rules(self) -> list[str]:
        return list(dict.fromkeys(_words(self.also)))


@dataclass(frozen=True)
class BaselineSettings:
    enabled: bool = False
    learning_rate: Rate = 1e-4
    weight_decay: NonNegative = 0.0


@dataclass(frozen=True)
class HostSettings:
    detect: bool = False
    coordinator: str = ""
    count: Annotated[int, between(1, 4096)] = 1
    index: Annotated[int, between(0, 4095)] = 0
    timeout: Annotated[int, between(5, 3600)] = 100


@dataclass(frozen=True)
class Settings:
    """A config that has been checked and frozen. `settings_from` adds the methods' own sections."""

    seed: Annotated[int, between(0, 2**32 - 1)] = 0
    method: Annotated[str, _METHOD] = "ula"
    data: DataSettings = field(default_factory=DataSettings)
    model: ModelSettings = field(default_factory=ModelSettings)
    pretrain: PretrainSettings = field(default_factory=PretrainSettings)
    probe: ProbeSettings = field(default_factory=ProbeSettings)
    finetune: FinetuneSettings = field(default_factory=FinetuneSettings)
    selection: SelectionSettings = field(default_factory=SelectionSettings)
    baseline: BaselineSettings = field(default_factory=BaselineSettings)
    precision: Annotated[str, one_of("auto", "float32", "bfloat16")] = "auto"
    hosts: HostSettings = field(default_factory=HostSettings)

    if TYPE_CHECKING:

        def __getattr__(self, section: str) -> Any: ...
