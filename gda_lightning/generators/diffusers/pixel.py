"""A pixel-space diffusers U-Net as a `Generator`."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gda_lightning.data.images import Shape
from gda_lightning.errors import InputError, import_extra
from gda_lightning.generators.base import Noise, Task
from gda_lightning.generators.diffusers.files import VARIANTS
from gda_lightning.generators.diffusers.lora import diffusion_loss
from gda_lightning.generators.diffusers.pretrained import Pretrained

LUMA_WEIGHTS = (0.299, 0.587, 0.114)


def _read_configs(source: str) -> tuple[str | None, dict[str, Any], Any]:
    """Return the U-Net's subfolder, its config and the scheduler.

    Both are built by class, because a pipeline's index could name any module.
    """
    diffusers = import_extra("diffusers", "generator=diffusers")
    unet_class, scheduler_class = diffusers.UNet2DModel, diffusers.DDIMScheduler
    failures = []
    # The two are either in subfolders of a pipeline, or together in one folder.
    for unet_folder, scheduler_folder in (("unet", "scheduler"), (None, None)):
        try:
            config = unet_class.load_config(source, subfolder=unet_folder)
            scheduler_config = scheduler_class.load_config(source, subfolder=scheduler_folder)
        except (OSError, ValueError) as error:
            failures.append(str(error).splitlines()[0])
            continue
        network = config.get("_class_name")
        if network != "UNet2DModel" or config.get("in_channels") not in (1, 3):
            raise InputError(
                f"{source} is a {network} with {config.get('in_channels')} channels. Give a "
                "pixel-space UNet2DModel, or a text-to-image pipeline with its model_index.json."
            )
        if "beta_schedule" not in scheduler_config:
            name = scheduler_config.get("_class_name")
            raise InputError(f"{source} uses {name}, which is not a DDPM scheduler.")
        return unet_folder, config, scheduler_class.from_config(scheduler_config)
    raise InputError(f"generator.source={source} is not a diffusers pipeline: {failures[0]}")


def _load_unet(source: str, subfolder: str | None, allow_bin: bool) -> nn.Module:
    from diffusers import UNet2DModel

    options = {"subfolder": subfolder, "use_safetensors": None if allow_bin else True}
    errors = []
    for variant in VARIANTS:
        try:
            return UNet2DModel.from_pretrained(
                source, variant=variant, low_cpu_mem_usage=False, **options
            )
        except (OSError, ValueError) as error:
            errors.append(error)
    advice = "" if allow_bin else " For .bin weights that you trust, set generator.allow_bin=true."
    raise InputError(f"the weights of {source} cannot be loaded: {errors[0]}{advice}")


def trailing_timesteps(count: int, steps: int) -> list[int]:
    """Space `steps` timesteps evenly over 0..count, always starting at the noisiest.

    >>> trailing_timesteps(1000, 3)
    [999, 666, 332]
    """
    return [round(count * remaining / steps) - 1 for remaining in range(steps, 0, -1)]


def ddim(
    predict: Callable[[Tensor, int], Tensor], scheduler: Any, x: Tensor, timesteps: list[int]
) -> Tensor:
    """Denoise `x`, which is at the first of these timesteps, with DDIM (Song et al. 2021).

    The scheduler is used only to turn a prediction into a clean image. Its own step has a fixed
    stride, which misses the next timestep unless the steps divide the training timesteps.
    """
    scheduler.set_timesteps(len(timesteps))
    alphas = [*scheduler.alphas_cumprod[timesteps], scheduler.final_alpha_cumprod]
    for timestep, (alpha, next_alpha) in zip(timesteps, pairwise(alphas), strict=True):
        clean = scheduler.step(predict(x, timestep), timestep, x).pred_original_sample
        noise = (x - alpha**0.5 * clean) / (1 - alpha) ** 0.5
        x = next_alpha**0.5 * clean + (1 - next_alpha) ** 0.5 * noise
    return x


def step_counts(strengths: Tensor, steps: int) -> list[int]:
    """Round each strength up to a whole number of the last steps."""
    # The margin stops float32's 0.3, which is slightly more than 0.3, from adding a step.
    return (strengths * steps - 1e-3).ceil().long().tolist()


def group_by_step_count(strengths: Tensor, steps: int) -> Iterator[tuple[int, list[int]]]:
    """Group the rows by how many of the last steps they take. A strength of 0 takes none.

    >>> list(group_by_step_count(torch.tensor([0.3, 0.0, 0.01, 0.3]), 50))
    [(1, [2]), (15, [0, 3])]
    """
    counts = step_counts(strengths, steps)
    for count in sorted(set(counts) - {0}):
        yield count, [row for row, row_count in enumerate(counts) if row_count == count]


def resize_to(images: Tensor, shape: Shape) -> Tensor:
    """Resize (N, C, H, W) floats to an (H, W, C) shape, converting between grey and colour."""
    height, width, channels = shape
    if images.shape[2:] != (height, width):
        images = F.interpolate(images, (height, width), mode="bicubic", antialias=True)
    if channels < images.shape[1]:
        images = (images * images.new_tensor(LUMA_WEIGHTS).view(3, 1, 1)).sum(1, keepdim=True)
    return images.expand(-1, channels, -1, -1)


class PixelDiffusion(Pretrained):
    """Samples a U-Net with DDIM at its own resolution, and resizes to the data's shape."""

    def __init__(self, task: Task, source: str, allow_bin: bool = False) -> None:
        super().__init__(task)
        subfolder, config, self.scheduler = _read_configs(source)
        self._load_unet = partial(_load_unet, source, subfolder, allow_bin)
        diffusers = import_extra("diffusers", "generator=diffusers")
        with torch.device("meta"):
            skeleton = diffusers.UNet2DModel.from_config(config)
        self._parameter_count = skeleton.num_parameters()
        self.conditional = skeleton.class_embedding is not None
        model_classes = skeleton.config.num_class_embeds
        # A model that was trained for guidance has one more embedding, which means no class.
        if model_classes is not None and model_classes not in (task.classes, task.classes + 1):
            raise InputError(
                f"{source} has {model_classes} classes, but the data has {task.classes}."
            )
        size = skeleton.config.sample_size
        height, width = (size, size) if isinstance(size, int) else size
        self.model_shape = height, width, skeleton.config.in_channels

    @property
    def parameter_count(self) -> int:
        return self._parameter_count

    def load_networks(self) -> dict[str, nn.Module]:
        return {"unet": self._load_unet()}

    def predict(self, noisy: Tensor, timesteps: Tensor | int, labels: Tensor) -> Tensor:
        output = self.denoiser(noisy, timesteps, labels if self.conditional else None).sample
        return output[:, : noisy.shape[1]]  # A predicted variance is in the later channels.

    def _denoise(self, noisy: Tensor, labels: Tensor, timesteps: list[int]) -> Tensor:
        noisy = noisy.contiguous(memory_format=torch.channels_last)
        clean = ddim(partial(self.predict, labels=labels), self.scheduler, noisy, timesteps)
        return resize_to(clean, self.task.shape)

    def draw(self, labels: Tensor, noise: Noise, steps: int = 50, **_: Any) -> Tensor:
        height, width, channels = self.model_shape
        timesteps = trailing_timesteps(len(self.scheduler), steps)
        return self._denoise(noise.normal(channels, height, width), labels, timesteps)

    def redraw(
        self,
        images: Tensor,
        labels: Tensor,
        strengths: Tensor,
        noise: Noise,
        steps: int = 50,
        **_: Any,
    ) -> Tensor:
        """Apply SDEdit (Meng et al. 2022): add noise, then run the end of the schedule."""
        starts = resize_to(images, self.model_shape)
        results = images.clone()
        added_noise = noise.normal(*starts.shape[1:])
        for remaining, rows in group_by_step_count(strengths, steps):
            timesteps = trailing_timesteps(len(self.scheduler), steps)[-remaining:]
            noisy = self.scheduler.add_noise(
                starts[rows], added_noise[rows], torch.tensor(timesteps[:1])
            )
            results[rows] = self._denoise(noisy, labels[rows], timesteps)
        return results

    def loss(self, images: Tensor, labels: Tensor) -> Tensor:
        clean = resize_to(images, self.model_shape)
        return diffusion_loss(partial(self.predict, labels=labels), clean, self.scheduler)
