"""PAC-Bayes with sample-dependent priors, from Awasthi, Kale, Karp and Mohri (2020).

The loss lies in 0..1, the sample has m points, and `kl` is KL(Q || P_S). Each `*_gap` bounds
risk(Q) minus Q's empirical risk, for every posterior Q at once. A prior has sensitivity
`epsilon` if replacing one point changes no hypothesis's log probability by more. Give
`inputs="estimate"` if a complexity, a cover or the sensitivity was measured and not proven.
"""

import math
from dataclasses import dataclass

from gda_lightning.theory import domain
from gda_lightning.theory.complexity import transductive_scale
from gda_lightning.theory.results import Bound, Label, weakest

LOG_2 = math.log(2)


@dataclass(frozen=True)
class KLBall:
    """The radius `mu` of a KL ball about the prior, and the failure probability spent on it."""

    mu: float
    delta: float


def kl_ball(kl: float, delta: float) -> KLBall:
    """Return the ball at which a bound for one KL ball holds for every Q (Lemma 3)."""
    domain.not_negative(kl=kl)
    domain.failure_probability(delta)
    return KLBall(2 * max(kl, 2.0), delta / max(kl, 2.0))


def _cover_tail(ball: KLBall, m: int, n: int) -> float:
    by_size = 3 * math.sqrt((1 / m + 1 / n) * math.log(4 / ball.delta))
    return by_size + 2 * math.sqrt(transductive_scale(m, n) * math.log(8 * math.e / ball.delta))


def renyi_cover_gap(
    kl: float,
    m: int,
    n: int,
    alpha: float,
    log_cover: float,
    delta: float = 0.05,
    inputs: Label = "guarantee",
) -> Bound:
    """Return Theorem 1's bound, for priors with a cover of radius `alpha` in Rényi divergence.

    The divergence is that of infinite order.
    """
    domain.not_negative(alpha=alpha, log_cover=log_cover)
    ball = kl_ball(kl, delta)
    complexity = math.sqrt(2 * (ball.mu + alpha + log_cover) * transductive_scale(m, n))
    return Bound({"complexity": complexity, "tail": _cover_tail(ball, m, n)}, weakest(inputs))


def l1_cover_gap(
    kl: float,
    m: int,
    n: int,
    alpha: float,
    log_cover: float,
    trans_rademacher: float,
    delta: float = 0.05,
    inputs: Label = "guarantee",
) -> Bound:
    """Return Theorem 1's bound, for priors with a cover of radius `alpha` in L1."""
    domain.not_negative(alpha=alpha, log_cover=log_cover, trans_rademacher=trans_rademacher)
    ball = kl_ball(kl, delta)
    terms = {
        "complexity": 2 * (math.sqrt(2 * ball.mu) + alpha) * trans_rademacher,
        "cover": math.sqrt(2 * transductive_scale(m, n) * log_cover),
        "tail": _cover_tail(ball, m, n),
    }
    return Bound(terms, weakest(inputs))


def stable_family_gap(
    m: int,
    beta: float,
    rademacher: float,
    family_rademacher: float,
    delta: float = 0.05,
    inputs: Label = "guarantee",
) -> Bound:
    """Return Theorem 3's bound, for a family that one point moves by at most `beta` in TV."""
    domain.whole(1, m=m)
    domain.not_negative(beta=beta, rademacher=rademacher, family_rademacher=family_rademacher)
    domain.failure_probability(delta)
    spread = 2 * rademacher + math.sqrt(math.log(4 * m**1.5 / delta) / (2 * m))
    stability = (2 * beta * spread + 1 / m) * math.sqrt(8 * m * math.log(4 / delta))
    return Bound({"complexity": 2 * family_rademacher, "stability": stability}, weakest(inputs))


def l1_prior_stability(epsilon: float, mu: float, d_inf: float) -> float:
    """Return a KL ball's beta, for L1 sensitivity and Q / P_S' at most `d_inf` (Lemma 5)."""
    domain.not_negative(epsilon=epsilon, mu=mu, d_inf=d_inf)
    by_radius = epsilon * d_inf / math.sqrt(2 * mu) if mu else math.inf
    return min(by_radius, math.sqrt(epsilon * d_inf / 2))


def renyi_prior_stability(epsilon: float, mu: float) -> float:
    """Return the beta of a KL ball of radius `mu` (Lemma 6)."""
    return min(2 * epsilon, l1_prior_stability(epsilon, mu, 1))


