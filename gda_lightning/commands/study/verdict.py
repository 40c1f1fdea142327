"""From each validation image's score to a grid's verdict. Nothing here sees test data."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from gda_lightning.commands.study.intervals import PairedGain
from gda_lightning.commands.study.plan import Arm
from gda_lightning.metrics.intervals import HeldOut

ImageScores = Mapping[Arm, Mapping[int, np.ndarray]]  # by arm and seed


def mean_score(scores: ImageScores, arm: Arm) -> float:
    return float(np.mean(list(scores[arm].values())))


def differences(scores: ImageScores, arm: Arm) -> np.ndarray:
    """(seeds, images) against the arm's baseline, on the seeds that both have."""
    mine, baseline = scores[arm], scores.get(arm.baseline, {})
    return np.array(
        [mine[seed].astype(float) - baseline[seed] for seed in mine if seed in baseline]
    )


def best_first(scores: ImageScores) -> list[Arm]:
    return sorted(scores, key=lambda arm: (-mean_score(scores, arm), arm.m_G))


@dataclass(frozen=True)
class Verdict:
    """`best` is the best-scoring arm, among those that help if any do. `choice` is what to train.

    `tail` is the probability on each side of an arm's interval.
    """

    word: str
    gains: dict[Arm, PairedGain]
    tail: float
    best: Arm
    choice: Arm


def judge(
    scores: ImageScores, alpha: float, arms_tried: int, held_out: HeldOut | None = None
) -> Verdict | None:
    """None if no arm has a baseline to be compared with.

    `arms_tried` counts those that a screen dropped too, since it chose on the same images.
    """
    paired = {arm: differences(scores, arm) for arm in scores if arm.m_G}
    gains = {arm: PairedGain.of(table, held_out) for arm, table in paired.items() if len(table)}
    if not gains:
        return None
    tail, ranked = alpha / arms_tried, [arm for arm in best_first(scores) if arm in gains]
    if helping := [arm for arm in ranked if gains[arm].gain > gains[arm].margin(tail)]:
        best = helping[0]
        enough = mean_score(scores, best) - gains[best].se
        close = [arm for arm in helping if mean_score(scores, arm) >= enough]
        return Verdict("helps", gains, tail, best, min(close, key=lambda arm: arm.m_G))
    hurts = all(gain.gain < -gain.margin(tail) for gain in gains.values())
    baseline = next(arm for arm in best_first(scores) if not arm.m_G)
    return Verdict("hurts" if hurts else "no clear effect", gains, tail, ranked[0], baseline)
