"""Puts an audit's checks to a run."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ula_jax.audit.case import Case
from ula_jax.audit.observations import Observations
from ula_jax.audit.pools import DATA, Pool
from ula_jax.audit.questions import Material, material_for
from ula_jax.audit.verdict import audited
from ula_jax.config.settings import Settings
from ula_jax.data.types import Dataset
from ula_jax.features.extract import features_of
from ula_jax.methods.method import Inputs, Proxy
from ula_jax.model import Model
from ula_jax.report.sentences import worded
from ula_jax.runs.commands import commands_for
from ula_jax.runs.fingerprints import whole_fingerprint
from ula_jax.runs.folder import FORMAT, RunFolder
from ula_jax.runs.start import Run
from ula_jax.shortcuts.features import Features
from ula_jax.training import hosts
from ula_jax.training.feed import Streamed


class Audit(NamedTuple):
    """The content of audit.json, and the case that it was made from."""

    content: dict[str, Any]
    case: Case


def observe(proxy: Proxy | None, predictions: Mapping[str, np.ndarray]) -> Observations:
    if not proxy:
        return Observations(None, "", predictions)
    counted = proxy.finding.counted if proxy.finding else None
    if counted is not None:
        predictions = {title: np.where(counted, each, -1) for title, each in predictions.items()}
    return Observations(proxy.logits, proxy.description, predictions, proxy.noise, counted)


def material_in(
    folder: RunFolder | None, settings: Settings, dataset: Dataset, asked: Mapping[str, str]
) -> Material:
    before = (_earlier(folder) or {"asked": {}})["asked"]
    with hosts.sharing_mistakes():
        return material_for(dataset, settings.data, asked, before)


def audit_of(
    run: Run,
    inputs: Inputs,
    material: Material,
    seen: Observations,
    models: Mapping[str, Model],
    results: Mapping[str, Any] | None,
) -> Audit:
    """`results` are those of the run's training, if it has had any."""

    def features(pool: Pool) -> Features:
        if pool.name == DATA:
            return inputs.views()
        splits = [Streamed(part, run.settings.data.workers) for part in pool.inputs]
        with run.timing("features"):
            found = features_of(inputs.backbone, inputs.pretrained, splits, run.data.framing)
        return found.with_further(pool.about.views)

    finding = inputs.proxy.finding if inputs.proxy else None
    case = Case(run.dataset, material, seen, finding, features, models)
    content = audited(case, whole_fingerprint(run.dataset), _earlier(run.folder))
    commands = commands_for(run, is_finished=bool(results))
    return Audit(worded(content, run.dataset.training.noun(), results, commands), case)


def _earlier(folder: RunFolder | None) -> dict[str, Any] | None:
    """An earlier format's answers have no fingerprints. Only a finished run vouches for them."""

    def read() -> dict[str, Any] | None:
        audit = folder and folder.audit()
        return (
            audit if folder and audit and (audit["format"] == FORMAT or folder.results()) else None
        )

    return hosts.on_first(read)
