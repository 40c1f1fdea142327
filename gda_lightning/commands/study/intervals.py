"""Paired intervals that allow for the runs and for the one set of images that they share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri, stdtrit

from gda_lightning.metrics.intervals import HeldOut

SMALLEST_GAIN_WORTH_SETTLING = 0.005
POWER = 0.8
# Folds share training images, so their images' errors are correlated. benchmarks/verdicts.py
# checks this factor on the variance.
SHARED_TRAINING = 1.5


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
    power: float = POWER


@dataclass(frozen=True)
class PairedGain:
    """A mean of (seeds, images) differences, as run effect + image effect + residual.

    The three variances are those of one run, one image and one entry. Under cross-validation a
    seed is a repeat, which takes a run for each fold. `groups` is their effective number.
    `usual` is the variance of a run in other comparisons like this one, and `lent` its degrees of
    freedom.
    """

    gain: float
    seeds: int
    images: int
    by_seed: float
    by_image: float
    residual: float
    folds: int = 1
    groups: float | None = None
    usual: float = 0.0
    lent: int = 0

    @classmethod
    def of(
        cls,
        differences: np.ndarray,
        held_out: HeldOut | None = None,
        fold_of: np.ndarray | None = None,
    ) -> "PairedGain":
        """From one arm's scores minus another's. `fold_of` has their shape, and no empty fold."""
        (seeds, images), gain = differences.shape, float(differences.mean())
        held_out = held_out or HeldOut(np.arange(images), np.full(images, 1 / images))
        fold_of = np.zeros(differences.shape, np.int64) if fold_of is None else fold_of
        runs = seeds * (folds := int(fold_of.max()) + 1)
        if min(runs, len(held_out.shares)) < 2:
            return cls(gain, seeds, images, math.inf, math.inf, math.inf)
        deviations = np.array([held_out.deviations(row) for row in differences])
        # With one repeat, all the noise counts as the images' own.
        passing = float(deviations.var(0, ddof=1).sum()) if seeds > 1 else 0.0
        lasting = max(0.0, float(np.square(deviations.mean(0)).sum()) - passing / seeds)
        pairs = zip(fold_of, differences, strict=True)
        of_runs = np.concatenate([np.bincount(x, row) / np.bincount(x) for x, row in pairs])
        from_images = folds * (passing + lasting * (runs - seeds) / (runs - 1))
        by_seed = max(0.0, float(of_runs.var(ddof=1)) - from_images)
        by_image = lasting * images * (SHARED_TRAINING if folds > 1 else 1)
        residual = passing * images
        return cls(gain, seeds, images, by_seed, by_image, residual, folds, held_out.effective)

    def informed_by(self, others: Sequence["PairedGain"]) -> "PairedGain":
        """Two or three runs say little about the noise of a run. `others` share no run."""
        known = [x for x in others if math.isfinite(x.by_seed)]
        if not (lent := sum(x._freedom for x in known)):
            return self
        return replace(self, usual=sum(x._freedom * x.by_seed for x in known) / lent, lent=lent)

    @property
    def _freedom(self) -> int:
        return self.seeds * self.folds - 1

    @property
    def _variances(self) -> tuple[float, float, float]:
        """Of the gain: what more seeds remove, as far as is usual and beyond that, and what only
        more images do."""
        runs, usual = self.seeds * self.folds, self.by_seed
        if self.lent:
            usual = (self._freedom * usual + self.lent * self.usual) / (self._freedom + self.lent)
        by_seeds = usual / runs + self.residual / self.images / self.seeds
        return by_seeds, max(0.0, self.by_seed - usual) / runs, self.by_image / self.images

    @property
    def se(self) -> float:
        return math.inf if math.isinf(self.residual) else math.sqrt(sum(self._variances))

    def margin(self, tail: float) -> float:
        """The half-width with `tail` probability on each side.

        Each variance gets its own t quantile (Banerjee 1961). Satterthwaite's pooled degrees of
        freedom would recommend useless arms several times too often with two or three seeds.
        """
        if math.isinf(self.residual):
            return math.inf
        groups = self.groups or self.images
        freedoms = self._freedom + self.lent, self._freedom, max(1.0, groups - 1)
        spread = math.hypot(*stdtrit(freedoms, tail) * np.sqrt(self._variances))
        # Arms that agree on every group may still differ on a share that so few groups miss.
        return max(spread, -math.log(tail) / groups)

    def interval(self, tail: float) -> Interval:
        """Accuracies lie in 0..1, so no gain lies outside -1..1."""
        margin = self.margin(tail)
        low, high = max(-1.0, self.gain - margin), min(1.0, self.gain + margin)
        return Interval(self.gain, low, high)

    def to_settle(self, tail: float) -> ToSettle | None:
        """The images and seeds at which a gain of this size would show with a chance of POWER."""
        if math.isinf(self.residual):
            return None
        size = max(abs(self.gain), SMALLEST_GAIN_WORTH_SETTLING)

        def needs(plan: PairedGain) -> float:
            return plan.margin(tail) + ndtri(POWER) * plan.se

        # No number of images removes the runs' own noise, so first cut that to half the variance.
        plan = replace(self, by_image=0.0, residual=0.0, groups=math.inf)
        while needs(plan) > size / math.sqrt(2):
            plan = replace(plan, seeds=plan.seeds + 1 + plan.seeds // 20)
        plan, per_image = (
            replace(self, seeds=plan.seeds),
            (self.groups or self.images) / self.images,
        )
        while needs(plan) > size:
            images = plan.images + 1 + plan.images // 50
            plan = replace(plan, images=images, groups=images * per_image)
        return ToSettle(size, plan.images, plan.seeds)
