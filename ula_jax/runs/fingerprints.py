"""Hashes that tell whether what a run has stored still holds for the data as it is now."""

from dataclasses import replace

import numpy as np

from ula_jax import selection
from ula_jax.config.identity import digest_of
from ula_jax.config.settings import Settings
from ula_jax.data.sources import fingerprint
from ula_jax.data.types import About, BiasLabels, Dataset, EvaluationData
from ula_jax.methods import method_of
from ula_jax.runs.ignoring import ignored_properties


def data_fingerprints(settings: Settings, dataset: Dataset) -> dict[str, str | None]:
    """As `Origin` lists them. A user's bias only counts if training or selection reads it."""
    if not (about := dataset.names().about):
        return {"data": fingerprint(dataset), "training": None, "cue": None}
    given = [each.values for each in ignored_properties(settings.plus.ignore, about.properties)]
    rules = selection.rules_of(settings).values()
    if method_of(settings).uses_bias_labels or any(rule.uses_bias_labels for rule in rules):
        given += dataset.bias_labels.train, dataset.bias_labels.validation
    return {
        "data": fingerprint(dataset),
        "training": fingerprint(_without_bias(dataset)),
        "cue": digest_of(given) if given else None,
    }


def whole_fingerprint(dataset: Dataset) -> str | None:
    """Of all that a user's data holds. Results and audits depend on every part of it."""
    if not (catalog := dataset.catalog):
        return None
    parts = fingerprint(dataset), catalog.feature_names, side_fingerprint(catalog.about)
    return digest_of(parts)


def side_fingerprint(about: About | None) -> str:
    """Of the columns and the further views, which the finder reads beside the examples."""
    columns = [(p.name, p.values) for p in about.properties if p.is_column] if about else []
    views = (about and about.views) or {}
    return digest_of(part for pair in (*columns, *views.items()) for part in pair)


def _without_bias(dataset: Dataset) -> Dataset:
    nothing = np.zeros(0, np.int32)

    def bare(test: EvaluationData) -> EvaluationData:
        return EvaluationData(test.examples, nothing, 0)

    return Dataset(
        dataset.training,
        BiasLabels(nothing, nothing, 0),
        bare(dataset.test),
        replace(dataset.names(), bias_names=()),
        {name: bare(test) for name, test in dataset.other_tests.items()},
    )
