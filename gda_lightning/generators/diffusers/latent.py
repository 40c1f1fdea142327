"""A latent text-to-image pipeline, such as Stable Diffusion, as a `Generator`."""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn

from gda_lightning.classifier.backbones.libraries import blamed_on
from gda_lightning.errors import InputError, RunError
from gda_lightning.generators.base import Noise, Task
from gda_lightning.generators.diffusers import sampler
from gda_lightning.generators.diffusers.families import FAMILIES, EncodedPrompt
from gda_lightning.generators.diffusers.files import DTYPE_ADVICE
from gda_lightning.generators.diffusers.lora import LoraRecipe, diffusion_loss
from gda_lightning.generators.diffusers.pixel import group_by_step_count, resize_to
from gda_lightning.generators.diffusers.pretrained import Pretrained
from gda_lightning.generators.diffusers.prompts import Prompts, pick_prompts

log = logging.getLogger(__name__)

MAX_ATTEMPTS = 10  # An image that the safety checker blanks is sampled at most this often.
PIXELS_PER_CPU_BATCH = 2**16
PIXELS_PER_GPU_BATCH = 8 * 512**2
MAX_BATCH_SIZE = 64


def _sampling_size(
    pipeline: Any, denoiser: Any, task: Task, resolution: int | None
) -> tuple[int, int]:
    """Choose a height and width with the data's aspect ratio and about resolution^2 pixels."""
    scale = pipeline.vae_scale_factor
    if resolution is None:
        with blamed_on("the pipeline has no default size, so give generator.resolution"):
            latent_size = getattr(pipeline, "default_sample_size", 0) or denoiser.config.sample_size
            resolution = scale * int(latent_size)
    multiple = max(8, 2 * scale)
    stretch = math.sqrt(task.shape[0] / task.shape[1])
    height, width = (
        max(1, round(resolution * factor / multiple)) for factor in (stretch, 1 / stretch)
    )
    return height * multiple, width * multiple


@contextmanager
def _without_warnings() -> Iterator[None]:
    """Silence the warnings that diffusers would repeat for every batch."""
    logger = logging.getLogger("diffusers")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


def _is_blank(output: Any) -> Tensor:
    """Tell which images of a pipeline's output were flagged by its safety checker or are black."""
    flags = getattr(output, "nsfw_content_detected", None) or False
    black = output.images.flatten(1).amax(1) == 0
    return black | torch.tensor(flags, device=black.device)


