"""From a config to a run that has its hosts, its data, its backbone and its folder."""

import contextlib
import dataclasses
import functools
import logging
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from ula_jax import __version__
from ula_jax.config import Settings, settings_from
from ula_jax.config.identity import deciding, fields_of
from ula_jax.data.images import cacheable
from ula_jax.data.own.inputs import divided
from ula_jax.data.sources import (
    describe_shortcut,
    holds_embeddings,
    load_dataset,
    title_of,
)
from ula_jax.data.types import Dataset, TrainingData
from ula_jax.errors import DivergedError, UserError
from ula_jax.methods import code_fingerprint, method_of
from ula_jax.models.backbones import Backbone, computing_in, has_local_file, load_backbone
from ula_jax.models.cut import cut
from ula_jax.models.user_module import check_backbone
from ula_jax.runs.fingerprints import data_fingerprints, whole_fingerprint
from ula_jax.runs.folder import RunFolder
from ula_jax.runs.ignoring import Ignored, ignored
from ula_jax.runs.migrations import as_begun, marks_in
from ula_jax.runs.preflight import (
    check_data,
    check_parts,
    check_settings,
    check_weights,
    for_embeddings,
)
from ula_jax.runs.resolving import open_fields, resolved
from ula_jax.runs.reuse import Shared
from ula_jax.storage.places import place
from ula_jax.training import hosts
from ula_jax.training.hardware import resolve_precision, warn_of_an_unseen_gpu
from ula_jax.training.loop import Trainer
from ula_jax.training.mesh import describe_devices
from ula_jax.training.resident import ResidentData, to_device

_log = logging.getLogger(__name__)


class Prepared(NamedTuple):
    """What a sweep's trials have in common.

    `auto` has what the config's open fields came to. `data` goes to the device when first called.
    """

    settings: Settings
    auto: dict[str, Any]
    dataset: Dataset
    backbone: Backbone
    fingerprints: dict[str, str | None]
    data: Callable[[], ResidentData]
    ignored: Ignored | None


