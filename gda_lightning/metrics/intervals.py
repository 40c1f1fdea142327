"""Standard errors and confidence intervals of a metric, for images that may come in groups.

Images of one patient or part tend to be right or wrong together, so the groups are the
independent draws. Without groups, each image is a group of its own.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import stdtrit

MAX_STANDARD_ERROR = 0.5  # No value in 0..1 varies more than a fair coin does.
ZERO_VARIANCE = 1e-20  # Anything smaller is rounding.


def group_numbers(groups: np.ndarray | None, count: int) -> np.ndarray:
    """Number the groups of `count` images from 0. The ids may be numbers or text."""
    if groups is None:
        return np.arange(count)
    ids = np.asarray(groups)
    return np.unique(ids.astype(str) if ids.dtype == object else ids, return_inverse=True)[1]


@dataclass(frozen=True)
class HeldOut:
    """How held-out images are grouped, and how much each counts in a metric.

    Attributes:
        groups: (N,) each image's group, numbered from 0.
        weights: (N,) each image's weight in the metric. They sum to 1.
        labels: (N,) the true labels, if the metric is a mean over classes.
    """

    groups: np.ndarray
    weights: np.ndarray
    labels: np.ndarray | None = None

    @classmethod
    def of(cls, labels: np.ndarray, groups: np.ndarray | None, metric: str) -> "HeldOut":
        """Weigh images alike for accuracy, and classes alike for the other metrics."""
        groups = group_numbers(groups, len(labels))
        if metric == "accuracy":
            return cls(groups, np.full(len(labels), 1 / len(labels)))
        weights = 1 / np.bincount(labels)[labels]
        return cls(groups, weights / weights.sum(), labels)

    @cached_property
    def shares(self) -> np.ndarray:
        """Each group's fraction of the total weight."""
        return np.bincount(self.groups, self.weights)

    @cached_property
    def effective(self) -> float:
        """The effective number of groups: as many of equal weight tell as much (Kish, 1965)."""
        return 1 / float(self.shares @ self.shares)

    @cached_property
    def degrees_of_freedom(self) -> float:
        """The degrees of freedom of the variance that `deviations` gives."""
        if self.labels is not None:  # The jackknife over groups already errs on the large side.
            return max(1.0, self.effective - 1)
        # Large groups dominate the variance even more than the mean (Satterthwaite, 1946).
        squares = np.square(self.shares)
        return max(1.0, float(squares.sum() ** 2 / (squares @ squares)) - 1)

    @cached_property
    def _classmates(self) -> tuple[np.ndarray, np.ndarray]:
        """For each image, how many others of its class there are in all, and outside its group."""
        assert self.labels is not None
        in_class = np.bincount(self.labels)[self.labels]
        pairs = self.groups * (self.labels.max() + 1) + self.labels
        _, pair_of, pair_sizes = np.unique(pairs, return_inverse=True, return_counts=True)
        return in_class - 1, in_class - pair_sizes[pair_of]

    @cached_property
    def unmeasured_weights(self) -> np.ndarray:
        """The weights of the classes whose images, two or more, all lie in one group."""
        if self.labels is None:
            return np.zeros(0)
        in_all, outside = self._classmates
        alone = (in_all > 0) & (outside == 0)
        return np.bincount(self.labels[alone], self.weights[alone])

    def deviations(self, scores: np.ndarray) -> np.ndarray:
        """Return a number for each group, whose squares sum to the variance of the mean score."""
        centred = scores - scores.mean()
        if self.labels is not None:
            # A group pulls its class's recall towards itself, which hides part of its deviation.
            # This turns the jackknife over images into one over groups.
            in_all, outside = self._classmates
            centred = centred * np.where(outside > 0, in_all / outside.clip(1), 1)
        return np.bincount(self.groups, centred) / len(scores) / np.sqrt(1 - self.shares)


def score_limits(scores: np.ndarray, held_out: HeldOut, tail: float) -> tuple[float, float]:
    """Return Wilson's interval for the mean of `image_scores`, with `tail` beyond each end.

    The sample size is the number of independent images that would give the observed variance,
    and the quantile is Student's.
    """
    if len(held_out.shares) < 2:
        return 0.0, 1.0
    mean = float(scores.mean())
    variance = float(np.square(held_out.deviations(scores)).sum())
    # A class that lies in one group shows no variance, so it counts as a single draw.
    variance += mean * (1 - mean) * float(np.square(held_out.unmeasured_weights).sum())
    if variance > ZERO_VARIANCE:
        without_groups = 1 / float(held_out.weights @ held_out.weights)
        sample_size = min(without_groups, mean * (1 - mean) / variance)
    else:
        sample_size = held_out.effective
    if sample_size <= 0:
        return 0.0, 1.0
    shrinkage = float(stdtrit(held_out.degrees_of_freedom, tail)) ** 2 / sample_size
    half_width = math.sqrt(max(0.0, shrinkage * mean * (1 - mean)) + shrinkage**2 / 4)
    centre = mean + shrinkage / 2
    low, high = (centre - half_width) / (1 + shrinkage), (centre + half_width) / (1 + shrinkage)
    return max(0.0, low), min(1.0, high)


def error_rate_se(wrong: np.ndarray, groups: np.ndarray | None = None) -> float:
    """Return the standard error of the mean of (N,) booleans.

    If every group is one image, this is the binomial sqrt(p (1 - p) / N). It is never less, since
    a few groups can agree by chance.
    """
    count, rate = len(wrong), float(np.mean(wrong))
    held_out = HeldOut.of(np.zeros(count, int), groups, "accuracy")
    binomial = math.sqrt(rate * (1 - rate) / count)
    if len(held_out.shares) == count:
        return binomial
    if len(held_out.shares) == 1:
        return MAX_STANDARD_ERROR
    deviations = held_out.deviations(np.asarray(wrong, float))
    return max(binomial, math.sqrt(float(deviations @ deviations) * (count - 1) / count))
