"""Paired intervals that allow for the seeds and for the one set of images that they share."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

SMALLEST_GAIN_WORTH_SETTLING = 0.005


@dataclass(frozen=True)
class Interval:
    """All None for an arm that is compared with nothing."""

    gain: float | None = None
    gain_low: float | None = None
    gain_high: float | None = None


@dataclass(frozen=True)
class ToSettle:
    gain: float
    validation_images: int
    seeds: int


@dataclass(frozen=True)
class PairedGain:
    """A mean of (seeds, images) differences, as seed effect + image effect + residual.

    The three variances are those of one seed, one image and one entry.
    """

    gain: float
    seeds: int
    images: int
    by_seed: float
    by_image: float
    residual: float

    @classmethod
    def of(cls, differences: np.ndarray) -> "PairedGain":
        """From each seed's and image's correctness with augmentation minus that without."""
        (seeds, images), gain = differences.shape, float(differences.mean())
        if min(seeds, images) < 2:
            return cls(gain, seeds, images, math.inf, math.inf, math.inf)
        of_seeds, of_images = differences.mean(1), differences.mean(0)
        left = differences - of_seeds[:, None] - of_images + gain
        residual = float(np.square(left).sum()) / ((seeds - 1) * (images - 1))
        by_seed = max(0.0, float(of_seeds.var(ddof=1)) - residual / images)
        by_image = max(0.0, float(of_images.var(ddof=1)) - residual / seeds)
        return cls(gain, seeds, images, by_seed, by_image, residual)

    @property
    def _variances(self) -> tuple[float, float]:
        """Of the gain: the part that more seeds remove, and the part that only more images do."""
        by_seeds = (self.by_seed + self.residual / self.images) / self.seeds
        return by_seeds, self.by_image / self.images

    @property
    def se(self) -> float:
        return math.sqrt(sum(self._variances))

    def margin(self, tail: float) -> float:
        """The half-width with `tail` probability on each side.

        Each variance gets its own t quantile (Banerjee 1961). Satterthwaite's pooled degrees of
        freedom would recommend useless arms several times too often with two or three seeds.
        """
        if math.isinf(self.residual):
            return math.inf
        by_seeds, by_images = self._variances
        return math.hypot(
            stdtrit(self.seeds - 1, tail) * math.sqrt(by_seeds),
            stdtrit(self.images - 1, tail) * math.sqrt(by_images),
        )

    def interval(self, tail: float) -> Interval:
        """Accuracies lie in 0..1, so no gain lies outside -1..1."""
        margin = self.margin(tail)
        low, high = max(-1.0, self.gain - margin), min(1.0, self.gain + margin)
        return Interval(self.gain, low, high)

    def to_settle(self, tail: float) -> ToSettle | None:
        """The images and seeds at which a gain of this size would just clear its margin."""
        if math.isinf(self.residual):
            return None
        size, seeds = max(abs(self.gain), SMALLEST_GAIN_WORTH_SETTLING), self.seeds
        # No number of images removes the seeds' own noise, so first cut that to half the room.
        while (taken := stdtrit(seeds - 1, tail) ** 2 * self.by_seed / seeds) > size**2 / 2:
            seeds += 1 + seeds // 20
        per_image = stdtrit(seeds - 1, tail) ** 2 * self.residual / seeds
        per_image += stdtrit(self.images - 1, tail) ** 2 * self.by_image
        images = max(self.images, math.ceil(per_image / (size**2 - taken)))
        return ToSettle(size, images, seeds)
