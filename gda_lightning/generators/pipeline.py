"""A Hugging Face diffusers pipeline as a generator."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from gda_lightning.datamodules.provenance import Provenance
from gda_lightning.errors import InputError, import_extra
from gda_lightning.generators.base import Generator, Noise, Task

KNOWN_TRAINING_SETS = {"google/ddpm-cifar10-32": "cifar10"}
LUMA = (0.299, 0.587, 0.114)


def _load_parts(source: str) -> tuple[Any, Any]:
    """Load the U-Net and its schedule by class: a pipeline's index could name any module."""
    diffusers = import_extra("diffusers", "generator=diffusers")
    unet_class, scheduler_class = diffusers.UNet2DModel, diffusers.DDIMScheduler
    failures = []
    for unet_folder, scheduler_folder in (("unet", "scheduler"), (None, None)):
        try:
            config = unet_class.load_config(source, subfolder=unet_folder)
            schedule = scheduler_class.load_config(source, subfolder=scheduler_folder)
        except (OSError, ValueError) as error:
            failures.append(str(error).splitlines()[0])
            continue
        network = config.get("_class_name")
        if network != "UNet2DModel" or config.get("in_channels") not in (1, 3):
            raise InputError(
                f"{source} is a {network} with {config.get('in_channels')} channels; only "
                "UNet2DModel on pixels is supported. Sample it yourself and use generator=pool."
            )
        if "beta_schedule" not in schedule:
            raise InputError(f"{source} uses {schedule.get('_class_name')}, which is not a DDPM.")
        try:
            unet = unet_class.from_pretrained(
                source, subfolder=unet_folder, low_cpu_mem_usage=False
            )
        except (OSError, ValueError) as error:
            raise InputError(f"the weights of {source} cannot be loaded: {error}") from error
        return unet, scheduler_class.from_config(schedule)
    raise InputError(f"generator.source={source} is not a diffusers pipeline: {failures[0]}")


def evenly_down_from(count: int, steps: int) -> list[int]:
    """`steps` of the levels 0..count, starting at the noisiest however few they are.

    >>> evenly_down_from(1000, 3)
    [999, 666, 332]
    """
    return [round(count * left / steps) - 1 for left in range(steps, 0, -1)]


def ddim(
    predict: Callable[[Tensor, int], Tensor], scheduler: Any, x: Tensor, levels: list[int]
) -> Tensor:
    """Denoise `x`, which is at the first of these levels.

    The scheduler only turns a prediction into a clean image. Its own step goes down by a fixed
    stride, which misses the next level unless the steps divide the number of levels.
    """
    scheduler.set_timesteps(len(levels))
    signals = [*scheduler.alphas_cumprod[levels], scheduler.final_alpha_cumprod]
    for level, (signal, next_signal) in zip(levels, pairwise(signals), strict=True):
        clean = scheduler.step(predict(x, level), level, x).pred_original_sample
        noise = (x - signal**0.5 * clean) / (1 - signal) ** 0.5
        x = next_signal**0.5 * clean + (1 - next_signal) ** 0.5 * noise
    return x


class Diffusers(Generator):
    """Samples with DDIM, and resizes to the data's shape."""

    tolerates_bfloat16 = True

    def __init__(self, task: Task, source: str) -> None:
        super().__init__(task)
        self.unet, self.scheduler = _load_parts(source)
        self.conditional = self.unet.class_embedding is not None
        known = self.unet.config.num_class_embeds
        if known is not None and known not in (task.classes, task.classes + 1):  # +1: "no class"
            raise InputError(f"{source} has {known} classes, but the data has {task.classes}.")
        if source in KNOWN_TRAINING_SETS:
            self.provenance = Provenance.released(KNOWN_TRAINING_SETS[source])

    @classmethod
    def create(cls, task: Task, settings: dict[str, Any], sampling: dict[str, Any]) -> Self:
        generator = super().create(task, settings, sampling)
        if (steps := sampling["steps"]) > (levels := len(generator.scheduler)):
            raise InputError(
                f"generator.sampling.steps={steps} is more than the pipeline's {levels} noise "
                f"levels. Use generator.sampling.steps={levels} or fewer."
            )
        if levels % steps:  # Renames the cached pool, as release 0.1 sampled these wrongly.
            generator.sampling = {**sampling, "levels": "exact"}
        return generator

    def draw(self, labels: Tensor, noise: Noise, steps: int = 50, **_: Any) -> Tensor:
        size, channels = self.unet.config.sample_size, self.unet.config.in_channels
        x = noise.normal(channels, *((size, size) if isinstance(size, int) else size))
        x = x.contiguous(memory_format=torch.channels_last)

        def predict(x: Tensor, level: int) -> Tensor:
            # Networks that also predict a variance put it in the later channels.
            return self.unet(x, level, labels if self.conditional else None).sample[:, :channels]

        x = ddim(predict, self.scheduler, x, evenly_down_from(len(self.scheduler), steps))
        height, width, wanted = self.task.shape
        if x.shape[2:] != (height, width):
            x = F.interpolate(x, (height, width), mode="bicubic", antialias=True)
        if wanted < channels:
            x = (x * x.new_tensor(LUMA).view(3, 1, 1)).sum(1, keepdim=True)
        return x.expand(-1, wanted, -1, -1)