class LatentDiffusion(Pretrained):
    """A sample gets its class from its prompt, and from its start image if it has one.

    Args:
        skeleton: The pipeline, whose networks need no weights. It is `pipeline` until `load`.
        load_pipeline: Returns the pipeline with its weights.
    """

    memory_advice = DTYPE_ADVICE

    def __init__(
        self,
        task: Task,
        skeleton: Any,
        load_pipeline: Callable[[], Any],
        prompts: Prompts,
        resolution: int | None = None,
    ) -> None:
        super().__init__(task)
        self._skeleton, self._load_pipeline, self.prompts = skeleton, load_pipeline, prompts
        self._use(skeleton)
        self.denoiser_name = sampler.denoiser_name(skeleton)
        self.size = _sampling_size(
            skeleton, getattr(skeleton, self.denoiser_name), task, resolution
        )
        self.warned_of_blanks = False

    def _use(self, pipeline: Any) -> None:
        sampler.mend_scheduler(pipeline)
        pipeline.set_progress_bar_config(disable=True)
        self.pipeline = pipeline
        self.encoded_prompts: dict[str, EncodedPrompt] = {}
        vars(self).pop("image_to_image", None)

    def load_networks(self) -> dict[str, nn.Module]:
        self._use(self._load_pipeline())
        return {name: x for name, x in self.pipeline.components.items() if isinstance(x, nn.Module)}

    def release(self) -> None:
        if self.is_loaded:
            self._use(self._skeleton)
        super().release()

    def _sampler_version(self, bfloat16: bool) -> int:
        return 1 + sampler.gets_an_extra_step(self.pipeline.scheduler, self.sampling["steps"])

    @property
    def batch_size(self) -> int:
        pixels = PIXELS_PER_CPU_BATCH if self.device.type == "cpu" else PIXELS_PER_GPU_BATCH
        return max(1, min(MAX_BATCH_SIZE, pixels // math.prod(self.size)))

    @cached_property
    def image_to_image(self) -> Any:
        from diffusers import AutoPipelineForImage2Image

        with blamed_on("generator.strength needs an image-to-image form of the pipeline"):
            pipeline = AutoPipelineForImage2Image.from_pipe(self.pipeline)
        if "strength" not in sampler.call_arguments(pipeline):
            raise InputError(f"{type(pipeline).__name__} takes no generator.strength.")
        pipeline.set_progress_bar_config(disable=True)
        return pipeline

    def draw(self, labels: Tensor, noise: Noise, **sampling: Any) -> Tensor:
        prompts, streams = self._prompts_and_streams(labels, noise)
        rows = list(range(len(labels)))
        return self._run_pipeline(rows, prompts, streams, None, {}, **sampling)

    def redraw(
        self, images: Tensor, labels: Tensor, strengths: Tensor, noise: Noise, **sampling: Any
    ) -> Tensor:
        prompts, streams = self._prompts_and_streams(labels, noise)
        starts = resize_to(images, (*self.size, 3)).clamp(-1, 1) / 2 + 0.5
        results = images.clone()
        for remaining, rows in group_by_step_count(strengths, sampling["steps"]):
            options = sampler.last_steps(self.image_to_image, remaining, sampling["steps"])
            results[rows] = self._run_pipeline(rows, prompts, streams, starts, options, **sampling)
        return results

    def _prompts_and_streams(self, labels: Tensor, noise: Noise) -> tuple[list[str], list[Any]]:
        """Give each sample a prompt and a torch.Generator of its own, whatever its batch."""
        # torch's CPU seeds have 32 bits, and one uniform number has only 23, so two are joined.
        halves = (noise.uniform(2) * 2**16).long().tolist()
        streams = [torch.Generator().manual_seed(high << 16 | low) for high, low in halves]
        return pick_prompts(self.prompts, labels, noise.uniform()), streams

    def _run_pipeline(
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
        """Sample these rows of the batch, and resample those that the safety checker blanks."""
        pipeline = self.pipeline if starts is None else self.image_to_image
        options = {"num_inference_steps": steps} | options
        if "height" in sampler.call_arguments(pipeline):
            options |= {"height": self.size[0], "width": self.size[1]}
        if guidance is not None:
            options["guidance_scale"] = guidance
        accepted: dict[int, Tensor] = {}
        for _ in range(MAX_ATTEMPTS):
            pending = [row for row in rows if row not in accepted]
            if starts is not None:
                options["image"] = starts[pending]
            if negative_prompt is not None:
                options["negative_prompt"] = [negative_prompt] * len(pending)
            with _without_warnings():
                output = pipeline(
                    prompt=[prompts[row] for row in pending],
                    generator=[streams[row] for row in pending],
                    output_type="pt",
                    **options,
                )
            outputs = zip(pending, output.images, _is_blank(output).tolist(), strict=True)
            accepted |= {row: image for row, image, blank in outputs if not blank}
            if len(accepted) == len(rows):
                images = torch.stack([accepted[row] for row in rows]).float() * 2 - 1
                return resize_to(images, self.task.shape)
            if not self.warned_of_blanks:
                log.warning("The safety checker blanks some images. They are sampled again.")
                self.warned_of_blanks = True
        prompt = prompts[next(row for row in rows if row not in accepted)]
        raise RunError(
            f"an image for '{prompt}' came out blank {MAX_ATTEMPTS} times in a row, which is how "
            "the safety checker rejects one. Change the prompt or the strength, or, if the model's "
            "licence allows it, set generator.safety_checker=false."
        )

    def plan_adapter(self, recipe: LoraRecipe) -> None:
        from diffusers import DDPMScheduler

        name = type(self.pipeline).__name__
        if name not in FAMILIES:
            raise InputError(
                f"generator.lora.steps can adapt {', '.join(FAMILIES)}, and this is {name}. Train "
                "LoRA weights elsewhere, and give them as generator.lora.weights."
            )
        self.family = FAMILIES[name]
        scheduler = self.pipeline.scheduler
        if self.family.loss is diffusion_loss:
            if "beta_schedule" not in scheduler.config:
                raise InputError(
                    f"generator.lora.steps cannot train for {type(scheduler).__name__}."
                )
            scheduler = DDPMScheduler.from_config(scheduler.config)
        self.training_scheduler = scheduler
        super().plan_adapter(recipe)

    @torch.no_grad()
    def encode_images(self, images: Tensor) -> Tensor:
        vae = self.load().pipeline.vae
        encoded = vae.encode(resize_to(images, (*self.size, 3)).clamp(-1, 1).to(vae.dtype))
        shift, scale = vae.config.shift_factor or 0, vae.config.scaling_factor
        return (encoded.latent_dist.sample().float() - shift) * scale

    def predict(self, noisy: Tensor, timesteps: Tensor, prompts: list[str]) -> Tensor:
        with torch.no_grad():
            for prompt in set(prompts) - self.encoded_prompts.keys():
                self.encoded_prompts[prompt] = self.family.encode(self.pipeline, prompt)
        encoded = [self.encoded_prompts[prompt] for prompt in prompts]
        embeddings = [torch.cat(parts) for parts in zip(*encoded, strict=True)]
        noisy = noisy.to(self.pipeline.vae.dtype)
        return self.family.predict(self.pipeline, noisy, timesteps, *embeddings)

    def loss(self, images: Tensor, labels: Tensor) -> Tensor:
        prompts = pick_prompts(self.prompts, labels, torch.rand(len(labels)))
        predict = partial(self.predict, prompts=prompts)
        return self.family.loss(predict, self.encode_images(images), self.training_scheduler)
