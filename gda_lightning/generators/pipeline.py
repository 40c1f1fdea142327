"""A Hugging Face diffusers pipeline as a generator."""

from typing import Any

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
        # "trailing" starts from pure noise however few the steps are.
        return unet, scheduler_class.from_config(schedule, timestep_spacing="trailing")
    raise InputError(f"generator.source={source} is not a diffusers pipeline: {failures[0]}")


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

    def draw(self, labels: Tensor, noise: Noise, steps: int = 50, **_: Any) -> Tensor:
        size, channels = self.unet.config.sample_size, self.unet.config.in_channels
        x = noise.normal(channels, *((size, size) if isinstance(size, int) else size))
        x = x.contiguous(memory_format=torch.channels_last)
        self.scheduler.set_timesteps(steps)
        for time in self.scheduler.timesteps:
            # Networks that also predict a variance put it in the later channels.
            output = self.unet(x, time, labels if self.conditional else None).sample[:, :channels]
            x = self.scheduler.step(output, time, x, use_clipped_model_output=True).prev_sample
        height, width, wanted = self.task.shape
        if x.shape[2:] != (height, width):
            x = F.interpolate(x, (height, width), mode="bicubic", antialias=True)
        if wanted < channels:
            x = (x * x.new_tensor(LUMA).view(3, 1, 1)).sum(1, keepdim=True)
        return x.expand(-1, wanted, -1, -1)
