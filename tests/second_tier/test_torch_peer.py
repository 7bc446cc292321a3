"""The speed benchmark's peer does the same work as we do, and is a second reference."""

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict
from numpy.testing import assert_allclose

from ula_jax.config import load_config, settings_from
from ula_jax.data.augment.views import augment, sample_views
from ula_jax.methods.classifier import Adjustment, classifier_stage
from ula_jax.models import MLP, resnet18
from ula_jax.models.forward import apply_training, initialize
from ula_jax.models.pretrained import torch_name
from ula_jax.pretrain.barlow_twins import barlow_twins_loss
from ula_jax.pretrain.byol import byol_loss
from ula_jax.pretrain.moco import moco_stage
from ula_jax.training.resident import ResidentData, Split

pytestmark = pytest.mark.second_tier

SETTINGS = settings_from(load_config("cmnist:paper", {"finetune.weight_decay": 0.5}))
IMAGES = np.random.default_rng(0).integers(256, size=(16, 28, 28, 3), dtype=np.uint8)
LABELS = np.arange(16) % 10
DATA = ResidentData(Split(IMAGES, LABELS), Split(IMAGES, LABELS), 10)


@pytest.fixture
def torch():
    import torch  # Here, so that the first tier can collect this file without it.

    return torch


def copy_weights(torch, params, heads, module):
    layers = [*params["backbone"].values(), *(params[name] for name in heads)]
    linears = [layer for layer in module.modules() if isinstance(layer, torch.nn.Linear)]
    for ours, theirs in zip(layers, linears, strict=True):
        theirs.weight.data = torch.tensor(np.array(ours["kernel"].T, order="C"))
        theirs.bias.data = torch.tensor(np.array(ours["bias"]))
    return linears


def test_moco_has_lightlys_loss_at_the_papers_sizes(torch):
    from experiments import torch_peer

    stage, key = moco_stage(MLP(100, 3), DATA, SETTINGS.pretrain, 0), jax.random.key(0)
    state, _ = stage.objective.step(stage.initial_state(), stage.examples, key)
    peer = torch_peer.MoCo(SETTINGS)
    copy_weights(torch, state.params, ["hidden", "embedding"], peer.encoder)
    copy_weights(torch, state.key_params, ["hidden", "embedding"], peer.key_encoder)
    for queue, loss in zip(state.queues, peer.losses, strict=True):
        loss.memory_bank.bank = torch.tensor(np.array(queue))

    views = torch.tensor(np.array(augment(key, IMAGES, SETTINGS.pretrain.augment, 2)))
    theirs = peer.step([views[0::2], views[1::2]], torch.tensor(LABELS))
    assert_allclose(stage.objective.step(state, stage.examples, key)[1]["loss"], theirs, rtol=1e-5)


def test_finetuning_follows_pytorchs_weights(torch):
    from experiments import torch_peer

    log_prior = np.float32(np.log(np.random.default_rng(0).dirichlet(np.ones(10), 10).T))
    adjustment = Adjustment(LABELS[::-1].copy(), LABELS, log_prior)
    stage = classifier_stage(
        "finetune", DATA, SETTINGS.finetune, 0, backbone=MLP(100, 3), adjustment=adjustment
    )
    state, peer = stage.initial_state(), torch_peer.Finetuning(SETTINGS, log_prior, 100)
    linears = copy_weights(torch, state.params, ["head"], peer.network)
    batch = [torch.tensor(x) for x in (np.float32(IMAGES / 255), LABELS, adjustment.train_bias)]
    for _ in range(5):
        state, metrics = stage.objective.step(state, stage.examples, None)
        assert_allclose(metrics["loss"], peer.step(*batch), rtol=1e-5)
    assert_allclose(state.params["head"]["kernel"].T, linears[-1].weight.data, atol=2e-6)


def test_crops_are_distributed_as_torchvisions(torch):
    from torchvision.transforms import RandomResizedCrop

    torch.manual_seed(0)
    image = torch.zeros(3, 28, 28)
    theirs = [RandomResizedCrop.get_params(image, (0.7, 1), (3 / 4, 4 / 3)) for _ in range(5000)]
    ours = np.array(sample_views(jax.random.key(0), 5000, 28, 28, SETTINGS.pretrain.augment)[:4]).T
    for statistic in (np.mean, np.std):
        assert_allclose(statistic(ours, axis=0), statistic(theirs, axis=0), atol=0.1)


def test_the_benchmarks_operation_count_is_what_pytorch_counts(torch):
    from torch.utils.flop_counter import FlopCounterMode

    from experiments import speed_cmnist, torch_peer

    with FlopCounterMode(display=False) as counter:
        torch_peer.MoCo(SETTINGS).step(torch.rand(2, 256, 3, 28, 28), torch.zeros(256).long())
    assert_allclose(speed_cmnist.moco_step_flops(SETTINGS), counter.get_total_flops(), rtol=1e-3)


def test_a_resnet_in_training_has_timms_features_gradients_and_statistics(torch):
    from experiments import torch_peer

    network, images = resnet18(64, "cifar"), np.float32(IMAGES[:8] / 255)
    _, weights = jax.jit(initialize, static_argnums=0)(network, jax.random.key(0), images)
    peer = torch_peer.backbone(settings_from(load_config("ccifar10"))).double()
    tensors = dict(peer[1].named_parameters()) | dict(peer[1].named_buffers())

    def by_torch_name(tree):
        return {
            torch_name(place): np.array(leaf.transpose(3, 2, 0, 1) if leaf.ndim == 4 else leaf)
            for place, leaf in flatten_dict(tree).items()
        }

    for name, values in by_torch_name(weights.params).items():
        tensors[name].data = torch.tensor(values).double()
    slope = np.random.default_rng(0).standard_normal((8, 512))
    theirs = peer(torch.tensor(images).double().permute(0, 3, 1, 2))
    theirs.backward(torch.tensor(slope))

    def loss(params):
        features, stats = apply_training(network, weights._replace(params=params), images, None)
        return (features * slope).sum(), (features, stats)

    grads, (features, stats) = jax.jit(jax.grad(loss, has_aux=True))(weights.params)
    assert_allclose(features, theirs.detach(), atol=1e-3)
    # PyTorch's running variance divides by one less than the count, which is 128 in the last maps.
    for name, values in by_torch_name(stats).items():
        assert_allclose(values, tensors[name], rtol=1 / 128, atol=1e-4)
    # Rounding flips a few ReLUs, so gradients agree in norm and not entry by entry.
    for name, values in by_torch_name(grads).items():
        expected = tensors[name].grad.numpy()
        assert np.linalg.norm(values - expected) < 0.03 * np.linalg.norm(expected), name


def test_byols_and_barlow_twins_losses_are_lightlys(torch):
    from lightly.loss import BarlowTwinsLoss, NegativeCosineSimilarity

    one, noise = np.random.default_rng(0).standard_normal((2, 32, 16), np.float32)
    pair = torch.tensor(one), torch.tensor(one + noise)
    assert_allclose(
        byol_loss(one, one + noise).mean(), 2 + 2 * NegativeCosineSimilarity()(*pair), 1e-5
    )
    assert_allclose(barlow_twins_loss(one, one + noise, 0.02), BarlowTwinsLoss(0.02)(*pair), 1e-5)
