"""SigLIP (Zhai et al., 2023), which maps images and phrases to one space, in two towers."""

from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from safetensors import SafetensorError, safe_open

from ula_jax.errors import UserError
from ula_jax.models.forward import Weights
from ula_jax.models.transformer import INITIAL, attend, dense, norm, patches

SIDE, TOKENS = 224, 64
_PATCH, _VOCABULARY = 16, 32_000
_THEIR_NAMES = {
    "kernel": "weight",
    "scale": "weight",
    "positions": "embeddings.position_embedding.weight",
    "words": "embeddings.token_embedding.weight",
    "patches": "embeddings.patch_embedding",
    **{name: f"self_attn.{name}" for name in ("q_proj", "k_proj", "v_proj", "out_proj")},
    **{name: f"mlp.{name}" for name in ("fc1", "fc2")},
    "mixed": "attention.out_proj",
}


def _perceptron(tokens: jax.Array) -> jax.Array:
    width = tokens.shape[-1]
    return dense(nn.gelu(dense(tokens, 4 * width, "fc1")), width, "fc2")


def _unit(vectors: jax.Array) -> jax.Array:
    return vectors / jnp.linalg.norm(vectors, axis=-1, keepdims=True)


class _Block(nn.Module):
    heads: int

    @nn.compact
    def __call__(self, tokens: jax.Array) -> jax.Array:
        seen, width = norm(tokens, "layer_norm1"), tokens.shape[-1]
        queries, keys, values = (dense(seen, width, f"{part}_proj") for part in "qkv")
        tokens += dense(attend(queries, keys, values, self.heads)[0], width, "out_proj")
        return tokens + _perceptron(norm(tokens, "layer_norm2"))


class _Pooling(nn.Module):
    """One learnt query attends to all the patches."""

    heads: int

    @nn.compact
    def __call__(self, tokens: jax.Array) -> jax.Array:
        count, _, width = tokens.shape
        probe = jnp.broadcast_to(self.param("probe", INITIAL, (1, 1, width)), (count, 1, width))
        kernels = self.param("attention.in_proj_weight", INITIAL, (3 * width, width))
        biases = self.param("attention.in_proj_bias", INITIAL, (3 * width,))
        queries, keys, values = (
            inputs @ kernel.T + bias
            for inputs, kernel, bias in zip(
                (probe, tokens, tokens), jnp.split(kernels, 3), jnp.split(biases, 3), strict=True
            )
        )
        pooled = dense(attend(queries, keys, values, self.heads)[0], width, "mixed")[:, 0]
        return pooled + _perceptron(norm(pooled, "layernorm"))


class _Tower(nn.Module):
    width: int = 768
    depth: int = 12
    heads: int = 12

    def encoded(self, tokens: jax.Array) -> jax.Array:
        tokens += self.param("positions", INITIAL, tokens.shape[1:])
        for index in range(self.depth):
            tokens = _Block(self.heads, name=f"encoder.layers.{index}")(tokens)
        return tokens


class ImageTower(_Tower):
    """Maps images in [0, 1], of `SIDE` pixels square, to vectors of length 1."""

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        tokens = self.encoded(dense(patches(2 * images - 1, _PATCH), self.width, "patches"))
        return _unit(_Pooling(self.heads, name="head")(norm(tokens, "post_layernorm")))


class TextTower(_Tower):
    """Maps [N, `TOKENS`] token numbers to vectors of length 1. It attends to the padding too."""

    @nn.compact
    def __call__(self, numbers: jax.Array) -> jax.Array:
        tokens = self.encoded(self.param("words", INITIAL, (_VOCABULARY, self.width))[numbers])
        return _unit(dense(norm(tokens[:, -1], "final_layer_norm"), self.width, "head"))


def read_tower(path: Path, tower: ImageTower | TextTower) -> Weights:
    """One tower's half of the file that transformers writes."""
    prefix, blank = (
        ("vision_model", np.zeros((1, SIDE, SIDE, 3), np.float32))
        if isinstance(tower, ImageTower)
        else ("text_model", np.zeros((1, TOKENS), np.int32))
    )
    shapes = jax.eval_shape(tower.init, jax.random.key(0), blank)["params"]

    def read(file: Any, place: tuple[str, ...], shape: tuple[int, ...]) -> jax.Array:
        tensor = file.get_tensor(".".join([prefix, *(_THEIR_NAMES.get(p, p) for p in place)]))
        if place[-1] == "kernel":
            tensor = tensor.transpose(2, 3, 1, 0) if tensor.ndim == 4 else tensor.T
        return jnp.asarray(tensor.reshape(shape), jnp.float32)

    try:
        with safe_open(path, "numpy") as file:
            flat = {at: read(file, at, leaf.shape) for at, leaf in flatten_dict(shapes).items()}
    except (SafetensorError, ValueError) as error:
        raise UserError(f"{path} is not the whole of SigLIP's weights ({error}).") from None
    return Weights(unflatten_dict(flat))
