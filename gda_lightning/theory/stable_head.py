"""A linear head with proven stability, and its bound. docs/theory.md derives both."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from gda_lightning.theory import domain
from gda_lightning.theory.results import Bound

RIDGE = 1e-4  # It applies to features whose mean squared norm is 1.
# Standard deviations are raised to this fraction of the median, so as not to amplify noise.
MIN_RELATIVE_STD = 0.1
ROWS_PER_CHUNK = 4096


def stability_bound(ramp_loss: float, m_S: int, beta: float, delta: float = 0.05) -> Bound:
    """Return Bousquet and Elisseeff's limit on the error (guarantee), with no held-out point.

    Replacing one of the m_S real training points must move the ramp loss by at most `beta`,
    anywhere.
    """
    domain.in_unit_range(ramp_loss=ramp_loss)
    domain.whole(1, m_S=m_S)
    domain.not_negative(beta=beta)
    domain.failure_probability(delta)
    deviation = math.sqrt(-math.log(delta) / (2 * m_S))
    terms = {
        "ramp_loss": ramp_loss,
        "stability": beta * (1 + 2 * m_S * deviation),
        "sampling": deviation,
    }
    return Bound(terms, "guarantee")


def unit_rows(points: np.ndarray) -> np.ndarray:
    """Scale each row to norm 1. A row of zeros stays as it is."""
    norms = np.linalg.norm(points, axis=1, keepdims=True)
    return points / np.where(norms > 0, norms, 1)


def class_sums(points: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    """Return the sum of each class's points, as (classes, D)."""
    sums = np.zeros((classes, points.shape[1]))
    np.add.at(sums, labels, points)
    return sums


def _chunks(count: int) -> list[slice]:
    return [slice(start, start + ROWS_PER_CHUNK) for start in range(0, count, ROWS_PER_CHUNK)]


@dataclass(frozen=True)
class Projection:
    """A linear map from features to one number for each class, fitted by ridge regression."""

    centre: np.ndarray
    directions: np.ndarray  # (features, classes)

    @classmethod
    def fitted(cls, features: np.ndarray, labels: np.ndarray, classes: int) -> "Projection":
        (count, width), centre = features.shape, features.mean(0, dtype=float)
        products, by_class = np.zeros((width, width)), np.zeros((classes, width))
        for rows in _chunks(count):
            centred = features[rows] - centre.astype(features.dtype)
            products += centred.T @ centred
            by_class += np.eye(classes, dtype=centred.dtype)[labels[rows]].T @ centred
        variances = products.diagonal().copy()
        if not variances.any():
            return cls(centre, np.zeros((width, classes)))
        floored = variances.clip(MIN_RELATIVE_STD**2 * np.median(variances[variances > 0]))
        products[np.diag_indices(width)] += RIDGE * floored * (variances / floored).sum()
        scale = floored[:, None] ** -0.5  # It keeps the solver's numbers alike in size.
        solved = linalg.solve(products * scale * scale.T, scale * by_class.T, assume_a="pos")
        return cls(centre, scale * solved)

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """Return (N, classes) points of norm at most 1."""
        parts = [(features[x] - self.centre) @ self.directions for x in _chunks(len(features))]
        return unit_rows(np.concatenate(parts))


@dataclass(frozen=True)
class StableHead:
    """A head whose scores are `weight` @ `projection`(features). `margin` is the ramp's width."""

    projection: Projection
    weight: np.ndarray
    margin: float
    beta: float
    bound: Bound

    def margins(self, features: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Return the true class's score minus the next best. At 0 or less, it is an error."""
        return _margins(self.projection(features) @ self.weight.T, labels)


def _margins(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    is_true = np.arange(scores.shape[1]) == labels[:, None]
    return scores[is_true] - np.where(is_true, -np.inf, scores).max(1)


def stable_head(
    real: tuple[np.ndarray, np.ndarray],
    synthetic: tuple[np.ndarray, np.ndarray],
    classes: int,
    delta: float = 0.05,
) -> StableHead:
    """Fit a head to both sets of (features, labels), and limit its error with no held-out point.

    The synthetic set, and the network behind the features, must not depend on the real one.
    """
    m_S, m_G = len(real[1]), len(synthetic[1])
    domain.whole(1, m_S=m_S, m_G=m_G)
    domain.whole(2, classes=classes)
    domain.failure_probability(delta)
    projection, m_T = Projection.fitted(*synthetic, classes), m_S + m_G
    points = projection(real[0])
    weight = class_sums(points, real[1], classes)
    weight = (weight + class_sums(projection(synthetic[0]), synthetic[1], classes)) / m_T
    # The ramp's width depends on the sizes alone, so it costs no union bound. Margins reach
    # about 1 / classes.
    deviation = math.sqrt(-math.log(delta) / (2 * m_S))
    margin = min(1 / classes, math.sqrt(16 * m_S * deviation / (classes * m_T)))
    ramp_loss = float((1 - _margins(points @ weight.T, real[1]) / margin).clip(0, 1).mean())
    beta = 2 / (margin * m_T)
    return StableHead(
        projection, weight, margin, beta, stability_bound(ramp_loss, m_S, beta, delta)
    )
