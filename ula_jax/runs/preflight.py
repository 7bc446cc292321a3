"""What has to hold of the settings and the data before a run touches its folder."""

import dataclasses
import logging
from collections.abc import Iterable

import numpy as np

from ula_jax import selection
from ula_jax.config.parsing import SEARCH
from ula_jax.config.settings import NO_AUGMENTATION, ModelSettings, Settings
from ula_jax.data.blanking import regions_in
from ula_jax.data.types import UNKNOWN_BIAS, Dataset
from ula_jax.errors import UserError
from ula_jax.methods import gets_pretraining, has_baseline, method_of
from ula_jax.pretrain import PRETRAINING

_log = logging.getLogger(__name__)
_LEAST_TAGS = 3
_UNFROZEN = {"freeze_backbone": "false", "trained_blocks": "0"}
_HOW_TO_GIVE_BIAS = "a full bias column in a table, or a bias array in an .npz"


def for_embeddings(settings: Settings) -> Settings:
    """Embeddings are their own features: the settings for a backbone and for pixels fall away."""
    if (method := method_of(settings)).trains_backbone:
        raise UserError(f"{method.title} needs images. For embeddings, choose another method.")
    if settings.pretrain.method != "none" or not settings.finetune.freeze_backbone:
        raise UserError(
            "Embeddings have no backbone to pretrain or to fine-tune. Use --config=own, with "
            "pretrain.method none and finetune.freeze_backbone true, and without "
            "finetune.trained_blocks. Or give images."
        )
    return dataclasses.replace(
        settings,
        data=dataclasses.replace(settings.data, image_size=0),
        model=ModelSettings(backbone="none"),
        finetune=dataclasses.replace(settings.finetune, augment=NO_AUGMENTATION),
    )


def check_settings(settings: Settings) -> None:
    """Refuses fields that are each legal, but do not go together."""
    method, pretrain = method_of(settings), settings.pretrain
    if pretrain.checkpoint and pretrain.checkpoint not in pretrain.kept_epochs:
        raise UserError(
            "pretrain.checkpoint must be 0, for the last epoch, or a multiple of "
            f"pretrain.keep_every ({pretrain.keep_every}) up to pretrain.epochs "
            f"({pretrain.epochs}), not {pretrain.checkpoint}."
        )
    if method.trains_backbone and settings.finetune.freeze_backbone:
        raise UserError(
            f"{method.title} has to train a backbone on images. "
            "Give it images, and --config.finetune.freeze_backbone=false."
        )
    if settings.finetune.start == "scratch" and (freezing := _freezing(settings)):
        raise UserError(
            f"finetune.start=scratch does not go with finetune.{freezing}, which needs the "
            "pretrained features."
        )
    if settings.plus.ignore and "plus" not in method.settings:
        raise UserError(f"--ignore is for the method ula_plus. {method.title} would not heed it.")
    if regions_in(settings.data.mask) and settings.data.name != "own":
        raise UserError("--mask is for your own DATA. Leave it out.")
    method.check(settings)
    check_weights(settings, bool(settings.model.weights))


def check_weights(settings: Settings, has_weights: bool) -> None:
    """Refuses to take features from a random backbone."""
    method = method_of(settings)
    if has_weights or settings.model.backbone == "none":
        return
    pretrains = gets_pretraining(settings)
    if pretrains and settings.pretrain.method == "none":
        raise UserError(
            f"{settings.method} needs a pretrained backbone, but pretrain.method is none and "
            f"model.weights is empty. Give weights, or choose from {', '.join(PRETRAINING)}."
        )
    rules = selection.rules_of(settings)
    probing = [name for name, rule in rules.items() if rule.probes]
    if probing and settings.pretrain.method == "none":
        raise UserError(
            f"The selection rule `{probing[0]}` needs a pretrained backbone, but pretrain.method "
            "is none and model.weights is empty. Give one of those, or another selection.rule."
        )
    stops_early = any("early." in rule.reads for rule in rules.values())
    has_erm = (stops_early and settings.finetune.start != "pretrained") or (
        settings.baseline.enabled and not method.baseline_stage
    )
    if (freezing := _freezing(settings)) and (has_erm or not pretrains):
        title, off = "ERM" if pretrains else method.title, _UNFROZEN[freezing]
        raise UserError(
            f"{title} does not pretrain, so finetune.{freezing} would keep a random backbone. "
            f"Give model.weights, set finetune.{freezing}={off}, or run without {title} "
            "(see method and baseline.enabled)."
        )


