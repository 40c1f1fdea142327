"""Confidence limits on the error from held-out images, which may be stratified or grouped.

docs/theory.md derives them.
"""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betainccinv

from gda_lightning.theory import domain
from gda_lightning.theory.certificates import kl_inverse
from gda_lightning.theory.evidence import MIN_IMAGES_PER_CLASS
from gda_lightning.theory.results import Bound


def held_out_bound(errors: int, n: int, delta: float = 0.05, n_models: int = 1) -> Bound:
    """Return the Clopper-Pearson upper limit on the error (guarantee), for `n_models` at once.

    The n points must be independent, and must not have steered the models.
    """
    domain.whole(0, errors=errors)
    domain.whole(1, n=n, n_models=n_models)
    domain.failure_probability(delta)
    if errors > n:
        raise ValueError(f"errors must be at most n = {n}; got {errors}.")
    limit = 1.0 if errors == n else float(betainccinv(errors + 1, n - errors, delta / n_models))
    return Bound({"observed": errors / n, "margin": limit - errors / n}, "guarantee")


def independent_count(weights: np.ndarray, groups: ArrayLike | None) -> float:
    """Return how many independent images a weighted mean is worth.

    That is 1 over the heaviest group's fraction of the weight.
    """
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
        # With the floor, Clopper-Pearson also covers images of unequal error probability.
        limit = min(1.0, max(held_out_bound(errors, n, delta).total, (errors + 1) / n))
    else:
        limit = kl_inverse(observed / kept, -math.log(delta) / (count * kept))
    return Bound({"observed": observed, "margin": limit - observed}, "guarantee")


def error_limit(
    wrong: ArrayLike, groups: ArrayLike | None = None, delta: float = 0.05, discounted: int = 0
) -> Bound:
    """Return an upper limit (guarantee) on the error of new images like the held-out ones.

    The new images have the same class proportions and group sizes. The groups must be independent
    of each other and of the model; without `groups`, each image is one. Up to `discounted` images
    may be copies.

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
    """Return an upper limit (guarantee) on 1 - balanced accuracy.

    A class with no held-out image counts as always wrong.
    """
    _, class_of, counts = np.unique(labels, return_inverse=True, return_counts=True)
    domain.whole(len(counts), classes=classes)
    measured = _mean_limit(wrong, 1 / counts[class_of], groups, delta, discounted)
    fraction = len(counts) / classes
    terms = {name: fraction * value for name, value in measured.terms.items()}
    return Bound({**terms, "unmeasured_classes": 1 - fraction}, "guarantee")


def thin_classes(training_labels: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """Measure the classes that have too few held-out `labels`.

    Returns:
        Their fraction of the training images, and how much of that the held-out images lack.
    """
    classes = 1 + max(training_labels.max(), labels.max())
    fractions = np.bincount(training_labels, minlength=classes) / len(training_labels)
    counts = np.bincount(labels, minlength=classes)
    thin = counts < MIN_IMAGES_PER_CLASS
    return float(fractions[thin].sum()), float(
        (fractions - counts / len(labels))[thin].clip(0).sum()
    )


def subsample_floor(errors: int, n: int, delta: float) -> float:
    """Return a lower limit on a set's error rate, from n images drawn without replacement."""
    return 1 - kl_inverse(1 - errors / n, -math.log(delta) / n)


def share_of_delta(delta: float, evaluations: int, last: bool) -> float:
    """Return one evaluation's part of the failure probability.

    The last evaluation, which is the one reported, takes half. The others fraction the rest.
    """
    if evaluations == 1:
        return delta
    return delta / 2 if last else delta / (2 * (evaluations - 1))
