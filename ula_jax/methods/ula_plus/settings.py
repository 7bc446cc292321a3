"""The section `plus`, and what the three forms of uLA+ have in common."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated

from ula_jax.config.settings import Fraction, Legal, Settings, between, one_of
from ula_jax.errors import UserError
from ula_jax.methods.method import Method
from ula_jax.shortcuts.arrays import CORRECTIONS, correction_in


@dataclass(frozen=True)
class PlusSettings:
    proxy: Annotated[str, one_of("auto", "search", "clusters")] = "auto"
    clusters: Annotated[int, between(0, 20)] = 3
    power: Fraction = 0.5
    rotation: Annotated[float, between(0, 180)] = 12.0
    zoom: Annotated[float, between(0, 0.5)] = 0.12
    shift: Annotated[float, between(0, 0.5)] = 0.07
    correct: Annotated[str, Legal(lambda text: correction_in(text) is not None, CORRECTIONS)] = (
        "auto"
    )
    use_tags: bool = False
    ignore: str = ""

    @property
    def overrules_the_finder(self) -> bool:
        return self.use_tags or bool(self.ignore) or self.correct != "auto"


def check_shared(settings: Settings) -> None:
    if settings.finetune.start == "scratch":
        raise UserError(
            "finetune.start=scratch does not go with ula_plus, whose heads need the pretrained "
            "features."
        )
    asked = {"--use-tags": settings.plus.use_tags, "--ignore": settings.plus.ignore}
    if all(asked.values()):
        raise UserError("--use-tags and --ignore each name the cue. Leave one of them out.")
    if correction_in(settings.plus.correct) in ("never", 0) and (
        flags := [flag for flag in asked if asked[flag]]
    ):
        raise UserError(f"{flags[0]} corrects for the cue it names, so leave out --correct.")


form = partial(
    Method,
    title="uLA+",
    pretrains=True,
    uses_bias_labels=False,
    settings={"plus": PlusSettings},
    check=check_shared,
)
