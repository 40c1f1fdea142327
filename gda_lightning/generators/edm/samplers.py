"""Solvers of EDM's probability-flow equation dx/dsigma = (x - D(x; sigma)) / sigma."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from torch import Tensor

Denoise = Callable[[Tensor, float], Tensor]


def _to_solver_dtype(values: Tensor) -> Tensor:
    """Convert to float64, except on devices that lack it, such as Apple's GPUs."""
    return values.double() if values.device.type in ("cpu", "cuda") else values.float()


def noise_levels(
    steps: int,
    sigma_min: float = 0.002,
    sigma_max: float = 80.0,
    rho: float = 7.0,
    fraction: float = 1.0,
) -> list[float]:
    """Return `steps` falling noise levels and then 0, by Eq. (5) of Karras et al. 2022.

    A `fraction` below 1 gives only that last part of the schedule, in proportionally fewer steps.

    >>> [round(sigma, 3) for sigma in noise_levels(3)]
    [80.0, 2.515, 0.002, 0.0]
    """
    first, last = sigma_max ** (1 / rho), sigma_min ** (1 / rho)
    if fraction < 1:
        first = last + fraction * (first - last)
        steps = math.ceil(fraction * (steps - 1)) + 1
    return [(first + (last - first) * i / max(1, steps - 1)) ** rho for i in range(steps)] + [0.0]


@dataclass(frozen=True)
class Churn:
    """The noise that the stochastic sampler adds before each step in sigma_min..sigma_max.

    The first four fields are the paper's S_churn, S_tmin, S_tmax and S_noise.
    """

    amount: float
    sigma_min: float
    sigma_max: float
    scale: float
    normal: Callable[[], Tensor]

    def add_noise(self, x: Tensor, sigma: float, steps: int) -> tuple[Tensor, float]:
        """Return the noisier images and their new noise level."""
        if not self.sigma_min <= sigma <= self.sigma_max:
            return x, sigma
        raised = sigma * (1 + min(self.amount / steps, math.sqrt(2) - 1))
        return x + self.scale * math.sqrt(raised**2 - sigma**2) * self.normal(), raised


def heun(
    denoise: Denoise, latents: Tensor, levels: Sequence[float], churn: Churn | None = None
) -> Tensor:
    """Run Algorithm 2 of Karras et al. 2022. Each step but the last calls the network twice."""
    x = _to_solver_dtype(latents) * levels[0]
    for sigma, next_sigma in pairwise(levels):
        if churn:
            x, sigma = churn.add_noise(x, sigma, len(levels) - 1)
        slope = (x - denoise(x, sigma)) / sigma
        if next_sigma:
            euler = x + (next_sigma - sigma) * slope
            slope = (slope + (euler - denoise(euler, next_sigma)) / next_sigma) / 2
        x = x + (next_sigma - sigma) * slope
    return x


def multistep(denoise: Denoise, latents: Tensor, levels: Sequence[float]) -> Tensor:
    """Run DPM-Solver++(2M) of Lu et al. 2022. It is second order, with one network call a step."""
    x = _to_solver_dtype(latents) * levels[0]
    previous_denoised: Tensor | None = None
    previous_step = 0.0
    for sigma, next_sigma in pairwise(levels[:-1]):
        denoised = denoise(x, sigma)
        step = math.log(sigma / next_sigma)
        target = denoised
        if previous_denoised is not None:
            target = denoised + (denoised - previous_denoised) * (step / (2 * previous_step))
        x = target + (x - target) * (next_sigma / sigma)
        previous_denoised, previous_step = denoised, step
    # The last step goes to a noise level of 0, where the result is the denoiser's output.
    return _to_solver_dtype(denoise(x, levels[-2]))
