"""Solvers of EDM's probability-flow equation dx/dsigma = (x - D(x; sigma)) / sigma."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from torch import Tensor

Denoise = Callable[[Tensor, float], Tensor]
FINEST_NEEDED, COARSEST_NEEDED = 0.004, 10.0  # noise levels, for pixels in -1..1


def _precise(values: Tensor) -> Tensor:
    """Apple's GPUs have no float64."""
    return values.double() if values.device.type in ("cpu", "cuda") else values.float()


def noise_levels(
    steps: int, lowest: float = 0.002, highest: float = 80.0, rho: float = 7.0, share: float = 1.0
) -> list[float]:
    """Eq. (5) of Karras et al. 2022: `steps` falling levels, and then 0.

    A `share` below 1 gives only that last part of the way, in as much fewer steps.
    """
    first, last = highest ** (1 / rho), lowest ** (1 / rho)
    if share < 1:
        first, steps = last + share * (first - last), math.ceil(share * (steps - 1)) + 1
    return [(first + (last - first) * i / max(1, steps - 1)) ** rho for i in range(steps)] + [0.0]


def without_idle_levels(levels: Sequence[float]) -> list[float]:
    """Far above the images' spread the path is straight, and far below a grey level it has ended.

    >>> [round(x, 2) for x in without_idle_levels(noise_levels(9))]
    [80.0, 7.1, 2.52, 0.74, 0.17, 0.03, 0.0]
    """
    return [levels[0], *(x for x in levels[1:] if FINEST_NEEDED < x < COARSEST_NEEDED), 0.0]


@dataclass(frozen=True)
class Churn:
    """Fresh noise that is added, and then removed again, at levels in lowest..highest."""

    amount: float
    lowest: float
    highest: float
    scale: float
    normal: Callable[[], Tensor]

    def add_noise(self, x: Tensor, sigma: float, steps: int) -> tuple[Tensor, float]:
        if not self.lowest <= sigma <= self.highest:
            return x, sigma
        raised = sigma * (1 + min(self.amount / steps, math.sqrt(2) - 1))
        return x + self.scale * math.sqrt(raised**2 - sigma**2) * self.normal(), raised


def heun(
    denoise: Denoise, latents: Tensor, levels: Sequence[float], churn: Churn | None = None
) -> Tensor:
    """Algorithm 2 of Karras et al. 2022, with two network calls in each step but the last."""
    x = _precise(latents) * levels[0]
    for sigma, lower in pairwise(levels):
        if churn:
            x, sigma = churn.add_noise(x, sigma, len(levels) - 1)
        slope = (x - denoise(x, sigma)) / sigma
        if lower:
            guess = x + (lower - sigma) * slope
            slope = (slope + (guess - denoise(guess, lower)) / lower) / 2
        x = x + (lower - sigma) * slope
    return x


def multistep(denoise: Denoise, latents: Tensor, levels: Sequence[float]) -> Tensor:
    """DPM-Solver++(2M) of Lu et al. 2022: second order, with one network call in each step."""
    x = _precise(latents) * levels[0]
    previous: tuple[Tensor, float] | None = None
    for sigma, lower in pairwise(levels[:-1]):
        target = clean = denoise(x, sigma)
        stride = math.log(sigma / lower)
        if previous:
            target = clean + (clean - previous[0]) * (stride / (2 * previous[1]))
        x = target + (x - target) * (lower / sigma)
        previous = clean, stride
    return _precise(denoise(x, levels[-2]))
