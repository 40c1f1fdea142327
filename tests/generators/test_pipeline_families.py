"""What each kind of latent pipeline is really called with, and when its weights are in memory."""

import gc
import weakref

import diffusers
import pytest
import torch

import gda_lightning
from gda_lightning.commands.table import COMMANDS
from gda_lightning.errors import InputError, RunError
from gda_lightning.generators.diffusers import files, sampler
from gda_lightning.run.inputs import open_source
from tests import tiny_pipelines
from tests.helpers import QUICK


def turbo():
    pipeline = tiny_pipelines.xl()
    pipeline.scheduler = diffusers.EulerAncestralDiscreteScheduler(
        **tiny_pipelines.SCHEDULE, timestep_spacing="trailing"
    )
    return pipeline


def lcm():
    parts = tiny_pipelines.stable_diffusion().components
    parts |= {"unet": tiny_pipelines.unet(8, time_cond_proj_dim=4)}
    parts |= {"scheduler": diffusers.LCMScheduler(**tiny_pipelines.SCHEDULE)}
    return diffusers.LatentConsistencyModelPipeline(**parts, requires_safety_checker=False)


def schnell():
    pipeline = tiny_pipelines.flux()
    config = pipeline.transformer.config
    pipeline.transformer = type(pipeline.transformer).from_config(config, guidance_embeds=False)
    return pipeline


MODELS = {"sd": tiny_pipelines.stable_diffusion, "dev": tiny_pipelines.flux}
MODELS |= {"sd3": tiny_pipelines.sd3, "turbo": turbo, "lcm": lcm, "schnell": schnell}


@pytest.fixture
def opened(digits):
    def opened(model, **given):
        MODELS[model]().save_pretrained("model")  # The folder's name gives nothing away.
        keys = {f"generator.{x.replace('__', '.')}": y for x, y in given.items()}
        keys |= {"generator": "diffusers", "generator.source": "model", "generator.resolution": 8}
        return open_source(COMMANDS["sample"].read(keys | {"data": "digits"}, None), digits)

    return opened


def denoiser_calls(source):
    """The positional and named arguments of each call, for one sample."""
    generator, calls = source.origin, []
    generator.batch_size_override = 1
    generator.denoiser.register_forward_pre_hook(lambda _, *x: calls.append(x), with_kwargs=True)
    generator.sample(1)
    return calls


@pytest.mark.parametrize(
    ("model", "steps", "images"), [("sd", 50, 2), ("turbo", 4, 1), ("lcm", 4, 1), ("schnell", 4, 1)]
)
def test_a_distilled_model_takes_few_unguided_steps_and_is_warned_of(model, steps, images, opened):
    source = opened(model)
    calls = denoiser_calls(source)
    noisy = calls[0][0][0] if calls[0][0] else calls[0][1]["hidden_states"]
    assert (len(calls), len(noisy)) == (steps, images)  # Guidance doubles the batch.
    assert [x.kind for x in source.warnings] == ["few_step_model"] * (steps == 4)


@pytest.mark.parametrize(
    ("model", "keys"),
    [
        ("schnell", {"guidance": 3}),
        ("turbo", {"negative_prompt": "blurred"}),
        ("lcm", {"negative_prompt": "blurred"}),
        ("lcm", {"sampling__steps": 51}),
    ],
)
def test_a_key_that_the_model_cannot_use_is_refused(model, keys, opened):
    with pytest.raises(InputError, match=next(iter(keys)).replace("__", ".")):
        opened(model, **keys)


def test_a_strength_leaves_fluxs_guidance_as_it_is(opened):
    for strength in (None, 0.5):
        calls = denoiser_calls(opened("dev", strength=strength, sampling__steps=2))
        assert calls[0][1]["guidance"].item() == 3.5


@pytest.mark.parametrize("model", ["sd", "dev", "sd3", "lcm"])
def test_a_strength_runs_exactly_its_fraction_of_the_steps(model, opened):
    # In floating point, 15 / 22 * 22 is below 15, and 14 / 25 * 25 is above 14.
    for remaining, steps in ((15, 22), (14, 25)):
        source = opened(model, strength=remaining / steps, sampling__steps=steps)
        assert len(denoiser_calls(source)) == remaining


@pytest.mark.parametrize(
    "kind", ["PNDMScheduler", "EulerAncestralDiscreteScheduler", "DPMSolverMultistepScheduler"]
)
def test_trailing_spacing_takes_the_steps_that_were_asked_for(kind):
    pipeline = tiny_pipelines.stable_diffusion()
    config = pipeline.scheduler.config
    pipeline.scheduler = getattr(diffusers, kind).from_config(config, timestep_spacing="trailing")
    sampler.mend_scheduler(pipeline)
    scheduler = pipeline.scheduler
    for steps in range(1, 130):
        scheduler.set_timesteps(steps)
        assert (len(scheduler.timesteps), len(scheduler.sigmas)) == (steps, steps + 1)
        assert scheduler.timesteps.min() >= 0 == scheduler.sigmas[-1]
    extra = [steps for steps in range(1, 130) if sampler.gets_an_extra_step(scheduler, steps)]
    assert extra == [61, 103, 121, 122]


@pytest.fixture
def loads(monkeypatch):
    """A weak reference to the denoiser of each pipeline that is loaded with its weights."""
    found, load = [], files.load_pipeline

    def recording(*arguments, with_weights=True):
        pipeline = load(*arguments, with_weights=with_weights)
        if with_weights:
            gc.collect()
            assert not any(reference() for reference in found), "two copies at once"
            found.append(weakref.ref(pipeline.unet))
        return pipeline

    monkeypatch.setattr(files, "load_pipeline", recording)
    tiny_pipelines.stable_diffusion().save_pretrained("model")
    return found


KEYS = {"generator": "diffusers", "generator.source": "model", "generator.sampling.steps": 1}


@pytest.mark.slow
@pytest.mark.parametrize("lora_steps", [0, 1])
def test_weights_are_loaded_only_to_work_and_then_freed(lora_steps, loads, train):
    keys = KEYS | {"mG": 20, "generator.lora.steps": lora_steps}
    train(**keys, out="first")
    train(**keys, out="first")
    train(**keys, out="from_the_cached_pool")
    gc.collect()
    assert [reference() for reference in loads] == [None]


@pytest.mark.slow
def test_a_study_holds_one_copy_at_a_time(loads):
    keys = QUICK | KEYS | {"mG": 20, "study.seeds": 1}
    keys |= {"study.arms": [{"generator.guidance": x} for x in (1, 2)], "study.workers": 1}
    gda_lightning.study(**keys, **{"study.protocol": "grid"})
    gc.collect()
    assert [reference() for reference in loads] == [None] * len(loads) != []


def test_running_out_of_memory_names_the_dtype(opened, monkeypatch):
    generator = opened("sd").origin

    def too_large(*_, **__):
        return torch.empty(2**60, dtype=torch.uint8)

    monkeypatch.setattr(diffusers.AutoPipelineForText2Image, "from_pretrained", too_large)
    with pytest.raises(RunError, match=r"memory is full\. generator\.dtype=bfloat16"):
        generator.sample(1)
