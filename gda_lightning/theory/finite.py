"""Certificates from all the data, for a finite hypothesis class and a sensitive prior."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_softmax, ndtr, rel_entr, softmax

from gda_lightning.theory import complexity, domain, priors
from gda_lightning.theory.certificates import gibbs_prior, pac_bayes_kl, private_prior_bound
from gda_lightning.theory.results import Bound

THRESHOLDS = np.linspace(-2, 2, 65)
TOY_SHIFT = 0.5
TOY_SIGMA = 0.6
# These are the inverse temperatures of two Gibbs distributions.
GENERATOR_SHARPNESS = 50
POSTERIOR_SHARPNESS = 200


@dataclass(frozen=True)
class FiniteProblem:
    """A posterior over hypotheses that make `errors` mistakes on m points.

    Attributes:
        prior: An epsilon-sensitive distribution, at least `floor` everywhere on any sample.
        drawn_prior: A prior that an epsilon-private mechanism drew.
    """

    m: int
    epsilon: float
    errors: np.ndarray
    posterior: np.ndarray
    prior: np.ndarray
    floor: float
    drawn_prior: np.ndarray

    @property
    def empirical_risk(self) -> float:
        return min(1.0, float(self.posterior @ self.errors) / self.m)

    def kl_from(self, prior: np.ndarray | float) -> float:
        """Return KL(posterior || prior)."""
        return max(0.0, float(rel_entr(self.posterior, prior).sum()))

    def bounds(self, delta: float = 0.05) -> dict[str, Bound]:
        """Return limits on the posterior's risk. Each holds alone with probability 1 - delta."""
        m, epsilon, n_hyp, kl = self.m, self.epsilon, len(self.errors), self.kl_from(self.prior)
        ordinary = complexity.rademacher_limit(n_hyp, m)
        transductive = complexity.transductive_rademacher_limit(n_hyp, m, m)
        renyi = complexity.cover_radius(n_hyp, m, m, epsilon)
        l1 = complexity.cover_radius(n_hyp, m, m, epsilon, "l1")
        gaps = {
            "theorem_1_renyi": priors.renyi_cover_gap(kl, m, m, renyi, 0, delta),
            "theorem_1_l1": priors.l1_cover_gap(kl, m, m, l1, 0, transductive, delta),
        }
        if self.floor:
            gaps["theorem_4"] = priors.floored_prior_gap(
                kl, m, epsilon, self.floor, ordinary, delta
            )
        gaps["theorem_5"] = priors.sensitive_prior_gap(kl, m, epsilon, ordinary, delta)
        risk, drawn_kl = self.empirical_risk, self.kl_from(self.drawn_prior)
        return {
            **{name: Bound({"observed": risk, **x.terms}, x.label) for name, x in gaps.items()},
            "private_prior": private_prior_bound(risk, drawn_kl, m, epsilon, delta),
            "data_free": pac_bayes_kl(risk, self.kl_from(1 / n_hyp), m, delta),
        }


def _gibbs_posterior(prior: np.ndarray, error_rates: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return softmax(np.log(prior) - POSTERIOR_SHARPNESS * error_rates)


def gibbs_problem(errors: ArrayLike, m: int, epsilon: float, seed: int = 0) -> FiniteProblem:
    """Build the problem of any hypothesis class that was fixed before seeing the m points."""
    counts, prior = np.asarray(errors), gibbs_prior(errors, epsilon)
    domain.whole(max(1, counts.max()), m=m)
    drawn = np.full(len(prior), 0.5 / len(prior))
    drawn[np.random.default_rng(seed).choice(len(prior), p=prior)] += 0.5
    floor = math.exp(-epsilon * m / 2) / len(prior)
    return FiniteProblem(
        m, epsilon, counts, _gibbs_posterior(prior, counts / m), prior, floor, drawn
    )


def threshold_errors(x: np.ndarray, positive: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Count each threshold's errors, when the points above it are predicted positive."""
    missed, rejected = (
        np.searchsorted(np.sort(x[members]), thresholds, "right")
        for members in (positive, ~positive)
    )
    return missed + (~positive).sum() - rejected


def toy_risk(threshold: ArrayLike, shift: ArrayLike, sigma: float) -> np.ndarray:
    """Return the error of sign(x - threshold), for a fair y = ±1 and x ~ N(shift + y, sigma²)."""
    domain.positive(sigma=sigma)
    offset = np.subtract(threshold, shift)
    return (ndtr((offset - 1) / sigma) + ndtr((-offset - 1) / sigma)) / 2


def toy_problem(m: int = 50_000, epsilon: float = 1e-3, seed: int = 0) -> FiniteProblem:
    """Build a toy augmentation problem, whose generator is chosen privately among 65 shifts."""
    domain.whole(1, m=m)
    rng = np.random.default_rng(seed)

    def errors_on_a_sample(shift: float) -> np.ndarray:
        positive = rng.random(m) < 0.5
        x = rng.normal(shift + np.where(positive, 1, -1), TOY_SIGMA)
        return threshold_errors(x, positive, THRESHOLDS)

    errors = errors_on_a_sample(TOY_SHIFT)
    choice = gibbs_prior(errors, epsilon)
    risks = toy_risk(THRESHOLDS, THRESHOLDS[:, None], TOY_SIGMA)
    by_generator = np.exp(log_softmax(-GENERATOR_SHARPNESS * risks, 1))
    drawn, prior = rng.choice(len(choice), p=choice), choice @ by_generator
    posterior = _gibbs_posterior(prior, (errors + errors_on_a_sample(THRESHOLDS[drawn])) / (2 * m))
    floor = float(by_generator.min())
    return FiniteProblem(m, epsilon, errors, posterior, prior, floor, by_generator[drawn])
