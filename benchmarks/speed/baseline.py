"""The code that users would otherwise write: per-image loading, float32 NCHW and plain loops.

It has the usual optimisations: a loader process on each core, pinned memory and cuDNN's
benchmark mode. It does not read the loss in each step.
"""

import math
from collections.abc import Callable
from itertools import chain

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, RandomSampler
from torchvision import models, transforms

from gda_lightning.datamodules import ImageSet
from gda_lightning.engine.hardware import usable_cores
from speed.bench import CLASSES, rate_of

MAX_WORKERS = 16
TEST_POINTS = 10_000


class PerImage(Dataset):
    def __init__(self, sets: list[ImageSet], augmented: bool) -> None:
        self.images = np.concatenate([part.images for part in sets])
        self.labels = np.concatenate([part.labels for part in sets])
        augmentations = [transforms.RandomCrop(32, padding=4), transforms.RandomHorizontalFlip()]
        scaling = [transforms.ToTensor(), transforms.Normalize([0.5] * 3, [0.5] * 3)]
        self.transform = transforms.Compose(augmentations + scaling if augmented else scaling)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, row: int) -> tuple[torch.Tensor, int]:
        return self.transform(Image.fromarray(self.images[row])), self.labels[row]


def workers() -> int:
    return min(usable_cores(), MAX_WORKERS) if usable_cores() > 1 else 0


def loader(sets: list[ImageSet], size: int, device: str, batches: int | None = None) -> DataLoader:
    """Load that many shuffled and augmented `batches`, or for None every image unchanged."""
    images = PerImage(sets, augmented=batches is not None)
    return DataLoader(
        images,
        size,
        sampler=batches and RandomSampler(images, num_samples=batches * size),
        num_workers=workers(),
        persistent_workers=workers() > 0,
        pin_memory=device == "cuda",
    )


def resnet18(device: str) -> nn.Module:
    network = models.resnet18(num_classes=CLASSES)
    network.conv1, network.maxpool = nn.Conv2d(3, 64, 3, padding=1, bias=False), nn.Identity()
    torch.backends.cudnn.benchmark = True
    return network.to(device)


def bare_step(network: nn.Module, bfloat16: bool) -> Callable[[Tensor, Tensor], None]:
    optimizer = torch.optim.SGD(network.parameters(), 0.01, 0.9, weight_decay=5e-4, fused=True)

    def step(images: Tensor, labels: Tensor) -> None:
        optimizer.zero_grad()
        with torch.autocast(images.device.type, torch.bfloat16, enabled=bfloat16):
            loss = F.cross_entropy(network(images), labels)
        loss.backward()
        optimizer.step()

    return step


def expert_loop(
    images: ImageSet, size: int, device: str, bfloat16: bool, compiled: bool
) -> Callable[[int], None]:
    """Return the strongest plain loop, as a function of its steps.

    The data lies padded on the device, and a whole batch is cropped and mirrored at once. The
    network is channels-last, under autocast, and perhaps compiled.
    """
    network = resnet18(device).to(memory_format=torch.channels_last)
    step = bare_step(torch.compile(network) if compiled else network, bfloat16)
    padded = F.pad(torch.from_numpy(images.images), (0, 0, 4, 4, 4, 4)).to(device)
    labels, offsets = torch.from_numpy(images.labels).to(device), torch.arange(32, device=device)

    def loop(steps: int) -> None:
        for _ in range(steps):
            rows = torch.randint(len(labels), (size, 1, 1), device=device)
            top, left = torch.randint(9, (2, size, 1), device=device) + offsets
            left = left.where(torch.rand(size, 1, device=device) < 0.5, left.flip(1))
            crops = padded[rows, top[:, :, None], left[:, None]]
            step(crops.permute(0, 3, 1, 2) / 127.5 - 1, labels[rows.flatten()])

    return loop


def training_rate(
    network: nn.Module, optimizer: torch.optim.Optimizer, batches: DataLoader, device: str
) -> float:
    remaining = iter(batches)
    first = next(remaining)  # An epoch waits for its first batch only once, so it is not timed.

    def loop() -> None:
        for images, labels in chain([first], remaining):
            logits = network(images.to(device, non_blocking=True))
            optimizer.zero_grad()
            F.cross_entropy(logits, labels.to(device, non_blocking=True)).backward()
            optimizer.step()

    return rate_of(loop, len(batches) * batches.batch_size)


@torch.no_grad()
def errors(network: nn.Module, batches: DataLoader, device: str) -> int:
    network.eval()
    return int(sum((network(x.to(device)).argmax(1) != y.to(device)).sum() for x, y in batches))


def mixture_gap(d: int, m_S: int, m_G: int, rng: np.random.Generator, sigma: float = 0.6) -> float:
    """Run one trial of the Gaussian mixture study by drawing every point, and return its gap."""

    def draw(count: int, means: np.ndarray, spread) -> tuple[np.ndarray, np.ndarray]:
        positive = np.arange(count) % 2
        return means[positive] + spread * rng.standard_normal((count, d)), 2 * positive - 1

    def loss(x: np.ndarray, y: np.ndarray) -> float:
        return ((x - y[:, None] * theta) ** 2).sum(1).mean() / (2 * sigma**2)

    true_means = np.outer([-1, 1], np.full(d, 1 / math.sqrt(d)))
    x, y = draw(m_S, true_means, sigma)
    classes = [x[y == label] for label in (-1, 1)]
    variances = sum(len(points) * points.var(0, ddof=1) for points in classes) / m_S
    drawn = draw(m_G, np.array([points.mean(0) for points in classes]), np.sqrt(variances))
    x, y = np.concatenate([x, drawn[0]]), np.concatenate([y, drawn[1]])
    theta = (y[:, None] * x).mean(0)
    return abs(loss(*draw(TEST_POINTS, true_means, sigma)) - loss(x, y))
