"""A latent text-to-image pipeline, such as Stable Diffusion, as a generator."""

import inspect
import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn

from gda_lightning.classifier.backbones.libraries import blamed_on
from gda_lightning.errors import InputError, RunError
from gda_lightning.generators.base import Noise, Task
from gda_lightning.generators.diffusers.latent_families import FAMILIES, Text
from gda_lightning.generators.diffusers.lora import Pretrained, Recipe, diffusion_loss
from gda_lightning.generators.diffusers.pixel import by_steps_left, converted
from gda_lightning.generators.diffusers.prompts import Prompts, chosen

log = logging.getLogger(__name__)
ATTEMPTS = 10  # at an image that the safety checker blanks
PIXELS_PER_BATCH = {"cpu": 2**16, "gpu": 8 * 512**2}
LARGEST_BATCH = 64
# These step down by a fixed stride, which misses the next level at most step counts, or starts
# short of pure noise. PNDM also slips by a level when it starts from an image.
FIXED_STRIDE = ("DDIMScheduler", "PNDMScheduler")


def _working_size(pipeline: Any, denoiser: Any, task: Task, side: int | None) -> tuple[int, int]:
    """In the data's proportions, with as many pixels as a square of `side`, or the model's own."""
    scale = pipeline.vae_scale_factor
    if side is None:
        with blamed_on("the pipeline does not tell its size, so give generator.resolution"):
            cells = getattr(pipeline, "default_sample_size", 0) or denoiser.config.sample_size
            side = scale * int(cells)
    multiple, stretch = max(8, 2 * scale), math.sqrt(task.shape[0] / task.shape[1])
    height, width = (max(1, round(side * x / multiple)) for x in (stretch, 1 / stretch))
    return height * multiple, width * multiple


def _arguments_of(pipeline: Any) -> Any:
    return inspect.signature(pipeline.__call__).parameters


@contextmanager
def _without_advice() -> Iterator[None]:
    """diffusers would repeat its warnings for every batch."""
    theirs = logging.getLogger("diffusers")
    level = theirs.level
    theirs.setLevel(logging.ERROR)
    try:
        yield
    finally:
        theirs.setLevel(level)


def _blanked(output: Any) -> Tensor:
    flags = getattr(output, "nsfw_content_detected", None) or False
    black = output.images.flatten(1).amax(1) == 0
    return black | torch.tensor(flags, device=black.device)


