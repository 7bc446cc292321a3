"""Our two training loops as a PyTorch user would write them, with lightly, timm and torchvision.

With a `device`, they are tuned for a GPU: autocast to bfloat16, cuDNN's search for kernels, pinned
batches, fused optimisers, and no wait for the device within an epoch. Without one, they are
float32 on the CPU.
"""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import timm
import torch
from lightly.loss import NTXentLoss
from lightly.models.modules.heads import MoCoProjectionHead
from lightly.models.utils import deactivate_requires_grad, update_momentum
from lightly.transforms import GaussianBlur
from lightly.utils.lars import LARS
from PIL import Image
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, Dataset, TensorDataset
from torchvision import transforms

from ula_jax.config.settings import AugmentSettings, Settings

_CLASSES = 10


class Standardize(nn.Module):
    """torchvision's `Normalize`, less its copies to the device and its wait for a check there."""

    def __init__(self) -> None:
        super().__init__()
        self.mean = nn.Buffer(torch.tensor(IMAGENET_DEFAULT_MEAN).view(3, 1, 1))
        self.std = nn.Buffer(torch.tensor(IMAGENET_DEFAULT_STD).view(3, 1, 1))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return ((images - self.mean) / self.std).contiguous(memory_format=torch.channels_last)


class FusedLARS(torch.optim.SGD):
    """lightly's update on PyTorch's fused SGD. lightly's own waits for the device at each layer."""

    def __init__(
        self, groups: list[dict], rate: float, momentum: float, trust_coefficient: float
    ) -> None:
        self.trust, self.decay = trust_coefficient, groups[0].pop("weight_decay")
        super().__init__(groups, rate, momentum, fused=True)

    @torch.no_grad()
    def step(self) -> None:
        weights = self.param_groups[0]["params"]
        grads = [weight.grad for weight in weights]
        sizes, slopes = (torch.stack(torch._foreach_norm(each)) for each in (weights, grads))
        rates = self.trust * sizes / (slopes + self.decay * sizes + 1e-8)
        torch._foreach_add_(grads, weights, alpha=self.decay)
        torch._foreach_mul_(grads, rates.unbind())
        super().step()


def _autocast(device: str | None) -> torch.autocast:
    return torch.autocast(device or "cpu", torch.bfloat16, enabled=device is not None)


def backbone(settings: Settings, device: str | None = None) -> nn.Module:
    """The MLP, or timm's ResNet in the channels-last layout, which is the faster."""
    if settings.model.backbone != "mlp":
        # The stem keeps 64 channels, so only the usual width of 64 gives exactly our network.
        widths = [settings.model.width * 2**stage for stage in range(4)]
        network = timm.create_model(
            settings.model.backbone, num_classes=0, zero_init_last=False, channels=widths
        )
        if settings.model.stem == "cifar":
            network.conv1, network.maxpool = nn.Conv2d(3, 64, 3, 1, 2, bias=False), nn.Identity()
        normalize = transforms.Normalize(IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)
        whole = nn.Sequential(Standardize() if device else normalize, network)
        return whole.to(memory_format=torch.channels_last)
    layers, inputs = [nn.Flatten()], 3 * 28 * 28
    for _ in range(settings.model.depth):
        layers += [nn.Linear(inputs, settings.model.width), nn.ReLU()]
        inputs = settings.model.width
    return nn.Sequential(*layers)


def feature_count(settings: Settings) -> int:
    return settings.model.width * {"mlp": 1, "resnet18": 8, "resnet50": 32}[settings.model.backbone]


class MoCo:
    def __init__(self, settings: Settings, device: str | None = None) -> None:
        self.device = device
        recipe, width = settings.pretrain, feature_count(settings)
        head = MoCoProjectionHead(width, recipe.projector_width, recipe.embedding_size)
        self.encoder = nn.Sequential(backbone(settings, device), head).to(device)
        self.key_encoder = copy.deepcopy(self.encoder)
        deactivate_requires_grad(self.key_encoder)
        self.probe = nn.Linear(width, _CLASSES, device=device)
        queue = (recipe.queue_size, recipe.embedding_size)
        self.losses = [NTXentLoss(recipe.temperature, memory_bank_size=queue) for _ in range(2)]
        for loss in self.losses:
            # Its position stays on the host, which reads it in every step.
            loss.memory_bank.bank = loss.memory_bank.bank.to(device)
        self.momentum = recipe.first_key_momentum
        weights = list(self.encoder.parameters())
        groups = [
            {"params": [w for w in weights if w.ndim > 1], "weight_decay": recipe.weight_decay},
            {"params": [w for w in weights if w.ndim == 1], "lr": 0.1},
            {"params": self.probe.parameters(), "lr": 0.01},
        ]
        self.optimizer = (FusedLARS if device else LARS)(
            groups, recipe.learning_rate, momentum=0.9, trust_coefficient=recipe.trust_coefficient
        )

    def step(self, pair: Sequence[torch.Tensor], labels: torch.Tensor) -> torch.Tensor:
        views = torch.cat(list(pair))
        with _autocast(self.device):
            features = self.encoder[0](views)
            queries = self.encoder[1](features).chunk(2)
            with torch.no_grad():
                keys = self.key_encoder(views).chunk(2)
            loss = (self.losses[1](queries[0], keys[1]) + self.losses[0](queries[1], keys[0])) / 2
            probe_loss = cross_entropy(self.probe(features.detach()), labels.repeat(2))
        self.optimizer.zero_grad()
        (loss + probe_loss).backward()
        self.optimizer.step()
        update_momentum(self.encoder, self.key_encoder, self.momentum)
        return loss.detach()


