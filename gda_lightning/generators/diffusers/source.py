"""Turns the settings of `generator=diffusers` into a `Source`, for either kind of pipeline."""

import logging
from dataclasses import asdict, replace
from pathlib import Path

import torch

from gda_lightning.data.splits import Dataset
from gda_lightning.engine.fitting import seeded
from gda_lightning.errors import InputError, import_extra
from gda_lightning.generators.diffusers import files
from gda_lightning.generators.diffusers.config import DiffusersSettings
from gda_lightning.generators.diffusers.latent import LatentDiffusion
from gda_lightning.generators.diffusers.lora import LoraRecipe, Pretrained, merge_lora
from gda_lightning.generators.diffusers.pixel import PixelDiffusion
from gda_lightning.generators.diffusers.prompts import check_distinct, class_prompts
from gda_lightning.generators.sources import Source, task_of
from gda_lightning.pools.provenance import Provenance
from gda_lightning.store.files import content_digest, digest

log = logging.getLogger(__name__)

KNOWN_TRAINING_SETS = {"google/ddpm-cifar10-32": "cifar10"}
LATENT_ONLY_KEYS = ("prompt", "prompts", "negative_prompt", "guidance", "resolution", "dtype")
# Up to this strength, an unconditional model mostly keeps the class of the image it starts from.
MAX_UNCONDITIONAL_STRENGTH = 0.3


def open_pipeline(settings: DiffusersSettings, real: Dataset, seed: int) -> Source:
    """Load the pipeline, merge in any LoRA weights, and add an adapter if one is to be trained."""
    import_extra("diffusers", "generator=diffusers")
    components = files.latent_components(settings.source)
    if components:
        generator, identity = _open_latent(settings, components, real)
    else:
        generator, identity = _open_pixel_space(settings, real)

    lora = settings.lora
    generator.provenance = replace(generator.provenance, saw_outside_data=True)
    generator.settings = {
        "source": settings.source,
        "lora_weights": lora.weights and str(lora.weights),
    }
    if lora.weights:
        merge_lora(generator, lora.weights, lora.scale)
        identity = digest(identity, content_digest(lora.weights), lora.scale)
    if lora.steps:
        recipe = LoraRecipe(lora.steps, lora.rank, lora.lr, lora.batch_size)
        with seeded(seed, "generator"):
            generator.add_adapter(recipe)
        identity = digest(identity, asdict(recipe), real.train.digest(), seed)
    source = Source(identity, generator.eval(), real, unfitted=bool(lora.steps))
    return source.with_strength(settings.strength)


def _open_pixel_space(settings: DiffusersSettings, real: Dataset) -> tuple[Pretrained, str]:
    """Return a pixel-space generator, and the digest that names it in the cache."""
    source = settings.source
    for name in LATENT_ONLY_KEYS:
        if getattr(settings, name) != settings.declared()[name].default:
            raise InputError(
                f"generator.{name} is for text-to-image pipelines, and {source} is not one. Give "
                "the name or folder of such a pipeline as generator.source."
            )
    generator = PixelDiffusion(task_of(real), source, settings.allow_bin)
    steps, timesteps = settings.sampling.steps, len(generator.scheduler)
    if steps > timesteps:
        raise InputError(
            f"generator.sampling.steps={steps} is more than the pipeline's {timesteps} timesteps. "
            f"Use generator.sampling.steps={timesteps} or fewer."
        )
    if settings.strength and not generator.conditional:
        _check_strength_keeps_class(settings.strength, f"{source} takes no label")
    generator.sampling = {"steps": steps}
    if timesteps % steps:
        # This entry only names the cached pool. It keeps the pool apart from any that was sampled
        # with DDIM's fixed stride, which is wrong at such step counts.
        generator.sampling["levels"] = "exact"
    if source in KNOWN_TRAINING_SETS:
        generator.provenance = Provenance.released(KNOWN_TRAINING_SETS[source])
    paths = sorted(Path(source).rglob("*")) if Path(source).is_dir() else []
    return generator, digest(source, [content_digest(path) for path in paths if path.is_file()])


def _open_latent(
    settings: DiffusersSettings, components: files.Components, real: Dataset
) -> tuple[Pretrained, str]:
    """Return a text-to-image generator, and the digest that names it in the cache."""
    prompts = class_prompts(settings.prompt, settings.prompts, real.classes)
    folder = files.local_folder(settings.source)
    dtype = getattr(torch, settings.dtype)
    pipeline = files.load_pipeline(folder, components, dtype, settings.safety_checker)
    if settings.strength and len(prompts) > 1 and all(each == prompts[0] for each in prompts):
        _check_strength_keeps_class(settings.strength, "every class has the same prompt")
    else:
        names = [name for name in components if name.startswith("tokenizer")]
        check_distinct(prompts, real.classes, [getattr(pipeline, name) for name in names])
    generator = LatentDiffusion(task_of(real), pipeline, prompts, settings.resolution)
    generator.check_options(settings.guidance, settings.negative_prompt, bool(settings.strength))
    generator.sampling = {
        "guidance": settings.guidance,
        "negative_prompt": settings.negative_prompt,
        "steps": settings.sampling.steps,
    }
    weights = files.pipeline_digest(settings.source, folder, components)
    identity = digest(weights, prompts, generator.size, settings.dtype, settings.safety_checker)
    return generator, identity


def _check_strength_keeps_class(strength: tuple[float, float], reason: str) -> None:
    """Check the strength of a model whose samples get their class from the real image alone."""
    highest = strength[1]
    if highest == 1:
        raise InputError(
            f"{reason}, and generator.strength=1 ignores the real image, so nothing would give a "
            f"sample its label. Use generator.strength={MAX_UNCONDITIONAL_STRENGTH} or less."
        )
    if highest > MAX_UNCONDITIONAL_STRENGTH:
        log.warning(
            "%s, so above generator.strength=%s many samples may no longer show their class.",
            reason,
            MAX_UNCONDITIONAL_STRENGTH,
        )
