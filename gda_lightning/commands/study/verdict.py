"""Chooses the arm to deploy by the validation images, and then says how sure that choice is."""

from collections.abc import Sequence
from dataclasses import dataclass

from gda_lightning.commands.study.arms import Arm
from gda_lightning.commands.study.intervals import PairedGain
from gda_lightning.commands.study.scoreboard import Evidence, Scoreboard

HELPS = "helps"
HURTS = "hurts"
NO_CLEAR_EFFECT = "no clear effect"
# An arm is deployed if its validation gain is above this many standard errors. Most generators
# gain nothing, so a bare lead is no reason to expect a gain.
LEAD_TO_DEPLOY = 0.5
# An arm that could have given its synthetic images no weight is hardly ever truly behind.
LEAD_TO_DEPLOY_IF_SELF_WEIGHTED = -1.0
# A baseline that is this far behind the best one, and two standard errors, cannot be the true best.
HOPELESS_GAP = 0.2


@dataclass(frozen=True)
class Verdict:
    """Whether synthetic images help, and which arm to use.

    Attributes:
        word: HELPS, HURTS or NO_CLEAR_EFFECT.
        tail: The probability beyond each end of an arm's interval.
        leader: The best synthetic arm, or a smaller one that is as good.
        baseline: The best baseline.
        choice: The one of those two that is expected to be better.
        gain: The leader's gain over the baseline, on all the evidence.
        hardest_gain: Its gain over the baseline that it is least sure to beat.
    """

    word: str
    tail: float
    leader: Arm
    baseline: Arm
    choice: Arm
    gain: PairedGain
    hardest_gain: PairedGain


def _is_likely_better(board: Scoreboard, arm: Arm, baseline: Arm) -> bool:
    lead = LEAD_TO_DEPLOY_IF_SELF_WEIGHTED if arm in board.self_weighted else LEAD_TO_DEPLOY
    paired = board.gain(arm, baseline)
    return paired.gain > lead * paired.standard_error


def _leader(board: Scoreboard, arms: Sequence[Arm], baselines: Sequence[Arm], tail: float) -> Arm:
    sure = [arm for arm in arms if all(board.beats(arm, x, tail) for x in baselines)]
    if not sure:
        return arms[0]
    tolerance = board.gain(sure[0], baselines[0]).standard_error
    nearly_best = [arm for arm in sure if board.gain(sure[0], arm).gain <= tolerance]
    return min(nearly_best, key=lambda arm: arm.m_G)


def _is_hopeless(evidence: Evidence, baseline: Arm, best: Arm) -> bool:
    """Such a baseline need not be beaten, or its few erratic runs could veto any verdict."""
    behind = evidence.gain(best, baseline)
    return behind.gain > max(HOPELESS_GAP, 2 * behind.standard_error)


def judge(
    evidence: Evidence, arms: Sequence[Arm], baselines: Sequence[Arm], tail: float
) -> Verdict:
    """Choose an arm, and decide whether it beats every baseline that could be the best.

    `tail` allows for the number of arms, so the intervals hold for whichever is chosen. Since all
    of those baselines must be beaten, their number needs no correction (Berger 1982).
    """
    board = evidence.validation
    arms, baselines = board.ranked(arms), board.ranked(baselines)
    leader, baseline = _leader(board, arms, baselines, tail), baselines[0]
    choice = leader if _is_likely_better(board, leader, baseline) else baseline

    rivals = [other for other in baselines if not _is_hopeless(evidence, other, baseline)]
    gains = [evidence.gain(leader, other) for other in rivals]
    hardest = min(gains, key=lambda paired: paired.gain - paired.margin(tail))
    if choice == leader and hardest.is_above_zero(tail):
        word = HELPS
    elif all(evidence.beats(baseline, arm, tail) for arm in arms):
        word = HURTS
    else:
        word = NO_CLEAR_EFFECT
    return Verdict(word, tail, leader, baseline, choice, gains[0], hardest)
