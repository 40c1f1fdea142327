"""The networks in whose features samples are compared with real images."""

import math
from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gda_lightning.datamodules.images import ImageSet, to_float
from gda_lightning.networks.pretrained import TimmNetwork

OFFLINE = "random_conv"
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
    """`random_conv`, or a pretrained timm model by name."""

    def __init__(self, name: str = OFFLINE, device: torch.device | None = None) -> None:
        self.name, self.device = name, device or torch.device("cpu")
        if name == OFFLINE:
            self.network = _random_conv(self.device)
        else:
            self.network = (
                TimmNetwork(name, 0, True, None, "quality.features").eval().to(self.device)
            )

    @torch.no_grad()
    def __call__(self, images: ImageSet) -> Tensor:
        """(N, features) float32, on the CPU."""
        batches = (to_float(pixels.to(self.device)) for pixels in images.chunks(64))
        return torch.cat([self.network(batch.expand(-1, 3, -1, -1)).cpu() for batch in batches])
