"""Puts an audit's questions to a run."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ula_jax.audit.conclusion import concluded
from ula_jax.audit.pools import DATA, Album, Pool
from ula_jax.audit.questions import Material
from ula_jax.audit.sections import ASKED, sections_of
from ula_jax.audit.views import has_cue
from ula_jax.features.extract import features_of
from ula_jax.methods.method import Inputs
from ula_jax.report.observations import Observations
from ula_jax.runs.start import Run
from ula_jax.training import hosts
from ula_jax.training.feed import Streamed


class Audit(NamedTuple):
    """The content of audit.json, and the examples whose pictures go with it."""

    content: dict[str, Any]
    album: Album


def examine(
    run: Run, inputs: Inputs, seen: Observations, material: Material | None, is_trained: bool
) -> Audit:
    """Training keeps what an earlier audit in its folder was asked."""
    finding, album = inputs.proxy.finding if inputs.proxy else None, Album()

    def layers_of(pool: Pool) -> Sequence[np.ndarray]:
        if pool.name == DATA:
            return inputs.layers()
        splits = [Streamed(part, run.settings.data.workers) for part in pool.inputs]
        with run.timing("features"):
            return features_of(inputs.backbone, inputs.pretrained, splits, run.data.framing).layers

    sections = sections_of(run.dataset, material, finding, layers_of, album)
    if is_trained and (folder := run.folder):
        sections |= hosts.on_first(lambda: _asked_before(folder.audit()))
    is_finished = is_trained or hosts.on_first(lambda: bool(run.folder and run.folder.results()))
    noun = run.dataset.training.noun()
    source = ("named" if run.ignored else "finder") if finding and has_cue(finding) else None
    return Audit(concluded(seen.verdict, seen.grounds, sections, noun, source, is_finished), album)


def _asked_before(earlier: Mapping[str, Any] | None) -> dict[str, Any]:
    return {name: earlier[name] for name in ASKED} if earlier else {}
