"""A classifier as an ONNX model, from pixels to logits.

Each built-in network is spelt out in ONNX's operators. The converter jax2onnx cannot be installed
beside our release of Orbax.
"""

import json
from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from ula_jax.data.blanking import GREY, Region, covered
from ula_jax.data.types import Framing
from ula_jax.export.layouts import interpolation, patch_kernel, positions_for, torch_layout
from ula_jax.export.onnx_graph import Graph
from ula_jax.models import MLP, Classifier, DINOv2, ResNet, Twin
from ula_jax.models.backbones import Identity
from ula_jax.models.dinov2 import LEAST_WEIGHT, PATCH, part_ranks
from ula_jax.models.forward import Weights
from ula_jax.models.normalization import PIXEL_MEAN, PIXEL_STD
from ula_jax.models.resnet import STEMS

Size = Sequence[int]  # The height and the width that a backbone sees.
_CHANNELS_FIRST, _CHANNELS_LAST = (0, 3, 1, 2), (0, 2, 3, 1)


class UnknownNetwork(Exception):
    """The backbone is a user's own."""


def onnx_model(
    network: Classifier,
    weights: Weights,
    class_names: Sequence[str],
    input_shape: Sequence[int],
    framing: Framing,
    masks: Sequence[Region] = (),
    shifts: Sequence[float] = (),
) -> bytes:
    """`input_shape` is that of one input: a uint8 image as stored, or a float32 embedding."""
    weights, size = jax.device_get(weights), input_shape[:2]
    preprocessing: dict[str, Any]
    if len(input_shape) == 1:
        graph, inputs = Graph("embeddings", np.float32, input_shape), "embeddings"
        preprocessing = {"input": "embeddings", "features": input_shape[0]}
    else:
        graph = Graph("images", np.uint8, input_shape)
        inputs = graph.as_float("images")
        if masks:
            marks = covered(masks, *size)
            inputs = graph("Add", graph("Mul", inputs, ~marks), np.float32(GREY) * marks)
        inputs, size = _central_view(graph, inputs, size, framing)
        preprocessing = {"input": "images", "height": input_shape[0], "width": input_shape[1]}
        preprocessing |= {
            "channels": "RGB",
            "resize": "whole image",
            "interpolation": interpolation(framing),
        }
    features = _features(
        graph, network.backbone or Identity(), weights.part("backbone"), inputs, size
    )
    logits = _dense(graph, weights.params["head"], features)
    metadata = {"classes": json.dumps([*class_names]), "preprocessing": json.dumps(preprocessing)}
    metadata["shifts"] = json.dumps([*shifts] or [0.0] * len(class_names))
    return graph.serialized(logits, network.num_classes, metadata)


def _central_view(graph: Graph, pixels: str, size: Size, framing: Framing) -> tuple[str, Size]:
    if framing.crop:
        corner = np.array([round((side - framing.crop) / 2) for side in size])
        pixels, size = (
            graph("Slice", pixels, corner, corner + framing.crop, [1, 2]),
            [framing.crop] * 2,
        )
    images = graph("Div", pixels, 255.0)
    if not framing.size:
        return images, size
    # Resizing is linear. As two products, it does not depend on how a runtime smooths.
    down, across = (jax.image.resize(np.eye(n), (framing.size, n), "bilinear") for n in size)
    planes = graph("Transpose", images, perm=_CHANNELS_FIRST)
    planes = graph("Clip", graph("MatMul", graph("MatMul", down, planes), across.T), 0.0, 1.0)
    return graph("Transpose", planes, perm=_CHANNELS_LAST), [framing.size] * 2


def _features(graph: Graph, backbone: nn.Module, weights: Weights, images: str, size: Size) -> str:
    # By the exact type: a user's subclass may compute anything.
    if type(backbone) not in _NETWORKS:
        raise UnknownNetwork(type(backbone).__name__)
    return _NETWORKS[type(backbone)](graph, backbone, weights, images, size)


def _twin(graph: Graph, twin: Twin, weights: Weights, images: str, size: Size) -> str:
    parts = {"intrinsic": twin.intrinsic, "bias": twin.bias}
    both = [_features(graph, each, weights.part(at), images, size) for at, each in parts.items()]
    return graph("Concat", *both, axis=1)


def _mlp(graph: Graph, mlp: MLP, weights: Weights, images: str, _: Size) -> str:
    hidden = graph("Flatten", images)
    for index in range(mlp.depth):
        hidden = graph("Relu", _dense(graph, weights.params[f"layer_{index}"], hidden))
    return hidden


def _resnet(graph: Graph, resnet: ResNet, weights: Weights, images: str, _: Size) -> str:
    first, pool = STEMS[resnet.stem]
    maps = _standardized_planes(graph, images)
    maps = graph("Relu", _conv(graph, weights, "conv1", "bn1", maps, first.stride, first.padding))
    if pool:
        window: dict[str, Any] = {"kernel_shape": [pool.size] * 2, "strides": [pool.stride] * 2}
        maps = graph("MaxPool", maps, **window, pads=[pool.padding] * 4)
    for stage, count in enumerate(resnet.blocks):
        for index in range(count):
            block, stride = (
                weights.part(f"layer{stage + 1}_{index}"),
                2 if stage and not index else 1,
            )
            hidden = maps
            for n, step in enumerate((1, stride, 1) if resnet.bottleneck else (stride, 1), start=1):
                hidden = graph("Relu", hidden) if n > 1 else hidden
                hidden = _conv(graph, block, f"conv{n}", f"bn{n}", hidden, step)
            if "downsample_0" in block.params:
                maps = _conv(graph, block, "downsample_0", "downsample_1", maps, stride)
            maps = graph("Relu", graph("Add", maps, hidden))
    return graph("Flatten", graph("GlobalAveragePool", maps))


