"""PAC-Bayes bounds on the risk of a randomised classifier, from the binary KL divergence."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import rel_entr, softmax

from gda_lightning.theory import domain
from gda_lightning.theory.results import Bound


def kl_inverse(q: float, budget: float) -> float:
    """Return the largest p with kl(q || p) <= budget, rounded up."""
    domain.in_unit_range(q=q)
    if not budget >= 0:
        raise ValueError(f"budget must be 0 or more; got {budget}.")
    low, high = q, 1.0 if budget else q
    while True:
        middle = (low + high) / 2
        if not low < middle < high:  # No float lies between the two ends.
            return high
        if rel_entr(q, middle) + rel_entr(1 - q, 1 - middle) <= budget:
            low = middle
        else:
            high = middle


def gaussian_kl(mean_q: ArrayLike, std_q: ArrayLike, mean_p: ArrayLike, std_p: ArrayLike) -> float:
    """Return KL(Q || P) for two diagonal Gaussians."""
    values = np.array(np.broadcast_arrays(mean_q, std_q, mean_p, std_p), float)
    if not np.isfinite(values).all() or not (values[[1, 3]] > 0).all():
        raise ValueError("the means must be finite, and the deviations finite and above 0.")
    shift, ratio = (values[0] - values[2]) / values[3], values[1] / values[3]
    return max(0.0, float((ratio**2 + shift**2 - 1 - 2 * np.log(ratio)).sum() / 2))


def _risk_limit(emp_risk: float, budget: float) -> Bound:
    margin = kl_inverse(emp_risk, budget) - emp_risk
    return Bound({"observed": emp_risk, "margin": margin}, "guarantee")


def pac_bayes_kl(
    emp_risk: float, kl: float, n: int, delta: float = 0.05, n_priors: int = 1
) -> Bound:
    """Return the PAC-Bayes-kl bound on the risk (guarantee).

    The prior may be chosen among `n_priors`, none of which depends on the n points.
    """
    domain.not_negative(kl=kl)
    domain.whole(1, n=n, n_priors=n_priors)
    domain.failure_probability(delta)
    return _risk_limit(emp_risk, (kl + math.log(2 * math.sqrt(n) * n_priors / delta)) / n)


@dataclass(frozen=True, kw_only=True)
class Certificate(Bound):
    """A bound that holds with probability `confidence`."""

    confidence: float


def split_certificate(
    mc_risk: float,
    n_mc: int,
    kl: float,
    n: int,
    delta: float,
    delta_mc: float,
    n_priors: int = 1,
    n_posteriors: int = 1,
) -> Certificate:
    """Return `pac_bayes_kl` for an empirical risk estimated from `n_mc` draws of the weights."""
    domain.whole(1, n_mc=n_mc, n_posteriors=n_posteriors)
    domain.failure_probability(delta_mc)
    domain.failure_probability(delta + delta_mc)
    upper = kl_inverse(mc_risk, math.log(2 * n_posteriors / delta_mc) / n_mc)
    margin = pac_bayes_kl(upper, kl, n, delta, n_priors).terms["margin"]
    terms = {"observed": mc_risk, "monte_carlo": upper - mc_risk, "margin": margin}
    return Certificate(terms, "guarantee", confidence=1 - delta - delta_mc)


def private_prior_bound(
    emp_risk: float, kl: float, m: int, epsilon: float, delta: float = 0.05
) -> Bound:
    """Return the bound of Dziugaite and Roy (2018) for a differentially private prior.

    An epsilon-private mechanism must have *drawn* the prior. The mechanism's own distribution, such
    as a Gibbs prior, does not qualify.
    """
    domain.not_negative(kl=kl, epsilon=epsilon)
    domain.whole(1, m=m)
    domain.failure_probability(delta)
    leak = epsilon**2 / 2 + epsilon * math.sqrt(math.log(4 / delta) / (2 * m))
    return _risk_limit(emp_risk, (kl + math.log(4 * math.sqrt(m) / delta)) / m + leak)


def gibbs_prior(errors: ArrayLike, epsilon: float) -> np.ndarray:
    """Return a prior of proven sensitivity `epsilon`, from each hypothesis's error *count*."""
    counts = np.asarray(errors, float)
    domain.not_negative(epsilon=epsilon)
    if counts.ndim != 1 or not counts.size or not ((counts >= 0) & (counts < math.inf)).all():
        raise ValueError("errors must be a list of counts, each 0 or more.")
    return softmax(-epsilon * counts / 2)
