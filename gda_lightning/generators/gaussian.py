"""A low-rank Gaussian for each class."""

import math
from typing import Any

import numpy as np
import torch
from sklearn.utils.extmath import randomized_svd
from torch import Tensor
from torch.distributions import MultivariateNormal, kl_divergence

from gda_lightning.datamodules.images import ImageSet, to_float
from gda_lightning.generators.base import Generator, Noise, Task
from gda_lightning.runtime.fitting import Session


class Gaussian(Generator):
    """Class c is N(means[c], factors[c]^T factors[c] + noise^2 I), from its principal axes."""

    kind = "gaussian"
    self_contained = True
    means: Tensor
    factors: Tensor

    def __init__(self, task: Task, rank: int = 64, noise: float = 0.02) -> None:
        super().__init__(task)
        pixels = math.prod(task.shape)
        self.rank, self.noise = min(rank, pixels, max(task.class_counts)), noise
        self.register_buffer("means", torch.zeros(task.classes, pixels))
        self.register_buffer("factors", torch.zeros(task.classes, self.rank, pixels))

    def fit(self, real: ImageSet, session: Session | None = None) -> None:
        for label in np.unique(real.labels):
            images = to_float(real.gather(np.flatnonzero(real.labels == label))).flatten(1)
            self.means[label] = images.mean(0)
            rank = min(self.rank, len(images) - 1)
            if rank:
                centred = (images - images.mean(0)).numpy() / math.sqrt(len(images) - 1)
                _, spreads, axes = randomized_svd(centred, rank, random_state=0)
                self.factors[label, :rank] = torch.from_numpy(spreads[:, None] * axes)

    def draw(self, labels: Tensor, noise: Noise, **sampling: Any) -> Tensor:
        weights = noise.normal(self.rank)
        images = self.means[labels] + self.noise * noise.normal(self.means.shape[1])
        for label in labels.unique():
            images[labels == label] += weights[labels == label] @ self.factors[label]
        height, width, channels = self.task.shape
        return images.view(-1, channels, height, width)

    def divergence_from(self, other: "Gaussian") -> float:
        """KL(self || other) of one labelled sample, for equal class frequencies and noise."""
        if not self.noise:
            return math.inf
        total = 0.0
        for label, count in enumerate(self.task.class_counts):
            mine, theirs = self.factors[label].double(), other.factors[label].double()
            shift = (self.means[label] - other.means[label]).double()
            # Outside this subspace both are the same white noise.
            basis = torch.linalg.qr(torch.cat([mine, theirs, shift[None]]).T).Q
            white = self.noise**2 * torch.eye(basis.shape[1]).to(basis)
            first, second = (
                MultivariateNormal(mean @ basis, (axes @ basis).T @ (axes @ basis) + white)
                for mean, axes in ((shift, mine), (0 * shift, theirs))
            )
            total += count * kl_divergence(first, second).item()
        return max(0.0, total / sum(self.task.class_counts))