class Finetuning:
    def __init__(
        self, settings: Settings, log_prior: np.ndarray, total_steps: int, device: str | None = None
    ) -> None:
        recipe, self.device = settings.finetune, device
        self.network = nn.Sequential(
            backbone(settings, device), nn.Linear(feature_count(settings), _CLASSES)
        ).to(device)
        self.offsets = recipe.eta * torch.tensor(log_prior, device=device).T
        self.optimizer = torch.optim.AdamW(
            self.network.parameters(),
            recipe.learning_rate,
            weight_decay=recipe.weight_decay,
            fused=True,
        )
        self.schedule = torch.optim.lr_scheduler.CosineAnnealingLR(self.optimizer, total_steps)

    def step(self, images: torch.Tensor, labels: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
        with _autocast(self.device):
            loss = cross_entropy(self.network(images) + self.offsets[bias], labels)
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        self.schedule.step()
        return loss.detach()


class Pictures(Dataset):
    """Images in memory, transformed one at a time, as in torchvision's own MNIST."""

    def __init__(self, images: np.ndarray, transform: Callable, *columns: np.ndarray) -> None:
        self.images, self.transform = images, transform
        self.rows = np.stack(columns, axis=1).tolist()

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        return self.transform(Image.fromarray(self.images[index])), *self.rows[index]


def random_view(recipe: AugmentSettings, side: int, interpolation: Image.Resampling) -> Callable:
    crop = transforms.RandomResizedCrop(
        side, (recipe.min_crop_area, 1), interpolation=interpolation
    )
    jitter = transforms.ColorJitter(0.4, 0.4, 0.4, 0.1)
    steps = [
        (recipe.changes_images, crop),
        (recipe.jitter_probability, transforms.RandomApply([jitter], recipe.jitter_probability)),
        (recipe.grey_probability, transforms.RandomGrayscale(recipe.grey_probability)),
        (recipe.blur_probability, GaussianBlur(prob=recipe.blur_probability, sigmas=(0.1, 2))),
        (recipe.flip_probability, transforms.RandomHorizontalFlip(recipe.flip_probability)),
    ]
    return transforms.Compose([*(step for used, step in steps if used), transforms.ToTensor()])


def epoch_function(
    task: str,
    settings: Settings,
    images: np.ndarray,
    labels: np.ndarray,
    threads: int,
    workers: int,
    device: str | None = None,
) -> Callable[..., None]:
    """A function that trains for one epoch. `task` is "moco", "finetune" or "finetune_tensors".

    Called with `loads=False`, it repeats the last batch of the epoch before, already on the device.
    """
    on_gpu = device == "cuda"
    if on_gpu and not torch.cuda.is_available():
        raise ImportError(f"PyTorch {torch.__version__} cannot use the GPU")
    torch.backends.cudnn.benchmark = on_gpu
    step: Callable
    if task == "moco":
        step, batch_size = MoCo(settings, device).step, settings.pretrain.batch_size
        view = random_view(settings.pretrain.augment, images.shape[1], Image.Resampling.BICUBIC)
        dataset = Pictures(images, lambda image: (view(image), view(image)), labels)
    else:
        flat_prior = np.zeros((_CLASSES, _CLASSES), np.float32)
        step, batch_size = (
            Finetuning(settings, flat_prior, 10**6, device).step,
            settings.finetune.batch_size,
        )
        view = random_view(settings.finetune.augment, images.shape[1], Image.Resampling.BILINEAR)
        dataset = Pictures(images, view, labels, labels)
    if task == "finetune_tensors":
        classes = torch.tensor(labels).long()
        floats = torch.tensor(images).permute(0, 3, 1, 2).contiguous() / 255
        dataset = TensorDataset(floats, classes, classes)
    loader = DataLoader(
        dataset,
        batch_size,
        shuffle=True,
        drop_last=True,
        num_workers=workers,
        persistent_workers=workers > 0,
        multiprocessing_context="fork" if workers else None,
        pin_memory=on_gpu,
    )
    batch: Any = None

    def moved(item: Any) -> Any:
        is_tensor = isinstance(item, torch.Tensor)
        return item.to(device, non_blocking=True) if is_tensor else [*map(moved, item)]

    def epoch(loads: bool = True) -> None:
        nonlocal batch
        torch.set_num_threads(threads)
        torch.set_flush_denormal(True)  # As XLA does; denormal numbers are slow.
        for batch in map(moved, loader) if loads else [batch] * len(loader):  # noqa: B020
            step(*batch)
        if on_gpu:
            torch.cuda.synchronize()

    return epoch
