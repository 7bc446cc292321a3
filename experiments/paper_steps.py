"""The programs that a config's training runs, on arguments that have shapes but no values.

The pipeline itself builds the stages. Only the data, and what passes through a network to get from
one stage to the next, are made up.
"""

import math
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, NamedTuple
from unittest import mock

import flax.linen as nn
import jax
import numpy as np
from jax.sharding import AbstractMesh, Mesh

from ula_jax import pipeline, selection
from ula_jax.config import Settings
from ula_jax.config.parsing import changed
from ula_jax.data.batching import count_rows
from ula_jax.data.benchmarks import celeba, mpi3d
from ula_jax.data.types import AS_STORED, Framing
from ula_jax.features import extract as features
from ula_jax.methods import ula
from ula_jax.methods.ula_plus import clustered
from ula_jax.models.backbones import Backbone, build_network, computing_in, weights_source
from ula_jax.models.forward import Weights, initialize
from ula_jax.runs import inputs
from ula_jax.runs.resolving import resolved
from ula_jax.runs.start import Run
from ula_jax.shortcuts.features import Features
from ula_jax.training import epoch, feed, mesh, resident
from ula_jax.training.feed import Streamed, blank_example, is_streamed
from ula_jax.training.loop import Outcome
from ula_jax.training.resident import ResidentData, Split
from ula_jax.training.stage import Stage

PAPER_CONFIGS = ("cmnist:paper", "ccifar10", "smpi3d", "waterbirds", "celeba")

# Training images, and classes. A user's own data has no given size, so that one is made up.
_SIZES = {
    "cmnist": (55_000, 10),
    "smnist": (55_000, 10),
    "demo": (3500, 10),
    "ccifar10": (45_000, 10),
    "smpi3d": (mpi3d.TRAIN_SIZE, mpi3d.NUM_SHAPES),
    "waterbirds": (4795, 2),
    "celeba": (162_770, 2),
    "own": (10_000, 10),
}


class Step(NamedTuple):
    """A jitted function of the product, and what it is called with.

    Attributes:
        name: its stage, or "features" for a frozen backbone's one pass, or "gather" for the taking
            of a batch from images that stay on the device.
        program: the function.
        static: its leading, static arguments.
        arguments: the others, as shapes.
        split: the position among `arguments` of a batch that arrives shared out, if there is one.
        other_bytes: the data that is on each device meanwhile, and is not among the arguments.
    """

    name: str
    program: Any
    static: tuple[Any, ...]
    arguments: tuple[Any, ...]
    split: int | None
    other_bytes: int

    def lower(self, devices: Mesh | AbstractMesh, *platforms: str) -> jax.stages.Lowered:
        with (
            mock.patch.object(mesh, "device_mesh", return_value=devices),
            mock.patch.object(feed, "device_mesh", return_value=devices),
        ):
            arguments = [
                _placed(each, mesh.over_the_devices() if at == self.split else None)
                for at, each in enumerate(self.arguments)
            ]
            return self.program.trace(*self.static, *arguments).lower(lowering_platforms=platforms)


def made_up_data(settings: Settings, memory: float) -> ResidentData:
    """The data as `to_device` would leave it, on devices with `memory` bytes each."""
    (usual, classes), (shape, framing) = _SIZES[settings.data.name], _stored(settings)
    counts = settings.data.train_size or usual, settings.data.validation_size
    fits = sum(counts) * math.prod(shape) <= resident._RESIDENT_SHARE * memory

    def split(count: int) -> Split:
        images: Any = jax.ShapeDtypeStruct((count, *shape), np.uint8)
        labels: Any = np.arange(count, dtype=np.int32) % classes
        return Split(images if fits else Streamed(images, 0), labels)

    return ResidentData(split(counts[0]), split(counts[1]), classes, framing)


