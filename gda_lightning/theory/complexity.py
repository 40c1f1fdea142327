"""Rademacher complexities and covering numbers.

Only the upper limits that hold for every sample may enter a guarantee. A value computed from one
(hypotheses, points) matrix of losses describes that sample alone, so it is an estimate.
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from gda_lightning.theory import domain
from gda_lightning.theory.results import Input, Label

MAX_ENUMERATED_POINTS = 20
SIGNS_PER_CHUNK = 1024


def transductive_scale(m: int, n: int) -> float:
    """Return the factor (1/m + 1/n)³ m n that the transductive bounds share."""
    domain.whole(1, m=m, n=n)
    return (1 / m + 1 / n) ** 3 * m * n


def rademacher_limit(n_hyp: int, m: int) -> float:
    """Return Massart's upper limit on the complexity of `n_hyp` hypotheses, on any data."""
    domain.whole(1, n_hyp=n_hyp, m=m)
    return min(0.5, math.sqrt(math.log(n_hyp) / (2 * m)))


def transductive_rademacher_limit(n_hyp: int, m: int, n: int) -> float:
    """Return Massart's limit for m + n points, of which m are the sample."""
    domain.whole(1, n_hyp=n_hyp)
    return math.sqrt(transductive_scale(m, n) * math.log(2 * n_hyp) / 2)


def transductive_from_ordinary(rademacher: float, m: int) -> float:
    """Return Lemma 8's limit, corrected, at n = m, from the complexity of the 2m points."""
    domain.not_negative(rademacher=rademacher)
    domain.whole(1, m=m)
    return 4 * rademacher + math.sqrt(2 / m)


def sample_rademacher(
    losses: ArrayLike, m: int | None = None, draws: int | None = None, seed: int = 0
) -> Input:
    """Estimate one sample's Rademacher complexity, transductive if `m` of its points train.

    The mean is taken exactly over all signs, or over `draws` random ones.
    """
    table = np.asarray(losses, float)
    if table.ndim != 2 or not table.size or not ((table >= 0) & (table <= 1)).all():
        raise ValueError("losses must be a (hypotheses, points) matrix of values in 0..1.")
    points, probability, up, down = table.shape[1], 0.5, 1.0, -1.0
    if m is not None:
        domain.whole(1, m=m, **{"points - m": points - m})
        probability, up, down = 1 - m / points, points / (points - m), -points / m
    if draws is None and points > MAX_ENUMERATED_POINTS:
        raise ValueError(f"draws must be given for more than {MAX_ENUMERATED_POINTS} points.")
    count, total, rng = 2**points if draws is None else draws, 0.0, np.random.default_rng(seed)
    domain.whole(1, draws=count)
    for start in range(0, count, SIGNS_PER_CHUNK):
        numbers = np.arange(start, min(count, start + SIGNS_PER_CHUNK))
        if draws is None:
            ups = (numbers[:, None] >> np.arange(points) & 1).astype(bool)
            weights = np.where(ups, probability, 1 - probability).prod(1)
        else:
            ups = rng.random((len(numbers), points)) < probability
            weights = np.full(len(numbers), 1 / count)
        sums = np.where(ups, up, down) @ table.T / points
        total += float(weights @ (sums if m is None else np.abs(sums)).max(1))
    return Input(total, "estimate", "measured on one sample")


def cover_radius(
    n_hyp: int, m: int, n: int, epsilon: float, distance: Literal["renyi", "l1"] = "renyi"
) -> float:
    """Return the radius at which one centre covers all symmetric epsilon-sensitive priors."""
    domain.whole(1, n_hyp=n_hyp, m=m, n=n)
    domain.not_negative(epsilon=epsilon)
    _check_distance(distance)
    return min(math.log(n_hyp) if distance == "renyi" else 2.0, epsilon * min(m, n))


def _check_distance(distance: str) -> None:
    if distance not in ("renyi", "l1"):
        raise ValueError(f"distance must be 'renyi' or 'l1'; got {distance!r}.")


@dataclass(frozen=True)
class Cover:
    """The rows that serve as a cover's centres, and the log of their number."""

    centres: list[int]
    log_cover: float
    label: Label = "estimate"


def greedy_cover(
    priors: ArrayLike, alpha: float, distance: Literal["renyi", "l1"] = "renyi"
) -> Cover:
    """Choose rows of (priors, hypotheses) that cover the rest within `alpha`.

    Priors that were not sampled may lie outside the cover, so it is an estimate.
    """
    table = np.asarray(priors, float)
    if table.ndim != 2 or not table.size or (table < 0).any() or not np.allclose(table.sum(1), 1):
        raise ValueError("each row of priors must be a probability distribution.")
    domain.not_negative(alpha=alpha)
    _check_distance(distance)
    if distance == "l1":
        covers = np.array([np.abs(table - centre).sum(1) <= alpha for centre in table])
    else:
        covers = np.array([(table * math.exp(-alpha) <= centre).all(1) for centre in table])
    uncovered, centres = np.ones(len(table), bool), []
    while uncovered.any():
        centres.append(int(covers[:, uncovered].sum(1).argmax()))
        uncovered &= ~covers[centres[-1]]
    return Cover(centres, math.log(len(centres)))
