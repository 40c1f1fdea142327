"""Mixup (Zhang et al., 2018) and CutMix (Yun et al., 2019): two images in one, with soft labels."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gda_lightning.datamodules.augment import inside_boxes
from gda_lightning.errors import InputError


@dataclass(frozen=True)
class Blend:
    """Blends each image with a partner, whose weight is Beta(alpha, alpha) folded to 0..0.5.

    `mixup` and `cutmix` are the two alphas, and 0 turns one off. With both, each image gets one.
    """

    mixup: float
    cutmix: float
    classes: int

    def __post_init__(self) -> None:
        for name, alpha in (("mixup", self.mixup), ("cutmix", self.cutmix)):
            if not 0 <= alpha < math.inf:
                raise InputError(f"{name} must be 0 (off) or more, such as 0.2 or 1; got {alpha}.")

    def draw(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Choose each image's partner in the global batch, and the patch that comes from it.

        Returns:
            (count,) partners, and (count, 5) float32 patches: an opacity, then a box.
        """
        cycle, partners = rng.permutation(count), np.empty(count, np.int64)
        partners[cycle] = np.roll(cycle, 1)
        is_cutmix = rng.random(count) < (0.5 if self.mixup and self.cutmix else bool(self.cutmix))
        alphas = np.where(is_cutmix, self.cutmix, self.mixup)
        fractions = 0.5 - np.abs(rng.beta(alphas, alphas) - 0.5)
        box_sizes = np.where(is_cutmix, np.sqrt(fractions), 1)[:, None]
        corners = rng.random((count, 2)) * (1 - box_sizes)
        patches = np.column_stack([np.where(is_cutmix, 1, fractions), corners, corners + box_sizes])
        return partners, patches.astype(np.float32)

    def apply(
        self, images: Tensor, labels: Tensor, pairs: Tensor, patches: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return a (C, H, W) image and its class probabilities for each of (n, 2) pairs of rows."""
        height, width = images.shape[2:]
        opacity, inside = patches[:, :1], inside_boxes(patches[:, 1:], height, width)
        blended = images[pairs[:, 0]].lerp_(images[pairs[:, 1]], inside * opacity[..., None, None])
        fractions = opacity * inside.sum((2, 3)) / (height * width)
        probabilities = fractions.new_zeros(len(pairs), self.classes)
        return blended, probabilities.scatter_add_(
            1, labels[pairs], torch.hstack([1 - fractions, fractions])
        )
