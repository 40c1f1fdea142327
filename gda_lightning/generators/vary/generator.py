"""Variations of real images, which borrow from others of their class, region by region."""

import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gda_lightning.data.images import ImageSet, describe_shape, to_float
from gda_lightning.engine.fitting import Session
from gda_lightning.engine.seeding import lasting_permutation
from gda_lightning.generators.base import Generator, Noise, Task
from gda_lightning.store.limits import check_memory

DONORS = 8  # for each sample
COPIES = 3  # of its images that saving holds at once


class Vary(Generator):
    """An image x becomes mean + sqrt(1 - s^2) (x - mean) + s z, at strength s.

    z adds up how a few donors differ from their class's mean, under random weights that drift
    across the image and whose squares sum to 1. So every pixel keeps its class's mean and
    variance, and nearby pixels their covariance, while distant regions combine in new ways.

    Args:
        regions: The weights are drawn on a grid of this many points a side.
        donors_kept: The most images of a class that can be donors.
        mirror: Whether a mirror image has the same class.
    """

    kind = "vary"
    self_contained = True
    means: Tensor
    donors: Tensor
    donor_counts: Tensor

    def __init__(
        self, task: Task, regions: int = 3, donors_kept: int = 256, mirror: bool = False
    ) -> None:
        super().__init__(task)
        self.regions, self.donors_kept, self.mirror = regions, donors_kept, mirror
        counts = [min(count, donors_kept) for count in task.class_counts]
        check_memory(
            COPIES * (sum(counts) + 4 * task.classes) * math.prod(task.shape),
            f"generator=vary, for {task.classes:,} classes of {describe_shape(task.shape)},",
            "Lower generator.donors_kept or generator_size",
        )
        height, width, channels = task.shape
        self.register_buffer("means", torch.zeros(task.classes, channels, height, width))
        self.register_buffer("donors", torch.zeros(sum(counts), *task.shape, dtype=torch.uint8))
        self.register_buffer("donor_counts", torch.tensor(counts))

    def fit(self, real: ImageSet, session: Session | None = None) -> None:
        shuffled = lasting_permutation(len(real), 0, "donors")
        for label, kept in enumerate(self.donors.split(self.donor_counts.tolist())):
            if len(rows := shuffled[real.labels[shuffled] == label][: self.donors_kept]):
                kept.copy_(real.gather(rows))
                mean = torch.from_numpy(np.mean(kept.cpu().numpy(), 0, keepdims=True))
                self.means[label] = to_float(mean)[0]
        if self.mirror:
            self.means.copy_((self.means + self.means.flip(3)) / 2)

    def _deviations(self, labels: Tensor, noise: Noise) -> Tensor:
        counts = self.donor_counts[labels, None]
        firsts = self.donor_counts.cumsum(0)[labels, None] - counts
        rows = firsts + (noise.uniform(DONORS) * counts).long().minimum(counts - 1)
        coarse, size = noise.normal(DONORS, self.regions, self.regions), self.task.shape[:2]
        weights = F.interpolate(coarse, size, mode="bicubic", align_corners=True)
        weights *= weights.square().sum(1, keepdim=True).rsqrt()
        total = -self.means[labels] * weights.sum(1, keepdim=True)
        for place in range(DONORS):
            donors = to_float(self.donors[rows[:, place]]).contiguous()
            mirrored = self.mirror and place % 2
            total.addcmul_(weights[:, place, None], donors.flip(3) if mirrored else donors)
        return total

    def draw(self, labels: Tensor, noise: Noise, **sampling: Any) -> Tensor:
        return self.means[labels] + self._deviations(labels, noise)

    def redraw(
        self, images: Tensor, labels: Tensor, strengths: Tensor, noise: Noise, **sampling: Any
    ) -> Tensor:
        if self.mirror:
            images = torch.where(noise.uniform(1, 1, 1) < 0.5, images.flip(3), images)
        means, fresh = self.means[labels], strengths.view(-1, 1, 1, 1)
        kept = (1 - fresh**2).sqrt()
        return means + kept * (images - means) + fresh * self._deviations(labels, noise)
