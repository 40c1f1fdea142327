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
        moves = torch.as_tensor(draws).to(pixels.device, non_blocking=True)
        return (self._on_host if pixels.is_cpu else self._in_fixed_shapes)(pixels, *moves.unbind(1))

    def _crops(self, pixels: Tensor) -> Tensor:
        """A view of every possible crop, so that one indexing operation picks them all."""
        _, height, width, channels = pixels.shape
        padded = F.pad(pixels, (0, 0, *[self.padding] * 4))
        return padded.flatten(2).unfold(1, height, 1).unfold(2, width * channels, channels)

    def _on_host(self, pixels: Tensor, top: Tensor, left: Tensor, mirrored: Tensor) -> Tensor:
        # NumPy copies whole rows, where torch's indexing goes byte by byte.
        left = torch.where(mirrored > 0, 2 * self.padding - left, left)
        crops = self._crops(pixels).numpy()[np.arange(len(pixels)), top.numpy(), left.numpy()]
        crops, chosen = crops.reshape(pixels.shape), np.flatnonzero(mirrored.numpy())
        crops[chosen] = torch.from_numpy(crops[chosen]).flip(2).numpy()
        return torch.from_numpy(crops)

    def _in_fixed_shapes(
        self, pixels: Tensor, top: Tensor, left: Tensor, mirrored: Tensor
    ) -> Tensor:
        # Picking out the mirrored images would make the host wait for their number.
        pixels = torch.where(mirrored.view(-1, 1, 1, 1) > 0, pixels.flip(2), pixels)
        rows = torch.arange(len(pixels), device=pixels.device)
        return self._crops(pixels)[rows, top, left].reshape(pixels.shape)
