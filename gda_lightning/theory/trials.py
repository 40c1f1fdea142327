"""Monte Carlo trials of augmentation on the binary Gaussian mixture."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr

from gda_lightning.theory import domain

NUMBERS_PER_CHUNK = 2**21


@dataclass(frozen=True)
class Trials:
    """The classifier theta of each trial, with its training loss and its true risk.

    `train` and `risk` use the paper's likelihood loss. `zero_one_train` is known only if every
    point was drawn.
    """

    theta: np.ndarray
    train: np.ndarray
    risk: np.ndarray
    zero_one_risk: np.ndarray
    zero_one_train: np.ndarray | None = None


def _scored(
    theta: np.ndarray,
    train: np.ndarray,
    mu: np.ndarray,
    sigma: float,
    zero_one_train: np.ndarray | None = None,
) -> Trials:
    risk = len(mu) / 2 + ((theta - mu) ** 2).sum(-1) / (2 * sigma**2)
    length = np.linalg.norm(theta, axis=-1)
    margin = theta @ mu / np.where(length > 0, length, 1)
    return Trials(theta, train, risk, ndtr(-margin / sigma), zero_one_train)


def trials_from_statistics(
    counts: ArrayLike, means: ArrayLike, scatter: ArrayLike, mu: ArrayLike, sigma: float
) -> Trials:
    """Compute the trials' outcomes from sufficient statistics of J groups of points y x.

    Args:
        counts: (..., J) points in each group.
        means: (..., J, d) the groups' means.
        scatter: (...) the sum of squared distances from each point to its group's mean.
    """
    domain.positive(sigma=sigma)
    counts, means = np.asarray(counts, float), np.asarray(means, float)
    total = counts.sum(-1)
    if (counts < 0).any() or (total <= 0).any() or means.shape[:-1] != counts.shape:
        raise ValueError("each group needs a mean and a count of 0 or more, not all of them 0.")
    theta = np.einsum("...j,...jd->...d", counts, means) / total[..., None]
    between = (counts * ((means - theta[..., None, :]) ** 2).sum(-1)).sum(-1)
    train = (np.asarray(scatter) + between) / (2 * sigma**2 * total)
    return _scored(theta, train, np.asarray(mu, float), sigma)


def fit_mixture(x: ArrayLike, y: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Fit the paper's generator: (2, d) means of the classes -1 and +1, and (d,) variances."""
    x, y = np.asarray(x, float), np.asarray(y)
    classes = [x[y == label] for label in (-1, 1)]
    if min(map(len, classes)) < 2 or sum(map(len, classes)) != len(x):
        raise ValueError("labels must be -1 or +1, with two or more points in each class.")
    variances = np.sum([len(points) * points.var(0, ddof=1) for points in classes], 0) / len(x)
    return np.array([points.mean(0) for points in classes]), variances


def _class_counts(
    size: int, trials: int, balanced: bool, minimum: int, rng: np.random.Generator
) -> np.ndarray:
    """Draw (trials, 2) counts of y = -1 and y = +1, again until both are at least `minimum`."""
    positives = np.full(trials, size // 2) if balanced else rng.binomial(size, 0.5, trials)
    while True:
        short = np.minimum(positives, size - positives) < minimum
        if not short.any():
            return np.stack([size - positives, positives], 1)
        positives[short] = rng.binomial(size, 0.5, short.sum())


def _exact(
    real: np.ndarray, synthetic: np.ndarray, mu: np.ndarray, sigma: float, rng: np.random.Generator
) -> Trials:
    """Run trials by drawing only the sufficient statistics, from their exact joint law."""

    def chi_square(degrees: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        return 2 * rng.standard_gamma(degrees[..., None] / 2, shape)  # This allows 0 degrees.

    shape = (*real.shape, len(mu))
    real_means = mu + sigma * rng.standard_normal(shape) / np.sqrt(real)[..., None]
    real_scatter = sigma**2 * chi_square(real - 1, shape)
    weights = real / real.sum(1, keepdims=True) / (real - 1)
    variances = np.einsum("ty,tyd->td", weights, real_scatter)
    standard_errors = np.sqrt(variances[:, None] / np.maximum(synthetic, 1)[..., None])
    synthetic_means = real_means + standard_errors * rng.standard_normal(shape)
    synthetic_scatter = variances * chi_square(np.maximum(synthetic - 1, 0).sum(1), variances.shape)
    return trials_from_statistics(
        np.concatenate([real, synthetic], 1),
        np.concatenate([real_means, synthetic_means], 1),
        real_scatter.sum((1, 2)) + synthetic_scatter.sum(1),
        mu,
        sigma,
    )


def _brute_force(
    real: np.ndarray, synthetic: np.ndarray, mu: np.ndarray, sigma: float, rng: np.random.Generator
) -> Trials:
    """Run trials by drawing every point."""
    thetas, losses, errors = [], [], []
    for real_counts, synthetic_counts in zip(real, synthetic, strict=True):
        y = np.repeat([-1, 1], real_counts)
        x = y[:, None] * mu + sigma * rng.standard_normal((len(y), len(mu)))
        means, variances = fit_mixture(x, y)
        drawn = np.repeat(means, synthetic_counts, axis=0)
        drawn += np.sqrt(variances) * rng.standard_normal(drawn.shape)
        labels = np.concatenate([y, np.repeat([-1, 1], synthetic_counts)])
        signed = labels[:, None] * np.concatenate([x, drawn])
        theta = signed.mean(0)
        thetas.append(theta)
        losses.append(((signed - theta) ** 2).sum(1).mean() / (2 * sigma**2))
        errors.append((signed @ theta <= 0).mean())
    return _scored(np.array(thetas), np.array(losses), mu, sigma, np.array(errors))


def mixture_trials(
    d: int,
    m_S: int,
    m_G: int,
    trials: int = 1000,
    *,
    sigma: float = 0.6,
    balanced: bool = True,
    brute_force: bool = False,
    seed: int = 0,
) -> Trials:
    """Draw S, fit the generator, draw m_G more, and fit the linear classifier, `trials` times.

    The default draws only group means and scatters from their exact joint law, so its cost does
    not depend on m_S or m_G. `brute_force` draws every point. Without `balanced`, labels are
    fair coins, given that each real class has two points.
    """
    domain.whole(1, d=d, trials=trials)
    domain.whole(4, m_S=m_S)
    domain.whole(0, m_G=m_G)
    domain.positive(sigma=sigma)
    d, m_S, m_G, trials = int(d), int(m_S), int(m_G), int(trials)
    rng, mu = np.random.default_rng([seed, d, m_S, m_G]), np.full(d, 1 / math.sqrt(d))
    real = _class_counts(m_S, trials, balanced, 2, rng)
    synthetic = _class_counts(m_G, trials, balanced, 0, rng)
    if brute_force:
        return _brute_force(real, synthetic, mu, sigma, rng)
    size = max(1, NUMBERS_PER_CHUNK // d)
    chunks = [
        _exact(real[start : start + size], synthetic[start : start + size], mu, sigma, rng)
        for start in range(0, trials, size)
    ]
    theta, train = [chunk.theta for chunk in chunks], [chunk.train for chunk in chunks]
    return _scored(np.concatenate(theta), np.concatenate(train), mu, sigma)
