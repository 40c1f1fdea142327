"""A diffusers U-Net on pixels as a generator."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from gda_lightning.data.images import Shape
from gda_lightning.errors import InputError, import_extra
from gda_lightning.generators.base import Noise, Task
from gda_lightning.generators.diffusers.lora import Pretrained, diffusion_loss

LUMA = (0.299, 0.587, 0.114)


def _load_parts(source: str, allow_bin: bool) -> tuple[Any, Any]:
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
                f"{source} is a {network} with {config.get('in_channels')} channels. Give a "
                "UNet2DModel on pixels, or a text-to-image pipeline with its model_index.json."
            )
        if "beta_schedule" not in schedule:
            raise InputError(f"{source} uses {schedule.get('_class_name')}, which is not a DDPM.")
        try:
            unet = unet_class.from_pretrained(
                source,
                subfolder=unet_folder,
                low_cpu_mem_usage=False,
                use_safetensors=None if allow_bin else True,
            )
        except (OSError, ValueError) as error:
            advice = (
                ""
                if allow_bin
                else " For .bin weights that you trust, set generator.allow_bin=true."
            )
            raise InputError(
                f"the weights of {source} cannot be loaded: {error}{advice}"
            ) from error
        return unet.requires_grad_(False), scheduler_class.from_config(schedule)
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


def by_steps_left(strengths: Tensor, steps: int) -> Iterator[tuple[int, list[int]]]:
    """How many of the last steps to take, and the rows that do. Those of strength 0 take none.

    >>> list(by_steps_left(torch.tensor([0.3, 0.0, 0.01, 0.3]), 50))
    [(1, [2]), (15, [0, 3])]
    """
    counts = (strengths * steps - 1e-3).ceil().long().tolist()  # float32 makes 0.3 a little more.
    for count in sorted(set(counts) - {0}):
        yield count, [row for row, own in enumerate(counts) if own == count]


def converted(images: Tensor, shape: Shape) -> Tensor:
    """(N, C, H, W) floats, at another size and in grey or colour."""
    height, width, channels = shape
    if images.shape[2:] != (height, width):
        images = F.interpolate(images, (height, width), mode="bicubic", antialias=True)
    if channels < images.shape[1]:
        images = (images * images.new_tensor(LUMA).view(3, 1, 1)).sum(1, keepdim=True)
    return images.expand(-1, channels, -1, -1)


class Diffusers(Pretrained):
    """Samples with DDIM, and resizes to the data's shape."""

    def __init__(self, task: Task, source: str, allow_bin: bool = False) -> None:
        super().__init__(task)
        self.unet, self.scheduler = _load_parts(source, allow_bin)
        self.conditional = self.unet.class_embedding is not None
        known = self.unet.config.num_class_embeds
        if known is not None and known not in (task.classes, task.classes + 1):  # +1: "no class"
            raise InputError(f"{source} has {known} classes, but the data has {task.classes}.")
        size = self.unet.config.sample_size
        height, width = (size, size) if isinstance(size, int) else size
        self.own_shape = height, width, self.unet.config.in_channels

    def predict(self, noisy: Tensor, levels: Tensor | int, labels: Tensor) -> Tensor:
        output = self.unet(noisy, levels, labels if self.conditional else None).sample
        return output[:, : noisy.shape[1]]  # A predicted variance is in the later channels.

    def _denoised(self, noisy: Tensor, labels: Tensor, levels: list[int]) -> Tensor:
        noisy = noisy.contiguous(memory_format=torch.channels_last)
        clean = ddim(partial(self.predict, labels=labels), self.scheduler, noisy, levels)
        return converted(clean, self.task.shape)

    def draw(self, labels: Tensor, noise: Noise, steps: int = 50, **_: Any) -> Tensor:
        height, width, channels = self.own_shape
        levels = evenly_down_from(len(self.scheduler), steps)
        return self._denoised(noise.normal(channels, height, width), labels, levels)

    def redraw(
        self,
        images: Tensor,
        labels: Tensor,
        strengths: Tensor,
        noise: Noise,
        steps: int = 50,
        **_: Any,
    ) -> Tensor:
        """SDEdit (Meng et al. 2022): add the noise of a level on the way, and go on from there."""
        starts, results = converted(images, self.own_shape), images.clone()
        added = noise.normal(*starts.shape[1:])
        for left, rows in by_steps_left(strengths, steps):
            levels = evenly_down_from(len(self.scheduler), steps)[-left:]
            noisy = self.scheduler.add_noise(starts[rows], added[rows], torch.tensor(levels[:1]))
            results[rows] = self._denoised(noisy, labels[rows], levels)
        return results

    def loss(self, images: Tensor, labels: Tensor) -> Tensor:
        clean = converted(images, self.own_shape)
        return diffusion_loss(partial(self.predict, labels=labels), clean, self.scheduler)
