"""Limits from held-out images that may be stratified or grouped. docs/theory.md derives them."""

import math

import numpy as np
from numpy.typing import ArrayLike

from gda_lightning.theory import domain
from gda_lightning.theory.certificates import kl_inverse
from gda_lightning.theory.evidence import FEWEST_OF_A_CLASS
from gda_lightning.theory.measured import held_out_bound
from gda_lightning.theory.results import Bound


def independent_count(weights: np.ndarray, groups: ArrayLike | None) -> float:
    """How many independent images a weighted mean is worth: 1 over its heaviest group's share."""
    if groups is not None:
        weights = np.bincount(np.unique(np.asarray(groups, str), return_inverse=True)[1], weights)
    return float(weights.sum() / weights.max())


def _mean_limit(
    wrong: ArrayLike, weights: np.ndarray, groups: ArrayLike | None, delta: float, discounted: int
) -> Bound:
    wrong = np.asarray(wrong, bool)
    domain.whole(1, images=wrong.size)
    domain.whole(0, discounted=discounted)
    domain.failure_probability(delta)
    observed, count = float(np.average(wrong, weights=weights)), independent_count(weights, groups)
    kept = 1 - discounted * float(weights.max() / weights.sum())
    if observed >= kept:
        limit = 1.0
    elif math.isclose(count, len(wrong)):
        errors, n = int(wrong.sum()), len(wrong) - discounted
        # With the floor, Clopper-Pearson also covers images whose chances of error differ.
        limit = min(1.0, max(held_out_bound(errors, n, delta).total, (errors + 1) / n))
    else:
        limit = kl_inverse(observed / kept, -math.log(delta) / (count * kept))
    return Bound({"observed": observed, "margin": limit - observed}, "guarantee")


def error_limit(
    wrong: ArrayLike, groups: ArrayLike | None = None, delta: float = 0.05, discounted: int = 0
) -> Bound:
    """On the error, for new images in these images' class shares and group sizes (guarantee).

    The groups, or without any the images, must be independent of each other and of the model.
    Up to `discounted` images may be copies.

    >>> print(error_limit([False] * 100), error_limit([False] * 100, list(range(10)) * 10))
    0.0295 (guarantee) 0.259 (guarantee)
    """
    return _mean_limit(wrong, np.ones(np.size(wrong)), groups, delta, discounted)


def balanced_error_limit(
    wrong: ArrayLike,
    labels: ArrayLike,
    classes: int,
    groups: ArrayLike | None = None,
    delta: float = 0.05,
    discounted: int = 0,
) -> Bound:
    """On 1 - balanced accuracy (guarantee). A class with no image counts as always wrong."""
    _, places, counts = np.unique(labels, return_inverse=True, return_counts=True)
    domain.whole(len(counts), classes=classes)
    seen, share = (
        _mean_limit(wrong, 1 / counts[places], groups, delta, discounted),
        len(counts) / classes,
    )
    terms = {name: share * value for name, value in seen.terms.items()}
    return Bound({**terms, "unmeasured_classes": 1 - share}, "guarantee")


def thin_classes(training_labels: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """Of classes with few held-out `labels`: their training share, and what those lack of it."""
    classes = 1 + max(training_labels.max(), labels.max())
    shares = np.bincount(training_labels, minlength=classes) / len(training_labels)
    counts = np.bincount(labels, minlength=classes)
    thin = counts < FEWEST_OF_A_CLASS
    return float(shares[thin].sum()), float((shares - counts / len(labels))[thin].clip(0).sum())


def subsample_floor(errors: int, n: int, delta: float) -> float:
    """A lower limit on a set's error rate, from n of its images drawn without replacement."""
    return 1 - kl_inverse(1 - errors / n, -math.log(delta) / n)


def share_of_delta(delta: float, evaluations: int, last: bool) -> float:
    """The last evaluation, which is the one reported, takes half. The others share the rest."""
    if evaluations == 1:
        return delta
    return delta / 2 if last else delta / (2 * (evaluations - 1))
