"""An operating point: the threshold at which a wanted fraction of the other classes is caught.

One class is negative, such as the good parts. An image raises an alarm if the probability of all
the other classes together reaches the threshold.
"""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gda_lightning.metrics.intervals import HeldOut, score_limits
from gda_lightning.metrics.scores import INTERVAL_TAIL

SPECIFICITY = "specificity"  # This is the metric of a study that has an operating point.
ROUNDING_MARGIN = 1e-3  # The threshold is lowered by this fraction, as runtimes round differently.


@dataclass(frozen=True)
class Rate:
    """A fraction of `n` images, with its 95% interval."""

    value: float
    low: float
    high: float
    n: int

    @classmethod
    def of(cls, hits: np.ndarray, groups: np.ndarray | None) -> "Rate | None":
        if not len(hits):
            return None
        held_out = HeldOut.of(np.zeros(len(hits), int), groups, "accuracy")
        return cls(
            float(hits.mean()), *score_limits(1.0 * hits, held_out, INTERVAL_TAIL), len(hits)
        )


@dataclass(frozen=True)
class Rates:
    """What a threshold does on one set of images. A rate is None if it has no image."""

    recall: Rate | None
    false_alarms: Rate | None


@dataclass(frozen=True)
class Alarms:
    """Each image's probability of not being negative, whether it truly is not, and its group."""

    scores: np.ndarray
    is_positive: np.ndarray
    groups: np.ndarray

    @classmethod
    def of(
        cls, probabilities: np.ndarray, labels: np.ndarray, groups: np.ndarray | None, negative: int
    ) -> "Alarms":
        groups = np.arange(len(labels)) if groups is None else groups
        return cls(alarm_scores(probabilities, negative), labels != negative, groups)

    @property
    def has_both_kinds(self) -> bool:
        return bool(self.is_positive.any() and not self.is_positive.all())

    def rates(self, threshold: float) -> Rates:
        sides = self.is_positive, ~self.is_positive
        return Rates(*(Rate.of(self.scores[x] >= threshold, self.groups[x]) for x in sides))

    def highest_threshold(
        self, recall: float, miss_limit: Callable[[np.ndarray, np.ndarray], float]
    ) -> tuple[float, float]:
        """Return the highest threshold whose recall surely holds, and the lower limit on that.

        If none does, it is the highest that catches every positive image. The limit only falls
        as the threshold rises, so trying them in turn needs no correction.

        Args:
            miss_limit: Gives an upper limit on the rate of misses, from them and their groups.
        """
        scores, groups = self.scores[self.is_positive], self.groups[self.is_positive]
        candidates = np.unique(scores)

        def limit(threshold: float) -> float:
            return 1 - miss_limit(scores < threshold, groups)

        failing = bisect_left(candidates.tolist(), True, key=lambda x: limit(x) < recall)
        threshold = float(candidates[max(0, failing - 1)])
        return threshold * (1 - ROUNDING_MARGIN), limit(threshold)

    def specificity_scores(self, recall: float) -> np.ndarray:
        """Return pseudo-values whose mean is the specificity, 1 - false alarms, at this recall.

        The positive images set the threshold, so their noise counts too, by the curve's slope.
        """
        positives, negatives = self.scores[self.is_positive], self.scores[~self.is_positive]

        def threshold(missed: float) -> float:
            return np.sort(positives)[min(int(missed * len(positives) + 1e-9), len(positives) - 1)]

        def specificity(missed: float) -> float:
            return float(np.mean(negatives < threshold(missed)))

        missed, value = 1 - recall, specificity(1 - recall)
        # The slope is taken over at least two positive images on either side.
        reach = max(missed / 2, 2 / len(positives))
        lowest, highest = max(0.0, missed - reach), min(1.0, missed + reach)
        slope = (specificity(highest) - specificity(lowest)) / (highest - lowest)
        is_at_risk = positives <= threshold(missed)
        influence = np.empty(len(self.scores))
        influence[self.is_positive] = slope * (is_at_risk.mean() - is_at_risk) / len(positives)
        influence[~self.is_positive] = ((negatives < threshold(missed)) - value) / len(negatives)
        return value + len(self.scores) * influence


def alarm_scores(probabilities: np.ndarray, negative: int) -> np.ndarray:
    """Sum the other classes' probabilities, which stays exact where the negative one is near 1."""
    return np.delete(probabilities, negative, 1).sum(1, dtype=np.float64)