@dataclasses.dataclass(frozen=True)
class Run:
    """A run that holds its folder, or has none and writes nothing.

    `auto` is as in `Prepared`. `seconds` has the time of work that no stage's log has.
    """

    settings: Settings
    dataset: Dataset
    data: ResidentData
    backbone: Backbone
    folder: RunFolder | None
    trainer: Trainer
    shared: Shared | None = None
    ignored: Ignored | None = None
    auto: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    seconds: dict[str, float] = dataclasses.field(default_factory=dict)

    @contextlib.contextmanager
    def timing(self, name: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.seconds[name] = self.seconds.get(name, 0.0) + time.perf_counter() - began


def checked_settings(config: ConfigDict, dataset: Dataset | None) -> Settings:
    """Joins the other hosts too, if there are any, and checks that they have the same."""
    settings = settings_from(config)
    hosts.join(settings.hosts)
    beyond_the_run = {"hosts.count": settings.hosts.count, "its release": __version__}
    hosts.check_agreement(deciding(fields_of(settings)) | beyond_the_run)
    with hosts.sharing_mistakes():
        return for_embeddings(settings) if holds_embeddings(settings.data, dataset) else settings


def earlier_choices(folder: RunFolder | None) -> dict[str, Any]:
    """What open fields came to when the folder's run was begun."""
    return hosts.on_first(lambda: origin.auto if folder and (origin := folder.origin()) else {})


def earlier_results(
    settings: Settings, folder: RunFolder, dataset: Dataset | None
) -> dict[str, Any] | None:
    """The results, if this very run has finished already.

    With another bias, or other columns, it keeps its training and is scored again.
    """
    settings = resolved(settings, earlier_choices(folder))

    def look() -> dict[str, Any] | None:
        folder.check_usable(settings, undecided=open_fields(settings))
        if not (results := folder.results()):
            return None
        fingerprints, holds = {"method": code_fingerprint(settings)}, True
        # Unlike a benchmark, a user's data grows and gets corrected, which outdates the result.
        if dataset or settings.data.name == "own":
            given = dataset or load_dataset(settings.data, settings.seed)
            folder.check_usable(resolved(settings, {}, given.training.view_shape()[0]))
            given = as_begun(given, folder.origin_in().auto)
            fingerprints |= data_fingerprints(settings, given)
            holds = "fingerprint" not in results or results["fingerprint"] == whole_fingerprint(
                given
            )
        elif settings.data.root and not place(settings.data.root).exists():
            raise UserError(f"data.root is {settings.data.root}, which does not exist.")
        if has_local_file(settings.model):
            fingerprints["model"] = load_backbone(settings.model).fingerprint
        folder.check_files(fingerprints)
        news = "has finished already" if holds else "is scored again, since a column has changed"
        _log.info("The run in %s %s.", folder.path, news)
        return results if holds else None

    return hosts.on_first(look)


@contextlib.contextmanager
def start(prepared: Prepared, folder: RunFolder | None) -> Iterator[Run]:
    with claim(prepared, folder) as run:
        _announce(run.settings, run.dataset)
        precision, where = (
            resolve_precision(run.settings.precision),
            folder.path if folder else "memory",
        )
        _log.info("Running on %s, with %s, in %s", describe_devices(), precision, where)
        yield run


def prepare(asked: Settings, earlier: Mapping[str, Any], dataset: Dataset | None) -> Prepared:
    warn_of_an_unseen_gpu()
    with hosts.sharing_mistakes():
        check_settings(settings := resolved(asked, earlier))
        # The data comes first, since the weights may be a download.
        with divided(hosts.share_out):
            dataset = as_begun(dataset or load_dataset(settings.data, settings.seed), earlier)
        check_data(settings := resolved(settings, {}, dataset.training.view_shape()[0]), dataset)
        cue = ignored(settings.plus.ignore, dataset)
        backbone, precision = load_backbone(settings.model), resolve_precision(settings.precision)
        backbone = backbone._replace(network=computing_in(backbone.network, precision))
        check_weights(settings, backbone.weights is not None)  # "auto" may have found none.
        check_backbone(backbone.network, dataset.training.view_shape())
        if settings.finetune.trained_blocks:
            cut(backbone.network, settings.finetune.trained_blocks)
        if cue and cue.is_background:
            check_parts(settings, backbone.network)
        hashes = data_fingerprints(settings, dataset) | {"model": backbone.fingerprint}
        hashes["method"] = code_fingerprint(settings)
    hosts.check_agreement({f"its {what}": value for what, value in hashes.items()})
    data = functools.partial(
        to_device, *_to_feed(settings, dataset.training), settings.data.workers
    )
    fields = fields_of(settings)
    auto = {name: fields[name] for name in open_fields(asked)} | marks_in(earlier)
    return Prepared(settings, auto, dataset, backbone, hashes, functools.cache(data), cue)


@contextlib.contextmanager
def claim(
    prepared: Prepared, folder: RunFolder | None, shared: Shared | None = None
) -> Iterator[Run]:
    settings, auto, dataset, backbone, fingerprints, data, cue = prepared
    with contextlib.ExitStack() as holding:
        if folder:
            hosts.on_first(
                lambda: holding.enter_context(folder.claim(settings, auto, fingerprints))
            )
        try:
            yield Run(
                settings, dataset, data(), backbone, folder, Trainer(folder), shared, cue, auto
            )
        except DivergedError as error:
            if folder and hosts.is_first():
                folder.note_divergence(error)
            raise


def caches_features(settings: Settings) -> bool:
    """Whether other runs, with other seeds or methods, would compute the very same."""
    return settings.finetune.freeze_backbone and settings.pretrain.method == "none"


def _to_feed(settings: Settings, data: TrainingData) -> tuple[TrainingData, str]:
    """Images whose features or activations are cached may never have to be read."""
    is_cached = settings.finetune.reuses_features or settings.finetune.caches_trunk
    if not (is_cached and settings.pretrain.method == "none"):
        return data, settings.data.feed
    train, validation = (
        dataclasses.replace(each, images=cacheable(each.images))
        for each in (data.train, data.validation)
    )
    feed = "stream" if getattr(train.images, "digests", None) else settings.data.feed
    return dataclasses.replace(data, train=train, validation=validation), feed


def _announce(settings: Settings, dataset: Dataset) -> None:
    training = dataset.training
    _log.info(
        "%s on %s, seed %d: %s training and %s validation %s, %s",
        method_of(settings).title,
        title_of(settings.data),
        settings.seed,
        f"{len(training.train):,}",
        f"{len(training.validation):,}",
        training.noun(),
        describe_shortcut(settings.data) or f"{training.num_classes:,} classes",
    )
