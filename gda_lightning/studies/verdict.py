"""From who was right on which validation image to a verdict. Nothing here sees test data."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from gda_lightning.studies.intervals import PairedGain
from gda_lightning.studies.plan import Arm

Correctness = Mapping[Arm, Mapping[int, np.ndarray]]  # by arm and seed


def accuracy(right: Correctness, arm: Arm) -> float:
    return float(np.mean(list(right[arm].values())))


def differences(right: Correctness, arm: Arm) -> np.ndarray:
    """(seeds, images) against the arm's baseline, on the seeds that both have."""
    mine, baseline = right[arm], right.get(arm.baseline, {})
    return np.array(
        [mine[seed].astype(float) - baseline[seed] for seed in mine if seed in baseline]
    )


def best_first(right: Correctness) -> list[Arm]:
    return sorted(right, key=lambda arm: (-accuracy(right, arm), arm.m_G))


@dataclass(frozen=True)
class Verdict:
    """`best` is the most accurate arm, among those that help if any do. `choice` is what to train.

    `tail` is the probability on each side of an arm's interval.
    """

    word: str
    gains: dict[Arm, PairedGain]
    tail: float
    best: Arm
    choice: Arm


def judge(right: Correctness, alpha: float, arms_tried: int) -> Verdict | None:
    """None if no arm has a baseline to be compared with.

    `arms_tried` counts those that a screen dropped too, since it chose on the same images.
    """
    paired = {arm: differences(right, arm) for arm in right if arm.m_G}
    gains = {arm: PairedGain.of(table) for arm, table in paired.items() if len(table)}
    if not gains:
        return None
    tail, ranked = alpha / arms_tried, [arm for arm in best_first(right) if arm in gains]
    if helping := [arm for arm in ranked if gains[arm].gain > gains[arm].margin(tail)]:
        best = helping[0]
        enough = accuracy(right, best) - gains[best].se
        close = [arm for arm in helping if accuracy(right, arm) >= enough]
        return Verdict("helps", gains, tail, best, min(close, key=lambda arm: arm.m_G))
    hurts = all(gain.gain < -gain.margin(tail) for gain in gains.values())
    baseline = next(arm for arm in best_first(right) if not arm.m_G)
    return Verdict("hurts" if hurts else "no clear effect", gains, tail, ranked[0], baseline)
