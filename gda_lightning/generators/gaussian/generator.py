"""A generator that fits a low-rank Gaussian to each class."""

import math
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from sklearn.utils.extmath import randomized_svd
from torch import Tensor
from torch.distributions import MultivariateNormal, kl_divergence

from gda_lightning.data.images import ImageSet, describe_shape, to_float
from gda_lightning.engine.fitting import Session
from gda_lightning.generators.base import Generator, Noise, Task
from gda_lightning.store.limits import check_memory

PEAK_BYTES_PER_NUMBER = 12  # Fitting and saving hold three float32 copies at once.


class Gaussian(Generator):
    """Class c is N(means[c], factors[c]^T factors[c] + noise^2 I), fitted by PCA.

    A class has no more components than images, and the classes' factors are concatenated in
    `axes`. So memory grows with the data, and not with the number of classes times the rank.
    """

    kind = "gaussian"
    self_contained = True
    means: Tensor
    axes: Tensor

    def __init__(self, task: Task, rank: int = 64, noise: float = 0.02) -> None:
        super().__init__(task)
        pixels = math.prod(task.shape)
        self.rank = min(rank, pixels, max(task.class_counts))
        self.noise = noise
        self._ranks = [min(self.rank, count) for count in task.class_counts]
        self._offsets = [0, *accumulate(self._ranks)]
        rows = self._offsets[-2] + self.rank  # `draw` reads `rank` rows from each offset.
        check_memory(
            PEAK_BYTES_PER_NUMBER * (rows + task.classes) * pixels,
            f"generator=gaussian, for {task.classes:,} classes of {describe_shape(task.shape)},",
            "Lower generator.rank or data.size",
        )
        self.register_buffer("means", torch.zeros(task.classes, pixels))
        self.register_buffer("axes", torch.zeros(rows, pixels))
        self.register_load_state_dict_pre_hook(Gaussian._concatenate_padded_factors)

    def _concatenate_padded_factors(self, weights: dict[str, Tensor], prefix: str, *_: Any) -> None:
        """Accept a state dict whose `factors` are (classes, rank, pixels), padded with zeros."""
        padded = weights.pop(prefix + "factors", None)
        if padded is not None:
            ranks = [*self._ranks[:-1], self.rank]
            unpadded = [factors[:rank] for factors, rank in zip(padded, ranks, strict=True)]
            weights[prefix + "axes"] = torch.cat(unpadded)

    def factors(self, label: int) -> Tensor:
        return self.axes[self._offsets[label] : self._offsets[label + 1]]

    def fit(self, real: ImageSet, session: Session | None = None) -> None:
        for label in np.unique(real.labels):
            rows = np.flatnonzero(real.labels == label)
            check_memory(
                PEAK_BYTES_PER_NUMBER * len(rows) * self.means.shape[1],
                f"generator=gaussian, for a class of {len(rows):,} images,",
                "Lower mS or data.size",
            )
            images = to_float(real.gather(rows)).flatten(1)
            self.means[label] = images.mean(0)
            rank = min(self._ranks[label], len(images) - 1)
            if rank:
                centred = images.sub_(images.mean(0)).numpy() / math.sqrt(len(images) - 1)
                _, deviations, axes = randomized_svd(centred, rank, random_state=0)
                self.factors(label)[:rank] = torch.from_numpy(deviations[:, None] * axes)

    def draw(self, labels: Tensor, noise: Noise, **sampling: Any) -> Tensor:
        weights = noise.normal(self.rank)
        images = self.means[labels] + self.noise * noise.normal(self.means.shape[1])
        for label in labels.unique().tolist():
            # Every class multiplies by `rank` rows, so that all are rounded in the same way.
            # The rows that belong to the next class get a weight of zero.
            class_weights = weights[labels == label]
            class_weights[:, self._ranks[label] :] = 0
            offset = self._offsets[label]
            images[labels == label] += class_weights @ self.axes[offset : offset + self.rank]
        height, width, channels = self.task.shape
        return images.view(-1, channels, height, width)

    def divergence_from(self, other: "Gaussian") -> float:
        """Return KL(self || other) of a labelled sample, given equal frequencies and noise."""
        if not self.noise:
            return math.inf
        total = 0.0
        for label, count in enumerate(self.task.class_counts):
            mine, theirs = (fit.factors(label).cpu().double() for fit in (self, other))
            shift = (self.means[label] - other.means[label]).cpu().double()
            # Outside this subspace both are the same white noise.
            basis = torch.linalg.qr(torch.cat([mine, theirs, shift[None]]).T).Q
            white = self.noise**2 * torch.eye(basis.shape[1]).to(basis)
            first, second = (
                MultivariateNormal(mean @ basis, (axes @ basis).T @ (axes @ basis) + white)
                for mean, axes in ((shift, mine), (0 * shift, theirs))
            )
            total += count * kl_divergence(first, second).item()
        return max(0.0, total / sum(self.task.class_counts))
