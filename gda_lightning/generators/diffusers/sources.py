"""Opens `generator=diffusers`: finds the kind of pipeline, and names its entry in the cache."""

import logging
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from gda_lightning.data.splits import Dataset
from gda_lightning.engine.fitting import seeded
from gda_lightning.errors import InputError, import_extra
from gda_lightning.generators.diffusers import files as pipeline_files
from gda_lightning.generators.diffusers.latent import LatentDiffusers
from gda_lightning.generators.diffusers.lora import Pretrained, Recipe
from gda_lightning.generators.diffusers.lora_files import merge_lora
from gda_lightning.generators.diffusers.pixel import Diffusers
from gda_lightning.generators.diffusers.prompts import check_distinct, class_prompts
from gda_lightning.generators.sources import Source, task_of
from gda_lightning.pools.provenance import Provenance
from gda_lightning.store.files import content_digest, digest

log = logging.getLogger(__name__)
KNOWN_TRAINING_SETS = {"google/ddpm-cifar10-32": "cifar10"}
KEEPS_THE_CLASS = 0.3  # The strength up to which a start alone mostly decides the class.


def _check_start_gives_the_class(strength: tuple[float, float], reason: str) -> None:
    if strength[1] == 1:
        raise InputError(
            f"{reason}, and generator.strength=1 forgets the real image, so nothing would give a "
            f"sample its label. Use generator.strength={KEEPS_THE_CLASS} or less."
        )
    if strength[1] > KEEPS_THE_CLASS:
        log.warning(
            "%s, so above generator.strength=%s many samples may leave their class.",
            *(reason, KEEPS_THE_CLASS),
        )


def _on_pixels(keys: Any, real: Dataset) -> tuple[Pretrained, str]:
    generator = Diffusers(task_of(real), source := keys.source, keys.allow_bin)
    if (steps := keys.sampling.steps) > (levels := len(generator.scheduler)):
        raise InputError(
            f"generator.sampling.steps={steps} is more than the pipeline's {levels} noise levels. "
            f"Use generator.sampling.steps={levels} or fewer."
        )
    if keys.strength and not generator.conditional:
        _check_start_gives_the_class(keys.strength, f"{source} takes no label")
    # The second entry renames the cached pools that release 0.1 sampled at wrong levels.
    generator.sampling = {"steps": steps} | ({"levels": "exact"} if levels % steps else {})
    if source in KNOWN_TRAINING_SETS:
        generator.provenance = Provenance.released(KNOWN_TRAINING_SETS[source])
    files = sorted(Path(source).rglob("*")) if Path(source).is_dir() else []
    return generator, digest(source, [content_digest(file) for file in files if file.is_file()])


def _latent(keys: Any, parts: pipeline_files.Parts, real: Dataset) -> tuple[Pretrained, str]:
    prompts = class_prompts(keys.prompt, keys.prompts, real.classes)
    folder, dtype = pipeline_files.local_folder(keys.source), getattr(torch, keys.dtype)
    pipeline = pipeline_files.load_pipeline(folder, parts, dtype, keys.safety_checker)
    if keys.strength and len(prompts) > 1 and all(own == prompts[0] for own in prompts):
        _check_start_gives_the_class(keys.strength, "every class has the same prompt")
    else:
        tokenizers = [getattr(pipeline, name) for name in parts if name.startswith("tokenizer")]
        check_distinct(prompts, real.classes, tokenizers)
    generator = LatentDiffusers(task_of(real), pipeline, prompts, keys.resolution)
    generator.check_takes(keys.guidance, keys.negative_prompt, bool(keys.strength))
    generator.sampling = {name: getattr(keys, name) for name in ("guidance", "negative_prompt")}
    generator.sampling["steps"] = keys.sampling.steps
    files = pipeline_files.files_digest(keys.source, folder, parts)
    return generator, digest(files, prompts, generator.size, keys.dtype, keys.safety_checker)


def open_pipeline(keys: Any, latent_keys_given: list[str], real: Dataset, seed: int) -> Source:
    """`keys` are those under `generator.`."""
    import_extra("diffusers", "generator=diffusers")
    if parts := pipeline_files.latent_parts(keys.source):
        generator, identity = _latent(keys, parts, real)
    elif latent_keys_given:
        raise InputError(
            f"generator.{latent_keys_given[0]} is for text-to-image pipelines, and {keys.source} "
            "is not one. Give one's name or folder as generator.source."
        )
    else:
        generator, identity = _on_pixels(keys, real)
    lora = keys.lora
    generator.provenance = replace(generator.provenance, saw_outside_data=True)
    generator.settings = {"source": keys.source, "lora_weights": lora.weights and str(lora.weights)}
    if lora.weights:
        merge_lora(generator, lora.weights, lora.scale)
        identity = digest(identity, content_digest(lora.weights), lora.scale)
    if lora.steps:
        with seeded(seed, "generator"):
            generator.add_adapter(recipe := Recipe(lora.steps, lora.rank, lora.lr, lora.batch_size))
        identity = digest(identity, asdict(recipe), real.train.digest(), seed)
    return Source(identity, generator.eval(), real, unfitted=bool(lora.steps))
