"""Random weights for a ResNet, in a file like timm's."""

import jax
import numpy as np
from flax.traverse_util import flatten_dict
from safetensors.numpy import save_file

from ula_jax.models.forward import initialize
from ula_jax.models.pretrained import torch_name


def blank_weights(network):
    images = jax.ShapeDtypeStruct((1, 32, 32, 3), "float32")
    return jax.eval_shape(lambda x: initialize(network, jax.random.key(0), x)[1], images)


def write_weights(path, network):
    rng = np.random.default_rng(0)
    tensors = {"fc.bias": np.zeros(1000, np.float32), "bn1.num_batches_tracked": np.array([7])}
    for tree in blank_weights(network):
        for place, leaf in flatten_dict(tree).items():
            values = rng.standard_normal(leaf.shape, np.float32)
            if leaf.ndim == 4:
                values = (values / np.prod(leaf.shape[:3]) ** 0.5).transpose(3, 2, 0, 1)
            else:
                values = 0.1 * values + (place[-1] in ("scale", "var"))
            tensors[torch_name(place)] = np.ascontiguousarray(values, np.float32)
    save_file(tensors, path)
    return path