class LatentDiffusers(Pretrained):
    """Each image's class comes from its prompt, and from its start if it has one."""

    def __init__(
        self, task: Task, pipeline: Any, prompts: Prompts, resolution: int | None = None
    ) -> None:
        from diffusers import EulerDiscreteScheduler

        super().__init__(task)
        self.pipeline, self.prompts = pipeline, prompts
        for name, part in pipeline.components.items():
            if isinstance(part, nn.Module):  # So that they move between devices with us.
                self.add_module(name, part.requires_grad_(False))
        self.denoiser_name = "unet" if hasattr(self, "unet") else "transformer"
        self.size = _working_size(pipeline, self.denoiser, task, resolution)
        if type(pipeline.scheduler).__name__ in FIXED_STRIDE:
            pipeline.scheduler = EulerDiscreteScheduler.from_config(
                pipeline.scheduler.config, timestep_spacing="trailing"
            )
        pipeline.set_progress_bar_config(disable=True)
        self.encoded_prompts: dict[str, Text] = {}
        self.told_of_blanks = False

    @property
    def batch_size(self) -> int:
        pixels = PIXELS_PER_BATCH["cpu" if self.device.type == "cpu" else "gpu"]
        return max(1, min(LARGEST_BATCH, pixels // math.prod(self.size)))

    @cached_property
    def image_to_image(self) -> Any:
        from diffusers import AutoPipelineForImage2Image

        with blamed_on("generator.strength needs an image-to-image form of the pipeline"):
            pipeline = AutoPipelineForImage2Image.from_pipe(self.pipeline)
        pipeline.set_progress_bar_config(disable=True)
        return pipeline

    def check_takes(self, guidance: float | None, negative: str | None, starts: bool) -> None:
        """Refuse what the pipeline would silently ignore."""
        pipeline = self.image_to_image if starts else self.pipeline
        known, name = _arguments_of(pipeline), type(pipeline).__name__
        if starts and "strength" not in known:
            raise InputError(f"{name} takes no generator.strength.")
        if guidance is not None and "guidance_scale" not in known:
            raise InputError(f"{name} takes no generator.guidance.")
        if not negative:
            return
        if "negative_prompt" not in known or "true_cfg_scale" in known:  # As FLUX, by default.
            raise InputError(f"{name} does not use generator.negative_prompt.")
        if guidance is not None and guidance <= 1:
            raise InputError(
                "generator.negative_prompt has an effect only if generator.guidance is above 1."
            )

    def draw(self, labels: Tensor, noise: Noise, **sampling: Any) -> Tensor:
        prompts, streams = self._prompts_and_streams(labels, noise)
        rows = list(range(len(labels)))
        return self._unblanked(rows, prompts, streams, None, {}, **sampling)

    def redraw(
        self, images: Tensor, labels: Tensor, strengths: Tensor, noise: Noise, **sampling: Any
    ) -> Tensor:
        prompts, streams = self._prompts_and_streams(labels, noise)
        starts, results = converted(images, (*self.size, 3)).clamp(-1, 1) / 2 + 0.5, images.clone()
        for left, rows in by_steps_left(strengths, steps := sampling["steps"]):
            share = left / steps
            if share * steps < left:  # diffusers rounds this product down.
                share = math.nextafter(share, 1)
            results[rows] = self._unblanked(
                rows, prompts, streams, starts, {"strength": share}, **sampling
            )
        return results

    def _prompts_and_streams(self, labels: Tensor, noise: Noise) -> tuple[list[str], list[Any]]:
        halves = (noise.uniform(2) * 2**16).long().tolist()  # torch's CPU seeds have 32 bits.
        streams = [torch.Generator().manual_seed(high << 16 | low) for high, low in halves]
        return chosen(self.prompts, labels, noise.uniform()), streams

    def _unblanked(
        self,
        rows: list[int],
        prompts: list[str],
        streams: list[Any],
        starts: Tensor | None,
        options: dict[str, Any],
        steps: int,
        guidance: float | None = None,
        negative_prompt: str | None = None,
    ) -> Tensor:
        """These rows' images. Each that the safety checker blanks is drawn again."""
        pipeline = self.pipeline if starts is None else self.image_to_image
        if "height" in _arguments_of(pipeline):
            options |= {"height": self.size[0], "width": self.size[1]}
        if guidance is not None:
            options["guidance_scale"] = guidance
        passed: dict[int, Tensor] = {}
        for _ in range(ATTEMPTS):
            wanted = [row for row in rows if row not in passed]
            if starts is not None:
                options["image"] = starts[wanted]
            if negative_prompt is not None:
                options["negative_prompt"] = [negative_prompt] * len(wanted)
            with _without_advice():
                output = pipeline(
                    prompt=[prompts[row] for row in wanted],
                    generator=[streams[row] for row in wanted],
                    num_inference_steps=steps,
                    output_type="pt",
                    **options,
                )
            made = zip(wanted, output.images, _blanked(output).tolist(), strict=True)
            passed |= {row: image for row, image, blank in made if not blank}
            if len(passed) == len(rows):
                images = torch.stack([passed[row] for row in rows]).float() * 2 - 1
                return converted(images, self.task.shape)
            if not self.told_of_blanks:
                log.warning("The safety checker blanks some images. Each is drawn again.")
                self.told_of_blanks = True
        prompt = prompts[next(row for row in rows if row not in passed)]
        raise RunError(
            f"an image for '{prompt}' came out blank {ATTEMPTS} times running, as the safety "
            "checker makes them. Change the prompt or the strength, or, if the model's licence "
            "allows it, set generator.safety_checker=false."
        )

    def add_adapter(self, recipe: Recipe) -> None:
        from diffusers import DDPMScheduler

        name, self.schedule = type(self.pipeline).__name__, self.pipeline.scheduler
        if not (family := FAMILIES.get(name)):
            raise InputError(
                f"generator.lora.steps can adapt {', '.join(FAMILIES)}, and this is {name}. Fit "
                "LoRA weights elsewhere, and give them as generator.lora.weights."
            )
        if family.loss is diffusion_loss:
            if "beta_schedule" not in self.schedule.config:
                raise InputError(
                    f"generator.lora.steps cannot train for {type(self.schedule).__name__}."
                )
            self.schedule = DDPMScheduler.from_config(self.schedule.config)
        self.family = family
        super().add_adapter(recipe)

    @torch.no_grad()
    def latents(self, images: Tensor) -> Tensor:
        vae = self.pipeline.vae
        encoded = vae.encode(converted(images, (*self.size, 3)).clamp(-1, 1).to(vae.dtype))
        shift, scale = vae.config.shift_factor or 0, vae.config.scaling_factor
        return (encoded.latent_dist.sample().float() - shift) * scale

    def predict(self, noisy: Tensor, levels: Tensor, prompts: list[str]) -> Tensor:
        with torch.no_grad():
            for prompt in set(prompts) - self.encoded_prompts.keys():
                self.encoded_prompts[prompt] = self.family.encode(self.pipeline, prompt)
        text = map(torch.cat, zip(*(self.encoded_prompts[x] for x in prompts), strict=True))
        return self.family.predict(self.pipeline, noisy.to(self.pipeline.vae.dtype), levels, *text)

    def loss(self, images: Tensor, labels: Tensor) -> Tensor:
        prompts = chosen(self.prompts, labels, torch.rand(len(labels)))
        return self.family.loss(
            partial(self.predict, prompts=prompts), self.latents(images), self.schedule
        )
