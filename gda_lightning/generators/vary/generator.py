"""A generator that varies real images by mixing in others of their class, region by region."""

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

DONORS_PER_SAMPLE = 8
COPIES_WHILE_SAVING = 3


class Vary(Generator):
    """An image x becomes mean + sqrt(1 - s^2) (x - mean) + s z, at strength s.

    The donors are a few random images of the same class, and z is a weighted sum of their
    differences from the class's mean. The random weights vary smoothly across the image, and
    their squares sum to 1. So every pixel keeps its class's mean and variance, and nearby pixels
    keep their covariance, while distant regions combine in new ways.

    Args:
        regions: The weights are interpolated from a grid of `regions` x `regions` points.
        donors_kept: The most images of a class that can be donors.
        mirror: True if a horizontal flip keeps an image's class.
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
        self.regions = regions
        self.donors_kept = donors_kept
        self.mirror = mirror
        counts = [min(count, donors_kept) for count in task.class_counts]
        check_memory(
            COPIES_WHILE_SAVING * (sum(counts) + 4 * task.classes) * math.prod(task.shape),
            f"generator=vary, for {task.classes:,} classes of {describe_shape(task.shape)},",
            "Lower generator.donors_kept or generator_size",
        )
        height, width, channels = task.shape
        self.register_buffer("means", torch.zeros(task.classes, channels, height, width))
        self.register_buffer("donors", torch.zeros(sum(counts), *task.shape, dtype=torch.uint8))
        self.register_buffer("donor_counts", torch.tensor(counts))

    def fit(self, real: ImageSet, session: Session | None = None) -> None:
        shuffled = lasting_permutation(len(real), 0, "donors")
        for label, donors in enumerate(self.donors.split(self.donor_counts.tolist())):
            rows = shuffled[real.labels[shuffled] == label][: self.donors_kept]
            if len(rows):
                donors.copy_(real.gather(rows))
                mean = torch.from_numpy(np.mean(donors.cpu().numpy(), 0, keepdims=True))
                self.means[label] = to_float(mean)[0]
        if self.mirror:
            self.means.copy_((self.means + self.means.flip(3)) / 2)

    def _deviations(self, labels: Tensor, noise: Noise) -> Tensor:
        """Draw z for each label."""
        counts = self.donor_counts[labels, None]
        offsets = self.donor_counts.cumsum(0)[labels, None] - counts
        rows = offsets + (noise.uniform(DONORS_PER_SAMPLE) * counts).long().minimum(counts - 1)
        grid = noise.normal(DONORS_PER_SAMPLE, self.regions, self.regions)
        weights = F.interpolate(grid, self.task.shape[:2], mode="bicubic", align_corners=True)
        weights *= weights.square().sum(1, keepdim=True).rsqrt()
        total = -self.means[labels] * weights.sum(1, keepdim=True)
        for index in range(DONORS_PER_SAMPLE):
            donors = to_float(self.donors[rows[:, index]]).contiguous()
            mirrored = self.mirror and index % 2
            total.addcmul_(weights[:, index, None], donors.flip(3) if mirrored else donors)
        return total

    def draw(self, labels: Tensor, noise: Noise, **sampling: Any) -> Tensor:
        return self.means[labels] + self._deviations(labels, noise)

    def redraw(
        self, images: Tensor, labels: Tensor, strengths: Tensor, noise: Noise, **sampling: Any
    ) -> Tensor:
        if self.mirror:
            images = torch.where(noise.uniform(1, 1, 1) < 0.5, images.flip(3), images)
        means = self.means[labels]
        s = strengths.view(-1, 1, 1, 1)
        return means + (1 - s**2).sqrt() * (images - means) + s * self._deviations(labels, noise)
