"""What more labelled images would give, from real-only runs on shares of them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from gda_lightning.commands.study.arms import Arm
from gda_lightning.commands.study.intervals import Interval
from gda_lightning.commands.study.scoreboard import Scoreboard
from gda_lightning.store.results import INLINE

SHARES = (0.25, 0.5)
TAIL = 0.025
# Of the error above its floor. Three noisy points cannot tell it, so the interval spans a range.
USUAL_EXPONENT, STEEPEST, FLATTEST = 0.5, 0.7, 0.1
FURTHEST = 10  # times the images that there are. The curve is not trusted beyond that.


@dataclass(frozen=True)
class Point:
    images: int
    score: float


@dataclass(frozen=True)
class MoreLabels:
    """The gain is that of doubling `images`. Its interval covers the runs' noise and the exponent.

    `synthetic_is_worth` is the further real images that would give the best arm's gain. It is
    None if that gain is not above 0, or lies beyond the curve's reach.
    """

    images: int
    doubled: Interval = field(metadata=INLINE)
    synthetic_is_worth: int | None
    curve: list[Point]
    label: str = "estimate"


def estimate(
    board: Scoreboard, whole: Arm, parts: Mapping[float, Arm], m_S: int, images: int, gain: float
) -> MoreLabels | None:
    """The error is taken to be a floor plus a power of the number of images.

    Args:
        parts: The same baseline on each share of its m_S images.
        images: That the final classifier trains on.
        gain: Of the best synthetic arm over `whole`.
    """
    if not (parts := {share: arm for share, arm in parts.items() if board.repeats(arm)}):
        return None
    weights = {arm: -1 / (len(parts) * -math.log2(share)) for share, arm in parts.items()}
    per_doubling = board.contrast(weights | {whole: -sum(weights.values())}).interval(TAIL)
    error = max(1 - board.mean(whole), 0.5 / len(board.held_out.groups))

    def above_floor(drop: float | None, exponent: float) -> float:
        """At m_S images."""
        unit = sum(-weights[arm] * (share**-exponent - 1) for share, arm in parts.items())
        return max(0.0, drop or 0.0) / unit

    def doubled(drop: float | None, exponent: float) -> float:
        gained = above_floor(drop, exponent) * (images / m_S) ** -exponent * (1 - 2**-exponent)
        return min(gained, error / 2)

    worth, room = None, above_floor(per_doubling.gain, USUAL_EXPONENT)
    if 0 < gain <= room * (1 - FURTHEST**-USUAL_EXPONENT):
        worth = round(m_S * ((1 - gain / room) ** (-1 / USUAL_EXPONENT) - 1))
    # A share's score is paired with the whole's, as they may have had different repeats.
    curve = [
        Point(round(share * m_S), board.mean(whole) - board.gain(whole, arm).gain)
        for share, arm in sorted({**parts, 1.0: whole}.items())
    ]
    found = Interval(
        doubled(per_doubling.gain, USUAL_EXPONENT),
        doubled(per_doubling.gain_low, STEEPEST),
        doubled(per_doubling.gain_high, FLATTEST),
    )
    return MoreLabels(images, found, worth, curve)
