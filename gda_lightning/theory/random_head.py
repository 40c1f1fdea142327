"""PAC-Bayes for a linear head with Gaussian weights. docs/certificates.md derives it."""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.optimize import minimize
from scipy.special import gammaln, ndtr, softmax

from gda_lightning.theory import domain
from gda_lightning.theory.certificates import pac_bayes_kl
from gda_lightning.theory.held_out import error_limit
from gda_lightning.theory.priors import renyi_cover_gap, sensitive_prior_gap
from gda_lightning.theory.results import Bound
from gda_lightning.theory.stable_head import class_sums, unit_rows

# Each posterior is fitted with one of these weights on the KL, against a sum of losses.
PENALTIES = (300, 100, 30, 10, 3, 1, 0.3, 0.1)
ITERATIONS = 40
# A softmax at this inverse temperature resembles an argmax under standard normal noise.
SOFTMAX_SCALE = 1.3
# The quadrature over the noise takes this step, out to this many standard deviations.
QUADRATURE_STEP = 0.2
QUADRATURE_RANGE = 8
# These fractions of epsilon are tried, since a smaller sensitivity may give a lower bound.
EPSILON_FRACTIONS = (1, 0.1, 0.01)
# A prior head's logits are multiplied by each of these, against noise of standard deviation 1.
SHARPNESSES = (4, 32)
# No sample of practical size gives a wide head a lower Rademacher complexity.
WORST_RADEMACHER = 0.5


def unit_features(features: np.ndarray) -> np.ndarray:
    """Centre and scale each row of (N, D) features to norm exactly 1, using no other row."""
    points = unit_rows(features.astype(float) - features.mean(1, keepdims=True))
    points[~points.any(1), 0] = 1
    return points


def randomised_error(scores: np.ndarray, labels: np.ndarray) -> float:
    """Return the mean error when standard normal noise is added to (N, classes) scores."""
    is_true = np.arange(scores.shape[1]) == labels[:, None]
    margins = scores[is_true][:, None] - scores[~is_true].reshape(len(scores), -1)
    nodes = np.arange(-QUADRATURE_RANGE, QUADRATURE_RANGE + QUADRATURE_STEP, QUADRATURE_STEP)
    weights = softmax(-(nodes**2) / 2)
    accuracy = sum(
        x * ndtr(margins + at).prod(1).mean() for at, x in zip(nodes, weights, strict=True)
    )
    return float(np.clip(1 - accuracy, 0, 1))


@dataclass(frozen=True)
class Posterior:
    """A Gaussian distribution over linear heads, and its empirical risk.

    The scores are `sharpness` times a prior head's logits, plus N(`mean`, I) times the features.
    """

    mean: np.ndarray
    sharpness: float
    risk: float

    @property
    def kl(self) -> float:
        """The KL divergence from the prior N(0, I)."""
        return float(np.square(self.mean).sum() / 2)


def posteriors(
    points: np.ndarray, labels: np.ndarray, logits: np.ndarray, sharpness: float = 0
) -> list[Posterior]:
    """Fit a path of posteriors, from the prior to a close fit.

    Each bound may pick its best one, because it holds for all posteriors at once.
    """
    targets, offset = np.eye(logits.shape[1])[labels], sharpness * logits
    mean, points32 = np.zeros((logits.shape[1], points.shape[1])), points.astype(np.float32)

    def loss(flat: np.ndarray, penalty: float) -> tuple[float, np.ndarray]:
        scores = offset + points32 @ flat.reshape(mean.shape).T.astype(np.float32)
        probabilities = softmax(SOFTMAX_SCALE * scores, 1)
        # The square root keeps a hopeless class learning, as the error itself would not.
        root = np.sqrt((probabilities * targets).sum(1, keepdims=True))
        gradients = (SOFTMAX_SCALE * root * (probabilities - targets)).astype(np.float32)
        value = 2 * (1 - root).sum() + penalty * flat @ flat / 2
        return value, (gradients.T @ points32).ravel() + penalty * flat

    found = [Posterior(mean, sharpness, randomised_error(offset, labels))]
    for penalty in PENALTIES:
        options = {"maxiter": ITERATIONS}
        fit = minimize(loss, mean.ravel(), (penalty,), "L-BFGS-B", jac=True, options=options)
        mean = fit.x.reshape(mean.shape)
        found.append(Posterior(mean, sharpness, randomised_error(offset + points @ mean.T, labels)))
    return found


