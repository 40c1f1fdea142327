"""Bounds and closed forms for the binary Gaussian mixture.

y is +1 or -1, x given y is N(y mu, sigma^2 I) in d dimensions with |mu| = 1, and the loss is
|x - y theta|^2 / (2 sigma^2). It is unbounded, so Theorem 3.2 is never a guarantee.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from gda_lightning.theory import domain
from gda_lightning.theory.results import Bound, Label
from gda_lightning.theory.stability import order_terms


@dataclass(frozen=True)
class MixtureConstants:
    """Theorem 3.1's inputs. They are vacuous once tv or tau has reached its cap of 1."""

    M: float
    beta: float
    tv: float
    tau: float
    label: Label = "order"

    @property
    def vacuous(self) -> bool:
        return max(self.tv, self.tau) >= 1


def _constants(d: int, m_S: int, m_G: int, delta: float | None) -> MixtureConstants:
    """With a `delta` of None, log(a / delta) is read as log a, or as 1 where a = 1."""

    def log(count: float) -> float:
        if delta is None:
            return math.log(count) if count > 1 else 1.0
        return math.log(count / delta)

    domain.whole(1, d=d)
    domain.sample_sizes(m_S, m_G)
    loss_range = d + log(m_S + m_G)
    return MixtureConstants(
        M=loss_range,
        beta=loss_range / (m_S + m_G),
        tv=min(1.0, math.sqrt(d / m_S * log(d))),
        tau=min(1.0, math.sqrt(m_G * d) / m_S * log(m_S * d)),
    )


def _bound(m_S: int, m_G: int, constants: MixtureConstants, confidence: float) -> Bound:
    M, beta, tv, tau = constants.M, constants.beta, constants.tv, constants.tau
    return Bound(order_terms(m_S, m_G, M, beta, tv, tau, confidence), "order", M)


def mixture_constants(d: int, m_S: int, m_G: int, delta: float = 0.05) -> MixtureConstants:
    """Return the orders of Lemmas B.5 (M), B.6 (beta), B.7 (tv) and B.9 (tau)."""
    domain.failure_probability(delta)
    return _constants(d, m_S, m_G, delta)


def mixture_bound(d: int, m_S: int, m_G: int, delta: float = 0.05) -> Bound:
    """Return Theorem 3.2's bound (order), in the form of eq. (19)."""
    return _bound(m_S, m_G, mixture_constants(d, m_S, m_G, delta), -math.log(delta))


def mixture_prediction(d: int, m_S: int, m_G: int) -> Bound:
    """Return the paper's stated prediction: eq. (19) with log(a/delta) read as log a, or 1."""
    return _bound(m_S, m_G, _constants(d, m_S, m_G, None), 1.0)


def mixture_plotted_curve(d: int, m_S: int, m_G: int) -> Bound:
    """Return the curve that the paper's authors plotted. docs/theory.md lists the changes."""
    domain.whole(1, d=d)
    domain.sample_sizes(m_S, m_G)
    m_T, loss_range = m_S + m_G, d + math.log(m_S)
    beta, tv, tau = loss_range / m_T, 1.0, 1.0
    if d <= 2:
        tv, tau = math.sqrt(d * math.log(d) / m_S), math.sqrt(m_G * d) * math.log(m_S * d) / m_S
    terms = order_terms(m_S, m_G, loss_range, beta, tv, tau, 1.0)
    terms["stability"] = beta * m_S * math.log(m_S * max(m_G, 1)) / m_T
    terms["generator"] = loss_range * tau * m_S * math.log(m_S) / m_T
    return Bound(terms, "order", loss_range)


@dataclass(frozen=True)
class FitAccuracy:
    """`epsilon` bounds each relative error of the fitted means and variances, if `valid`."""

    epsilon: float
    valid: bool
    tv: float
    label: Label = "guarantee"

    @property
    def vacuous(self) -> bool:
        return self.tv >= 1


def mixture_fit_accuracy(d: int, m: int, delta: float = 0.05) -> FitAccuracy:
    """Bound how far a generator fitted on m points is from the mixture (Lemma B.8)."""
    domain.whole(1, d=d, m=m)
    domain.failure_probability(delta)
    epsilon = math.sqrt(36 * math.log(16 * d / delta) / m)
    valid = epsilon <= 1 / 4
    return FitAccuracy(epsilon, valid, min(1.0, epsilon * math.sqrt(d / 2)) if valid else 1.0)


def mixture_kl(means_p: ArrayLike, var_p: ArrayLike, means_q: ArrayLike, var_q: ArrayLike) -> float:
    """Return KL(p || q) for labelled mixtures with (2, d) means and (d,) shared variances."""
    means, variances = np.array([means_p, means_q], float), np.array([var_p, var_q], float)
    if variances.ndim != 2 or means.shape != (2, 2, variances.shape[1]):
        raise ValueError("the means must have shape (2, d) and the variances shape (d,).")
    if not (variances > 0).all() or not np.isfinite([means.sum(), variances.sum()]).all():
        raise ValueError("the means must be finite, and the variances finite and above 0.")
    ratio = variances[0] / variances[1]
    return float((ratio - 1 - np.log(ratio) + (means[0] - means[1]) ** 2 / variances[1]).sum() / 4)


@dataclass(frozen=True)
class Expectation:
    """The expected signed gap and true risk."""

    gap: float
    risk: float


def mixture_expectation(d: int, m_S: int, m_G: int) -> Expectation:
    """Return the exact expected gap and risk, for balanced classes. No m_G lowers the risk."""
    domain.whole(1, d=d)
    domain.whole(4, m_S=m_S)
    domain.whole(0, m_G=m_G)
    if m_S % 2 or m_G % 2:
        raise ValueError(f"balanced classes need even m_S and m_G; got {m_S} and {m_G}.")
    m_T = m_S + m_G
    return Expectation(d * (m_S + 2 * m_G) / m_T**2, d / 2 * (1 + 1 / m_S + m_G / m_T**2))
