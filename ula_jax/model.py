"""A finished run's classifier, with its class names and its preprocessing."""

import dataclasses
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import numpy as np
from PIL import Image
from safetensors import numpy as tensors
from scipy.special import softmax

from ula_jax.config.settings import ModelSettings
from ula_jax.data.augment.views import central_view
from ula_jax.data.blanking import Region, blanked
from ula_jax.data.images import LazyImages
from ula_jax.data.own import Wanted, as_pixels
from ula_jax.data.types import AS_STORED, Framing
from ula_jax.errors import UserError
from ula_jax.features.extract import class_logits, features_of, inference_batch_size
from ula_jax.features.maps import PREDICTED, maps_of
from ula_jax.models import Classifier, Twin
from ula_jax.models.backbones import build_network
from ula_jax.models.forward import Weights, initialize
from ula_jax.models.stored import read_stored_weights, weights_as_bytes
from ula_jax.runs.folder import BACKBONE_COPY, RunFolder
from ula_jax.runs.migrations.baseline import baseline_weights
from ula_jax.shortcuts.familiarity import Familiar
from ula_jax.storage.places import Place, readable
from ula_jax.training.feed import Streamed
from ula_jax.training.mesh import replicate
from ula_jax.wording import some

_READERS, _ROWS_AT_ONCE = 8, 8192
_FAMILIAR = "familiar.safetensors"
# A run's models, by the names of their files. The last two are keys of results.json too.
OURS, ERM, BALANCED = "model", "baseline", "balanced"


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
        shifts: [K], which `probabilities` adds to the logits.
        masks: the regions that every image has turned grey, before the network sees it.
        feature_names: the columns of the data frame that it was trained on.
        familiar: what the training examples' features were like.
    """

    classes: tuple[str, ...]
    input_shape: tuple[int, ...]
    network: Classifier = dataclasses.field(repr=False)
    weights: Weights = dataclasses.field(repr=False)
    framing: Framing = dataclasses.field(repr=False)
    results: Mapping[str, Any] = dataclasses.field(repr=False, default_factory=dict)
    shifts: Sequence[float] = dataclasses.field(repr=False, default=())
    masks: Sequence[Region] = ()
    feature_names: Sequence[str] = dataclasses.field(repr=False, default=())
    familiar: Familiar | None = dataclasses.field(repr=False, default=None)

    def predict(self, inputs: Any) -> list[str]:
        """The name of each input's most likely class."""
        return [self.classes[index] for index in self.logits(inputs).argmax(axis=1)]

    def probabilities(self, inputs: Any) -> np.ndarray:
        """[N, K], calibrated for the mix of classes that the training data has.

        `predict` may count rare classes as much as common ones, and so name a less likely class.
        """
        return self.probabilities_of(self.logits(inputs))

    def probabilities_of(self, logits: np.ndarray) -> np.ndarray:
        shifts = np.array(self.shifts or 0, np.float32)
        return softmax(logits + shifts, axis=1) if len(logits) else logits

    def logits(self, inputs: Any) -> np.ndarray:
        """[N, K], with a column for each of `classes`."""
        if not len(rows := self.rows_of(inputs)):
            return np.zeros((0, len(self.classes)), np.float32)
        source, size = Streamed(rows, _READERS), inference_batch_size(self.input_shape)
        return class_logits(self.network, self.weights, source, size, self.framing)

    def maps(self, images: Any, of: str | Sequence[str] | None = None) -> np.ndarray:
        """[N, rows, columns]: each patch's evidence for the predicted class, in log-odds.

        `of` names another class, or one for each image.
        """
        rows, classes = self.rows_of(images), np.array(PREDICTED)
        if of is not None:
            if unknown := set(names := np.atleast_1d(of).tolist()) - set(self.classes):
                raise UserError(f"{min(unknown)!r} is none of the classes: {some(self.classes)}.")
            classes = np.array(list(map(self.classes.index, names)))
        return maps_of(
            self.network, self.weights, self.framing, rows, np.resize(classes, len(rows))
        )

    def unfamiliar(self, inputs: Any) -> np.ndarray:
        """[N]: True for an input that is unlike all the training examples."""
        if (marks := assessed([self], inputs).unfamiliar) is None:
            raise UserError("This run has no record of its training examples. Train it again.")
        return marks

    def rows_of(self, inputs: Any) -> np.ndarray | LazyImages:
        """The inputs as the network takes them."""
        if len(self.input_shape) == 1:
            return self._embeddings(inputs)
        return blanked(self._images(inputs), self.masks)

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
        headings = {str(heading): heading for heading in getattr(inputs, "columns", ())}
        if headings and self.feature_names and [*headings] != [*self.feature_names]:
            if lacking := [name for name in self.feature_names if name not in headings]:
                raise UserError(
                    f"The data frame lacks columns of the training data: {some(lacking)}."
                )
            inputs = inputs[[headings[name] for name in self.feature_names]]
        try:
            rows = np.asarray(inputs, np.float32)
        except (TypeError, ValueError):
            raise UserError(f"{wanted}.") from None
        if rows.shape[1:] != self.input_shape:
            raise UserError(f"{wanted}, not {list(rows.shape)}.")
        if len(faulty := np.flatnonzero(~np.isfinite(rows).all(axis=1))):
            raise UserError(f"Row {faulty[0]} of the embeddings is not finite.")
        return rows


