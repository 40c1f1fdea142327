"""Estimates what more labelled images would give, from real-only trials on fractions of them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from gda_lightning.commands.study.arms import Arm
from gda_lightning.commands.study.intervals import REPORTED_TAIL, Interval
from gda_lightning.commands.study.scoreboard import Evidence
from gda_lightning.store.results import INLINE

FRACTIONS = (0.25, 0.5)
MAX_FRACTION = 0.65  # Each class keeps an image, so a trial on a tiny set may have lost too few.
# The error above its floor falls as n ** -exponent. Three noisy points cannot tell the exponent,
# so the interval spans a range of them.
TYPICAL_EXPONENT = 0.6
MAX_EXPONENT = 0.8
MIN_EXPONENT = 0.1
MAX_EXTRAPOLATION = 10  # The curve is trusted up to this many times the images that there are.


@dataclass(frozen=True)
class Point:
    images: int
    score: float


@dataclass(frozen=True)
class MoreLabels:
    """A learning curve, and what it predicts.

    Attributes:
        doubled: The gain from twice `images`. Its interval covers the noise and the exponent.
        synthetic_is_worth: How many further real images would give the best arm's gain. It is
            None if that gain is not above 0, or lies beyond the curve's reach.
    """

    images: int
    doubled: Interval = field(metadata=INLINE)
    synthetic_is_worth: int | None
    curve: list[Point]
    label: str = "estimate"


def estimate(
    evidence: Evidence,
    baseline: Arm,
    by_fraction: Mapping[float, Arm],
    m_S: int,
    images: int,
    synthetic_gain: float,
) -> MoreLabels | None:
    """Fit the error as a floor plus a power of the number of images.

    Args:
        by_fraction: The same baseline on each fraction of its m_S images.
        images: The number of real images that the final classifier trains on.
        synthetic_gain: The gain of the best synthetic arm over `baseline`.
    """
    scored = {fraction: arm for fraction, arm in by_fraction.items() if fraction <= MAX_FRACTION}
    if not scored:
        return None
    # This contrast is the mean gain for each doubling, from each fraction up to all images.
    weights = {arm: 1 / (len(scored) * math.log2(fraction)) for fraction, arm in scored.items()}
    contrast = evidence.contrast(weights | {baseline: -sum(weights.values())})
    per_doubling = contrast.interval(REPORTED_TAIL)
    error = max(1 - evidence.score(baseline, baseline), 0.5 / contrast.images)

    def error_above_floor(slope: float | None, exponent: float) -> float:
        """Return the reducible error at m_S images that gives this gain for each doubling."""
        unit = sum(-weights[arm] * (x**-exponent - 1) for x, arm in scored.items())
        return max(0.0, slope or 0.0) / unit

    def gain_from_doubling(slope: float | None, exponent: float) -> float:
        reducible = error_above_floor(slope, exponent) * (images / m_S) ** -exponent
        return min(reducible * (1 - 2**-exponent), error / 2)

    worth, reducible = None, error_above_floor(per_doubling.gain, TYPICAL_EXPONENT)
    if 0 < synthetic_gain <= reducible * (1 - MAX_EXTRAPOLATION**-TYPICAL_EXPONENT):
        worth = round(m_S * ((1 - synthetic_gain / reducible) ** (-1 / TYPICAL_EXPONENT) - 1))
    # A fraction's score is paired with the baseline's, as they may have had different repeats.
    curve = [
        Point(round(fraction * m_S), evidence.score(arm, baseline))
        for fraction, arm in sorted({**scored, 1.0: baseline}.items())
    ]
    doubled = Interval(
        gain_from_doubling(per_doubling.gain, TYPICAL_EXPONENT),
        gain_from_doubling(per_doubling.gain_low, MAX_EXPONENT),
        gain_from_doubling(per_doubling.gain_high, MIN_EXPONENT),
    )
    return MoreLabels(images, doubled, worth, curve)
