"""What Theorem 3.1 and Corollary 3.1 say of how many synthetic images are worth having."""

from dataclasses import dataclass

import numpy as np

from gda_lightning.theory import domain
from gda_lightning.theory.results import Label
from gda_lightning.theory.stability import augmentation_sizes, compare_rates, gda_bound

SIZES = sorted({int(float(f"{size:.2g}")) for size in np.geomspace(1, 1e12, 241)})


@dataclass(frozen=True)
class EfficientSize:
    """`m_G` is the efficient size, `best` has the lowest bound, and `ratio` is Corollary 3.1's."""

    m_G: int
    best: int
    ratio: float
    sentence: str
    label: Label = "estimate"


def efficient_size(
    m_S: int, *, tv: float | None, penalty: float | None, saw_sample: bool = True
) -> EfficientSize | None:
    """The m_G past which Theorem 3.1 is mostly divergence, or None where it has no such point.

    Args:
        tv: As measured. At 0 or None, nothing is known to set against the other terms.
        penalty: Of a convex head, whose beta is of order 1 / (penalty m_T). None stands for a
            network that SGD trains, whose beta does not fall with m_G.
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
