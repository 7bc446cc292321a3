"""`ula train` as one call, for embeddings in memory."""

import os
from collections.abc import Mapping
from typing import Any

from ula_jax import pipeline
from ula_jax.config import load_config, settings_from
from ula_jax.data.own import from_arrays
from ula_jax.model import Model, load
from ula_jax.runs.preflight import warn_of_idle_fields


def fit(
    features: Any,
    labels: Any,
    *,
    split: Any = None,
    bias: Any = None,
    names: Any = None,
    group: Any = None,
    seed: int = 0,
    workdir: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Model:
    """Looks for a shortcut in embeddings of any kind, and fits a head that ignores it.

    Args:
        features: [N, D] numbers.
        labels: [N] class names or numbers. The model predicts them as text, unlike
            `ula_jax.sklearn.ULAClassifier`.
        split: [N] of "train", "validation" and "test". By default, a tenth is for validation.
        bias: [N] true values of the shortcut, which group the test set. Training reads
            them only with the setting `plus.use_tags`.
        names: [N] texts by which the report calls the rows.
        group: [N] values, such as patients. Rows that share one stay in one fold.
        seed: fixes the validation split, the folds and the order of the batches.
        workdir: a folder in which to keep the run and its report. Without one, nothing is written.
        settings: other fields of the config `own`, by dotted name.

    Returns:
        The classifier. Its `results["verdict"]` says what was found.

    Raises:
        UserError: for a mistake in the arrays, the settings or the folder.
    """
    config = load_config("own", {"seed": seed, **(settings or {})})
    checked = settings_from(config)
    dataset = from_arrays(
        features,
        labels,
        checked.data,
        checked.seed,
        split=split,
        bias=bias,
        names=names,
        group=group,
    )
    warn_of_idle_fields(checked, settings or {})
    if workdir is None:
        return pipeline.run_in_memory(config, dataset)
    pipeline.run(config, workdir, dataset=dataset)
    return load(workdir)
