"""uLA+ on a backbone that starts from nothing: clusters of a probe's logits are the bias."""

import logging

import jax
import numpy as np

from ula_jax.config.settings import Settings
from ula_jax.errors import UserError
from ula_jax.methods.method import PROBE, Inputs, Proxy
from ula_jax.methods.ula_plus.screening import wrong_labels
from ula_jax.methods.ula_plus.settings import check_shared, form
from ula_jax.methods.ula_plus.tempered import BiasValues, relabelled, tempered_finetuning
from ula_jax.shortcuts.clusters import cluster, probe_logits
from ula_jax.training import hosts
from ula_jax.training.stage import Stage

_log = logging.getLogger(__name__)
_FEW_CONTRADICTIONS = 30


def clusters(inputs: Inputs) -> BiasValues:
    settings, logits = inputs.settings, inputs.once(_probe).logits
    size, per_class = len(inputs.data.train.labels), settings.plus.clusters
    values = hosts.arrays_from_first(  # Another processor's rounding may move a border.
        lambda: cluster(logits, size, per_class, np.random.default_rng(settings.seed)),
        jax.ShapeDtypeStruct(logits.shape[:1], np.int32),
    )
    return BiasValues(values[:size], values[size:], max(per_class, 1) * inputs.data.num_classes)


def _probe(inputs: Inputs) -> Proxy:
    labels, rng = np.asarray(inputs.data.train.labels), np.random.default_rng(inputs.settings.seed)
    features, classes = inputs.layers()[-1], inputs.data.num_classes
    logits = hosts.arrays_from_first(
        lambda: probe_logits(features, labels, classes, rng),
        jax.ShapeDtypeStruct((len(features), classes), np.float32),
    )
    if (count := (logits[: len(labels)].argmax(axis=1) != labels).sum()) < _FEW_CONTRADICTIONS:
        _log.warning(
            "Warning: %d training examples contradict the proxy, which leaves little to learn "
            "from. With --config.plus.proxy=search, uLA+ keeps ERM in such a case.",
            count,
        )
    return Proxy(logits, PROBE)


def _proxy(inputs: Inputs) -> Proxy:
    return inputs.once(_probe)._replace(noise=wrong_labels(inputs, inputs.once(clusters)))


def _final_stage(inputs: Inputs) -> Stage:
    noise = inputs.proxy.noise if inputs.proxy else None
    return tempered_finetuning(relabelled(inputs, noise), inputs.once(clusters))


def _check(settings: Settings) -> None:
    check_shared(settings)
    if settings.plus.overrules_the_finder:
        raise UserError(
            "--correct, --use-tags and --ignore are for the finder. Leave out plus.proxy=clusters."
        )
    if settings.finetune.freeze_backbone:
        raise UserError(
            "plus.proxy=clusters needs a backbone that trains. Leave it out or, for images, add "
            "--config.finetune.freeze_backbone=false."
        )


CLUSTERED = form(
    proxy=_proxy,
    final_stage=_final_stage,
    reads=("finetune.eta",),
    check=_check,
)