class Assessed(NamedTuple):
    """Each model's [N, K] logits, and what the first one finds [N] `unfamiliar`, if it can tell."""

    logits: list[np.ndarray]
    unfamiliar: np.ndarray | None


def assessed(models: Sequence[Model], inputs: Any, keeps: bool = False) -> Assessed:
    """Models with the first's backbone share its pass, which reads the cache, and `keeps` more."""
    first = models[0]
    rows, sharing = first.rows_of(inputs), [m for m in models if _share_a_backbone(first, m)]
    heads = jax.device_get([each.weights.params["head"] for each in sharing])
    assert first.network.backbone is not None
    backbone, parts, marks = (first.network.backbone, first.weights.part("backbone")), [], []
    for block in np.array_split(np.arange(len(rows)), 1 + len(rows) // _ROWS_AT_ONCE):
        taken = rows.take(block) if isinstance(rows, LazyImages) else rows[block]
        features = features_of(*backbone, [Streamed(taken, _READERS)], first.framing, keeps=keeps)
        parts.append([features.logits(head) for head in heads])
        marks += [first.familiar.distances(features.last) > 1] if first.familiar else []
    shared = iter(np.concatenate(parts, axis=1))
    logits = [next(shared) if each in sharing else each.logits(inputs) for each in models]
    return Assessed(logits, np.concatenate(marks) if marks else None)


def _share_a_backbone(one: Model, other: Model) -> bool:
    ours, theirs = (jax.tree.leaves(each.weights.part("backbone")) for each in (one, other))
    return len(ours) == len(theirs) and all(map(np.array_equal, ours, theirs))


def save(models: Mapping[str, Model], settings: ModelSettings, folder: RunFolder) -> None:
    """Writes all that `load` needs, so that the folder depends on no cache and no other file."""
    model = models[OURS]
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
        "with_parts": getattr(model.network.backbone, "with_parts", False),
        "shifts": {name: each.shifts for name, each in models.items()},
        "masks": model.masks,
        "feature_names": model.feature_names,
    }
    for name, each in models.items():
        is_head = name != OURS and _share_a_backbone(model, each)
        stored = _head_of(each.weights) if is_head else each.weights
        folder.write_bytes(f"{name}.safetensors", weights_as_bytes(stored))
        description |= {} if name == OURS else {name: "head" if is_head else "whole"}
    if model.familiar:
        folder.write_bytes(_FAMILIAR, tensors.save(model.familiar._asdict()))
    folder.write_json("model.json", description)


def load(run: str | os.PathLike[str] | Place, *, baseline: bool = False) -> Model:
    """The selected classifier of the finished run in the folder `run`, or its ERM `baseline`."""
    folder, name = RunFolder(run), ERM if baseline else OURS
    if not (model := load_all(folder, [name]).get(name)):
        raise UserError(f"{folder.path} has no ERM baseline, which takes baseline.enabled=true.")
    return model


def load_all(folder: RunFolder, others: Sequence[str] = (ERM, BALANCED)) -> dict[str, Model]:
    """The run's own model first, and then those of the `others` that it has."""
    results = folder.finished_results()
    described = folder.read_json("model.json", ("classes", "input_shape", "framing", "model"))
    if described is None:
        raise UserError(f"{folder.path} has lost its model.json. Restore it from a copy.")
    backbone = _stored_backbone(ModelSettings(**described["model"]), folder)
    classes, shape = tuple(described["classes"]), tuple(described["input_shape"])
    framing = Framing(**described["framing"])
    familiar = folder.read_tensors(_FAMILIAR, lambda stored: Familiar(**tensors.load(stored)))

    def read(name: str, like: Weights) -> Weights:
        with readable(folder.path / f"{name}.safetensors") as path:
            return read_stored_weights(path, like)

    def model(name: str, network: Classifier, weights: Weights) -> Model:
        shifts = described.get("shifts", {}).get(name, ())
        more = shifts, described.get("masks", ()), described.get("feature_names", ())
        known = familiar if name == OURS or described.get(name) == "head" else None
        return Model(classes, shape, network, replicate(weights), framing, results, *more, known)

    own = backbone.clone(with_parts=True) if described.get("with_parts") else backbone
    network = Classifier(Twin.of(own) if described["twin"] else own, len(classes))
    ours = read(OURS, _weight_shapes(network, shape, framing))
    models, network = {OURS: model(OURS, network, ours)}, Classifier(backbone, len(classes))
    for name in filter(results.__contains__, others):
        like = _weight_shapes(network, shape, framing)
        if described["format"] == 1:
            weights = baseline_weights(folder, ours, like, results[ERM]["selection"]["epoch"])
        elif described[name] == "head":
            weights = read(name, _head_of(like)).with_part("backbone", ours.part("backbone"))
        else:
            weights = read(name, like)
        models[name] = model(name, network, weights)
    return models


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
