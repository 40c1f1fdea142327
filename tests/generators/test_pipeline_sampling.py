"""The diffusers samplers, on a Gaussian whose denoiser is known exactly."""

from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from diffusers import DDIMScheduler, FlowMatchEulerDiscreteScheduler, PNDMScheduler

from gda_lightning.generators import Noise, Task
from gda_lightning.generators.diffusers.latent import LatentDiffusion
from gda_lightning.generators.diffusers.lora import diffusion_loss, flow_loss
from gda_lightning.generators.diffusers.pixel import PixelDiffusion, ddim, trailing_timesteps
from gda_lightning.pools.pool import open_pool, write_pool
from gda_lightning.pools.provenance import Provenance
from gda_lightning.store.files import content_digest, digest
from tests import tiny_pipelines
from tests.generators.test_own_generators import save_pipeline
from tests.helpers import random_images

MEAN, SPREAD = 0.3, 0.5


def exact(scheduler):
    """The best prediction there is for data from N(MEAN, SPREAD^2)."""

    def predict(x, level):
        signal = scheduler.alphas_cumprod[level].double()
        gain = signal**0.5 * SPREAD**2 / (signal * SPREAD**2 + 1 - signal)
        clean = MEAN + gain * (x - signal**0.5 * MEAN)
        noise = (x - signal**0.5 * clean) / (1 - signal) ** 0.5
        velocity = signal**0.5 * noise - (1 - signal) ** 0.5 * clean
        predictions = {"epsilon": noise, "sample": clean, "v_prediction": velocity}
        return predictions[scheduler.config.prediction_type]

    return predict


@pytest.mark.parametrize("prediction", ["epsilon", "sample", "v_prediction"])
def test_any_number_of_steps_gives_the_gaussians_spread(prediction):
    scheduler = DDIMScheduler(clip_sample=False, prediction_type=prediction)
    start = torch.tensor([0.0, 1.0], dtype=torch.float64)  # The sampler is linear in its noise.
    for steps in (7, 13, 30, 48, 50, 61, 103, 334, 501, 999):
        middle, above = ddim(exact(scheduler), scheduler, start, trailing_timesteps(1000, steps))
        assert middle == pytest.approx(MEAN, abs=0.002)
        # A first-order solver falls short by about a constant over its steps, and never overshoots.
        assert 1 - 4 / steps < (above - middle) / SPREAD < 1, steps


def test_levels_are_distinct_and_start_at_pure_noise():
    for steps in range(1, 1001):
        levels = trailing_timesteps(1000, steps)
        assert (levels[0], len(set(levels))) == (999, steps)
        assert levels[-1] >= 0


@pytest.mark.parametrize("steps", [1, 8, 50])
def test_steps_that_divide_the_levels_give_diffusers_own_samples(steps):
    """At such step counts, diffusers' fixed stride lands on every timestep."""
    scheduler = DDIMScheduler(timestep_spacing="trailing")
    predict = exact(scheduler)
    theirs = start = torch.randn(100, generator=torch.Generator().manual_seed(0))
    scheduler.set_timesteps(steps)
    for level in scheduler.timesteps:
        step = scheduler.step(predict(theirs, level), level, theirs, use_clipped_model_output=True)
        theirs = step.prev_sample
    assert torch.equal(ddim(predict, scheduler, start, trailing_timesteps(1000, steps)), theirs)


@pytest.mark.parametrize("strength", [0.1, 0.3, 0.5])
def test_a_variation_keeps_the_spread_and_as_much_of_its_source_as_the_noise_leaves(strength):
    save_pipeline()
    generator = PixelDiffusion(Task((16, 16, 3), (1,)), "pipeline")
    scheduler = generator.scheduler = DDIMScheduler(clip_sample=False)
    generator.predict = lambda x, level, labels: exact(scheduler)(x, level)
    noise = Noise(0, 0, 64, torch.device("cpu"))
    sources = MEAN + SPREAD * noise.normal(3, 16, 16)
    varied = generator.redraw(sources, torch.zeros(64), torch.full([64], strength), noise, 130)
    signal = scheduler.alphas_cumprod[round(1000 * strength) - 1].item()
    kept = (signal * SPREAD**2 / (signal * SPREAD**2 + 1 - signal)) ** 0.5
    assert np.corrcoef(sources.ravel(), varied.ravel())[0, 1] == pytest.approx(kept, abs=0.015)
    assert varied.std() == pytest.approx(SPREAD, rel=0.04)


