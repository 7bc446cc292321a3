"""ResNet-18 and ResNet-50 (He et al., 2016), laid out as in torchvision and timm."""

from typing import NamedTuple

import flax.linen as nn
import jax
import numpy as np

from ula_jax.models.convolution import Conv
from ula_jax.models.normalization import batch_norm

# ImageNet's, which pretrained weights expect.
_PIXEL_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
_PIXEL_STD = np.array([0.229, 0.224, 0.225], np.float32)


class _Window(NamedTuple):
    size: int
    stride: int
    padding: int


# The first convolution and the max pool. The small stems' padding is the uLA authors'.
STEMS = {
    "imagenet": (_Window(7, 2, 3), _Window(3, 2, 1)),
    "cifar": (_Window(3, 1, 2), None),
    "mpi3d": (_Window(3, 1, 3), _Window(2, 2, 0)),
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
            hidden = Conv(*layer, name=f"conv{number}")(nn.relu(hidden) if number > 1 else hidden)
            hidden = batch_norm(hidden, train, f"bn{number}")
        if stride > 1 or inputs.shape[-1] != hidden.shape[-1]:
            inputs = Conv(hidden.shape[-1], 1, stride, name="downsample_0")(inputs)
            inputs = batch_norm(inputs, train, "downsample_1")
        return nn.relu(inputs + hidden)


class ResNet(nn.Module):
    """Maps images in [0, 1], of any size, to the mean of the last block's features.

    Attributes:
        blocks: how many blocks each of the stages has.
        bottleneck: whether a block has three layers, and four times the features.
        width: the channels of the first stage. Each later one has twice as many.
        stem: a key of `STEMS`.
    """

    blocks: tuple[int, ...]
    bottleneck: bool
    width: int = 64
    stem: str = "imagenet"

    @nn.compact
    def __call__(self, images: jax.Array, train: bool = False) -> jax.Array:
        convolution, pool = STEMS[self.stem]
        hidden = Conv(self.width, *convolution, name="conv1")((images - _PIXEL_MEAN) / _PIXEL_STD)
        hidden = nn.relu(batch_norm(hidden, train, "bn1"))
        if pool:
            padding = ((pool.padding, pool.padding),) * 2
            hidden = nn.max_pool(hidden, (pool.size,) * 2, (pool.stride,) * 2, padding)
        for stage, count in enumerate(self.blocks):
            for index in range(count):
                stride = 2 if stage > 0 and index == 0 else 1
                name = f"layer{stage + 1}_{index}"
                block = _Block(self.width * 2**stage, stride, self.bottleneck, name=name)
                hidden = block(hidden, train)
        return hidden.mean(axis=(1, 2))


def resnet18(width: int = 64, stem: str = "imagenet") -> ResNet:
    return ResNet((2, 2, 2, 2), False, width, stem)


def resnet50(width: int = 64, stem: str = "imagenet") -> ResNet:
    return ResNet((3, 4, 6, 3), True, width, stem)
