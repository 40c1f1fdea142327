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
    """The partner's share of an image is Beta(alpha, alpha), folded to at most a half.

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
        """Each image's partner in the global batch; and (count, 5) float32: opacity, then box."""
        ring, partners = rng.permutation(count), np.empty(count, np.int64)
        partners[ring] = np.roll(ring, 1)
        cut = rng.random(count) < (0.5 if self.mixup and self.cutmix else bool(self.cutmix))
        alphas = np.where(cut, self.cutmix, self.mixup)
        shares = 0.5 - np.abs(rng.beta(alphas, alphas) - 0.5)
        sides = np.where(cut, np.sqrt(shares), 1)[:, None]
        corners = rng.random((count, 2)) * (1 - sides)
        patches = np.column_stack([np.where(cut, 1, shares), corners, corners + sides])
        return partners, patches.astype(np.float32)

    def apply(
        self, images: Tensor, labels: Tensor, pairs: Tensor, patches: Tensor
    ) -> tuple[Tensor, Tensor]:
        """For each of the (n, 2) pairs of rows, a (C, H, W) image and its class probabilities."""
        height, width = images.shape[2:]
        opacity, inside = patches[:, :1], inside_boxes(patches[:, 1:], height, width)
        blended = images[pairs[:, 0]].lerp_(images[pairs[:, 1]], inside * opacity[..., None, None])
        shares = opacity * inside.sum((2, 3)) / (height * width)
        probabilities = shares.new_zeros(len(pairs), self.classes)
        return blended, probabilities.scatter_add_(
            1, labels[pairs], torch.hstack([1 - shares, shares])
        )
