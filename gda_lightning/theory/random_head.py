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

PENALTIES = (300, 100, 30, 10, 3, 1, 0.3, 0.1)  # on the KL, against a sum of losses
ITERATIONS, SOFTMAX_LIKE_A_DRAW = 40, 1.3
NODE_STEP, NODES_END = 0.2, 8
EPSILON_SHARES = (1, 0.1, 0.01)  # A smaller sensitivity may serve the theorems better.
SHARPNESSES = (4, 32)  # of a prior head's logits, against noise of deviation 1
WORST_RADEMACHER = 0.5  # No sample of practical size gives a wide head a lower one.


def unit_features(features: np.ndarray) -> np.ndarray:
    """Of norm exactly 1, each from its own image alone."""
    points = unit_rows(features.astype(float) - features.mean(1, keepdims=True))
    points[~points.any(1), 0] = 1
    return points


def randomised_error(scores: np.ndarray, labels: np.ndarray) -> float:
    """The mean error when independent standard normal noise is added to each (N, classes) score."""
    right = np.arange(scores.shape[1]) == labels[:, None]
    leads = scores[right][:, None] - scores[~right].reshape(len(scores), -1)
    nodes = np.arange(-NODES_END, NODES_END + NODE_STEP, NODE_STEP)
    weights = softmax(-(nodes**2) / 2)
    chance = sum(x * ndtr(leads + at).prod(1).mean() for at, x in zip(nodes, weights, strict=True))
    return float(np.clip(1 - chance, 0, 1))


@dataclass(frozen=True)
class Posterior:
    """Scores are `sharpness` times a prior head's logits, plus N(`mean`, I) times the features."""

    mean: np.ndarray
    sharpness: float
    risk: float

    @property
    def kl(self) -> float:
        """From N(0, I)."""
        return float(np.square(self.mean).sum() / 2)


def posteriors(
    points: np.ndarray, labels: np.ndarray, logits: np.ndarray, sharpness: float = 0
) -> list[Posterior]:
    """From the prior to a close fit. Each bound picks its own, as it holds for all at once."""
    targets, offset = np.eye(logits.shape[1])[labels], sharpness * logits
    mean, quick = np.zeros((logits.shape[1], points.shape[1])), points.astype(np.float32)

    def loss(flat: np.ndarray, penalty: float) -> tuple[float, np.ndarray]:
        scores = offset + quick @ flat.reshape(mean.shape).T.astype(np.float32)
        chances = softmax(SOFTMAX_LIKE_A_DRAW * scores, 1)
        # The square root keeps a hopeless class learning, as the error itself would not.
        root = np.sqrt((chances * targets).sum(1, keepdims=True))
        slopes = (SOFTMAX_LIKE_A_DRAW * root * (chances - targets)).astype(np.float32)
        value = 2 * (1 - root).sum() + penalty * flat @ flat / 2
        return value, (slopes.T @ quick).ravel() + penalty * flat

    found = [Posterior(mean, sharpness, randomised_error(offset, labels))]
    for penalty in PENALTIES:
        options = {"maxiter": ITERATIONS}
        fit = minimize(loss, mean.ravel(), (penalty,), "L-BFGS-B", jac=True, options=options)
        mean = fit.x.reshape(mean.shape)
        found.append(Posterior(mean, sharpness, randomised_error(offset + points @ mean.T, labels)))
    return found


def generator_centre(sums: np.ndarray, epsilon: float) -> np.ndarray:
    """A Gaussian generator's head, from `class_sums`, shrunk to give a prior this sensitivity."""
    domain.not_negative(epsilon=epsilon)
    return epsilon / (2 * math.sqrt(sums.size)) * sums


def kl_from_generator_prior(mean: np.ndarray, centre: np.ndarray) -> float:
    """At least KL(N(mean, I) || P), where P's density falls as exp(-sqrt(d) |W - centre|)."""
    d = mean.size
    log_normaliser = math.log(2) + d / 2 * math.log(math.pi / d) + gammaln(d) - gammaln(d / 2)
    distance = math.sqrt(float(np.square(mean - centre).sum()) + d)
    return float(math.sqrt(d) * distance + log_normaliser - d / 2 * math.log(2 * math.pi * math.e))


@dataclass(frozen=True)
class Choice:
    """A bound on n points, and its best posterior. `epsilon` is a sample-dependent prior's."""

    bound: Bound
    n: int
    posterior: Posterior | None = None
    kl: float | None = None
    epsilon: float | None = None


def _least(choices: list[Choice]) -> Choice:
    return min(choices, key=lambda x: x.bound.total)


class HeadProblem:
    """Five certificates from m independent points.

    Args:
        points: (m, D), from `unit_features`.
        logits: (n, classes), on the last n points, of a head that saw only the others.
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
        """Each holds alone with probability 1 - delta."""
        n = len(self.wrong)
        return {
            **self._by_the_theorems(delta / len(EPSILON_SHARES)),
            "data_free": self._by_a_fixed_prior(self._on_all, self.m, delta, 1),
            "split": self._by_a_fixed_prior(self._on_last, n, delta, len(SHARPNESSES)),
            "held_out": Choice(error_limit(self.wrong, None, delta, self.discounted), n),
        }

    def _by_a_fixed_prior(
        self, among: list[Posterior], n: int, delta: float, priors: int
    ) -> Choice:
        kept = n - self.discounted
        bounds = (pac_bayes_kl(min(1, x.risk * n / kept), x.kl, kept, delta, priors) for x in among)
        return _least([Choice(bound, n, x, x.kl) for bound, x in zip(bounds, among, strict=True)])

    def _by_the_theorems(self, delta: float) -> dict[str, Choice]:
        found: dict[str, list[Choice]] = {"theorem_1_renyi": [], "theorem_5": []}
        m = self.m
        for share, x in product(EPSILON_SHARES, self._on_all):
            epsilon = share * self.epsilon
            kl = kl_from_generator_prior(x.mean, generator_centre(self._sums, epsilon))
            gaps = (
                renyi_cover_gap(kl, m, m, epsilon * m, 0, delta),
                sensitive_prior_gap(kl, m, epsilon, WORST_RADEMACHER, delta),
            )
            for choices, gap in zip(found.values(), gaps, strict=True):
                bound = Bound({"observed": x.risk, **gap.terms}, gap.label)
                choices.append(Choice(bound, m, x, kl, epsilon))
        return {name: _least(choices) for name, choices in found.items()}
