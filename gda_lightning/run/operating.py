"""Chooses a run's operating point on held-out or cross-validated predictions."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from gda_lightning.classifier.training import Operating
from gda_lightning.data.classes import match_names
from gda_lightning.errors import InputError, unknown_choice
from gda_lightning.metrics.operating import Alarms, Rates
from gda_lightning.theory import error_limit, kl_inverse
from gda_lightning.theory.results import Label


@dataclass(frozen=True)
class OperatingPoint:
    """A threshold on the probability of all classes but `negative`, and what it does.

    Attributes:
        recall: The recall that was asked for.
        recall_limit: The recall is at least this, with `confidence`. It is None for a threshold
            that was given.
        label: Whether that limit is a guarantee or an estimate.
        chosen_on: The images that chose the threshold, in words. `chosen` has their rates.
        groups: The number of groups among their positive images.
        groups_needed: How many equally large ones it takes to show the recall, if none is missed.
    """

    negative: str
    threshold: float
    recall: float
    confidence: float
    test: Rates
    recall_limit: float | None = None
    label: Label = "estimate"
    chosen_on: str | None = None
    chosen: Rates | None = None
    groups: int | None = None
    groups_needed: int | None = None


def negative_label(operating: Operating, classes: list[str]) -> int:
    name = str(operating.negative)
    if name not in (labels := match_names([name], classes)):
        raise unknown_choice("operating.negative", name, classes)
    return labels[name]


def no_images_to_choose_on(operating: Operating) -> InputError:
    return InputError(
        f"an operating point needs validation images of '{operating.negative}' and of another "
        "class. Raise data.validation, or give operating.threshold."
    )


def _miss_limit(missed: np.ndarray, groups: np.ndarray, delta: float) -> float:
    """Limit the rate of misses, for a random positive image of a new group.

    Every group counts alike. Weighing them by size would leave a few large ones to decide.
    """
    numbers = np.unique(groups.astype(str), return_inverse=True)[1]
    if numbers.max() + 1 == len(missed):
        return error_limit(missed, delta=delta).total
    by_group = np.bincount(numbers, missed) / np.bincount(numbers)
    return kl_inverse(float(by_group.mean()), -math.log(delta) / len(by_group))


def choose_threshold(operating: Operating, alarms: Alarms) -> tuple[float, float]:
    """Return the threshold, and the lower limit on its recall."""
    if not alarms.has_both_kinds:
        raise no_images_to_choose_on(operating)
    delta = 1 - operating.confidence
    return alarms.highest_threshold(operating.recall, partial(_miss_limit, delta=delta))


def operating_point(
    operating: Operating,
    negative: str,
    held_out: Alarms,
    chosen_on: str,
    test: Alarms,
    label: Label,
) -> OperatingPoint:
    asked = operating.recall, operating.confidence
    if (threshold := operating.threshold) is not None:
        return OperatingPoint(negative, threshold, *asked, test.rates(threshold))
    threshold, limit = choose_threshold(operating, held_out)
    return OperatingPoint(
        negative,
        threshold,
        *asked,
        test.rates(threshold),
        recall_limit=limit,
        label=label,
        chosen_on=chosen_on,
        chosen=held_out.rates(threshold),
        groups=len(set(held_out.groups[held_out.is_positive].tolist())),
        groups_needed=math.ceil(math.log(1 - operating.confidence) / math.log(operating.recall)),
    )