@pytest.mark.parametrize("kind", [DDIMScheduler, PNDMScheduler])
def test_a_latent_pipeline_gives_the_spread_at_steps_that_its_own_scheduler_misses(kind):
    pipeline = tiny_pipelines.stable_diffusion()
    pipeline.scheduler = kind.from_config(
        pipeline.scheduler.config, timestep_spacing="trailing", clip_sample=False
    )
    predict = exact(pipeline.scheduler)
    pipeline.unet.forward = lambda x, level, **_: [predict(x, int(level))]
    pipeline = LatentDiffusion(Task((8, 8, 3), (1,)), pipeline, lambda: pipeline, [["a"]]).pipeline
    start = torch.arange(2.0).repeat(32).view(1, 4, 4, 4)
    for steps in (13, 61, 103):
        options = {"num_inference_steps": steps, "guidance_scale": 1, "output_type": "latent"}
        middle, above = pipeline("a", latents=start, **options).images.ravel()[:2]
        assert 1 - 4 / steps < (above - middle) / SPREAD < 1, steps


@pytest.mark.parametrize("prediction", ["epsilon", "sample", "v_prediction"])
def test_the_diffusion_loss_of_the_exact_denoiser_is_the_posteriors_variance(prediction):
    scheduler = DDIMScheduler(prediction_type=prediction)
    signal = scheduler.alphas_cumprod
    variance = SPREAD**2 * (1 - signal) / (signal * SPREAD**2 + 1 - signal)
    weight = {"epsilon": signal / (1 - signal), "sample": 1, "v_prediction": 1 / (1 - signal)}
    torch.manual_seed(0)
    loss = diffusion_loss(exact(scheduler), MEAN + SPREAD * torch.randn(100_000), scheduler)
    assert loss.item() == pytest.approx((weight[prediction] * variance).mean().item(), rel=0.03)


def test_the_flow_that_has_no_loss_leads_diffusers_scheduler_to_the_data():
    scheduler, clean = FlowMatchEulerDiscreteScheduler(), torch.full((50, 1, 2, 2), MEAN)

    def towards_the_mean(x, level):
        return (x - MEAN) / (level.view(-1, 1, 1, 1) / 1000)

    assert flow_loss(towards_the_mean, clean, scheduler) < 1e-8
    scheduler.set_timesteps(3)
    x = torch.randn_like(clean)
    for level in scheduler.timesteps:
        x = scheduler.step(towards_the_mean(x, level), level, x).prev_sample
    torch.testing.assert_close(x, clean)


@pytest.mark.slow
@pytest.mark.parametrize(("steps", "was_right"), [(2, True), (3, False)])
def test_pools_and_runs_from_a_fixed_stride_are_trusted_only_where_it_was_right(
    steps, was_right, sample, capsys
):
    save_pipeline(classes=10)
    files = [content_digest(x) for x in sorted(Path("pipeline").rglob("*")) if x.is_file()]
    pool = digest({"steps": steps}, 0, (8, 8, 1), [10] * 10)
    place = Path(
        "cache/generators", digest(str(Path("pipeline").absolute()), files), f"pool-{pool}"
    )
    marked, labels = random_images(20).images, np.arange(20) % 10
    write_pool(place / "pool.npz", [marked], labels, (8, 8, 1), Provenance(), "0123456789")

    keys = {"generator.source": "pipeline", "generator.sampling.steps": steps, "cache": "cache"}
    keys |= {"generator": "diffusers", "trainer.sampling_batch": 10, "mG": 20, "out": "run"}
    results = sample(**keys)
    assert (open_pool(Path("run/samples.npz"), Path()).samples.images == marked).all() == was_right
    assert results["provenance"]["saw_outside_data"]

    assert sample(**keys) == results
    assert "wrong noise" not in capsys.readouterr().err
    stored = yaml.safe_load(Path("run/config.yaml").read_text())
    release_keys = {"name": "diffusers", "sampling": {"steps": steps}}
    stored["generator"] = release_keys | {"source": stored["generator"]["source"]}
    Path("run/config.yaml").write_text(yaml.safe_dump(stored))
    assert sample(**keys) == results
    assert ("wrong noise" in capsys.readouterr().err) != was_right
    sample("generator.source=run/samples.npz", generator="pool", mG=20)
    assert ("wrong noise" in capsys.readouterr().err) != was_right
