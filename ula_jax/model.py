"""A finished run's classifier, with its class names and its preprocessing."""

import dataclasses
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from PIL import Image
from scipy.special import softmax

from ula_jax.config import settings_from
from ula_jax.config.settings import ModelSettings, Settings
from ula_jax.data.augment.views import central_view
from ula_jax.data.images import LazyImages
from ula_jax.data.own import as_pixels
from ula_jax.data.sources import load_dataset
from ula_jax.data.types import Framing
from ula_jax.errors import UserError
from ula_jax.features.extract import class_logits, inference_batch_size
from ula_jax.methods import METHODS, gets_pretraining
from ula_jax.models import Classifier, Twin
from ula_jax.models.backbones import build_network, load_backbone
from ula_jax.models.forward import Weights, initialize
from ula_jax.models.stored import read_stored_weights, weights_as_bytes
from ula_jax.runs.folder import BACKBONE_COPY, RunFolder
from ula_jax.storage.places import Place, readable
from ula_jax.training.checkpoints import Checkpoints
from ula_jax.training.feed import Streamed
from ula_jax.training.mesh import replicate

_READERS = 8


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    """Classifies images, or embeddings if it was trained on those.

    Each method takes a list of paths, PIL images or uint8 arrays of any size; a uint8 array
    [N, height, width, 3]; or one path or PIL image. Embeddings are an array [N, D].
    The result always has a row for each input.

    Attributes:
        classes: the class names, in the order of the logits.
        input_shape: (height, width, 3), to which every image is resized, or (D,).
        network: the Flax module. It takes `central_view(images, framing)`.
        weights: its parameters and batch statistics.
        framing: a benchmark's central crop.
        results: the content of the run's results.json.
    """

    classes: tuple[str, ...]
    input_shape: tuple[int, ...]
    network: Classifier = dataclasses.field(repr=False)
    weights: Weights = dataclasses.field(repr=False)
    framing: Framing = dataclasses.field(repr=False)
    results: Mapping[str, Any] = dataclasses.field(repr=False, default_factory=dict)

    def predict(self, inputs: Any) -> list[str]:
        """The name of each input's most likely class."""
        return [self.classes[index] for index in self.logits(inputs).argmax(axis=1)]

    def probabilities(self, inputs: Any) -> np.ndarray:
        """[N, K], with a column for each of `classes`."""
        logits = self.logits(inputs)
        return softmax(logits, axis=1) if len(logits) else logits

    def logits(self, inputs: Any) -> np.ndarray:
        """[N, K], with a column for each of `classes`."""
        rows = self._embeddings(inputs) if len(self.input_shape) == 1 else self._images(inputs)
        if not len(rows):
            return np.zeros((0, len(self.classes)), np.float32)
        source, size = Streamed(rows, _READERS), inference_batch_size(self.input_shape)
        return class_logits(self.network, self.weights, source, size, self.framing)

    def _images(self, inputs: Any) -> LazyImages:
        if isinstance(inputs, LazyImages):
            return inputs
        if isinstance(inputs, str | os.PathLike | Image.Image):
            inputs = [inputs]
        if not isinstance(inputs, Iterable) or getattr(inputs, "shape", (0,))[2:] in [(3,), (4,)]:
            raise UserError("Give a list of images, or an array [N, height, width, 3].")
        images, (height, width, _) = list(inputs), self.input_shape
        shape = len(images), height, width, 3
        return LazyImages(lambda row: as_pixels(images[row], (height, width)), shape, "")

    def _embeddings(self, inputs: Any) -> np.ndarray:
        wanted = f"This model takes embeddings: an array [N, {self.input_shape[0]}] of numbers"
        try:
            rows = np.asarray(inputs, np.float32)
        except (TypeError, ValueError):
            raise UserError(f"{wanted}.") from None
        if rows.shape[1:] != self.input_shape:
            raise UserError(f"{wanted}, not {list(rows.shape)}.")
        if len(faulty := np.flatnonzero(~np.isfinite(rows).all(axis=1))):
            raise UserError(f"Row {faulty[0]} of the embeddings is not finite.")
        return rows


def save(model: Model, settings: ModelSettings, folder: RunFolder) -> None:
    """Writes all that `load` needs, so that the folder depends on no cache and no other file."""
    if settings.file:
        folder.write_bytes(BACKBONE_COPY, Path(settings.file).expanduser().read_bytes())
        copy = BACKBONE_COPY + settings.backbone.removeprefix(settings.file)
        settings = dataclasses.replace(settings, backbone=copy)
    folder.write_bytes("model.safetensors", weights_as_bytes(model.weights))
    description = {
        "classes": model.classes,
        "input_shape": model.input_shape,
        "framing": model.framing._asdict(),
        "model": dataclasses.asdict(settings),
        "twin": isinstance(model.network.backbone, Twin),
    }
    folder.write_json("model.json", description)


