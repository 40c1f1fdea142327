"""The diffusers samplers, on a Gaussian whose denoiser is known exactly."""

import pytest
import torch
from diffusers import DDIMScheduler

from gda_lightning.generators.pipeline import ddim, evenly_down_from

MEAN, SPREAD = 0.3, 0.5


def exact(scheduler):
    """The best prediction there is for data from N(MEAN, SPREAD^2)."""

    def predict(x, level):
        signal = scheduler.alphas_cumprod[level].double()
        gain = signal**0.5 * SPREAD**2 / (signal * SPREAD**2 + 1 - signal)
        clean = MEAN + gain * (x - signal**0.5 * MEAN)
        noise = (x - signal**0.5 * clean) / (1 - signal) ** 0.5
        velocity = signal**0.5 * noise - (1 - signal) ** 0.5 * clean
        answers = {"epsilon": noise, "sample": clean, "v_prediction": velocity}
        return answers[scheduler.config.prediction_type]

    return predict


@pytest.mark.parametrize("prediction", ["epsilon", "sample", "v_prediction"])
def test_any_number_of_steps_gives_the_gaussians_spread(prediction):
    scheduler = DDIMScheduler(clip_sample=False, prediction_type=prediction)
    start = torch.tensor([0.0, 1.0], dtype=torch.float64)  # The sampler is linear in its noise.
    for steps in (7, 13, 30, 48, 50, 61, 103, 334, 501, 999):
        middle, above = ddim(exact(scheduler), scheduler, start, evenly_down_from(1000, steps))
        assert middle == pytest.approx(MEAN, abs=0.002)
        # A first-order solver falls short by about a constant over its steps, and never overshoots.
        assert 1 - 4 / steps < (above - middle) / SPREAD < 1, steps


def test_levels_are_distinct_and_start_at_pure_noise():
    for steps in range(1, 1001):
        levels = evenly_down_from(1000, steps)
        assert (levels[0], len(set(levels))) == (999, steps)
        assert levels[-1] >= 0


@pytest.mark.parametrize("steps", [1, 8, 50])
def test_steps_that_divide_the_levels_give_diffusers_own_samples(steps):
    """So the pools that release 0.1 cached at such steps can be extended."""
    scheduler = DDIMScheduler(timestep_spacing="trailing")
    predict = exact(scheduler)
    theirs = start = torch.randn(100, generator=torch.Generator().manual_seed(0))
    scheduler.set_timesteps(steps)
    for level in scheduler.timesteps:
        step = scheduler.step(predict(theirs, level), level, theirs, use_clipped_model_output=True)
        theirs = step.prev_sample
    assert torch.equal(ddim(predict, scheduler, start, evenly_down_from(1000, steps)), theirs)
