"""Loads a backbone that the user wrote, and checks it before any training."""

from pathlib import Path

import flax.linen as nn
import jax

from ula_jax.errors import UserError
from ula_jax.models.forward import apply_training, initialize
from ula_jax.user_code import load_named

_CONTRACT = (
    "A backbone is a Flax Linen module that maps images [N, height, width, 3] to features [N, D]. "
    "It may take the keyword `train`, and use batch norm and dropout."
)


def load_module(spec: str) -> tuple[nn.Module, Path]:
    """The module that `FILE.py:NAME` or `PACKAGE.MODULE:NAME` names, and its source file.

    NAME is a Flax module, or a class or a function that gives one when called without arguments.
    """
    try:
        found, source = load_named(spec)
        backbone = found if isinstance(found, nn.Module) else found()  # type: ignore[operator]
        hash(backbone)  # As `jit` will. A field that holds a list fails here.
    except Exception as error:  # The file is the user's program, and may raise anything.
        raise UserError(
            f"model.backbone: loading {spec} failed with {type(error).__name__}: {error}\n"
            "The name has to be a Flax Linen module, or a class or a function that gives one "
            "when called without arguments."
        ) from error
    if not isinstance(backbone, nn.Module):
        raise UserError(f"model.backbone: {spec} is a {type(backbone).__name__}. {_CONTRACT}")
    return backbone, source


def check_backbone(backbone: nn.Module, image_shape: tuple[int, ...]) -> None:
    """Traces a training step's call, which computes nothing."""

    def call(images: jax.Array) -> object:
        key = jax.random.key(0)
        return apply_training(backbone, initialize(backbone, key, images)[1], images, key)[0]

    images, name = jax.ShapeDtypeStruct((2, *image_shape), "float32"), type(backbone).__name__
    try:
        shape = getattr(jax.eval_shape(call, images), "shape", None)
    except Exception as error:  # As above.
        raise UserError(
            f"model.backbone: {name} failed on images of shape {list(images.shape)} with "
            f"{type(error).__name__}: {error}\n{_CONTRACT}"
        ) from error
    if shape is None or len(shape) != 2 or shape[0] != 2:
        returned = "no single array" if shape is None else f"the shape {list(shape)}"
        raise UserError(f"model.backbone: for 2 images, {name} returned {returned}. {_CONTRACT}")
