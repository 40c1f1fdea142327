"""The standard augmentation, applied to a whole batch of uint8 images."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor


@dataclass(frozen=True)
class CropFlip:
    """Pad with black, crop back to size at a random place, and mirror half of the images."""

    padding: int = 4
    flip: bool = True

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """(count, 3) int64: each crop's top and left, and whether it is mirrored."""
        offsets = 2 * self.padding + 1
        return rng.integers(0, (offsets, offsets, 1 + self.flip), size=(count, 3))

    def apply(self, pixels: Tensor, draws: np.ndarray | Tensor) -> Tensor:
        """Augment (N, H, W, C) uint8 images, on their own device."""
        count, height, width, channels = pixels.shape
        top, left, mirrored = torch.as_tensor(draws).to(pixels.device, non_blocking=True).unbind(1)
        padded = F.pad(pixels, (0, 0, *[self.padding] * 4))
        source = torch.arange(count, device=pixels.device)
        if self.flip:
            padded = torch.cat([padded, padded.flip(2)])
            source = source + count * mirrored
        # A view of every possible crop, so that one indexing operation picks them all.
        crops = padded.flatten(2).unfold(1, height, 1).unfold(2, width * channels, channels)
        return crops[source, top, left].reshape(pixels.shape)