def check_parts(settings: Settings, backbone: object) -> None:
    """Refuses `--ignore=background` where no subject can be told from its background."""
    if not (hasattr(backbone, "with_parts") and settings.finetune.reuses_features):
        raise UserError(
            "--ignore=background needs images, and a frozen DINOv2, which finds their subjects. "
            "Add --config.model.backbone=dinov2_small, and leave out any fine-tuning."
        )


def _freezing(settings: Settings) -> str:
    """The field that keeps the backbone, or its trunk, from training."""
    return next((name for name in _UNFROZEN if getattr(settings.finetune, name)), "")


def has_effect(settings: Settings, name: str) -> bool:
    """Whether a run with these settings reads the field `name`."""
    method, section = method_of(settings), name.partition(".")[0]
    if name == "probe.epochs" and settings.probe.steps:
        return False
    if any(name.startswith(rule.reads) for rule in selection.rules_of(settings).values()):
        return True
    idle: tuple[str, ...] = ("finetune.freeze_backbone",)
    if not settings.finetune.trained_blocks:
        idle = "finetune.cached_views", "finetune.cache_gb"
    elif settings.finetune.caches_trunk:
        idle += "plus.rotation", "plus.zoom", "plus.shift"
    if name.startswith(method.ignores + idle):
        return False
    if section == "pretrain":
        is_on = settings.pretrain.method != "none" or name == "pretrain.method"
        return is_on and selection.needs_pretraining(settings)
    if section == "baseline":
        return has_baseline(settings) or name == "baseline.enabled"
    if name.startswith(("finetune.eta", "finetune.tau", "probe.")):
        return name.startswith(method.reads)
    return section in (*method.settings, *Settings.__dataclass_fields__)


def warn_of_idle_fields(settings: Settings, given: Iterable[str]) -> None:
    """`given` names the fields that the user has set."""
    if idle := [n for n in given if not (n.startswith(SEARCH) or has_effect(settings, n))]:
        _log.warning(
            "Warning: %s %s no effect on %s with these settings.",
            ", ".join(idle),
            "have" if idle[1:] else "has",
            method_of(settings).title,
        )


def check_data(settings: Settings, dataset: Dataset) -> None:
    if not len(dataset.training.validation):
        raise UserError("No example is left for validation. Give some class at least two.")
    bias = dataset.bias_labels
    method, tags = method_of(settings), np.concatenate([bias.train, bias.validation])
    unknown = int((tags == UNKNOWN_BIAS).sum())
    if method.uses_bias_labels and not method.needs_every_bias:
        if np.sum(np.bincount(tags[tags != UNKNOWN_BIAS]) >= _LEAST_TAGS) < 2:
            raise UserError(
                f"--use-tags needs at least {_LEAST_TAGS} training examples with each of two "
                f"values of `bias`, and {len(tags) - unknown:,} have one. Fill in a few dozen, or "
                "name that column with --column bias=NAME."
            )
    elif unknown and method.uses_bias_labels:
        raise UserError(
            f"{settings.method} needs the true bias of every training and validation example, "
            f"and {unknown:,} have none. Give {_HOW_TO_GIVE_BIAS}, or use ula_plus."
        )
    unknown = int((bias.validation == UNKNOWN_BIAS).sum())
    needing = [name for name, rule in selection.rules_of(settings).items() if rule.uses_bias_labels]
    if unknown and needing:
        raise UserError(
            f"The selection rule `{needing[0]}` needs the true bias of every validation example, "
            f"and {unknown:,} have none. Give {_HOW_TO_GIVE_BIAS}, or use `cells`."
        )
