"""Each arm's score on every validation image, and the verdict that follows from those scores."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from gda_lightning.commands.study.arms import Arm
from gda_lightning.commands.study.intervals import PairedGain
from gda_lightning.metrics.intervals import HeldOut

HELPS = "helps"
HURTS = "hurts"
NO_CLEAR_EFFECT = "no clear effect"
# Arms whose scores are further apart than this may differ in their noise, as diverging ones do.
MAX_SIMILAR_DISTANCE = 0.08


def _model_and_images(arm: Arm) -> tuple[object, ...]:
    return arm.model, *(x for x in arm.others if x[0] in ("mS", "data.share", "model.name"))


@dataclass
class Scoreboard:
    """The validation scores of all arms. Nothing here sees a test image.

    Attributes:
        fold_of: Gives, for a repeat, the fold that held out each image.
        scores: For each arm, an (images,) array for each repeat.
    """

    held_out: HeldOut
    fold_of: Callable[[int], np.ndarray]
    scores: dict[Arm, list[np.ndarray]] = field(default_factory=dict)
    _gains: dict[tuple[Arm, Arm, int], PairedGain] = field(default_factory=dict, init=False)

    def repeats(self, arm: Arm) -> int:
        return len(self.scores.get(arm, ()))

    def mean(self, arm: Arm) -> float:
        return float(np.mean(self.scores[arm]))

    def ranked(self, arms: Iterable[Arm]) -> list[Arm]:
        """Return the arms that have scores, best first."""
        # An arm with fewer repeats was behind when it was dropped.
        scored = (arm for arm in dict.fromkeys(arms) if self.repeats(arm))
        return sorted(scored, key=lambda arm: (-self.repeats(arm), -round(self.mean(arm), 12)))

    def contrast(self, weights: dict[Arm, float]) -> PairedGain:
        """Estimate a weighted sum of the arms' scores, on the repeats that they all have."""
        repeats = min(map(self.repeats, weights))
        terms = [weight * np.array(self.scores[arm][:repeats]) for arm, weight in weights.items()]
        fold_of = np.array([self.fold_of(repeat) for repeat in range(repeats)])
        return PairedGain.of(np.sum(terms, 0), self.held_out, fold_of)

    def _unpooled_gain(self, arm: Arm, other: Arm) -> PairedGain:
        key = arm, other, min(self.repeats(arm), self.repeats(other))
        if key not in self._gains:
            self._gains[key] = self.contrast({arm: 1.0, other: -1.0} if arm != other else {arm: 0})
        return self._gains[key]

    def similar_comparisons(self, arm: Arm, other: Arm) -> list[PairedGain]:
        """Pair off the further arms that have these two's model and images, and a similar score."""
        kind = _model_and_images(arm)
        if kind != _model_and_images(other):
            return []
        level = min(self.mean(arm), self.mean(other))
        similar = [
            further
            for further in self.ranked(self.scores)
            if further not in (arm, other)
            and _model_and_images(further) == kind
            and abs(self.mean(further) - level) <= MAX_SIMILAR_DISTANCE
        ]
        return list(map(self._unpooled_gain, similar[::2], similar[1::2]))

    def gain(self, arm: Arm, other: Arm) -> PairedGain:
        """Return the gain of `arm` over `other`."""
        return self._unpooled_gain(arm, other).pooled_with(self.similar_comparisons(arm, other))

    def beats(self, arm: Arm, other: Arm, tail: float) -> bool:
        paired = self.gain(arm, other)
        return paired.gain > paired.margin(tail)


@dataclass(frozen=True)
class Verdict:
    """Whether synthetic images help, and which arm to use.

    Attributes:
        word: HELPS, HURTS or NO_CLEAR_EFFECT.
        tail: The probability beyond each end of an arm's interval.
        best: The synthetic arm with the best score, among those that help if any do.
        baseline: The best baseline.
        hardest: The baseline that `best` is least sure to beat.
        choice: The arm to use. It is `baseline` unless synthetic images help.
    """

    word: str
    tail: float
    best: Arm
    baseline: Arm
    hardest: Arm
    choice: Arm

    @property
    def leader(self) -> Arm:
        """The synthetic arm that is reported."""
        return self.choice if self.choice.m_G else self.best


def judge(board: Scoreboard, arms: Sequence[Arm], baselines: Sequence[Arm], tail: float) -> Verdict:
    """Decide whether any synthetic arm beats every baseline.

    Since all baselines must be beaten, their number needs no correction (Berger 1982).
    """
    arms, baselines = board.ranked(arms), board.ranked(baselines)
    helping = [arm for arm in arms if all(board.beats(arm, x, tail) for x in baselines)]
    best, baseline = (helping or arms)[0], baselines[0]
    gains = {other: board.gain(best, other) for other in baselines}
    hardest = min(gains, key=lambda other: gains[other].gain - gains[other].margin(tail))
    if helping:
        tolerance = gains[baseline].standard_error
        nearly_best = [arm for arm in helping if board.gain(best, arm).gain <= tolerance]
        word, choice = HELPS, min(nearly_best, key=lambda arm: arm.m_G)
    elif all(board.beats(baseline, arm, tail) for arm in arms):
        word, choice = HURTS, baseline
    else:
        word, choice = NO_CLEAR_EFFECT, baseline
    return Verdict(word, tail, best, baseline, hardest, choice)
