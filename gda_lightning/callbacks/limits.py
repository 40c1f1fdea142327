"""Computes one evaluation's upper limits on the true error and on the gap, with their labels."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gda_lightning.callbacks.error_rates import ErrorRate
from gda_lightning.data.images import ImageSet
from gda_lightning.theory import Bound, Evidence, held_out

# Each training set that is measured on a subsample takes this fraction of delta.
SUBSAMPLE_DELTA_FRACTION = 0.1


def _training_floor(training: Mapping[str, ErrorRate], delta: float) -> float:
    """Return a lower limit on both the real and the overall training error."""
    floors = {
        name: held_out.subsample_floor(x.errors, x.n, delta) if x.n < x.population else x.rate
        for name, x in training.items()
    }
    sizes = [x.population for x in training.values()]
    return min(floors["train_real"], float(np.average(list(floors.values()), weights=sizes)))


def limits(
    wrong: np.ndarray,
    heldout: ImageSet,
    real: ImageSet,
    training: Mapping[str, ErrorRate],
    evidence: Evidence,
    delta: float,
    confidence: float,
) -> dict[str, Any]:
    """Return the limits on the gap, the error and the balanced error, as plain values.

    Args:
        wrong: (N,) bool, for the `heldout` images.
        real: The real training images.
        training: The error rates on the real and the synthetic training images.
        delta: This evaluation's part of the failure probability.
        confidence: The confidence of all the evaluations together.
    """

    def described(bound: Bound, facts: Evidence) -> dict[str, Any]:
        fields = {"value": bound.total, "confidence": confidence, "reasons": facts.reasons}
        return fields | facts.labelled(bound).as_dict()

    evidence = evidence.discounting(len(heldout))
    subsample_delta = SUBSAMPLE_DELTA_FRACTION * delta
    heldout_delta = delta - subsample_delta * sum(x.n < x.population for x in training.values())
    thin_share, shortfall = held_out.thin_classes(real.labels, heldout.labels)
    error = held_out.error_limit(wrong, heldout.groups, heldout_delta, evidence.discounted)
    error = replace(error, terms={**error.terms, "thin_classes": shortfall})
    gap = replace(
        error, terms={**error.terms, "train": -_training_floor(training, subsample_delta)}
    )
    classes = len(np.union1d(real.labels, heldout.labels))
    balanced = held_out.balanced_error_limit(
        wrong, heldout.labels, classes, heldout.groups, delta, evidence.discounted
    )
    # Thin classes do not affect balanced accuracy, which ignores the class proportions.
    with_thin_classes = replace(evidence, thin_share=thin_share)
    return {
        "gap_limit": described(gap, with_thin_classes),
        "error_limit": described(error, with_thin_classes),
        "balanced_error_limit": described(balanced, evidence),
        "independent_images": held_out.independent_count(np.ones(len(wrong)), heldout.groups),
        "evidence": with_thin_classes.as_dict(),
    }
