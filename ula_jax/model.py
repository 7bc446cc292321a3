"""A finished run's classifier, with its class names and its preprocessing."""

import dataclasses
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from PIL import Image
from scipy.special import softmax

from ula_jax.config.settings import ModelSettings
from ula_jax.data.augment.views import central_view
from ula_jax.data.images import LazyImages
from ula_jax.data.own import Wanted, as_pixels
from ula_jax.data.types import AS_STORED, Framing
from ula_jax.errors import UserError
from ula_jax.features.extract import class_logits, features_of, inference_batch_size
from ula_jax.models import Classifier, Twin
from ula_jax.models.backbones import build_network
from ula_jax.models.forward import Weights, initialize
from ula_jax.models.stored import read_stored_weights, weights_as_bytes
from ula_jax.runs.folder import BACKBONE_COPY, FORMAT, RunFolder
from ula_jax.runs.migrations.baseline import baseline_weights
from ula_jax.storage.places import Place, readable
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

    @property
    def wanted(self) -> Wanted:
        """Only a benchmark has a framing, and it is given the very pixels that it trained on."""
        return Wanted(self.input_shape, self.framing != AS_STORED)

    def _images(self, inputs: Any) -> LazyImages:
        if isinstance(inputs, LazyImages):
            return inputs
        if isinstance(inputs, str | os.PathLike | Image.Image):
            inputs = [inputs]
        if not isinstance(inputs, Iterable) or getattr(inputs, "shape", (0,))[2:] in [(3,), (4,)]:
            raise UserError("Give a list of images, or an array [N, height, width, 3].")
        images, target = list(inputs), self.wanted.target
        shape = len(images), target.height, target.width, 3
        return LazyImages(lambda row: as_pixels(images[row], target), shape, "")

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


def logits_of(models: Sequence[Model], inputs: np.ndarray | LazyImages) -> list[np.ndarray]:
    """Each model's. Those with one backbone share its pass over the images, which is cached."""
    source, first = Streamed(inputs, _READERS), models[0]
    if not (first.network.backbone and all(_share_a_backbone(first, each) for each in models)):
        return [each.logits(inputs) for each in models]
    backbone = first.network.backbone, first.weights.part("backbone")
    features = features_of(*backbone, [source], first.framing)
    heads = jax.device_get([each.weights.params["head"] for each in models])
    return [features.for_head(len(h["kernel"])) @ h["kernel"] + h["bias"] for h in heads]


def _share_a_backbone(one: Model, other: Model) -> bool:
    ours, theirs = (jax.tree.leaves(each.weights.part("backbone")) for each in (one, other))
    return len(ours) == len(theirs) and all(map(np.array_equal, ours, theirs))


def save(model: Model, baseline: Model | None, settings: ModelSettings, folder: RunFolder) -> None:
    """Writes all that `load` needs, so that the folder depends on no cache and no other file."""
    if settings.file:
        folder.write_bytes(BACKBONE_COPY, Path(settings.file).expanduser().read_bytes())
        copy = BACKBONE_COPY + settings.backbone.removeprefix(settings.file)
        settings = dataclasses.replace(settings, backbone=copy)
    description = {
        "classes": model.classes,
        "input_shape": model.input_shape,
        "framing": model.framing._asdict(),
        "model": dataclasses.asdict(settings),
        "twin": isinstance(model.network.backbone, Twin),
    }
    folder.write_bytes("model.safetensors", weights_as_bytes(model.weights))
    if baseline:
        is_shared = _share_a_backbone(model, baseline)
        stored = _head_of(baseline.weights) if is_shared else baseline.weights
        folder.write_bytes("baseline.safetensors", weights_as_bytes(stored))
        description["baseline"] = "head" if is_shared else "whole"
    folder.write_json("model.json", description)


def load(run: str | os.PathLike[str] | Place, *, baseline: bool = False) -> Model:
    """The selected classifier of the finished run in the folder `run`, or its ERM `baseline`."""
    folder = RunFolder(run)
    results = folder.finished_results()
    described = folder.read_json("model.json", ("classes", "input_shape", "framing", "model"))
    if described is None:
        raise UserError(f"{folder.path} has lost its model.json. Restore it from a copy.")
    if baseline and "baseline" not in results:
        raise UserError(f"{folder.path} has no ERM baseline, which takes baseline.enabled=true.")
    backbone = _stored_backbone(ModelSettings(**described["model"]), folder)
    classes, shape = tuple(described["classes"]), tuple(described["input_shape"])
    framing = Framing(**described["framing"])

    def read(name: str, like: Weights) -> Weights:
        with readable(folder.path / name) as path:
            return read_stored_weights(path, like)

    network = Classifier(Twin.of(backbone) if described["twin"] else backbone, len(classes))
    weights = read("model.safetensors", _weight_shapes(network, shape, framing))
    if baseline:
        network = Classifier(backbone, len(classes))
        like = _weight_shapes(network, shape, framing)
        if described["format"] < FORMAT:
            weights = baseline_weights(
                folder, weights, like, results["baseline"]["selection"]["epoch"]
            )
        elif described["baseline"] == "head":
            head = read("baseline.safetensors", _head_of(like))
            weights = head.with_part("backbone", weights.part("backbone"))
        else:
            weights = read("baseline.safetensors", like)
    return Model(classes, shape, network, replicate(weights), framing, results)


def _head_of(weights: Weights) -> Weights:
    return Weights({"head": weights.params["head"]})


def _stored_backbone(settings: ModelSettings, folder: RunFolder) -> nn.Module:
    source, _, name = settings.backbone.rpartition(":")
    if source != BACKBONE_COPY:
        return build_network(settings)
    with readable(folder.path / source) as path:
        return build_network(dataclasses.replace(settings, backbone=f"{path}:{name}"))


def _weight_shapes(network: Classifier, shape: tuple[int, ...], framing: Framing) -> Weights:
    return jax.eval_shape(
        lambda blank: initialize(network, jax.random.key(0), central_view(blank, framing))[1],
        np.zeros((1, *shape), np.float32),
    )
