"""StyleGAN2 with adaptive discriminator augmentation (Karras et al. 2020) as a `Generator`."""

import math
from typing import Any

import torch
from torch import Tensor

from gda_lightning.data.images import ImageSet
from gda_lightning.engine.fitting import Session
from gda_lightning.errors import unknown_choice
from gda_lightning.generators.base import Generator, Noise, Task
from gda_lightning.generators.stylegan2_ada.network import (
    ProjectionDiscriminator,
    StyleGenerator,
    constant_noise,
    no_noise,
    random_noise,
)
from gda_lightning.generators.stylegan2_ada.training import ADAController, StyleGAN2ADATraining
from gda_lightning.generators.transforms import crop_to

MIN_RESOLUTION = 8
SHARED_WITH_DISCRIMINATOR = ("channel_base", "channel_max", "clamp")


class StyleGAN2ADA(Generator):
    """A conditional StyleGAN2. The defaults are those of NVIDIA's CIFAR-10 model.

    Any other keyword argument is passed to `StyleGenerator`.
    """

    kind = "stylegan2_ada"
    self_contained = True
    tolerates_bfloat16 = True

    def __init__(
        self,
        task: Task,
        steps: int = 1_562_500,
        batch_size: int = 64,
        lr: float = 0.0025,
        r1: float = 0.01,
        ada_target: float = 0.6,
        ada_images: int = 500_000,
        ada_limit: float = 0.85,
        discriminator_mapping_layers: int = 8,
        spread_within_class: bool = False,
        **network: Any,
    ) -> None:
        super().__init__(task)
        # The networks work on a square whose size is a power of two, and samples are cropped.
        self.resolution = max(MIN_RESOLUTION, 2 ** math.ceil(math.log2(max(task.shape[:2]))))
        self.network = StyleGenerator(self.resolution, task.shape[2], task.classes, **network)
        self.training_arguments = steps, batch_size, lr, r1
        self.ada_arguments = ada_target, ada_images, ada_limit
        self.discriminator_arguments = {
            "mapping_layers": discriminator_mapping_layers,
            "spread_within_class": spread_within_class,
            **{name: network[name] for name in SHARED_WITH_DISCRIMINATOR if name in network},
        }

    def fit(self, real: ImageSet, session: Session) -> None:
        discriminator = ProjectionDiscriminator(
            self.resolution, self.task.shape[2], self.task.classes, **self.discriminator_arguments
        )
        controller = ADAController(*self.ada_arguments)
        training = StyleGAN2ADATraining(
            self.network, discriminator, controller, self.resolution, *self.training_arguments
        )
        training.fit_on(real, session, "stylegan2_ada")

    @torch.no_grad()
    def render(
        self, latents: Any, labels: Any, truncation: float = 1.0, noise: str = "const"
    ) -> Tensor:
        """Turn (N, latent) latents into (N, C, H, W) floats. `noise` is const, random or none."""
        latents, labels = self.as_inputs(latents, labels)
        sources = {"const": constant_noise, "random": random_noise(len(latents)), "none": no_noise}
        if noise not in sources:
            raise unknown_choice("noise", noise, sources)
        images = self.network.eval()(latents, labels, sources[noise], truncation)
        return crop_to(images, *self.task.shape[:2])

    def draw(self, labels: Tensor, noise: Noise, truncation: float = 1.0, **_: Any) -> Tensor:
        def layer_noise(layer: Any) -> Tensor:
            return noise.normal(1, layer.resolution, layer.resolution)

        images = self.network(noise.normal(self.network.latent), labels, layer_noise, truncation)
        return crop_to(images, *self.task.shape[:2])