def load(run: str | os.PathLike[str] | Place, *, baseline: bool = False) -> Model:
    """The selected classifier of the finished run in the folder `run`, or its ERM `baseline`."""
    folder = RunFolder(run)
    return _baseline(folder, _selected(folder)) if baseline else _selected(folder)


def _baseline(folder: RunFolder, selected: Model) -> Model:
    if "baseline" not in selected.results:
        raise UserError(f"{folder.path} has no ERM baseline, which takes baseline.enabled=true.")
    if isinstance(twin := selected.network.backbone, Twin):
        single = Classifier(twin.intrinsic, len(selected.classes))
        like = _weight_shapes(single, selected.input_shape, selected.framing)
        selected = dataclasses.replace(selected, network=single, weights=like)
    epoch, weights = selected.results["baseline"]["selection"]["epoch"], selected.weights
    settings, stored = folder.settings(), Checkpoints(folder.checkpoints("baseline"))
    if not settings.finetune.freeze_backbone:
        return dataclasses.replace(selected, weights=replicate(stored.weights(epoch, weights)))
    backbone = weights.part("backbone")
    if _is_pretrained(settings) and not METHODS[settings.method].baseline_stage:
        backbone = _first_weights(folder)  # That ERM did not pretrain.
    head = stored.weights(epoch, Weights({"head": weights.params["head"]}))
    return dataclasses.replace(selected, weights=replicate(head.with_part("backbone", backbone)))


def _selected(folder: RunFolder) -> Model:
    results = folder.finished_results()
    described = folder.read_json("model.json", ("classes", "input_shape", "framing", "model"))
    if described is None:
        return _from_checkpoints(folder, results)
    settings = settings_from({"model": described["model"]}).model
    backbone = _stored_backbone(settings, folder)
    backbone = Twin.of(backbone) if described.get("twin") else backbone
    network = Classifier(backbone, len(described["classes"]))
    shape, framing = tuple(described["input_shape"]), Framing(**described["framing"])
    like = _weight_shapes(network, shape, framing)
    with readable(folder.path / "model.safetensors") as path:
        weights = replicate(read_stored_weights(path, like))
    return Model(tuple(described["classes"]), shape, network, weights, framing, results)


def _stored_backbone(settings: ModelSettings, folder: RunFolder) -> nn.Module:
    source, _, name = settings.backbone.rpartition(":")
    if source != BACKBONE_COPY:
        return build_network(settings)
    with readable(folder.path / source) as path:
        return build_network(dataclasses.replace(settings, backbone=f"{path}:{name}"))


def _from_checkpoints(folder: RunFolder, results: Mapping[str, Any]) -> Model:
    """For a benchmark's run that has no model.json. Its data tells the classes and the framing."""
    settings = folder.settings()
    if settings.data.name == "own":
        raise UserError(f"{folder.path} has lost its model.json. Restore it from a copy.")
    dataset = load_dataset(settings.data, settings.seed)
    shape, framing = dataset.training.train.images.shape[1:], dataset.training.framing
    backbone = METHODS[settings.method].final_backbone(build_network(settings.model))
    network = Classifier(backbone, dataset.training.num_classes)
    like = _weight_shapes(network, shape, framing)
    finetune, pretrain = (Checkpoints(folder.checkpoints(s)) for s in ("finetune", "pretrain"))
    frozen, epoch = settings.finetune.freeze_backbone, results["selection"]["epoch"]
    weights = finetune.weights(epoch, Weights({"head": like.params["head"]}) if frozen else like)
    if frozen and _is_pretrained(settings):
        wanted = Weights({}).with_part("backbone", like.part("backbone"))
        encoder = pretrain.weights(settings.pretrain.used_epoch, wanted)
        weights = weights.with_part("backbone", encoder.part("backbone"))
    elif frozen:
        weights = weights.with_part("backbone", _first_weights(folder))
    return Model(dataset.names().class_names, shape, network, replicate(weights), framing, results)


def _is_pretrained(settings: Settings) -> bool:
    return gets_pretraining(settings) and settings.pretrain.method != "none"


def _first_weights(folder: RunFolder) -> Weights:
    """`model.weights`, which the folder has no copy of."""
    backbone = load_backbone(folder.settings().model)
    folder.check_model(backbone.fingerprint)
    return backbone.weights or Weights({})


def _weight_shapes(network: Classifier, shape: tuple[int, ...], framing: Framing) -> Weights:
    return jax.eval_shape(
        lambda blank: initialize(network, jax.random.key(0), central_view(blank, framing))[1],
        np.zeros((1, *shape), np.float32),
    )
