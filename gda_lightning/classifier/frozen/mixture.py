"""The images in a head's loss, and the weight of each in every fold."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor


class Samples(NamedTuple):
    """The features and labels of synthetic images or augmented views.

    Attributes:
        parents: (N, k) the rows of the real images that each was made from, and -1 to fill up.
            None means that each may owe something to all of them.
    """

    features: Tensor
    labels: np.ndarray | Tensor
    parents: np.ndarray | None = None


@dataclass(frozen=True)
class Mixture:
    """The real images, then any views of them, and then any synthetic images.

    Attributes:
        labels: (N,) numbered from 0, without a gap.
        is_synthetic: (N,). A view counts as real.
        parents: (N, k) as in `Samples`. A real image is its own parent.
        balanced: Whether every class has the same total weight.
    """

    labels: Tensor
    is_synthetic: Tensor
    parents: Tensor
    balanced: bool

    @property
    def is_original(self) -> Tensor:
        return self.parents[:, 0] == torch.arange(len(self.labels))

    def first(self, count: int) -> "Mixture":
        rows = slice(count)
        return Mixture(self.labels[rows], self.is_synthetic[rows], self.parents[rows], self.balanced)

    def usable_without(self, held_out: Tensor) -> Tensor:
        """Mark the images that owe nothing to the real images that `held_out` marks."""
        return ~torch.cat([held_out, torch.tensor([False])])[self.parents].any(1)

    def weights(self, real_fraction: float | None, usable: Tensor | None = None) -> Tensor:
        """Return weights that sum to 1. Without `real_fraction`, all images count alike.

        With it, the classes keep the real images' frequencies unless they are balanced, and the
        fraction holds within each class. So a class that a pool lacks loses no weight.
        """
        labels, classes = self.labels, int(self.labels.max()) + 1
        weights = torch.ones(len(labels)) if usable is None else usable.float()
        if real_fraction is not None:
            subsets = 2 * labels + self.is_synthetic
            fractions = torch.where(self.is_synthetic, 1 - real_fraction, real_fraction)
            weights = weights * fractions / subsets.bincount(weights)[subsets].clamp(min=1)
        if self.balanced or real_fraction is not None:
            totals = torch.ones(classes)
            if not self.balanced:
                totals = labels[self.is_original].bincount(minlength=classes).clamp(min=1)
            weights = weights * (totals / labels.bincount(weights).clamp(min=1e-30))[labels]
        return weights / weights.sum()
