"""A built-in backbone in two parts: a frozen trunk, and a tail of its last blocks, which trains.

Each part is the same module with another `cut`, and reads its share of the same weights.
"""

import dataclasses
from typing import Any, Literal, NamedTuple

import flax.linen as nn

from ula_jax.errors import UserError

Part = Literal["both", "trunk", "tail"]


class Cut(NamedTuple):
    """The last `blocks` train, where 0 is the whole network. `part` is what a call computes.

    The trunk maps images to activations [N, ...], and the tail maps those to features.
    """

    blocks: int = 0
    part: Part = "both"

    def frozen(self, depth: int) -> int:
        """How many of `depth` blocks are the trunk's."""
        return depth - self.blocks if self.blocks else 0

    def computed(self, depth: int) -> range:
        """The blocks that a call passes through."""
        seam = self.frozen(depth)
        return range(seam if self.part == "tail" else 0, seam if self.part == "trunk" else depth)


def uncut() -> Any:
    """A backbone's field `cut`. It is left out of the `repr`, which names cached features."""
    return dataclasses.field(default=Cut(), repr=False)


def cut(backbone: nn.Module, blocks: int, part: Part = "both") -> nn.Module:
    if not isinstance(getattr(backbone, "cut", None), Cut):
        raise UserError(
            f"finetune.trained_blocks is for the built-in backbones, and {type(backbone).__name__} "
            "is not one. Leave it out, and set finetune.freeze_backbone=false to train all of it."
        )
    if blocks > (depth := len(backbone.block_names)):
        raise UserError(
            f"finetune.trained_blocks is {blocks}, but the backbone has only {depth}. Lower it."
        )
    return backbone.clone(cut=Cut(blocks, part))


def trained_names(backbone: nn.Module | None) -> tuple[str, ...]:
    """The submodules that train, with the head. None are named if the whole network does."""
    backbone = getattr(backbone, "intrinsic", backbone)  # A twin's encoders are cut alike.
    if backbone is None or not isinstance(at := getattr(backbone, "cut", None), Cut):
        return ()
    return (*backbone.block_names[-at.blocks :], "layernorm", "head") if at.blocks else ()
