"""The views that `ula train` would compute of some image files. They stay in its cache."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ula_jax.config import load_config, settings_from
from ula_jax.data.own.inputs import check
from ula_jax.data.own.listing import Listing, Row
from ula_jax.data.pixels import Target
from ula_jax.data.types import AS_STORED
from ula_jax.features.extract import layer_outputs
from ula_jax.models.backbones import load_backbone
from ula_jax.runs.resolving import resolved
from ula_jax.training.feed import Streamed


def default_views(files: Sequence[Path]) -> list[np.ndarray]:
    settings = resolved(settings_from(load_config("own")), {})
    largest = settings.data.largest_side
    inputs = check(
        Listing("", [Row(str(file)) for file in files], Path()), Target(largest, largest), False, 2
    )
    natural = round(settings.data.enlargement * float(np.median(inputs.facts["shorter_side"])))
    side = min(largest, natural)
    network, weights, _ = load_backbone(resolved(settings, {}, side).model)
    assert weights is not None
    images = inputs.take(np.arange(len(files)), Target(side, side))
    return layer_outputs(network, weights, [Streamed(images, 2)], AS_STORED)
