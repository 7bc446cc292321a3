"""The ERM of a format-1 run, which is in its checkpoints."""

from collections.abc import Mapping
from typing import Any

from ula_jax.config.settings import ModelSettings
from ula_jax.models.backbones import load_backbone
from ula_jax.models.forward import Weights
from ula_jax.runs.folder import RunFolder
from ula_jax.training.checkpoints import Checkpoints


def baseline_weights(folder: RunFolder, selected: Weights, like: Weights, epoch: int) -> Weights:
    fields, stored = folder.origin_in().fields, Checkpoints(folder.checkpoints("baseline"))
    if not fields["finetune.freeze_backbone"]:
        return stored.state(epoch, like)
    backbone = selected.part("backbone")
    if _had_first_weights(fields):
        first = load_backbone(ModelSettings(*(fields[f"model.{n}"] for n in _MODEL_FIELDS)))
        folder.check_files({"model": first.fingerprint})
        backbone = first.weights or Weights({})
    head = stored.state(epoch, Weights({"head": like.params["head"]}))
    return head.with_part("backbone", backbone)


_MODEL_FIELDS = ("width", "depth", "backbone", "stem", "weights")


def _had_first_weights(fields: Mapping[str, Any]) -> bool:
    """Whether ERM went without the pretraining that the run's own model had."""
    pretrains = fields["method"] in ("ula", "sla") or fields["finetune.start"] == "pretrained"
    return pretrains and fields["method"] != "ula_plus" and fields["pretrain.method"] != "none"