def training_steps(
    settings: Settings, data: ResidentData, network: nn.Module | None = None
) -> list[Step]:
    """Those of a run on an accelerator, in order. `network` replaces the config's backbone."""
    # A cache would need real images, so a frozen trunk runs in every step.
    settings = changed(resolved(settings, {}), {"finetune.cached_views": 0})
    network = computing_in(network or build_network(settings.model), "bfloat16")
    steps: list[Step] = []

    def train(stage: Stage) -> Any:
        state = jax.eval_shape(stage.initial_state)
        steps.append(_stage_step(stage, state, data))
        weights = _zeros(Weights(state.params, getattr(state, "stats", None)))
        return Outcome(weights.params, {}, weights.stats, lambda _: weights)

    def features_of(network: nn.Module, weights: Weights, splits: Any, framing: Framing) -> Any:
        blank = blank_example(splits[0])
        with mock.patch.object(jax, "default_backend", return_value="tpu"):
            batch = _batch(splits[0], features.inference_batch_size(blank.shape[1:]))
        arguments = _shapes((weights, batch, {}))
        steps.append(
            Step("features", features._joined, (network, framing), arguments, 1, _bytes(data[:2]))
        )
        layers, _ = features._layers.eval_shape(network, framing, weights, batch)
        count = sum(map(len, splits))
        return Features([np.zeros((count, each.shape[1]), np.float32) for each in layers])

    def logits(_network: Any, _params: Any, inputs: Any, *_: Any) -> np.ndarray:
        return np.zeros((len(inputs), data.num_classes), np.float32)

    weights = _blank_weights(network) if weights_source(settings.model) else None
    trainer: Any = SimpleNamespace(run=train)
    run = Run(settings, mock.Mock(catalog=None), data, Backbone(network, weights), None, trainer)
    with (
        mock.patch.object(inputs, "features_of", features_of),
        mock.patch.object(ula, "outputs", logits),
        mock.patch.object(inputs, "finding_of", return_value=_blank_finding(data)),
        mock.patch.object(selection, "rules_of", return_value={}),
        mock.patch.object(clustered, "wrong_labels", return_value=None),
        mock.patch.object(pipeline, "select"),
    ):
        pipeline.train(run)
    return [*steps, *_gather(steps, settings, data)]


def _stage_step(stage: Stage, state: Any, data: ResidentData) -> Step:
    """Makes the choice that `EpochRunner.advance` makes, and passes what that passes."""
    count = count_rows(stage.examples)
    plan, keys = epoch.plan_epoch.eval_shape(stage.key, 1, count, stage.batch_size)
    totals = {name: np.zeros((), np.float32) for name in stage.objective.metric_names}
    shared, on_device = (stage.objective, state, totals), _bytes(data[:2])
    if stage.fused and not is_streamed(stage.examples):
        arguments = _shapes((*shared, stage.examples, plan, keys, 0, 1))
        takes_images = any(leaf is data.train.inputs for leaf in jax.tree.leaves(stage.examples))
        others = on_device - takes_images * _bytes(data.train)
        return Step(stage.name, epoch._run_steps, (), arguments, None, others)
    batch = _batch(stage.examples, stage.batch_size)
    return Step(stage.name, epoch._run_step, (), _shapes((*shared, batch, keys, 0)), 3, on_device)


def _gather(steps: list[Step], settings: Settings, data: ResidentData) -> Iterator[Step]:
    if not is_streamed(data.train) and any(step.program is epoch._run_step for step in steps):
        rows = jax.ShapeDtypeStruct((settings.finetune.batch_size,), np.int32)
        others = _bytes((data.train.labels, data.validation))
        yield Step("gather", feed._take_rows, (), (data.train.inputs, rows), None, others)


def _stored(settings: Settings) -> tuple[tuple[int, int, int], Framing]:
    """An image's shape and its framing, as the set's reader and `load_dataset` give them."""
    name, size = settings.data.name, settings.data.image_size
    if name == "celeba":
        sides, framing = celeba.stored_size(size)
        return (*sides, 3), framing
    if name == "waterbirds":
        crop = size or 224
        side = round(crop * 256 / 224)
        return (side, side, 3), Framing(crop, size)
    if name == "own":
        return (size or 224, size or 224, 3), AS_STORED
    side = {"ccifar10": 32, "smpi3d": 64}.get(name, 28)
    return (side, side, 3), Framing(size=size)


def _blank_weights(network: nn.Module) -> Weights:
    image = jax.numpy.zeros((1, 32, 32, 3))
    return _zeros(jax.eval_shape(lambda: initialize(network, jax.random.key(0), image)[1]))


def _blank_finding(data: ResidentData) -> Any:
    bias = np.concatenate([data.train.labels, data.validation.labels])
    prior, head = np.zeros((data.num_classes,) * 2, np.float32), SimpleNamespace(params={})
    return mock.Mock(
        figures={"proxy": {"layer": 0, "layers": 1}},
        noise=mock.Mock(rate=0.0),
        bias=bias,
        log_prior=prior,
        strength=1.0,
        head=head,
    )


def _batch(examples: Any, size: int) -> Any:
    def rows(column: Any) -> jax.ShapeDtypeStruct:
        blank = blank_example(column)
        return jax.ShapeDtypeStruct((size, *blank.shape[1:]), blank.dtype)

    return jax.tree.map(rows, examples)


def _bytes(tree: Any) -> int:
    on_device = (leaf for leaf in jax.tree.leaves(tree) if not isinstance(leaf, Streamed))
    return sum(leaf.size * leaf.dtype.itemsize for leaf in on_device)


def _shapes(tree: Any) -> Any:
    return jax.eval_shape(lambda same: same, tree)


def _zeros(shapes: Any) -> Any:
    return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)


def _placed(shapes: Any, sharding: jax.sharding.Sharding | None) -> Any:
    return jax.tree.map(
        lambda leaf: leaf.update(sharding=sharding or mesh.on_every_device()), shapes
    )
