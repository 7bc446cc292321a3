"""From a config to a run that has its hosts, its data, its backbone and its folder."""

import contextlib
import functools
import logging
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from ula_jax import __version__
from ula_jax.config import Settings, settings_from
from ula_jax.config.identity import deciding_fields
from ula_jax.data.sources import (
    describe_shortcut,
    fingerprint,
    holds_embeddings,
    load_dataset,
    own_data_exists,
    title_of,
)
from ula_jax.data.types import Dataset
from ula_jax.methods import METHODS
from ula_jax.models.backbones import Backbone, computing_in, has_local_file, load_backbone
from ula_jax.models.user_module import check_backbone
from ula_jax.runs.folder import RunFolder
from ula_jax.runs.preflight import check_data, check_settings, check_weights, for_embeddings
from ula_jax.training import hosts
from ula_jax.training.hardware import resolve_precision, warn_of_an_unseen_gpu
from ula_jax.training.loop import Trainer
from ula_jax.training.mesh import describe_devices
from ula_jax.training.resident import ResidentData, to_device

_log = logging.getLogger(__name__)


class Prepared(NamedTuple):
    """What a sweep's trials have in common. `data` goes to the device when it is first called."""

    dataset: Dataset
    data_fingerprint: str
    backbone: Backbone
    data: Callable[[], ResidentData]


class Started(NamedTuple):
    """A run that holds its folder."""

    dataset: Dataset
    data: ResidentData
    backbone: Backbone
    trainer: Trainer


def checked_settings(config: ConfigDict, dataset: Dataset | None) -> Settings:
    """Joins the other hosts too, if there are any, and checks that they have the same."""
    settings = settings_from(config)
    hosts.join(settings.hosts)
    beyond_the_run = {"hosts.count": settings.hosts.count, "its release": __version__}
    hosts.check_agreement(deciding_fields(settings) | beyond_the_run)
    with hosts.sharing_mistakes():
        return for_embeddings(settings) if holds_embeddings(settings.data, dataset) else settings


def earlier_results(
    settings: Settings, folder: RunFolder, dataset: Dataset | None
) -> dict[str, Any] | None:
    """The results, if this very run has finished already."""

    def look() -> dict[str, Any] | None:
        folder.check_usable(settings)
        if not (results := folder.results()):
            return None
        # Unlike a benchmark, a user's data grows and gets corrected, which outdates the result.
        if dataset or own_data_exists(settings.data):
            folder.check_data(fingerprint(dataset or load_dataset(settings.data, settings.seed)))
        if has_local_file(settings.model):
            folder.check_model(load_backbone(settings.model).fingerprint)
        _log.info("The run in %s has finished already.", folder.path)
        return results

    return hosts.on_first(look)


@contextlib.contextmanager
def start(settings: Settings, folder: RunFolder, dataset: Dataset | None) -> Iterator[Started]:
    with claim(prepare(settings, dataset), settings, folder) as started:
        _announce(settings, started.dataset)
        precision = resolve_precision(settings.precision)
        _log.info("Running on %s, with %s, in %s", describe_devices(), precision, folder.path)
        yield started


def prepare(settings: Settings, dataset: Dataset | None) -> Prepared:
    warn_of_an_unseen_gpu()
    with hosts.sharing_mistakes():
        check_settings(settings)
        # The data comes first, since the weights may be a download.
        dataset = dataset or load_dataset(settings.data, settings.seed)
        check_data(settings, dataset)
        backbone, precision = load_backbone(settings.model), resolve_precision(settings.precision)
        backbone = backbone._replace(network=computing_in(backbone.network, precision))
        check_weights(settings, backbone.weights is not None)  # "auto" may have found none.
        check_backbone(backbone.network, dataset.training.view_shape())
        of_data, of_model = fingerprint(dataset), backbone.fingerprint
    hosts.check_agreement({"its data": of_data, "its model's file": of_model})
    feed = "stream" if _reads_files_once(settings, dataset) else settings.data.feed
    data = functools.partial(to_device, dataset.training, feed, settings.data.workers)
    return Prepared(dataset, of_data, backbone, functools.cache(data))


@contextlib.contextmanager
def claim(prepared: Prepared, settings: Settings, folder: RunFolder) -> Iterator[Started]:
    dataset, of_data, backbone, data = prepared
    with contextlib.ExitStack() as holding:
        claimed = folder.claim(settings, of_data, backbone.fingerprint)
        hosts.on_first(lambda: holding.enter_context(claimed))
        yield Started(dataset, data(), backbone, Trainer(folder))


def _reads_files_once(settings: Settings, dataset: Dataset) -> bool:
    is_cached = getattr(dataset.training.train.images, "digests", None) is not None
    return is_cached and settings.finetune.reuses_features and settings.pretrain.method == "none"


def _announce(settings: Settings, dataset: Dataset) -> None:
    training = dataset.training
    _log.info(
        "%s on %s, seed %d: %s training and %s validation %s, %s",
        METHODS[settings.method].title,
        title_of(settings.data),
        settings.seed,
        f"{len(training.train):,}",
        f"{len(training.validation):,}",
        training.noun(),
        describe_shortcut(settings.data) or f"{training.num_classes:,} classes",
    )
