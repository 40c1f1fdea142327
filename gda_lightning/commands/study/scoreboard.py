"""Each arm's score on every validation image, and the verdict against every baseline."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from gda_lightning.commands.study.arms import Arm
from gda_lightning.commands.study.intervals import PairedGain
from gda_lightning.metrics.intervals import HeldOut

ALIKE = 0.08  # Arms further apart than this may differ in their noise, as diverging ones do.


def _kind(arm: Arm) -> tuple[object, ...]:
    return arm.model, *(x for x in arm.others if x[0] in ("mS", "data.share", "model.name"))


@dataclass
class Scoreboard:
    """An arm has an (images,) array for each repeat. `fold_of` gives a repeat's fold of each."""

    held_out: HeldOut
    fold_of: Callable[[int], np.ndarray]
    scores: dict[Arm, list[np.ndarray]] = field(default_factory=dict)
    _paired: dict[tuple[Arm, Arm, int], PairedGain] = field(default_factory=dict, init=False)

    def repeats(self, arm: Arm) -> int:
        return len(self.scores.get(arm, ()))

    def mean(self, arm: Arm) -> float:
        return float(np.mean(self.scores[arm]))

    def ranked(self, arms: Iterable[Arm]) -> list[Arm]:
        """Those that have scores. An arm with fewer repeats was behind when it was dropped."""
        scored = (arm for arm in dict.fromkeys(arms) if self.repeats(arm))
        return sorted(scored, key=lambda arm: (-self.repeats(arm), -round(self.mean(arm), 12)))

    def contrast(self, weights: dict[Arm, float]) -> PairedGain:
        """Of a weighted sum of arms, on the repeats that they all have."""
        repeats = min(map(self.repeats, weights))
        table = np.sum([x * np.array(self.scores[arm][:repeats]) for arm, x in weights.items()], 0)
        return PairedGain.of(table, self.held_out, np.array([*map(self.fold_of, range(repeats))]))

    def _alone(self, arm: Arm, other: Arm) -> PairedGain:
        if (key := (arm, other, min(map(self.repeats, (arm, other))))) not in self._paired:
            weights = {arm: 1.0, other: -1.0} if arm != other else {arm: 0.0}
            self._paired[key] = self.contrast(weights)
        return self._paired[key]

    def bystanders(self, arm: Arm, other: Arm) -> list[PairedGain]:
        """Further arms of their model, images and level, in pairs."""
        if (kind := _kind(arm)) != _kind(other):
            return []
        level = min(self.mean(arm), self.mean(other))
        rest = (x for x in self.ranked(self.scores) if x not in (arm, other) and _kind(x) == kind)
        alike = [x for x in rest if abs(self.mean(x) - level) <= ALIKE]
        return [*map(self._alone, alike[::2], alike[1::2])]

    def gain(self, arm: Arm, other: Arm) -> PairedGain:
        return self._alone(arm, other).informed_by(self.bystanders(arm, other))

    def beats(self, arm: Arm, other: Arm, tail: float) -> bool:
        return (found := self.gain(arm, other)).gain > found.margin(tail)


@dataclass(frozen=True)
class FairVerdict:
    """`best` is the leading synthetic arm, among those that help if any do.

    `tail` is the probability on each side of an arm's interval, and `hardest` the baseline that
    `best` is least sure to beat.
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


def judge_fairly(
    board: Scoreboard, arms: Sequence[Arm], baselines: Sequence[Arm], tail: float
) -> FairVerdict:
    """An arm must beat every baseline, so their number needs no correction (Berger 1982)."""
    arms, baselines = board.ranked(arms), board.ranked(baselines)
    helping = [arm for arm in arms if all(board.beats(arm, x, tail) for x in baselines)]
    best, baseline = (helping or arms)[0], baselines[0]
    gains = {other: board.gain(best, other) for other in baselines}
    hardest = min(gains, key=lambda other: gains[other].gain - gains[other].margin(tail))
    if helping:
        close = [arm for arm in helping if board.gain(best, arm).gain <= gains[baseline].se]
        word, choice = "helps", min(close, key=lambda arm: arm.m_G)
    else:
        hurts = all(board.beats(baseline, arm, tail) for arm in arms)
        word, choice = "hurts" if hurts else "no clear effect", baseline
    return FairVerdict(word, tail, best, baseline, hardest, choice)
