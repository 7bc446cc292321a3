"""Reads weights from safetensors files: timm's and torchvision's ResNets, transformers' DINOv2."""

import json
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from safetensors import SafetensorError
from safetensors.flax import load_file

from ula_jax.errors import UserError
from ula_jax.models.dinov2 import dinov2_small
from ula_jax.models.forward import Weights, initialize
from ula_jax.models.hub import CONFIG_FILE, WEIGHTS_FILE
from ula_jax.models.normalization import PIXEL_MEAN, PIXEL_STD

_TORCH_NAMES = {
    "kernel": "weight",
    "scale": "weight",
    "bias": "bias",
    "mean": "running_mean",
    "var": "running_var",
}
_TRANSFORMERS_NAMES = {
    **_TORCH_NAMES,
    **{name: f"embeddings.{name}" for name in ("cls_token", "position_embeddings")},
    **{name: f"attention.attention.{name}" for name in ("query", "key", "value")},
    **{name: f"mlp.{name}" for name in ("fc1", "fc2")},
    **{name: f"{name}.lambda1" for name in ("layer_scale1", "layer_scale2")},
    "projection": "embeddings.patch_embeddings.projection",
    "output": "attention.output.dense",
}
_OTHER_MODELS = (".pt", ".pth", ".bin", ".ckpt", ".pkl", ".joblib", ".h5", ".keras", ".onnx")
_NOT_OF_THE_BACKBONE = re.compile(r"fc\..*|.*\.num_batches_tracked|embeddings\.mask_token")


class Publisher(NamedTuple):
    """How another library stores one of our networks.

    Other networks have the same tensors, and compute something else. So `config` gives the values
    that each field of a config.json may have.
    """

    tensor_name: Callable[[tuple[str, ...]], str]
    config: Mapping[str, list[Any]]


def torch_name(place: tuple[str, ...]) -> str:
    """What PyTorch calls one of our ResNet's arrays.

    >>> torch_name(("layer2_0", "downsample_1", "var"))
    'layer2.0.downsample.1.running_var'
    """
    *modules, leaf = place
    return ".".join([*(module.replace("_", ".") for module in modules), _TORCH_NAMES[leaf]])


def transformers_name(place: tuple[str, ...]) -> str:
    """What `transformers` calls one of our DINOv2's arrays.

    >>> transformers_name(("layer_3", "fc1", "kernel"))
    'encoder.layer.3.mlp.fc1.weight'
    """
    parts = (re.sub(r"layer_(\d+)", r"encoder.layer.\1", part) for part in place)
    return ".".join(_TRANSFORMERS_NAMES.get(part, part) for part in parts)


TIMM = Publisher(
    torch_name,
    {
        "architecture": [f"resnet{depth}" for depth in (18, 26, 34, 50, 101, 152, 200)],
        "global_pool": ["avg", ""],
        "act_layer": ["relu"],
        "aa_layer": [None],
        "output_stride": [32],
        "mean": [list(PIXEL_MEAN)],
        "std": [list(PIXEL_STD)],
    },
)
TRANSFORMERS = Publisher(transformers_name, {"hidden_act": ["gelu"], "layer_norm_eps": [1e-6]})


def refuse_pickles(path: Any) -> None:
    if path.name.lower().endswith(_OTHER_MODELS) and path.is_file():
        raise UserError(
            f"{path} is a model of another framework. Such files are never loaded, since many are "
            "pickles, which can run code. To audit that model, write its predictions to a table "
            "with the columns `path` and `prediction`, and run `ula audit DATA "
            "--predictions=FILE.csv`. To start from its weights, save them as safetensors."
        )


def read_weights(path: Path, network: nn.Module, publisher: Publisher) -> Weights:
    """Every tensor that `network` needs. A file for another network is refused."""
    refuse_pickles(path)
    try:
        tensors = load_file(path)
    except SafetensorError as error:
        raise UserError(
            f"{path} is cut short, or is not a safetensors file ({error}). Download it again."
        ) from None
    unused = {name for name in tensors if not _NOT_OF_THE_BACKBONE.fullmatch(name)}

    def mismatch(cause: str) -> UserError:
        return UserError(f"{path} does not fit the backbone: {cause}. {_cure(tensors)}")

    def read(place: tuple[str, ...], expected: jax.ShapeDtypeStruct) -> np.ndarray:
        name = publisher.tensor_name(place)
        if name not in tensors:
            raise mismatch(f"it has no {name}")
        unused.remove(name)
        tensor = np.asarray(tensors[name], np.float32)
        if place[-1] == "kernel":
            tensor = tensor.transpose(2, 3, 1, 0) if tensor.ndim == 4 else tensor.T
        if place == ("projection", "kernel") and tensor.ndim == 4:
            tensor = tensor.reshape(-1, tensor.shape[-1])  # Theirs is a convolution.
        if tensor.shape != expected.shape:
            raise mismatch(f"{name} has the shape {list(tensors[name].shape)}")
        return np.ascontiguousarray(tensor)

    def read_all(tree: Any) -> Any:
        return unflatten_dict({at: read(at, leaf) for at, leaf in flatten_dict(tree).items()})

    blank = np.zeros((1, 32, 32, 3), np.float32)
    _, shapes = jax.eval_shape(lambda images: initialize(network, jax.random.key(0), images), blank)
    weights = Weights(read_all(shapes.params), shapes.stats and read_all(shapes.stats))
    if unused:
        raise mismatch(f"it also has {min(unused)}")
    if path.name == WEIGHTS_FILE:
        _check_config(path.with_name(CONFIG_FILE), publisher)
    return weights


def _check_config(path: Path, publisher: Publisher) -> None:
    try:
        config = json.loads(path.read_bytes())
        fields = config.get("pretrained_cfg", {}) | config | config.get("model_args", {})
    except (OSError, ValueError, AttributeError, TypeError):
        return  # Then only names and shapes can be checked.
    for name, allowed in publisher.config.items():
        if name in fields and fields[name] not in allowed:
            raise UserError(
                f"{path} says that the weights are for a network with {name}={fields[name]}. They "
                "have the backbone's shapes, but it would compute other features with them. "
                "Pass --config.model.weights=auto for the backbone's usual weights."
            )


def _cure(tensors: Mapping[str, jax.Array]) -> str:
    """Names the settings for the network that `tensors` are of."""
    token, first = tensors.get("embeddings.cls_token"), tensors.get("conv1.weight")
    blocks = {found[0] for name in tensors if (found := re.match(r"layer\d\.\d+", name))}
    resnet = {(8, False): "resnet18", (16, True): "resnet50"}.get(
        (len(blocks), "layer1.0.conv3.weight" in tensors)
    )
    is_dinov2 = transformers_name(("layer_0", "layer_scale1")) in tensors
    if is_dinov2 and token is not None and token.shape[-1] == dinov2_small().width:
        return "For DINOv2's weights, pass --config.model.backbone=dinov2_small."
    if resnet and first is not None:
        stem = "imagenet" if first.shape[-1] == 7 else "cifar (or mpi3d)"
        return (
            f"For these weights, pass --config.model.backbone={resnet} "
            f"--config.model.width={len(first)} --config.model.stem={stem}."
        )
    return (
        "model.weights reads resnet18 and resnet50 with timm's names, and dinov2_small with those "
        "of transformers. Pass --config.model.weights=auto for the backbone's usual weights."
    )
