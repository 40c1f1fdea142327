"""The gap's decomposition and the total variation, from measured errors."""

import math
from dataclasses import dataclass

from gda_lightning.theory import domain
from gda_lightning.theory.held_out import held_out_bound
from gda_lightning.theory.results import Bound, Label


@dataclass(frozen=True)
class Gap:
    """The gap and its signed parts: gap = heldout - train = divergence + mixed, exactly."""

    train: float
    heldout: float
    gap: float
    divergence: float | None
    mixed: float | None
    label: Label = "estimate"


def decompose_gap(
    m_S: int,
    m_G: int,
    train_real: float,
    train_synthetic: float | None,
    heldout_real: float,
    heldout_synthetic: float | None,
) -> Gap:
    """Split the gap, given four mean losses. Without `heldout_synthetic` the parts are None."""
    domain.sample_sizes(m_S, m_G)
    domain.not_negative(train_real=train_real, heldout_real=heldout_real)
    if not m_G:
        gap = heldout_real - train_real
        return Gap(train_real, heldout_real, gap, 0.0, gap)
    if train_synthetic is None:
        raise ValueError(f"m_G = {m_G} needs the loss on the synthetic training points.")
    domain.not_negative(train_synthetic=train_synthetic, heldout_synthetic=heldout_synthetic or 0)
    synthetic_fraction = m_G / (m_S + m_G)
    train = (1 - synthetic_fraction) * train_real + synthetic_fraction * train_synthetic
    gap = heldout_real - train
    if heldout_synthetic is None:
        return Gap(train, heldout_real, gap, None, None)
    divergence = synthetic_fraction * (heldout_real - heldout_synthetic)
    return Gap(train, heldout_real, gap, divergence, gap - divergence)


@dataclass(frozen=True)
class TwoSample:
    """An estimate of tv, and a guaranteed lower limit. Samples can give no upper limit."""

    estimate: float
    lower: float


def total_variation_from_errors(
    errors_real: int, n_real: int, errors_synthetic: int, n_synthetic: int, delta: float = 0.05
) -> TwoSample:
    """Estimate tv from the held-out errors of a classifier that tells real from synthetic."""
    domain.failure_probability(delta)
    real = held_out_bound(errors_real, n_real, delta / 2)
    synthetic = held_out_bound(errors_synthetic, n_synthetic, delta / 2)
    return TwoSample(
        estimate=max(0.0, 1 - errors_real / n_real - errors_synthetic / n_synthetic),
        lower=max(0.0, 1 - real.total - synthetic.total),
    )


def total_variation_from_kl(kl: float, n: int = 1) -> Bound:
    """Bound the tv between n-fold products, by Pinsker's or Bretagnolle-Huber's inequality."""
    domain.whole(0, n=n)
    if not kl >= 0:
        raise ValueError(f"kl must be 0 or more; got {kl}.")
    total = n * kl if n else 0.0
    return Bound({"tv": math.sqrt(min(total / 2, -math.expm1(-total)))}, "guarantee")
