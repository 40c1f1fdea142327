"""The feature extractors with which samples are compared with real images."""

import logging
import math
from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gda_lightning.classifier.timm.network import TimmNetwork
from gda_lightning.data.images import ImageSet, Shape, to_float
from gda_lightning.errors import InputError, RunError

log = logging.getLogger(__name__)

PRETRAINED = "resnet18.a1_in1k"
MIN_IMAGE_SIZE_FOR_PRETRAINED = 32
PRETRAINED_RESOLUTION_RANGE = (64, 128)

RANDOM_CONV = "random_conv"
RANDOM_CONV_WIDTHS = (32, 64)
RANDOM_CONV_MAX_RESOLUTION = 32
RANDOM_CONV_POOLED_SIZE = 3

BATCH_SIZE = 64
Network = Callable[[Tensor], Tensor]


def _random_conv(device: torch.device) -> Network:
    """Build two fixed random layers, pooled over a 3x3 grid, which need no download or training."""
    rng = np.random.RandomState(0)  # NumPy keeps this stream fixed across versions, unlike torch.
    # He initialisation gives a variance of 2 over the 9 * inputs numbers that a filter reads.
    filters = [
        torch.tensor(rng.randn(outputs, inputs, 3, 3) / math.sqrt(4.5 * inputs)).float().to(device)
        for inputs, outputs in zip((3, RANDOM_CONV_WIDTHS[0]), RANDOM_CONV_WIDTHS, strict=True)
    ]

    def network(x: Tensor) -> Tensor:
        pooled = []
        for layer, weights in enumerate(filters):
            limit = RANDOM_CONV_MAX_RESOLUTION // 2**layer
            height, width = (min(length, limit) for length in x.shape[2:])
            x = F.adaptive_avg_pool2d(x, (height, width))
            x = F.conv2d(x, weights, padding=1).relu_()
            pooled.append(F.adaptive_avg_pool2d(x, RANDOM_CONV_POOLED_SIZE).flatten(1))
        return torch.cat(pooled, 1)

    return network


class Features:
    """Extracts features with `random_conv`, or with the pretrained timm model of that name."""

    def __init__(
        self,
        name: str = RANDOM_CONV,
        device: torch.device | None = None,
        resolution: int | None = None,
    ) -> None:
        # Apple's GPUs lack float64, which finding copies needs, and adaptive pooling to any size.
        self.device = device if device and device.type == "cuda" else torch.device("cpu")
        self.name = name
        if name == RANDOM_CONV:
            self.network = _random_conv(self.device)
        else:
            self.network = (
                TimmNetwork(name, 0, True, resolution, "quality.features").eval().to(self.device)
            )

    @classmethod
    def for_images(cls, shape: Shape, name: str, device: torch.device) -> "Features":
        """Resolve `auto`: a pretrained network for all but tiny images, if it can be loaded."""
        if name != "auto":
            return cls(name, device)
        image_size = max(shape[:2])
        if image_size >= MIN_IMAGE_SIZE_FOR_PRETRAINED:
            resolution = int(np.clip(image_size, *PRETRAINED_RESOLUTION_RANGE))
            try:
                return cls(PRETRAINED, device, resolution)
            except (InputError, RunError):
                log.info(
                    "%s is unavailable, so sample quality uses %s features.",
                    PRETRAINED,
                    RANDOM_CONV,
                )
        return cls(RANDOM_CONV, device)

    @torch.no_grad()
    def __call__(self, images: ImageSet) -> Tensor:
        """Return (N, features) float32 on the CPU."""
        batches = (to_float(pixels.to(self.device)) for pixels in images.chunks(BATCH_SIZE))
        return torch.cat([self.network(batch.expand(-1, 3, -1, -1)).cpu() for batch in batches])
