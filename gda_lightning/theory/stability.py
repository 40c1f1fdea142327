"""Stability bounds on the generalization gap, from Zheng, Wu and Li (2023).

Symbols: m_S real and m_G synthetic points; a loss in 0..M; beta, the most that replacing one
training point changes the loss anywhere; tv, the total variation between the data and the
generator; tau, the most that replacing one real point moves the law of the synthetic set, in
total variation; delta, the probability of failure.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gda_lightning.theory import domain
from gda_lightning.theory.results import Bound, Label, weakest

# These are the values of m_G that `efficient_size` tries, rounded to two digits.
SIZES = sorted({int(float(f"{size:.2g}")) for size in np.geomspace(1, 1e12, 241)})


def _x_log_x(count: float) -> float:
    return count * math.log(count) if count else 0.0


def check_inputs(
    m_S: int, m_G: int, M: float, beta: float, tv: float, tau: float, delta: float
) -> None:
    """Raise a ValueError unless the arguments lie in Theorem 3.1's domain."""
    domain.sample_sizes(m_S, m_G)
    domain.positive(M=M)
    domain.not_negative(beta=beta)
    domain.in_unit_range(tv=tv, tau=tau)
    domain.failure_probability(delta)


def order_terms(
    m_S: int, m_G: int, M: float, beta: float, tv: float, tau: float, confidence: float
) -> dict[str, float]:
    """Return Theorem 3.1's terms without checking the inputs. `confidence` is log(1/delta)."""
    m_T, root = m_S + m_G, math.sqrt(confidence)
    return {
        "divergence": m_G / m_T * M * tv,
        "sampling": M * (math.sqrt(m_S) + math.sqrt(m_G)) / m_T * root,
        "coupling": beta * m_S * math.sqrt(m_G) / m_T * root,
        "stability": beta * (_x_log_x(m_S) + _x_log_x(m_G)) / m_T * confidence,
        "generator": M * tau * _x_log_x(m_S) / m_T * confidence if m_G else 0.0,
    }


def iid_bound(m: int, beta: float, M: float = 1.0, delta: float = 0.05) -> Bound:
    """Return Theorem 2.1's bound (order), for a beta-stable learner on m independent points."""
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
    """Return Theorem 3.1's bound (order). Give `inputs="estimate"` for measured inputs."""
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
    """Return Theorem 3.1's bound with the constants that docs/theory.md derives.

    It is a guarantee if beta, tv and tau are proven.
    """
    check_inputs(m_S, m_G, M, beta, tv, tau, delta)
    m_T, tau = m_S + m_G, tau if m_G else 0.0
    moment = max(2.0, 1 - math.log(delta))
    fluctuation = 4 * math.e * math.sqrt(moment) / m_T

    def log_term(count: int) -> float:
        levels = (int(count) - 1).bit_length() if count else 0  # This is exactly ceil(log2).
        return 24 * math.sqrt(2) * math.e * moment * count * levels / m_T

    terms = {
        "divergence": m_G / m_T * M * tv,
        "sampling": fluctuation * M * (math.sqrt(m_S) + math.sqrt(m_G)),
        "coupling": fluctuation * beta * m_S * math.sqrt(m_G),
        "stability": beta * (log_term(m_S) + log_term(m_G) + 2),
        "generator": M * tau * (log_term(m_S) + 2 * m_S / m_T),
    }
    return Bound(terms, weakest("guarantee", inputs), M)


@dataclass(frozen=True, kw_only=True)
class DependenceBound(Bound):
    """A bound, with the forest complexity and maximum degree of its dependence graph."""

    forest_complexity: int
    degree: int


def dependence_graph_bound(
    m_S: int, m_G: int, *, beta: float, beta_max: float, M: float = 1.0, delta: float = 0.05
) -> DependenceBound:
    """Return the bound of Theorem C.1 with eq. (20) (order).

    It treats every point as real, so it serves only for comparison. `beta_max` is the largest
    stability over training sets of up to `degree` fewer points.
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
    """`threshold` is the real-only bound's rate, and `ratio` is tv divided by it."""

    threshold: float
    ratio: float
    label: Label = "order"


def compare_rates(m: int, beta: float, tv: float) -> RateComparison:
    """Compare tv with the real-only rate, as in Corollary 3.1.

    Augmentation makes the bound fall faster if `ratio` tends to 0 as m grows. One value of m cannot
    show that, so the result has no verdict.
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
    """Choose m_G from a grid of sizes, given the two parts of the bound at each."""
    if not len(m_G) == len(divergence) == len(mixed) > 0:
        raise ValueError("m_G, divergence and mixed must be equally long, and not empty.")
    grid = list(zip(m_G, divergence, mixed, strict=True))
    for size, divergence_part, mixed_part in grid:
        domain.whole(0, m_G=size)
        domain.not_negative(divergence=divergence_part, mixed=mixed_part)
    _, best = min(
        (divergence_part + mixed_part, size) for size, divergence_part, mixed_part in grid
    )
    efficient = min(
        (
            size
            for size, divergence_part, mixed_part in grid
            if size and mixed_part <= divergence_part
        ),
        default=None,
    )
    return AugmentationSizes(best, efficient)


@dataclass(frozen=True)
class EfficientSize:
    """What Theorem 3.1 says about the number of synthetic images.

    Attributes:
        m_G: The efficient size, past which the divergence term exceeds all the others.
        best: The size with the lowest bound.
        ratio: Corollary 3.1's ratio of tv to the real-only rate.
        sentence: The finding, in words for a report.
    """

    m_G: int
    best: int
    ratio: float
    sentence: str
    label: Label = "estimate"


def efficient_size(
    m_S: int, *, tv: float | None, penalty: float | None, saw_sample: bool = True
) -> EfficientSize | None:
    """Return the m_G past which Theorem 3.1 is mostly divergence, or None if there is none.

    Args:
        tv: The measured total variation. The result is None if it is 0 or None.
        penalty: The L2 penalty of a convex head, whose beta is of order 1 / (penalty m_T). Give
            None for a network trained by SGD, whose beta does not fall with m_G.
        saw_sample: Whether the generator may have seen the real images, which makes tau 1.
    """
    if not tv or penalty is None:
        return None
    domain.positive(penalty=penalty)

    def beta(m_G: int) -> float:
        return min(1.0, 1 / (penalty * (m_S + m_G)))

    grid = [0, *SIZES]
    bounds = [gda_bound(m_S, x, beta=beta(x), tv=tv, tau=float(saw_sample)) for x in grid]
    sizes = augmentation_sizes(grid, [x.divergence for x in bounds], [x.mixed for x in bounds])
    if sizes.efficient is None:
        return None
    ratio = compare_rates(m_S, beta(0), tv).ratio
    sentence = (
        f"Theory's efficient m_G is about {sizes.efficient:,} (estimate, with hidden constants "
        f"set to 1): past it, most of Theorem 3.1 is the generator's distance from the data, "
        f"{tv:.2g} or more, which is {ratio:.2g} times the real-only rate. That concerns the "
        "gap, and does not predict accuracy."
    )
    return EfficientSize(sizes.efficient, sizes.best, ratio, sentence)
