"""The networks in whose features samples are compared with real images."""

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
RANDOM_CONV, PRETRAINED = "random_conv", "resnet18.a1_in1k"
SMALLEST_PHOTOGRAPH, PRETRAINED_SIDES = 32, (64, 128)
WIDTHS, LARGEST_SIDE, CELLS = (32, 64), 32, 3
Network = Callable[[Tensor], Tensor]


def _random_conv(device: torch.device) -> Network:
    """Two fixed random layers, pooled over a 3x3 grid. It needs no download and no training."""
    fixed = np.random.RandomState(0)  # Unlike torch's streams, it never changes.
    filters = [
        torch.tensor(fixed.randn(outputs, inputs, 3, 3) / math.sqrt(4.5 * inputs))
        .float()
        .to(device)
        for inputs, outputs in zip((3, WIDTHS[0]), WIDTHS, strict=True)
    ]

    def network(x: Tensor) -> Tensor:
        pooled = []
        for layer, weights in enumerate(filters):
            height, width = (min(side, LARGEST_SIDE >> layer) for side in x.shape[2:])
            x = F.adaptive_avg_pool2d(x, (height, width))
            x = F.conv2d(x, weights, padding=1).relu_()
            pooled.append(F.adaptive_avg_pool2d(x, CELLS).flatten(1))
        return torch.cat(pooled, 1)

    return network


class Features:
    """`random_conv`, or a pretrained timm model by name, which sees images at `side`."""

    def __init__(
        self, name: str = RANDOM_CONV, device: torch.device | None = None, side: int | None = None
    ) -> None:
        # Apple's GPUs lack the float64 that finding copies needs, and pooling to uneven cells.
        self.device = device if device and device.type == "cuda" else torch.device("cpu")
        self.name = name
        if name == RANDOM_CONV:
            self.network = _random_conv(self.device)
        else:
            self.network = (
                TimmNetwork(name, 0, True, side, "quality.features").eval().to(self.device)
            )

    @classmethod
    def for_images(cls, shape: Shape, name: str, device: torch.device) -> "Features":
        """`auto` is a pretrained network for photographs, if its weights can be had."""
        if name != "auto":
            return cls(name, device)
        if (side := max(shape[:2])) >= SMALLEST_PHOTOGRAPH:
            try:
                return cls(PRETRAINED, device, int(np.clip(side, *PRETRAINED_SIDES)))
            except (InputError, RunError):
                log.info(
                    "%s cannot be had, so %s features judge the samples.", PRETRAINED, RANDOM_CONV
                )
        return cls(RANDOM_CONV, device)

    @torch.no_grad()
    def __call__(self, images: ImageSet) -> Tensor:
        """(N, features) float32, on the CPU."""
        batches = (to_float(pixels.to(self.device)) for pixels in images.chunks(64))
        return torch.cat([self.network(batch.expand(-1, 3, -1, -1)).cpu() for batch in batches])
