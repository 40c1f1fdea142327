"""Each arm's score on every held-out image, and the gains that follow from those scores."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np

from gda_lightning.commands.study.arms import Arm
from gda_lightning.commands.study.intervals import PairedGain
from gda_lightning.metrics.intervals import HeldOut

# Arms whose scores are further apart than this may differ in their noise, as diverging ones do.
MAX_SIMILAR_DISTANCE = 0.08


def _model_and_images(arm: Arm) -> tuple[object, ...]:
    return arm.model, *(x for x in arm.others if x[0] in ("mS", "data.share", "model.name"))


@dataclass
class Scoreboard:
    """The scores of all arms on one split. A search only ever sees the validation split's.

    Attributes:
        fold_of: Gives, for a repeat, the fold that held out each image.
        scores: For each arm, an (images,) array for each repeat.
        self_weighted: The arms whose trials chose the synthetic images' weight, 0 included.
    """

    held_out: HeldOut
    fold_of: Callable[[int], np.ndarray]
    scores: dict[Arm, list[np.ndarray]] = field(default_factory=dict)
    self_weighted: set[Arm] = field(default_factory=set)
    _gains: dict[tuple[Arm, Arm, int], PairedGain] = field(default_factory=dict, init=False)

    @classmethod
    def without_folds(cls, held_out: HeldOut) -> "Scoreboard":
        return cls(held_out, lambda _: np.zeros(len(held_out.groups), np.int64))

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
        return self.gain(arm, other).is_above_zero(tail)


@dataclass(frozen=True)
class Evidence:
    """The validation and test scores together. They judge a choice, and never make one.

    Attributes:
        test: Each trial is one repeat on it. Without it, the validation scores stand alone.
    """

    validation: Scoreboard
    test: Scoreboard | None = None

    def contrast(self, weights: dict[Arm, float]) -> PairedGain:
        found = self.validation.contrast(weights)
        return found.together_with(self.test.contrast(weights)) if self.test else found

    def gain(self, arm: Arm, other: Arm) -> PairedGain:
        found = self.validation.gain(arm, other)
        return found.together_with(self.test.gain(arm, other)) if self.test else found

    def beats(self, arm: Arm, other: Arm, tail: float) -> bool:
        return self.gain(arm, other).is_above_zero(tail)

    def score(self, arm: Arm, baseline: Arm) -> float:
        """Return the baseline's score plus the arm's gain, as they may differ in their repeats."""
        return self.contrast({baseline: 1.0}).gain + self.gain(arm, baseline).gain
