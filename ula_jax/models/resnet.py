"""ResNet-18 and ResNet-50 (He et al., 2016), laid out as in torchvision and timm."""

import functools
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from ula_jax.models.convolution import Conv
from ula_jax.models.cut import Cut, uncut
from ula_jax.models.gates import gates_of
from ula_jax.models.normalization import batch_norm, standardize_pixels
from ula_jax.models.summaries import sow_summary

# If it is mutable, this collection gets them: [height, width, N, channels].
LAST_MAPS = "last_maps"


class _Window(NamedTuple):
    size: int
    stride: int
    padding: int


# The first convolution and the max pool. The uLA authors pad the middle two so widely.
STEMS = {
    "imagenet": (_Window(7, 2, 3), _Window(3, 2, 1)),
    "cifar": (_Window(3, 1, 2), None),
    "mpi3d": (_Window(3, 1, 3), _Window(2, 2, 0)),
    "half": (_Window(3, 1, 1), _Window(2, 2, 0)),
}


class _Block(nn.Module):
    width: int
    stride: int
    bottleneck: bool

    @nn.compact
    def __call__(self, inputs: jax.Array, train: bool) -> jax.Array:
        width, stride = self.width, self.stride
        layers = (
            [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
            if self.bottleneck
            else [(width, 3, stride), (width, 3, 1)]
        )
        hidden = inputs
        for number, layer in enumerate(layers, start=1):
            hidden = nn.relu(hidden) if number > 1 else hidden
            hidden = Conv(*layer, name=f"conv{number}")(hidden, train)
            hidden = batch_norm(hidden, train, f"bn{number}")
        if stride > 1 or inputs.shape[-1] != hidden.shape[-1]:
            inputs = Conv(hidden.shape[-1], 1, stride, name="downsample_0")(inputs, train)
            inputs = batch_norm(inputs, train, "downsample_1")
        return nn.relu(inputs + hidden)


class ResNet(nn.Module):
    """Maps images in [0, 1], of any size, to the mean of the last block's features.

    Attributes:
        blocks: how many blocks each of the stages has.
        bottleneck: whether a block has three layers, and four times the features.
        width: the channels of the first stage. Each later one has twice as many.
        stem: a key of `STEMS`.
        dtype: that of the feature maps. Parameters, statistics and the result are float32.
        cut: which blocks train, and which a call computes. The others keep their statistics.
    """

    blocks: tuple[int, ...]
    bottleneck: bool
    width: int = 64
    stem: str = "imagenet"
    dtype: DTypeLike = jnp.float32
    cut: Cut = uncut()

    @property
    def block_names(self) -> list[str]:
        return [f"layer{stage + 1}_{index}" for stage, index in self._places]

    @property
    def _places(self) -> list[tuple[int, int]]:
        return [(stage, index) for stage, count in enumerate(self.blocks) for index in range(count)]

    @nn.compact
    def __call__(self, images: jax.Array, train: bool = False) -> jax.Array:
        names, (convolution, pool) = self.block_names, STEMS[self.stem]
        hidden = images if self.cut.part == "tail" else standardize_pixels(images)
        hidden = hidden.astype(self.dtype).transpose(1, 2, 0, 3)  # As `Conv` has it.
        if self.cut.part != "tail":
            trains = train and not self.cut.blocks
            hidden = Conv(self.width, *convolution, name="conv1")(hidden, trains)
            hidden = nn.relu(batch_norm(hidden, trains, "bn1"))
            if pool:
                hidden = _max_pool(hidden, pool)
            sow_summary(self, hidden, (0, 1))
        for number in self.cut.computed(len(names)):
            stage, index = self._places[number]
            stride = 2 if stage > 0 and index == 0 else 1
            block = _Block(self.width * 2**stage, stride, self.bottleneck, name=names[number])
            hidden = block(hidden, train and number >= self.cut.frozen(len(names)))
            if stage < 3 and index == self.blocks[stage] - 1:
                sow_summary(self, hidden, (0, 1))
        if self.cut.part == "trunk":
            return hidden.transpose(2, 0, 1, 3)
        if (gates := gates_of(self, hidden.shape[2], *hidden.shape[:2])) is not None:
            hidden *= gates.transpose(1, 2, 0)[..., None]
        self.sow(LAST_MAPS, "maps", hidden)
        return hidden.mean(axis=(0, 1), dtype=jnp.float32)


def _max_pool(maps: jax.Array, window: _Window) -> jax.Array:
    """An axis at a time. On a CPU, `reduce_window` and its gradient are several times slower."""
    size, stride, padding = window
    edges = [(padding, padding)] * 2 + [(0, 0)] * 2
    maps = jnp.pad(maps, edges, constant_values=-np.inf)
    for axis in (0, 1):
        span = maps.shape[axis] - size + 1
        taps = (jax.lax.slice_in_dim(maps, tap, tap + span, stride, axis) for tap in range(size))
        maps = functools.reduce(jnp.maximum, taps)
    return maps


def resnet18(width: int = 64, stem: str = "imagenet") -> ResNet:
    return ResNet((2, 2, 2, 2), False, width, stem)


def resnet50(width: int = 64, stem: str = "imagenet") -> ResNet:
    return ResNet((3, 4, 6, 3), True, width, stem)
