"""One evaluation's limits on the true error and on the gap, each with its label."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gda_lightning.callbacks.error_rates import ErrorRate
from gda_lightning.data.images import ImageSet
from gda_lightning.theory import Bound, Evidence, held_out

SHARE_OF_A_SUBSAMPLE = 0.1  # of delta, for each training set that is not measured whole


def _training_floor(training: Mapping[str, ErrorRate], delta: float) -> float:
    """Under the error on the real training images, and under that on all of them."""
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
    """`delta` is this evaluation's share, and `confidence` that of all evaluations together."""

    def described(bound: Bound, facts: Evidence) -> dict[str, Any]:
        said = {"value": bound.total, "confidence": confidence, "reasons": facts.reasons}
        return said | facts.labelled(bound).as_dict()

    evidence = evidence.discounting(len(heldout))
    for_subsample = SHARE_OF_A_SUBSAMPLE * delta
    left = delta - for_subsample * sum(x.n < x.population for x in training.values())
    thin_share, lacking = held_out.thin_classes(real.labels, heldout.labels)
    error = held_out.error_limit(wrong, heldout.groups, left, evidence.discounted)
    error = replace(error, terms={**error.terms, "thin_classes": lacking})
    gap = replace(error, terms={**error.terms, "train": -_training_floor(training, for_subsample)})
    classes = len(np.union1d(real.labels, heldout.labels))
    balanced = held_out.balanced_error_limit(
        wrong, heldout.labels, classes, heldout.groups, delta, evidence.discounted
    )
    by_shares = replace(evidence, thin_share=thin_share)  # Balanced accuracy needs no shares.
    return {
        "gap_limit": described(gap, by_shares),
        "error_limit": described(error, by_shares),
        "balanced_error_limit": described(balanced, evidence),
        "independent_images": held_out.independent_count(np.ones(len(wrong)), heldout.groups),
        "evidence": by_shares.as_dict(),
    }
