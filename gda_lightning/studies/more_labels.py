"""What more labelled images would give, from real-only runs on shares of them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from gda_lightning.files.results import INLINE
from gda_lightning.settings.arms import Arm
from gda_lightning.studies.intervals import Interval
from gda_lightning.studies.scoreboard import Scoreboard

SHARES = (0.25, 0.5)
TAIL = 0.025
MOST_DOUBLINGS = 3  # The curve is not trusted further beyond the images that there are.


@dataclass(frozen=True)
class Point:
    images: int
    score: float


@dataclass(frozen=True)
class MoreLabels:
    """The gain is that of doubling `images`. Its interval leaves out doubt in the curve's form.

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
    """The error is taken to fall by one factor with each doubling, which is a power law.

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
    doublings = sum(-math.log2(share) for share in parts) / len(parts)

    def factor(drop: float | None) -> float:
        return (error / (error + doublings * max(0.0, drop or 0.0))) ** (1 / doublings)

    def doubled(drop: float | None) -> float:
        return error * factor(drop) ** math.log2(images / m_S) * (1 - factor(drop))

    worth, falls = None, factor(per_doubling.gain)
    if 0 < gain <= error * (1 - falls**MOST_DOUBLINGS):
        worth = round(m_S * (2 ** math.log(1 - gain / error, falls) - 1))
    # A share's score is paired with the whole's, as they may have had different repeats.
    curve = [
        Point(round(share * m_S), board.mean(whole) - board.gain(whole, arm).gain)
        for share, arm in sorted({**parts, 1.0: whole}.items())
    ]
    limits = per_doubling.gain, per_doubling.gain_low, per_doubling.gain_high
    return MoreLabels(images, Interval(*map(doubled, limits)), worth, curve)
