"""Paired intervals that allow for the noise of runs, and for the images that the runs share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri, stdtrit

from gda_lightning.metrics.intervals import HeldOut

REPORTED_TAIL = 0.025  # Figures that decide nothing have two-sided 95% intervals.
MIN_GAIN_WORTH_SETTLING = 0.005
POWER = 0.8
# Folds share training images, so their images' errors are correlated. benchmarks/verdicts.py
# checks this factor on the variance.
FOLD_VARIANCE_FACTOR = 1.5


@dataclass(frozen=True)
class Interval:
    """A gain and its confidence interval. All are None for an arm that is compared with nothing."""

    gain: float | None = None
    gain_low: float | None = None
    gain_high: float | None = None


@dataclass(frozen=True)
class ToSettle:
    """The images and seeds with which a study would detect `gain` with a chance of `power`."""

    gain: float
    validation_images: int
    seeds: int
    power: float = POWER


@dataclass(frozen=True)
class PairedGain:
    """The mean difference between two arms' scores, with its variance components.

    Each difference is modelled as a run effect, plus an image effect, plus a residual. A repeat
    takes one run for each fold.

    Attributes:
        run_variance: The variance between runs, which moves all images of a run together.
        image_variance: The variance between images, which is the same in every repeat.
        residual_variance: The variance of one image between repeats.
        groups: The effective number of groups. None is the number of images.
        pooled_run_variance: The variance between runs in other comparisons like this one.
        pooled_dof: The degrees of freedom of `pooled_run_variance`.
    """

    gain: float
    repeats: int
    images: int
    run_variance: float
    image_variance: float
    residual_variance: float
    folds: int = 1
    groups: float | None = None
    pooled_run_variance: float = 0.0
    pooled_dof: int = 0

    @classmethod
    def of(
        cls,
        differences: np.ndarray,
        held_out: HeldOut | None = None,
        fold_of: np.ndarray | None = None,
    ) -> "PairedGain":
        """Estimate the variance components. They are infinite with one run or one group.

        Args:
            differences: (repeats, images) one arm's scores minus another's.
            fold_of: (repeats, images) the fold that held out each image. No fold may be empty.
        """
        repeats, images = differences.shape
        gain = float(differences.mean())
        held_out = held_out or HeldOut(np.arange(images), np.full(images, 1 / images))
        fold_of = np.zeros(differences.shape, np.int64) if fold_of is None else fold_of
        folds = int(fold_of.max()) + 1
        runs = repeats * folds
        if min(runs, len(held_out.shares)) < 2:
            return cls(gain, repeats, images, math.inf, math.inf, math.inf)

        # These two are variances of one repeat's mean. With one repeat, all is put down to images.
        deviations = np.array([held_out.deviations(row) for row in differences])
        between_repeats = float(deviations.var(0, ddof=1).sum()) if repeats > 1 else 0.0
        total = float(np.square(deviations.mean(0)).sum())
        between_images = max(0.0, total - between_repeats / repeats)

        # The runs' means differ partly because of their images, and the rest is the runs' own.
        rows = zip(fold_of, differences, strict=True)
        run_means = np.concatenate([np.bincount(x, row) / np.bincount(x) for x, row in rows])
        explained = folds * (between_repeats + between_images * (runs - repeats) / (runs - 1))
        return cls(
            gain,
            repeats,
            images,
            run_variance=max(0.0, float(run_means.var(ddof=1)) - explained),
            image_variance=between_images * images * (FOLD_VARIANCE_FACTOR if folds > 1 else 1),
            residual_variance=between_repeats * images,
            folds=folds,
            groups=held_out.effective,
        )

    def pooled_with(self, others: Sequence["PairedGain"]) -> "PairedGain":
        """Pool the variance between runs with that of comparisons that share no run with this one.

        Two or three runs alone say little about it.
        """
        known = [other for other in others if math.isfinite(other.run_variance)]
        dof = sum(other._run_dof for other in known)
        if not dof:
            return self
        variance = sum(other._run_dof * other.run_variance for other in known) / dof
        return replace(self, pooled_run_variance=variance, pooled_dof=dof)

    @property
    def weight(self) -> float:
        """The number of independent images that the gain is worth. It ignores the scores."""
        return (self.groups or self.images) / (FOLD_VARIANCE_FACTOR if self.folds > 1 else 1)

    def together_with(self, other: "PairedGain") -> "PairedGain":
        """Average this gain with the one that the same runs give on other images.

        The images' errors are independent. A lucky run is lucky on both sets, so the runs' errors
        are taken to be fully correlated.
        """
        if math.isinf(self.residual_variance + other.residual_variance):
            return self
        mine = self.weight / (self.weight + other.weight)
        parts, images = ((mine, self), (1 - mine, other)), self.images + other.images
        between_images = sum(w**2 * x.image_variance / x.images for w, x in parts)
        residual = sum(w**2 * x.residual_variance / x.images / x.repeats for w, x in parts)
        return replace(
            self,
            gain=sum(w * x.gain for w, x in parts),
            images=images,
            groups=sum(x.groups or x.images for _, x in parts),
            image_variance=between_images * images,
            residual_variance=residual * images * self.repeats,
            run_variance=sum(w * math.sqrt(x.run_variance) for w, x in parts) ** 2,
            pooled_run_variance=sum(w * math.sqrt(x.pooled_run_variance) for w, x in parts) ** 2,
            pooled_dof=min(self.pooled_dof, other.pooled_dof),
        )

    @property
    def _run_dof(self) -> int:
        return self.repeats * self.folds - 1

    @property
    def _variances(self) -> tuple[float, float, float]:
        """The gain's variance in three parts.

        More repeats reduce the first two: that of a typical pair of arms, and this pair's excess
        over it. Only more images reduce the third.
        """
        runs, typical = self.repeats * self.folds, self.run_variance
        if self.pooled_dof:
            squares = self._run_dof * self.run_variance + self.pooled_dof * self.pooled_run_variance
            typical = squares / (self._run_dof + self.pooled_dof)
        return (
            typical / runs + self.residual_variance / self.images / self.repeats,
            max(0.0, self.run_variance - typical) / runs,
            self.image_variance / self.images,
        )

    @property
    def standard_error(self) -> float:
        return math.inf if math.isinf(self.residual_variance) else math.sqrt(sum(self._variances))

    def margin(self, tail: float) -> float:
        """Return the half-width of the interval that leaves `tail` probability beyond each end.

        Each variance gets its own t quantile (Banerjee 1961). Satterthwaite's pooled degrees of
        freedom would recommend useless arms several times too often with two or three seeds.
        """
        if math.isinf(self.residual_variance):
            return math.inf
        groups = self.groups or self.images
        dofs = self._run_dof + self.pooled_dof, self._run_dof, max(1.0, groups - 1)
        half_width = math.hypot(*stdtrit(dofs, tail) * np.sqrt(self._variances))
        # Arms that agree on every group may still differ on a fraction that so few groups miss.
        return max(half_width, -math.log(tail) / groups)

    def is_above_zero(self, tail: float) -> bool:
        """Tell whether the whole interval lies above zero."""
        return self.gain > self.margin(tail)

    def interval(self, tail: float) -> Interval:
        # Scores lie in 0..1, so no gain lies outside -1..1.
        margin = self.margin(tail)
        return Interval(self.gain, max(-1.0, self.gain - margin), min(1.0, self.gain + margin))

    def to_settle(self, tail: float) -> ToSettle | None:
        """Return the images and seeds at which a gain of this size shows with a chance of POWER."""
        if math.isinf(self.residual_variance):
            return None
        size = max(abs(self.gain), MIN_GAIN_WORTH_SETTLING)

        def detectable(study: PairedGain) -> float:
            return study.margin(tail) + ndtri(POWER) * study.standard_error

        # No number of images removes the runs' own noise, so first cut that to half the variance.
        larger = replace(self, image_variance=0.0, residual_variance=0.0, groups=math.inf)
        while detectable(larger) > size / math.sqrt(2):
            larger = replace(larger, repeats=larger.repeats + 1 + larger.repeats // 20)
        larger = replace(self, repeats=larger.repeats)
        groups_per_image = (self.groups or self.images) / self.images
        while detectable(larger) > size:
            images = larger.images + 1 + larger.images // 50
            larger = replace(larger, images=images, groups=images * groups_per_image)
        return ToSettle(size, larger.images, larger.repeats)
