"""Our arrays and our resizing, in the terms of PyTorch and ONNX."""

from typing import Any

import numpy as np

from ula_jax.data.types import Framing
from ula_jax.models.dinov2 import PATCH, bicubic


def torch_layout(array: Any) -> np.ndarray:
    """A kernel with its outputs first, and then its inputs. A vector stays as it is."""
    array = np.asarray(array, np.float32)
    return array.transpose(3, 2, 0, 1) if array.ndim == 4 else array.T


def patch_kernel(params: Any) -> np.ndarray:
    """DINOv2's projection of patches, as the kernel of a convolution."""
    return np.asarray(params["projection"]["kernel"]).reshape(PATCH, PATCH, 3, -1)


def positions_for(params: Any, height: int, width: int) -> np.ndarray:
    """[1, tokens, D]: DINOv2's position embeddings, resized as it does for such an image."""
    first, stored = np.split(np.asarray(params["position_embeddings"])[0], [1])
    side = round(len(stored) ** 0.5)
    down, across = bicubic(side, height // PATCH), bicubic(side, width // PATCH)
    resized = np.einsum(
        "ra,cb,abd->rcd", down, across, stored.reshape(side, side, -1), optimize=True
    )
    return np.concatenate([first, resized.reshape(-1, first.shape[1])])[None]


def interpolation(framing: Framing) -> str:
    """The filter that resized the training images. Only a benchmark has a framing."""
    return "bilinear" if framing.size or framing.crop else "bicubic"
