"""A trained classifier in forms that need none of this package."""

import importlib.util
import json
import logging
from collections.abc import Sequence
from typing import Protocol

from ula_jax.data.blanking import Region
from ula_jax.data.types import Framing
from ula_jax.export.jax import jax_artifact
from ula_jax.export.timm import timm_files
from ula_jax.models import Classifier
from ula_jax.models.forward import Weights

__all__ = ["exported_files", "jax_artifact", "timm_files"]

_log = logging.getLogger(__name__)


class Exportable(Protocol):
    """What an export needs of a trained model."""

    @property
    def network(self) -> Classifier: ...
    @property
    def weights(self) -> Weights: ...
    @property
    def classes(self) -> Sequence[str]: ...
    @property
    def input_shape(self) -> Sequence[int]: ...
    @property
    def framing(self) -> Framing: ...
    @property
    def shifts(self) -> Sequence[float]: ...
    @property
    def masks(self) -> Sequence[Region]: ...


def exported_files(model: Exportable) -> dict[str, bytes]:
    """Every file of an export, by name. If one is left out, a warning says why."""
    network, weights, shape = model.network, model.weights, model.input_shape
    shifts = json.dumps({"shifts": model.shifts}, indent=2).encode()
    return {
        "classes.json": json.dumps(model.classes, indent=2).encode(),
        "model.jax": jax_artifact(network, weights, shape, model.framing, model.masks),
        **_onnx_files(model),
        **({"calibration.json": shifts} if any(model.shifts) else {}),
        **_timm_files(model),
    }


def _timm_files(model: Exportable) -> dict[str, bytes]:
    if model.masks or getattr(model.network.backbone, "with_parts", False):
        _log.warning(
            "Warning: timm's files are left out, since timm can express neither --mask nor "
            "--ignore=background. Use model.onnx or model.jax."
        )
        return {}
    parts = model.network, model.weights, model.classes, model.input_shape, model.framing
    return timm_files(*parts) or {}


def _onnx_files(model: Exportable) -> dict[str, bytes]:
    if importlib.util.find_spec("onnx") is None:
        _log.warning(
            "Warning: model.onnx is left out, since it needs the extra `onnx`. "
            "Run `pip install onnx`, and export again."
        )
        return {}
    from ula_jax.export.onnx import UnknownNetwork, onnx_model

    parts = model.network, model.weights, model.classes, model.input_shape, model.framing
    try:
        return {"model.onnx": onnx_model(*parts, model.masks, model.shifts)}
    except UnknownNetwork as name:
        _log.warning(
            "Warning: model.onnx is left out, since only the built-in backbones can be converted, "
            "and %s is your own. Use model.jax.",
            name,
        )
        return {}
