"""A classifier as a folder that timm loads."""

import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict
from safetensors.numpy import save

from ula_jax.data.types import AS_STORED, Framing
from ula_jax.export.layouts import interpolation, patch_kernel, positions_for, torch_layout
from ula_jax.models import Classifier, DINOv2, ResNet
from ula_jax.models.backbones import BACKBONES
from ula_jax.models.forward import Weights
from ula_jax.models.normalization import PIXEL_MEAN, PIXEL_STD
from ula_jax.models.pretrained import torch_name

# A network's tensors, its part of config.json, and its part of the "pretrained_cfg" there.
_Converted = tuple[dict[str, Any], dict[str, Any], dict[str, Any]]


def timm_files(
    network: Classifier,
    weights: Weights,
    class_names: Sequence[str],
    input_shape: Sequence[int],
    framing: Framing = AS_STORED,
) -> dict[str, bytes] | None:
    """The files of a folder for `timm.create_model("local-dir:FOLDER", pretrained=True)`.

    `input_shape` is the (height, width, 3) of an image as stored. The result is None if timm has
    no such network.
    """
    # Only in the usual shape: timm's plain stem has 64 channels, and so no other width.
    usual = (spec for spec in BACKBONES.values() if network.backbone == spec.usual_network())
    if not ((spec := next(usual, None)) and spec.timm_name):
        return None
    geometry = _geometry(input_shape[0], input_shape[1], framing)
    tensors, arguments, layers = _CONVERTERS[spec.family](weights, geometry["input_size"][1:])
    config = {
        "architecture": spec.timm_name,
        **arguments,
        "num_classes": network.num_classes,
        "num_features": len(weights.params["head"]["kernel"]),
        "label_names": list(class_names),
        "pretrained_cfg": {
            **geometry,
            "mean": PIXEL_MEAN,
            "std": PIXEL_STD,
            "num_classes": network.num_classes,
            **layers,
        },
    }
    packed = {name: np.array(tensor, order="C") for name, tensor in tensors.items()}
    return {
        "model.safetensors": save(packed, metadata={"format": "pt"}),
        "config.json": (json.dumps(config, indent=2) + "\n").encode(),
    }


def _geometry(height: int, width: int, framing: Framing) -> dict[str, Any]:
    """timm resizes before it crops, so it only comes close to a framing that does both."""
    side = framing.size or framing.crop
    return {
        "input_size": [3, side or height, side or width],
        "interpolation": interpolation(framing),
        "crop_pct": framing.crop / min(height, width) or 1.0,
        "crop_mode": "center" if framing.crop and height != width else "squash",
    }


def _resnet(weights: Weights, size: Sequence[int]) -> _Converted:
    params, stats = weights.part("backbone")
    tensors = _named({**params, "fc": weights.params["head"]}) | _named(stats)
    for name in [name for name in tensors if name.endswith("running_mean")]:
        tensors[name.replace("running_mean", "num_batches_tracked")] = np.zeros((), np.int64)
    return tensors, {}, {"first_conv": "conv1", "classifier": "fc"}


def _dinov2(weights: Weights, size: Sequence[int]) -> _Converted:
    params = weights.params["backbone"]
    patches = {"kernel": patch_kernel(params), "bias": params["projection"]["bias"]}
    layers = {
        "patch_embed.proj": patches,
        "norm": params["layernorm"],
        "head": weights.params["head"],
    }
    tensors = {"cls_token": params["cls_token"], "pos_embed": positions_for(params, *size)}
    for name in filter(lambda name: name.startswith("layer_"), params):
        block, at = params[name], name.replace("layer_", "blocks.")
        fused = {
            leaf: np.concatenate([block[part][leaf] for part in ("query", "key", "value")], axis=-1)
            for leaf in ("kernel", "bias")
        }
        layers |= {f"{at}.attn.qkv": fused, f"{at}.attn.proj": block["output"]}
        for n in (1, 2):
            layers |= {f"{at}.norm{n}": block[f"norm{n}"], f"{at}.mlp.fc{n}": block[f"fc{n}"]}
            tensors[f"{at}.ls{n}.gamma"] = block[f"layer_scale{n}"]
    for layer, arrays in layers.items():
        tensors |= {f"{layer}.{leaf}": tensor for leaf, tensor in _named(arrays).items()}
    arguments = {"global_pool": "token", "model_args": {"img_size": size}}
    return tensors, arguments, {"first_conv": "patch_embed.proj", "classifier": "head"}


def _named(tree: Any) -> dict[str, np.ndarray]:
    return {torch_name(place): torch_layout(array) for place, array in flatten_dict(tree).items()}


_CONVERTERS: dict[type, Callable[[Weights, Sequence[int]], _Converted]] = {
    ResNet: _resnet,
    DINOv2: _dinov2,
}
