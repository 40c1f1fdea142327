"""The interface of an augmentation, and the standard one, for whole batches of uint8 images."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor


class Normalisation(NamedTuple):
    """Images are (pixels / 255 - mean) / std. Each has one value, or one for each channel."""

    mean: Tensor
    std: Tensor


@runtime_checkable
class Augment(Protocol):
    """An augmentation in two stages, so that an image's result is the same on any rank."""

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return the random parameters, with a row for each image of the global batch."""

    def apply(self, pixels: Tensor, draws: Tensor) -> Tensor:
        """Augment (N, H, W, C) uint8 images by their rows of `draws`, on their own device."""


def inside_boxes(boxes: Tensor, height: int, width: int) -> Tensor:
    """Return (N, 1, H, W) masks of (N, 4) boxes: top, left, bottom and right, each in 0..1."""
    top, left, bottom, right = boxes[:, :, None, None, None].unbind(1)
    y = (torch.arange(height, device=boxes.device)[:, None] + 0.5) / height
    x = (torch.arange(width, device=boxes.device) + 0.5) / width
    return ((top <= y) & (y < bottom)).float() * ((left <= x) & (x < right)).float()


@dataclass(frozen=True)
class CropFlip:
    """Pad with black, crop back to size at a random place, and mirror half of the images."""

    padding: int = 4
    flip: bool = True

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return (count, 3) int64: each crop's top and left, and whether it is mirrored."""
        offsets = 2 * self.padding + 1
        return rng.integers(0, (offsets, offsets, 1 + self.flip), size=(count, 3))

    def apply(self, pixels: Tensor, draws: np.ndarray | Tensor) -> Tensor:
        """Augment (N, H, W, C) uint8 images, on their own device."""
        if pixels.is_cpu and len(pixels):
            return self._on_host(pixels, *np.asarray(draws).T)
        draws_on_device = torch.as_tensor(draws).to(pixels.device, non_blocking=True)
        return self._in_fixed_shapes(pixels, *draws_on_device.unbind(1))

    def _padded(self, pixels: Tensor) -> Tensor:
        return F.pad(pixels, (0, 0, *[self.padding] * 4))

    def _on_host(
        self, pixels: Tensor, top: np.ndarray, left: np.ndarray, mirrored: np.ndarray
    ) -> Tensor:
        # index_select copies whole lines on every core, where indexing goes byte by byte.
        count, height, width, channels = pixels.shape
        padded, mirrored_rows = self._padded(pixels), np.flatnonzero(mirrored)
        left = np.where(mirrored, 2 * self.padding - left, left)
        lines = (np.arange(count) * padded.shape[1] + top)[:, None] + np.arange(height)
        starts = torch.from_numpy(lines * padded.shape[2] + left[:, None]).flatten()
        from_each_pixel = padded.flatten().unfold(0, width * channels, channels)
        crops = from_each_pixel.index_select(0, starts).view(pixels.shape)
        crops.numpy()[mirrored_rows] = (
            crops.index_select(0, torch.from_numpy(mirrored_rows)).flip(2).numpy()
        )
        return crops

    def _in_fixed_shapes(
        self, pixels: Tensor, top: Tensor, left: Tensor, mirrored: Tensor
    ) -> Tensor:
        # Picking out the mirrored images would make the host wait for their number.
        count, height, width, channels = pixels.shape
        padded = self._padded(torch.where(mirrored.view(-1, 1, 1, 1) > 0, pixels.flip(2), pixels))
        every_crop = padded.flatten(2).unfold(1, height, 1).unfold(2, width * channels, channels)
        rows = torch.arange(count, device=pixels.device)
        return every_crop[rows, top, left].reshape(pixels.shape)