def l1_ball_stability(epsilon: float) -> float:
    """Return the beta of an L1 ball, for L1 sensitivity (Lemma 7)."""
    domain.not_negative(epsilon=epsilon)
    return epsilon / 2


def neighbouring_priors_kl(epsilon: float) -> float:
    """Return the largest possible KL(P_S || P_S') (Lemma 14)."""
    domain.not_negative(epsilon=epsilon)
    return 2 * epsilon**2


def _check_family(mu: float, m: int, epsilon: float, rademacher: float) -> None:
    domain.whole(1, m=m)
    domain.not_negative(mu=mu, epsilon=epsilon, rademacher=rademacher)


def _by_sensitivity(epsilon: float, rademacher: float) -> float:
    return max((epsilon**2 * rademacher) ** (1 / 3), epsilon**0.8)


def family_complexity(mu: float, m: int, epsilon: float, rademacher: float) -> float:
    """Bound the Rademacher complexity of KL balls about a sensitive prior (Lemma 10)."""
    _check_family(mu, m, epsilon, rademacher)
    square = (2 * mu + 4 * LOG_2) / m + 2 * epsilon**2 + 2 * epsilon * math.sqrt(LOG_2 / m)
    return max(2 * math.sqrt(square), 4 * _by_sensitivity(epsilon, rademacher)) + m**-0.5


def private_family_complexity(
    mu: float, m: int, epsilon: float, rademacher: float, log_delta_dp: float, c: float
) -> Bound:
    """Bound that complexity for approximately private priors (Lemma 11).

    The paper never gives the constant `c`, so the result is only an order.
    """
    _check_family(mu, m, epsilon, rademacher)
    domain.positive(c=c)
    if not 0 < epsilon <= 1 / 2:
        raise ValueError(f"epsilon must be above 0 and at most 1/2; got {epsilon}.")
    largest = math.log(epsilon) - 16 * m - 2 * math.log(2 * c * m)
    if not log_delta_dp <= largest:
        raise ValueError(f"log_delta_dp must be at most {largest:.6g}; got {log_delta_dp}.")
    root = math.sqrt((2 * mu + 6 * LOG_2) / m + 300 * epsilon**2)
    terms = {
        "complexity": max(2 * root, 30 * _by_sensitivity(epsilon, rademacher)) + m**-0.5,
        "approximation": c * math.exp(log_delta_dp / 2) / (8 * epsilon**1.5),
    }
    return Bound(terms, "order")


def floored_prior_gap(
    kl: float,
    m: int,
    epsilon: float,
    eta: float,
    rademacher: float,
    delta: float = 0.05,
    inputs: Label = "guarantee",
) -> Bound:
    """Return Theorem 4's bound, for a sensitive prior that is always at least `eta`."""
    ball = kl_ball(kl, delta)
    _check_family(ball.mu, m, epsilon, rademacher)
    if not 0 < eta <= 1:
        raise ValueError(f"eta must be above 0 and at most 1; got {eta}.")
    floor = math.sqrt((math.log(2 * m**2) - math.log(eta)) / m)
    family = math.sqrt(2 * ball.mu / m + 2 * epsilon**2 + 2 * epsilon * floor)
    family += max(math.sqrt(10 / m), math.sqrt(8 / m) + 2 / m) / 2
    return stable_family_gap(m, 2 * epsilon, rademacher, family, ball.delta, inputs)


def sensitive_prior_gap(
    kl: float,
    m: int,
    epsilon: float,
    rademacher: float,
    delta: float = 0.05,
    inputs: Label = "guarantee",
) -> Bound:
    """Return Theorem 5's bound, for any sensitive prior."""
    ball = kl_ball(kl, delta)
    family = family_complexity(ball.mu, m, epsilon, rademacher)
    return stable_family_gap(m, 2 * epsilon, rademacher, family, ball.delta, inputs)


def private_prior_gap(
    kl: float,
    m: int,
    epsilon: float,
    rademacher: float,
    log_delta_dp: float,
    c: float,
    delta: float = 0.05,
    inputs: Label = "guarantee",
) -> Bound:
    """Return Theorem 6's bound (order), for (epsilon, delta_dp)-private priors.

    DP-SGD is outside its domain.
    """
    ball = kl_ball(kl, delta)
    family = private_family_complexity(ball.mu, m, epsilon, rademacher, log_delta_dp, c).total
    label = weakest("order", inputs)
    return stable_family_gap(m, 2 * epsilon, rademacher, family, ball.delta, label)