def _conv(
    graph: Graph,
    weights: Weights,
    name: str,
    norm: str,
    maps: str,
    stride: int,
    padding: int | None = None,
) -> str:
    """A convolution, and the batch norm after it."""
    kernel, (params, stats) = weights.params[name]["kernel"], weights.part(norm)
    pads = [len(kernel) // 2 if padding is None else padding] * 4
    maps = graph("Conv", maps, torch_layout(kernel), strides=[stride] * 2, pads=pads)
    arrays = params["scale"], params["bias"], stats["mean"], stats["var"]
    return graph("BatchNormalization", maps, *arrays, epsilon=1e-5)


def _dinov2(graph: Graph, dinov2: DINOv2, weights: Weights, images: str, size: Size) -> str:
    params, planes = weights.params, _standardized_planes(graph, images)
    kernel, bias = torch_layout(patch_kernel(params)), params["projection"]["bias"]
    maps = graph("Conv", planes, kernel, bias, strides=[PATCH] * 2)
    patches = graph("Transpose", graph("Reshape", maps, [0, dinov2.width, -1]), perm=(0, 2, 1))
    # The class token is added to a token of zeros, and so needs no size of batch.
    added = positions_for(params, *size)
    added[:, :1] += params["cls_token"]
    tokens = graph("Add", graph("Pad", patches, [0, 1, 0, 0, 0, 0]), added)
    read: list[str] = []
    for index in range(dinov2.depth):
        block, read = params[f"layer_{index}"], [*read, tokens]
        update, attention = _attention(
            graph, dinov2, block, _layer_norm(graph, block["norm1"], tokens)
        )
        tokens = graph("Add", tokens, graph("Mul", update, block["layer_scale1"]))
        hidden = _dense(graph, block["fc1"], _layer_norm(graph, block["norm2"], tokens))
        update = _dense(graph, block["fc2"], _gelu(graph, hidden))
        tokens = graph("Add", tokens, graph("Mul", update, block["layer_scale2"]))
    features = _layer_norm(graph, params["layernorm"], graph("Gather", tokens, 0, axis=1))
    if not dinov2.with_parts:
        return features
    parts = _parts(graph, attention, [read[at] for at in dinov2.part_blocks], added.shape[1] - 1)
    return graph("Concat", features, *parts, axis=1)


def _parts(graph: Graph, attention: str, tokens: Sequence[str], count: int) -> list[str]:
    """The subject and the background of `count` patches, as `part_weights` weighs them."""
    heeded = graph(
        "ReduceMean",
        graph("Slice", attention, [0, 1], [1, count + 1], [2, 3]),
        axes=[1],
        keepdims=0,
    )
    edge, middle = (
        graph("ReduceMin", graph("TopK", heeded, [count - rank], outputs=2), axes=[2])
        for rank in part_ranks(count)
    )
    parts = []
    for pair, read in zip(((heeded, edge), (middle, heeded)), tokens, strict=True):
        excess = graph("Add", graph("Relu", graph("Sub", *pair)), LEAST_WEIGHT)
        shares = graph("Div", excess, graph("ReduceSum", excess, [2]))
        patches = graph("Slice", read, [1], [count + 1], [1])
        parts.append(graph("Flatten", graph("MatMul", shares, patches)))
    return parts


def _attention(graph: Graph, dinov2: DINOv2, block: Any, tokens: str) -> tuple[str, str]:
    per_head = dinov2.width // dinov2.heads

    def by_head(name: str, order: Sequence[int] = (0, 2, 1, 3)) -> str:
        split = graph("Reshape", _dense(graph, block[name], tokens), [0, 0, dinov2.heads, per_head])
        return graph("Transpose", split, perm=order)

    scores = graph("MatMul", by_head("query"), by_head("key", (0, 2, 3, 1)))
    attention = graph("Softmax", graph("Mul", scores, per_head**-0.5))
    mixed = graph("MatMul", attention, by_head("value"))
    joined = graph("Reshape", graph("Transpose", mixed, perm=(0, 2, 1, 3)), [0, 0, dinov2.width])
    return _dense(graph, block["output"], joined), attention


def _standardized_planes(graph: Graph, images: str) -> str:
    standardized = graph("Div", graph("Sub", images, PIXEL_MEAN), PIXEL_STD)
    return graph("Transpose", standardized, perm=_CHANNELS_FIRST)


def _dense(graph: Graph, params: Any, inputs: str) -> str:
    return graph("Add", graph("MatMul", inputs, params["kernel"]), params["bias"])


def _layer_norm(graph: Graph, params: Any, tokens: str) -> str:
    return graph("LayerNormalization", tokens, params["scale"], params["bias"], epsilon=1e-6)


def _gelu(graph: Graph, inputs: str) -> str:
    gate = graph("Add", graph("Erf", graph("Div", inputs, 2**0.5)), 1.0)
    return graph("Mul", graph("Mul", inputs, gate), 0.5)


_NETWORKS: dict[type, Callable[[Graph, Any, Weights, str, Size], str]] = {
    Identity: lambda graph, _, weights, inputs, size: graph("Flatten", inputs),
    MLP: _mlp,
    ResNet: _resnet,
    DINOv2: _dinov2,
    Twin: _twin,
}
