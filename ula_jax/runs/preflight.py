"""What has to hold of the settings and the data before a run touches its folder."""

import dataclasses

from ula_jax import selection
from ula_jax.config.settings import NO_AUGMENTATION, ModelSettings, Settings
from ula_jax.data.types import UNKNOWN_BIAS, Dataset
from ula_jax.errors import UserError
from ula_jax.methods import METHODS, gets_pretraining
from ula_jax.pretrain import PRETRAINING

_HOW_TO_GIVE_BIAS = "a full bias column in a table, or a bias array in an .npz"


def for_embeddings(settings: Settings) -> Settings:
    """Embeddings are their own features: the settings for a backbone and for pixels fall away."""
    if (method := METHODS[settings.method]).trains_backbone:
        raise UserError(f"{method.title} needs images. For embeddings, choose another method.")
    if settings.pretrain.method != "none" or not settings.finetune.freeze_backbone:
        raise UserError(
            "Embeddings have no backbone to pretrain or to fine-tune. Use --config=own, with "
            "pretrain.method none and finetune.freeze_backbone true, or give images."
        )
    return dataclasses.replace(
        settings,
        data=dataclasses.replace(settings.data, image_size=0),
        model=ModelSettings(backbone="none"),
        finetune=dataclasses.replace(settings.finetune, augment=NO_AUGMENTATION),
    )


def check_settings(settings: Settings) -> None:
    """Refuses fields that are each legal, but do not go together."""
    method, pretrain = METHODS[settings.method], settings.pretrain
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
    keeps_features = settings.finetune.freeze_backbone or settings.method == "ula_plus"
    if settings.finetune.start == "scratch" and keeps_features:
        raise UserError(
            "finetune.start=scratch goes neither with finetune.freeze_backbone nor with ula_plus, "
            "whose heads need the pretrained features."
        )
    is_frozen_plus = settings.method == "ula_plus" and settings.finetune.freeze_backbone
    if is_frozen_plus and settings.plus.proxy == "clusters":
        raise UserError(
            "plus.proxy=clusters needs a backbone that trains. Leave it out or, for images, add "
            "--config.finetune.freeze_backbone=false."
        )
    check_weights(settings, bool(settings.model.weights))


def check_weights(settings: Settings, has_weights: bool) -> None:
    """Refuses to take features from a random backbone."""
    method = METHODS[settings.method]
    if has_weights or settings.model.backbone == "none":
        return
    pretrains = gets_pretraining(settings)
    if pretrains and settings.pretrain.method == "none":
        raise UserError(
            f"{settings.method} needs a pretrained backbone, but pretrain.method is none and "
            f"model.weights is empty. Give weights, or choose from {', '.join(PRETRAINING)}."
        )
    rules, probing = selection.all_rules(settings), selection.probing_rules(settings)
    if probing and settings.pretrain.method == "none":
        raise UserError(
            f"The selection rule `{probing[0]}` needs a pretrained backbone, but pretrain.method "
            "is none and model.weights is empty. Give one of those, or another selection.rule."
        )
    has_erm = "early_cells" in rules or (settings.baseline.enabled and not method.baseline_stage)
    if settings.finetune.freeze_backbone and (has_erm or not pretrains):
        title = "ERM" if pretrains else method.title
        raise UserError(
            f"{title} does not pretrain, so finetune.freeze_backbone would keep a random backbone. "
            f"Give model.weights, set finetune.freeze_backbone=false, or run without {title} "
            "(see method and baseline.enabled)."
        )


def check_data(settings: Settings, dataset: Dataset) -> None:
    if not len(dataset.training.validation):
        raise UserError("No example is left for validation. Give some class at least two.")
    bias = dataset.bias_labels
    unknown = int((bias.train == UNKNOWN_BIAS).sum() + (bias.validation == UNKNOWN_BIAS).sum())
    if unknown and METHODS[settings.method].uses_bias_labels:
        raise UserError(
            f"{settings.method} needs the true bias of every training and validation example, "
            f"and {unknown:,} have none. Give {_HOW_TO_GIVE_BIAS}, or use ula_plus."
        )
    unknown = int((bias.validation == UNKNOWN_BIAS).sum())
    if unknown and "true_groups" in selection.all_rules(settings):
        raise UserError(
            "The selection rule `true_groups` needs the true bias of every validation example, "
            f"and {unknown:,} have none. Give {_HOW_TO_GIVE_BIAS}, or use `cells`."
        )