def generator_centre(sums: np.ndarray, epsilon: float) -> np.ndarray:
    """Shrink a Gaussian generator's head, from `class_sums`, to a prior of this sensitivity."""
    domain.not_negative(epsilon=epsilon)
    return epsilon / (2 * math.sqrt(sums.size)) * sums


def kl_from_generator_prior(mean: np.ndarray, centre: np.ndarray) -> float:
    """Bound KL(N(mean, I) || P), where P's density falls as exp(-sqrt(d) |W - centre|)."""
    d = mean.size
    log_normaliser = math.log(2) + d / 2 * math.log(math.pi / d) + gammaln(d) - gammaln(d / 2)
    distance = math.sqrt(float(np.square(mean - centre).sum()) + d)
    return float(math.sqrt(d) * distance + log_normaliser - d / 2 * math.log(2 * math.pi * math.e))


@dataclass(frozen=True)
class Choice:
    """A bound on n points, with the posterior that minimises it.

    `epsilon` is the prior's sensitivity, if the prior depends on the sample.
    """

    bound: Bound
    n: int
    posterior: Posterior | None = None
    kl: float | None = None
    epsilon: float | None = None


def _tightest(choices: list[Choice]) -> Choice:
    return min(choices, key=lambda x: x.bound.total)


class HeadProblem:
    """Five certificates from m independent points.

    Args:
        points: (m, D) features from `unit_features`.
        logits: (n, classes) logits on the last n points, from a head that saw only the others.
        epsilon: The largest sensitivity to try for the prior that sees every point.
        discounted: How many points may be copies. Theorems 1 and 5 do not allow for any.
    """

    def __init__(
        self,
        points: np.ndarray,
        labels: np.ndarray,
        logits: np.ndarray,
        epsilon: float = 1e-3,
        discounted: int = 0,
    ) -> None:
        if not np.allclose(np.linalg.norm(points, axis=1), 1):
            raise ValueError("each point must have norm 1, as `unit_features` gives it.")
        (n, classes), m = logits.shape, len(labels)
        domain.whole(1, **{"n - discounted": n - discounted})
        self.epsilon, self.discounted, self.m = epsilon, discounted, m
        self.wrong = logits.argmax(1) != labels[-n:]
        self._sums = class_sums(points, labels, classes)
        self._on_all = posteriors(points, labels, np.zeros((m, classes)))
        self._on_last = [
            x for scale in SHARPNESSES for x in posteriors(points[-n:], labels[-n:], logits, scale)
        ]

    def choices(self, delta: float = 0.05) -> dict[str, Choice]:
        """Return the five certificates. Each holds alone with probability 1 - delta."""
        n = len(self.wrong)
        return {
            **self._with_sample_dependent_priors(delta / len(EPSILON_FRACTIONS)),
            "data_free": self._with_fixed_prior(self._on_all, self.m, delta, 1),
            "split": self._with_fixed_prior(self._on_last, n, delta, len(SHARPNESSES)),
            "held_out": Choice(error_limit(self.wrong, None, delta, self.discounted), n),
        }

    def _with_fixed_prior(
        self, candidates: list[Posterior], n: int, delta: float, priors: int
    ) -> Choice:
        kept = n - self.discounted
        bounds = (
            pac_bayes_kl(min(1, x.risk * n / kept), x.kl, kept, delta, priors) for x in candidates
        )
        return _tightest(
            [Choice(bound, n, x, x.kl) for bound, x in zip(bounds, candidates, strict=True)]
        )

    def _with_sample_dependent_priors(self, delta: float) -> dict[str, Choice]:
        found: dict[str, list[Choice]] = {"theorem_1_renyi": [], "theorem_5": []}
        m = self.m
        for fraction, x in product(EPSILON_FRACTIONS, self._on_all):
            epsilon = fraction * self.epsilon
            kl = kl_from_generator_prior(x.mean, generator_centre(self._sums, epsilon))
            gaps = (
                renyi_cover_gap(kl, m, m, epsilon * m, 0, delta),
                sensitive_prior_gap(kl, m, epsilon, WORST_RADEMACHER, delta),
            )
            for choices, gap in zip(found.values(), gaps, strict=True):
                bound = Bound({"observed": x.risk, **gap.terms}, gap.label)
                choices.append(Choice(bound, m, x, kl, epsilon))
        return {name: _tightest(choices) for name, choices in found.items()}
