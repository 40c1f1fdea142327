"""Turns the settings of `generator=diffusers` into a `Source`, for either kind of pipeline."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from gda_lightning.data.notes import Note, warning
from gda_lightning.data.splits import Dataset
from gda_lightning.errors import InputError, import_extra
from gda_lightning.generators.diffusers import files, sampler
from gda_lightning.generators.diffusers.config import DiffusersSettings
from gda_lightning.generators.diffusers.latent import LatentDiffusion
from gda_lightning.generators.diffusers.lora import LoraRecipe, StoredLora
from gda_lightning.generators.diffusers.pixel import PixelDiffusion, step_counts
from gda_lightning.generators.diffusers.pretrained import Pretrained
from gda_lightning.generators.diffusers.prompts import check_distinct, class_prompts
from gda_lightning.generators.sources import Source, task_of
from gda_lightning.pools.provenance import Provenance
from gda_lightning.store.files import content_digest, digest

Opened = tuple[Pretrained, str, list[Note]]  # The generator, its cache name and its warnings.
KNOWN_TRAINING_SETS = {"google/ddpm-cifar10-32": "cifar10"}
LATENT_ONLY_KEYS = ("prompt", "prompts", "negative_prompt", "guidance", "resolution", "dtype")
# Up to this strength, an unconditional model mostly keeps the class of the image it starts from.
MAX_UNCONDITIONAL_STRENGTH = 0.3
MAX_STRENGTH_ROUNDING = 0.1
FEW_STEP_WARNING = (
    "this looks like a model that was distilled for a few steps, and it takes {steps}. Such models "
    "are reported to make far worse training data than their full versions."
)


def open_pipeline(settings: DiffusersSettings, real: Dataset, seed: int) -> Source:
    """Check the pipeline and the keys, and name the cache entry. No weights are loaded yet."""
    import_extra("diffusers", "generator=diffusers")
    components = files.latent_components(settings.source)
    if components:
        generator, identity, warnings = _open_latent(settings, components, real)
    else:
        generator, identity, warnings = _open_pixel_space(settings, real)
    if settings.strength:
        _check_strength_fits_steps(settings.strength, generator.sampling["steps"])

    lora = settings.lora
    generator.provenance = replace(generator.provenance, saw_outside_data=True)
    generator.settings = {
        "source": settings.source,
        "lora_weights": lora.weights and str(lora.weights),
    }
    if lora.weights:
        generator.stored_lora = StoredLora(lora.weights, lora.scale)
        generator.provenance = generator.stored_lora.on_top_of(generator.provenance)
        identity = digest(identity, content_digest(lora.weights), lora.scale)
    if lora.steps:
        recipe = {name: getattr(lora, name) for name in ("steps", "rank", "lr", "batch_size")}
        generator.plan_adapter(LoraRecipe(**recipe, seed=seed))
        identity = digest(identity, recipe, real.train.digest(), seed)
    source = Source(identity, generator, real, bool(lora.steps), tuple(warnings))
    return source.with_strength(settings.strength)


def _open_pixel_space(settings: DiffusersSettings, real: Dataset) -> Opened:
    source, warnings = settings.source, []
    for name in LATENT_ONLY_KEYS:
        if getattr(settings, name) != settings.declared()[name].default:
            raise InputError(
                f"generator.{name} is for text-to-image pipelines, and {source} is not one. Give "
                "the name or folder of such a pipeline as generator.source."
            )
    generator = PixelDiffusion(task_of(real), source, settings.allow_bin)
    steps = settings.sampling.steps or sampler.USUAL_STEPS
    sampler.check_steps(generator.scheduler, steps)
    if settings.strength and not generator.conditional:
        warnings = _check_class_is_kept(settings.strength, steps, f"{source} takes no label")
    generator.sampling = {"steps": steps}
    if len(generator.scheduler) % steps:
        # This entry only names the cached pool. It keeps the pool apart from any that was sampled
        # with DDIM's fixed stride, which is wrong at such step counts.
        generator.sampling["levels"] = "exact"
    if source in KNOWN_TRAINING_SETS:
        generator.provenance = Provenance.released(KNOWN_TRAINING_SETS[source])
    paths = sorted(Path(source).rglob("*")) if Path(source).is_dir() else []
    return generator, digest(source, [content_digest(x) for x in paths if x.is_file()]), warnings


def _open_latent(
    settings: DiffusersSettings, components: files.Components, real: Dataset
) -> Opened:
    prompts = class_prompts(settings.prompt, settings.prompts, real.classes)
    folder, dtype = files.local_folder(settings.source, components), getattr(torch, settings.dtype)
    load = partial(files.load_pipeline, folder, components, dtype, settings.safety_checker)
    skeleton = load(with_weights=False)
    few_step = sampler.is_few_step(skeleton, settings.source)
    steps = settings.sampling.steps or (sampler.FEW_STEPS if few_step else sampler.USUAL_STEPS)
    sampler.check_steps(skeleton.scheduler, steps)
    warnings = [warning("few_step_model", FEW_STEP_WARNING, steps=steps)] if few_step else []
    if settings.strength and len(prompts) > 1 and all(each == prompts[0] for each in prompts):
        warnings += _check_class_is_kept(
            settings.strength, steps, "every class has the same prompt"
        )
    else:
        names = [name for name in components if name.startswith("tokenizer")]
        check_distinct(prompts, real.classes, [getattr(skeleton, name) for name in names])

    generator = LatentDiffusion(task_of(real), skeleton, load, prompts, settings.resolution)
    called = generator.image_to_image if settings.strength else skeleton
    guidance = sampler.choose_guidance(skeleton, called, settings.guidance, few_step)
    if settings.negative_prompt:
        sampler.check_negative_prompt(called, guidance)
    generator.sampling = {
        "guidance": guidance,
        "negative_prompt": settings.negative_prompt,
        "steps": steps,
    }
    weights = files.pipeline_digest(settings.source, folder, components)
    identity = digest(weights, prompts, generator.size, settings.dtype, settings.safety_checker)
    return generator, identity, warnings


def _as_run(strength: tuple[float, float], steps: int) -> list[float]:
    return [count / steps for count in step_counts(torch.tensor(strength), steps)]


def _check_strength_fits_steps(strength: tuple[float, float], steps: int) -> None:
    for asked, run in zip(strength, _as_run(strength, steps), strict=True):
        if run - asked > MAX_STRENGTH_ROUNDING + 1e-6:
            raise InputError(
                f"with generator.sampling.steps={steps}, a strength of {asked:g} would run as "
                f"{run:.2g}. Give a multiple of 1/{steps} as generator.strength, or more steps."
            )


def _check_class_is_kept(strength: tuple[float, float], steps: int, reason: str) -> list[Note]:
    """Check the strength of a model whose samples get their class from the real image alone."""
    highest = _as_run(strength, steps)[1]
    if highest == 1:
        raise InputError(
            f"{reason}, and at generator.sampling.steps={steps} a strength of {strength[1]:g} "
            "starts from pure noise, so nothing would give a sample its label. Use "
            f"generator.strength={MAX_UNCONDITIONAL_STRENGTH} or less, with 10 steps or more."
        )
    sentence = "{reason}, so at a strength of {strength:.2g} many samples may lose their class."
    is_high = highest > MAX_UNCONDITIONAL_STRENGTH
    return [warning("high_strength", sentence, reason=reason, strength=highest)] if is_high else []
