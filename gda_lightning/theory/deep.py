"""Theorem 3.3, for a bias-free ReLU chain trained by plain SGD on a GAN's samples.

`norms` are the Euclidean norms of the layers' flattened weights, and inputs lie in [0, 1]^d.
Products of norms overflow, so everything is a natural log.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gda_lightning.theory import domain
from gda_lightning.theory.results import Bound, Label, LogBound
from gda_lightning.theory.stability import check_inputs, order_terms


@dataclass(frozen=True)
class Capacity:
    """The logs of the loss's range M and of its Lipschitz constant rho in the weights."""

    log_M: float
    log_rho: float
    label: Label = "order"


def network_capacity(norms: Sequence[float], d: int) -> Capacity:
    """Return the constants of Lemma B.10.

    A ResNet is outside the lemma's assumptions, so for one they are only an indicator.
    """
    domain.whole(1, d=d, layers=len(norms))
    for norm in norms:
        domain.positive(norm=norm)
    logs = np.log(np.asarray(norms, float))
    log_product = math.log(d) / 2 + logs.sum()
    return Capacity(
        log_M=float(np.logaddexp(math.log(math.log(2)), log_product)),
        log_rho=float(log_product + np.logaddexp.reduce(-logs)),
    )


@dataclass(frozen=True, kw_only=True)
class SGDConstants(Capacity):
    """A network's capacity, with the log of SGD's uniform stability beta."""

    log_beta: float

    @property
    def vacuous(self) -> bool:
        return self.log_beta >= self.log_M


def sgd_constants(norms: Sequence[float], d: int, m: int, steps: int, c: float) -> SGDConstants:
    """Return the constants of Lemmas B.10 and B.11.

    SGD takes `steps` single-example steps on m points, with a learning rate of c / (smoothness t).
    """
    domain.whole(1, m=m, steps=steps)
    domain.positive(c=c)
    if steps <= m:
        raise ValueError(f"Lemma B.11 needs more steps than the {m} points; got {steps}.")
    capacity = network_capacity(norms, d)
    log_beta = math.log(16) + 2 * capacity.log_rho + c * math.log(steps) - (1 + c) * math.log(m)
    return SGDConstants(capacity.log_M, capacity.log_rho, log_beta=log_beta)


def gan_total_variation(d: int, depth: int, m: int) -> Bound:
    """Return Lemma B.12's expected tv (order) of a perfectly trained GAN of `depth` layers."""
    domain.whole(1, d=d, depth=depth)
    domain.whole(2, m=m, **{"d * depth": d * depth})
    size = float(d) * depth
    return Bound({"tv": min(1.0, (size**2 * math.log(size) * math.log(m) / m) ** 0.25)}, "order")


def deep_bound(
    norms: Sequence[float],
    d: int,
    depth: int,
    m_S: int,
    m_G: int,
    steps: int,
    c: float,
    tau: float = 1.0,
    delta: float = 0.05,
) -> LogBound:
    """Return Theorem 3.3's bound (order), for a generator of `depth` layers.

    The paper does not bound tau, so it defaults to its worst case.
    """
    check_inputs(m_S, m_G, 1, 0, 0, tau, delta)
    constants = sgd_constants(norms, d, m_S + m_G, steps, c)
    tv = gan_total_variation(d, depth, m_S).total
    # Each term is a multiple of either beta or M, so compute it with both at 1.
    factors = order_terms(m_S, m_G, 1, 1, tv, tau, -math.log(delta))
    log_terms = {
        name: (math.log(factor) if factor else -math.inf)
        + (constants.log_beta if name in ("coupling", "stability") else constants.log_M)
        for name, factor in factors.items()
    }
    return LogBound(log_terms, "order", constants.log_M)
