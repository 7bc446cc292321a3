"""A trained classifier in forms that need none of this package: timm's, and `jax.export`'s."""

import json
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict
from safetensors.numpy import save

from ula_jax.data.augment.views import central_view
from ula_jax.data.types import AS_STORED, Framing
from ula_jax.models import Classifier, resnet18, resnet50
from ula_jax.models.forward import Weights, apply_frozen
from ula_jax.models.normalization import PIXEL_MEAN, PIXEL_STD
from ula_jax.models.pretrained import torch_name

_PLATFORMS = ("cpu", "cuda", "tpu")
# timm's plain stem always has 64 channels, so it has no other width.
_IN_TIMM = {"resnet18": resnet18, "resnet50": resnet50}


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
    architecture = next((name for name, own in _IN_TIMM.items() if network.backbone == own()), None)
    if architecture is None:
        return None
    tensors = _torch_tensors(weights)
    config = {
        "architecture": architecture,
        "num_classes": network.num_classes,
        "num_features": tensors["fc.weight"].shape[1],
        "label_names": list(class_names),
        "pretrained_cfg": {
            **_geometry(input_shape[0], input_shape[1], framing),
            "mean": PIXEL_MEAN,
            "std": PIXEL_STD,
            "num_classes": network.num_classes,
            "first_conv": "conv1",
            "classifier": "fc",
        },
    }
    return {
        "model.safetensors": save(tensors, metadata={"format": "pt"}),
        "config.json": (json.dumps(config, indent=2) + "\n").encode(),
    }


def _geometry(height: int, width: int, framing: Framing) -> dict[str, Any]:
    """timm resizes before it crops, so it only comes close to a framing that does both."""
    side = framing.size or framing.crop
    return {
        "input_size": [3, side or height, side or width],
        "interpolation": "bilinear" if side else "bicubic",
        "crop_pct": framing.crop / min(height, width) or 1.0,
        "crop_mode": "center" if framing.crop and height != width else "squash",
    }


def _torch_tensors(weights: Weights) -> dict[str, np.ndarray]:
    params, stats = weights.part("backbone")
    arrays: dict[tuple[str, ...], Any] = flatten_dict({**params, "fc": weights.params["head"]})
    tensors = {}
    for place, array in (arrays | flatten_dict(stats)).items():
        name, tensor = torch_name(place), np.asarray(array, np.float32)
        tensor = tensor.transpose(3, 2, 0, 1) if tensor.ndim == 4 else tensor.T
        tensors[name] = np.ascontiguousarray(tensor)
        if place[-1] == "mean":
            tensors[name.replace("running_mean", "num_batches_tracked")] = np.zeros((), np.int64)
    return tensors


def jax_artifact(
    network: Classifier, weights: Weights, input_shape: Sequence[int], framing: Framing
) -> bytes:
    """What `jax.export.deserialize` reads: a function from any number of inputs to their logits.

    `input_shape` is that of one input: a uint8 image as stored, or a float32 embedding.
    """
    on_host = jax.device_get(weights)  # So that the artifact does not inherit a mesh.

    def logits(inputs: jax.Array) -> jax.Array:
        # Without the barrier, XLA's slow interpreter would precompute what it can at each load.
        held = jax.lax.optimization_barrier(on_host)

        def of_one(single: jax.Array) -> jax.Array:
            return apply_frozen(network, held, central_view(single[None], framing))[0]

        # Modules see a batch of one, since `len` refuses a symbolic size.
        return jax.vmap(of_one)(inputs)

    shape = (*jax.export.symbolic_shape("batch"), *input_shape)
    inputs = jax.ShapeDtypeStruct(shape, np.uint8 if len(input_shape) == 3 else np.float32)
    # By default, accelerators would round the operands of products, and so give other logits.
    with jax.default_matmul_precision("highest"):
        return bytes(jax.export.export(jax.jit(logits), platforms=_PLATFORMS)(inputs).serialize())
