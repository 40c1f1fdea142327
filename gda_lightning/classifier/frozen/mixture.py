"""The images in a head's loss, and the weight of each in every fold."""

from dataclasses import dataclass, replace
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
    classes: int

    @classmethod
    def of(cls, real: Samples, views: Samples, synthetic: Samples, balanced: bool) -> "Mixture":
        sets = real._replace(parents=np.arange(len(real.labels))[:, None]), views, synthetic
        given = torch.cat([torch.as_tensor(x.labels, dtype=torch.int64).cpu() for x in sets])
        present, labels = given.unique(return_inverse=True)
        most = max(x.parents.shape[1] for x in sets if x.parents is not None)
        parents, first = torch.full((len(labels), most), -1), 0
        for samples in sets:
            if samples.parents is not None:
                rows, width = samples.parents.shape
                parents[first : first + rows, :width] = torch.as_tensor(samples.parents)
            first += len(samples.labels)
        is_synthetic = torch.arange(len(labels)) >= len(labels) - len(synthetic.labels)
        return cls(labels, is_synthetic, parents, balanced, len(present))

    @property
    def is_original(self) -> Tensor:
        return self.parents[:, 0] == torch.arange(len(self.labels))

    @property
    def is_in_pool(self) -> Tensor:
        """Mark the classes that have synthetic images."""
        return self.labels[self.is_synthetic].bincount(minlength=self.classes) > 0

    def first(self, count: int) -> "Mixture":
        return replace(
            self,
            labels=self.labels[:count],
            is_synthetic=self.is_synthetic[:count],
            parents=self.parents[:count],
        )

    def real_minus_synthetic(self, points: Tensor) -> Tensor:
        """Return the difference of the two means, with the classes that both have counted alike."""
        sides = self.is_original, self.is_synthetic
        counts = [self.labels[side].bincount(minlength=self.classes) for side in sides]
        shared = (counts[0] > 0) & (counts[1] > 0)
        real, synthetic = (
            side * (shared / count.clamp(min=1))[self.labels]
            for side, count in zip(sides, counts, strict=True)
        )
        return (real - synthetic) @ points / shared.sum().clamp(min=1)

    def usable_without(self, held_out: Tensor) -> Tensor:
        """Mark the images that owe nothing to the real images that `held_out` marks."""
        return ~torch.cat([held_out, torch.tensor([False])])[self.parents].any(1)

    def weights(self, real_fraction: float | None, usable: Tensor | None = None) -> Tensor:
        """Return weights that sum to 1. Without `real_fraction`, all images count alike.

        With it, the classes keep the real images' frequencies unless they are balanced, and the
        fraction holds within each class. So a class that a pool lacks loses no weight.
        """
        labels, classes = self.labels, self.classes
        weights = torch.ones(len(labels)) if usable is None else usable.float()
        if real_fraction is not None:
            subsets = 2 * labels + self.is_synthetic
            fractions = torch.where(self.is_synthetic, 1 - real_fraction, real_fraction)
            weights = weights * fractions / subsets.bincount(weights)[subsets].clamp(min=1)
        if self.balanced or real_fraction is not None:
            totals = torch.ones(classes)
            if not self.balanced:
                totals = labels[self.is_original].bincount(minlength=classes).clamp(min=1)
            weights = (
                weights * (totals / labels.bincount(weights, classes).clamp(min=1e-30))[labels]
            )
        return weights / weights.sum()
