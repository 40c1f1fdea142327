"""What a latent pipeline is sampled with: its steps, its guidance and its scheduler."""

import functools
import inspect
import math
import re
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import numpy as np
import torch

from gda_lightning.errors import InputError

USUAL_STEPS = 50
FEW_STEPS = 4
FEW_STEP_NAMES = {"turbo", "schnell", "lightning", "lcm"}
FEW_STEP_SCHEDULERS = ("LCMScheduler", "TCDScheduler")
# These schedulers have a fixed stride, which misses the next timestep at most step counts, or
# starts short of pure noise. PNDM is also off by one timestep when it starts from an image.
FIXED_STRIDE_SCHEDULERS = ("DDIMScheduler", "PNDMScheduler")


def call_arguments(pipeline: Any) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(pipeline.__call__).parameters


def denoiser_name(pipeline: Any) -> str:
    return "unet" if "unet" in pipeline.components else "transformer"


def _embeds_guidance(pipeline: Any) -> bool:
    """Tell whether the guidance is an input of the denoiser, which was distilled with it."""
    config = getattr(pipeline, denoiser_name(pipeline)).config
    return bool(config.get("guidance_embeds") or config.get("time_cond_proj_dim"))


def _ignores_guidance(pipeline: Any) -> bool:
    # FLUX applies no guidance but the embedded one, which schnell lacks.
    return "true_cfg_scale" in call_arguments(pipeline) and not _embeds_guidance(pipeline)


def is_few_step(pipeline: Any, source: str) -> bool:
    """Tell whether the model was distilled for a few steps. Call it before `mend_scheduler`."""
    scheduler, kind = pipeline.scheduler.config, type(pipeline.scheduler).__name__
    # No file says that a model is Turbo or Lightning, but they alone ship with this schedule.
    schedule = scheduler.get("timestep_spacing"), scheduler.get("prediction_type")
    return (
        not FEW_STEP_NAMES.isdisjoint(re.findall("[a-z]+", PurePath(source).name.lower()))
        or (kind.startswith("Euler") and schedule == ("trailing", "epsilon"))
        or kind in FEW_STEP_SCHEDULERS
        or _ignores_guidance(pipeline)
    )


def _default_guidance(pipeline: Any) -> float | None:
    argument = call_arguments(pipeline).get("guidance_scale")
    return argument.default if argument else None


def choose_guidance(
    text_to_image: Any, called: Any, given: float | None, few_step: bool
) -> float | None:
    """Return the guidance to pass, or None for the default of the pipeline that is `called`."""
    default = _default_guidance(text_to_image)
    if given is None:
        if few_step and default is not None and not _embeds_guidance(called):
            return 0.0
        return None if _default_guidance(called) == default else default
    if default is None or (_ignores_guidance(called) and given):
        raise InputError("this model ignores generator.guidance. Leave it out.")
    if 0 < given < 1 and not _embeds_guidance(called):
        raise InputError(f"generator.guidance={given} would be ignored. Give 1 for none, or more.")
    return given


def check_negative_prompt(pipeline: Any, guidance: float | None) -> None:
    arguments = call_arguments(pipeline)
    # FLUX takes a negative prompt, but ignores it at its default true_cfg_scale.
    takes_one = "negative_prompt" in arguments and "true_cfg_scale" not in arguments
    if not takes_one or _embeds_guidance(pipeline):
        raise InputError(f"{type(pipeline).__name__} does not use generator.negative_prompt.")
    if guidance is not None and guidance <= 1:
        raise InputError(
            "generator.negative_prompt has an effect only if generator.guidance is above 1."
        )


def check_steps(scheduler: Any, steps: int) -> None:
    most = scheduler.config.get("original_inference_steps") or len(scheduler)
    if steps > most:
        raise InputError(
            f"generator.sampling.steps={steps} is more than the pipeline's {most} timesteps. "
            f"Use generator.sampling.steps={most} or fewer."
        )


def gets_an_extra_step(scheduler: Any, steps: int) -> bool:
    """Tell whether a rounding error makes diffusers' trailing spacing end at timestep -1."""
    is_trailing = scheduler.config.get("timestep_spacing") == "trailing"
    return is_trailing and len(np.arange(len(scheduler), 0, -len(scheduler) / steps)) > steps


def mend_scheduler(pipeline: Any) -> None:
    """Give the pipeline a scheduler that takes the steps that it is asked for, and no others."""
    from diffusers import EulerDiscreteScheduler

    if type(pipeline.scheduler).__name__ in FIXED_STRIDE_SCHEDULERS:
        pipeline.scheduler = EulerDiscreteScheduler.from_config(
            pipeline.scheduler.config, timestep_spacing="trailing"
        )
    scheduler, set_timesteps = pipeline.scheduler, pipeline.scheduler.set_timesteps

    @functools.wraps(set_timesteps)
    def without_extra_step(*arguments: Any, **keywords: Any) -> None:
        set_timesteps(*arguments, **keywords)
        if scheduler.config.get("timestep_spacing") == "trailing" and scheduler.timesteps[-1] < 0:
            scheduler.timesteps = scheduler.timesteps[:-1]
            scheduler.num_inference_steps = len(scheduler.timesteps)
            if hasattr(scheduler, "sigmas"):  # The last one is the level that sampling ends at.
                scheduler.sigmas = torch.cat([scheduler.sigmas[:-2], scheduler.sigmas[-1:]])

    scheduler.set_timesteps = without_extra_step


def last_steps(pipeline: Any, remaining: int, steps: int) -> dict[str, Any]:
    """Return the arguments with which an image-to-image pipeline takes only its last steps."""
    strength = remaining / steps
    if "original_inference_steps" in call_arguments(pipeline):
        # LCM spreads all the steps that it is given over the strength.
        return {"strength": min(1.0, strength + 1e-9), "num_inference_steps": remaining}
    if hasattr(pipeline, "get_timesteps"):
        # Some pipelines round the strength times the steps down, and others up.
        nearby = strength, math.nextafter(strength, 1), strength - 0.5 / steps
        fitting = (x for x in nearby if pipeline.get_timesteps(steps, x, "cpu")[1] == remaining)
        strength = next(fitting, strength)
    return {"strength": strength, "num_inference_steps": steps}
