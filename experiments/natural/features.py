"""The views that `ula train` would compute of some image files. They stay in its cache."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ula_jax.config import load_config, settings_from
from ula_jax.data.own.inputs import check
from ula_jax.data.own.listing import Listing, Row
from ula_jax.data.types import AS_STORED
from ula_jax.features.extract import layer_outputs
from ula_jax.models.backbones import load_backbone
from ula_jax.runs.resolving import resolved
from ula_jax.training.feed import Streamed


def default_views(files: Sequence[Path]) -> list[np.ndarray]:
    settings = resolved(settings_from(load_config("own")), {})
    inputs = check(Listing("", [Row(str(file)) for file in files], Path()), False, 2)
    natural = round(settings.data.enlargement * float(np.median(inputs.facts["shorter_side"])))
    side = min(settings.data.largest_side, natural)
    network, weights, _ = load_backbone(resolved(settings, {}, side).model)
    assert weights is not None
    images = inputs.take(np.arange(len(files)), (side, side))
    return layer_outputs(network, weights, [Streamed(images, 2)], AS_STORED)
