"""Stability bounds on the generalization gap, from Zheng, Wu and Li (2023).

Symbols: m_S real and m_G synthetic points; a loss in 0..M; beta, the most that replacing one
training point changes the loss anywhere; tv, the total variation between the data and the
generator; tau, the most that replacing one real point moves the law of the synthetic set, in
total variation; delta, the probability of failure.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from gda_lightning.theory import domain
from gda_lightning.theory.results import Bound, Label, weakest


def _x_log_x(count: float) -> float:
    return count * math.log(count) if count else 0.0


def check_inputs(
    m_S: int, m_G: int, M: float, beta: float, tv: float, tau: float, delta: float
) -> None:
    domain.sample_sizes(m_S, m_G)
    domain.positive(M=M)
    domain.not_negative(beta=beta)
    domain.in_unit_range(tv=tv, tau=tau)
    domain.failure_probability(delta)


def order_terms(
    m_S: int, m_G: int, M: float, beta: float, tv: float, tau: float, confidence: float
) -> dict[str, float]:
    """Theorem 3.1's terms, unchecked, with `confidence` standing for log(1/delta)."""
    m_T, root = m_S + m_G, math.sqrt(confidence)
    return {
        "divergence": m_G / m_T * M * tv,
        "sampling": M * (math.sqrt(m_S) + math.sqrt(m_G)) / m_T * root,
        "coupling": beta * m_S * math.sqrt(m_G) / m_T * root,
        "stability": beta * (_x_log_x(m_S) + _x_log_x(m_G)) / m_T * confidence,
        "generator": M * tau * _x_log_x(m_S) / m_T * confidence if m_G else 0.0,
    }


def iid_bound(m: int, beta: float, M: float = 1.0, delta: float = 0.05) -> Bound:
    """Theorem 2.1 (order): a beta-stable learner on m independent points."""
    domain.whole(1, m=m)
    check_inputs(m, 0, M, beta, 0, 0, delta)
    confidence = -math.log(delta)
    stability, sampling = beta * math.log(m) * confidence, M * math.sqrt(confidence / m)
    return Bound({"sampling": sampling, "stability": stability}, "order", M)


def gda_bound(
    m_S: int,
    m_G: int,
    *,
    beta: float,
    tv: float,
    tau: float,
    M: float = 1.0,
    delta: float = 0.05,
    inputs: Label = "guarantee",
) -> Bound:
    """Theorem 3.1 (order). Give `inputs="estimate"` if beta, tv or tau was measured."""
    check_inputs(m_S, m_G, M, beta, tv, tau, delta)
    terms = order_terms(m_S, m_G, M, beta, tv, tau, -math.log(delta))
    return Bound(terms, weakest("order", inputs), M)


def gda_bound_with_constants(
    m_S: int,
    m_G: int,
    *,
    beta: float,
    tv: float,
    tau: float,
    M: float = 1.0,
    delta: float = 0.05,
    inputs: Label = "guarantee",
) -> Bound:
    """Theorem 3.1 with every constant, derived in docs/theory.md: a guarantee on proven inputs."""
    check_inputs(m_S, m_G, M, beta, tv, tau, delta)
    m_T, tau = m_S + m_G, tau if m_G else 0.0
    moment = max(2.0, 1 - math.log(delta))
    fluctuation = 4 * math.e * math.sqrt(moment) / m_T

    def halvings(count: int) -> float:
        levels = (int(count) - 1).bit_length() if count else 0  # ceil(log2(count)), exactly
        return 24 * math.sqrt(2) * math.e * moment * count * levels / m_T

    terms = {
        "divergence": m_G / m_T * M * tv,
        "sampling": fluctuation * M * (math.sqrt(m_S) + math.sqrt(m_G)),
        "coupling": fluctuation * beta * m_S * math.sqrt(m_G),
        "stability": beta * (halvings(m_S) + halvings(m_G) + 2),
        "generator": M * tau * (halvings(m_S) + 2 * m_S / m_T),
    }
    return Bound(terms, weakest("guarantee", inputs), M)


@dataclass(frozen=True, kw_only=True)
class DependenceBound(Bound):
    forest_complexity: int
    degree: int


def dependence_graph_bound(
    m_S: int, m_G: int, *, beta: float, beta_max: float, M: float = 1.0, delta: float = 0.05
) -> DependenceBound:
    """Theorem C.1 with eq. (20) (order). For comparison only: it takes every point to be real.

    `beta_max` is the largest stability over training sets of up to `degree` fewer points.
    """
    check_inputs(m_S, m_G, M, beta, 0, 0, delta)
    domain.not_negative(beta_max=beta_max)
    if beta_max < beta:
        raise ValueError(f"beta_max must be at least beta = {beta}; got {beta_max}.")
    m_T = m_S + m_G
    forest, degree = int(m_S) * (1 + int(m_G)) ** 2 + 1, int(m_T) - 1 if m_G else 0
    terms = {
        "neighbourhood": 2 * beta_max * (degree + 1),
        "concentration": (4 * beta + M / m_T) * math.sqrt(-forest * math.log(delta) / 2),
    }
    return DependenceBound(terms, "order", M, forest_complexity=forest, degree=degree)


@dataclass(frozen=True)
class RateComparison:
    threshold: float
    ratio: float
    label: Label = "order"


def compare_rates(m: int, beta: float, tv: float) -> RateComparison:
    """Corollary 3.1: augmentation speeds up the bound if `ratio` tends to 0 as m grows.

    One value of m decides nothing, so there is no verdict.
    """
    domain.whole(1, m=m)
    domain.not_negative(beta=beta)
    domain.in_unit_range(tv=tv)
    threshold = max(beta * math.log(m), 1 / math.sqrt(m))
    return RateComparison(threshold, tv / threshold)


@dataclass(frozen=True)
class AugmentationSizes:
    """Two choices of m_G.

    Attributes:
        best: The size with the lowest bound; of several, the smallest.
        efficient: The smallest size above 0 whose mixed part is no more than its divergence.
    """

    best: int
    efficient: int | None
    label: Label = "order"


def augmentation_sizes(
    m_G: Sequence[int], divergence: Sequence[float], mixed: Sequence[float]
) -> AugmentationSizes:
    """Choose from a grid of sizes, given the two parts of the bound at each."""
    if not len(m_G) == len(divergence) == len(mixed) > 0:
        raise ValueError("m_G, divergence and mixed must be equally long, and not empty.")
    grid = list(zip(m_G, divergence, mixed, strict=True))
    for size, far, rest in grid:
        domain.whole(0, m_G=size)
        domain.not_negative(divergence=far, mixed=rest)
    _, best = min((far + rest, size) for size, far, rest in grid)
    efficient = min((size for size, far, rest in grid if size and rest <= far), default=None)
    return AugmentationSizes(best, efficient)
