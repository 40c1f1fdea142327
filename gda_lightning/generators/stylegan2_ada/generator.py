"""StyleGAN2 with adaptive discriminator augmentation (Karras et al. 2020), and its trainer."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gda_lightning.data.images import ImageSet
from gda_lightning.datamodules.loaders import Batch
from gda_lightning.engine.fitting import Session
from gda_lightning.errors import unknown_choice
from gda_lightning.generators.augmentation import discriminator_augment
from gda_lightning.generators.base import Generator, Noise, Task
from gda_lightning.generators.canvas import crop_to, pad_to
from gda_lightning.generators.stylegan2_ada.network import (
    ProjectionDiscriminator,
    StyleGenerator,
    fresh_noise,
    no_noise,
    stored_noise,
)
from gda_lightning.generators.training import GeneratorTraining

R1_EVERY = 16
GENERATOR_LAZY_EVERY = 4  # The recipe scales Adam for a path-length penalty that it leaves off.
ADJUST_EVERY = 4


class AdaptiveStrength(nn.Module):
    """Raises the augmentation probability while the discriminator overfits the real images."""

    p: Tensor
    signs: Tensor

    def __init__(self, target: float, images: int, limit: float) -> None:
        super().__init__()
        self.target, self.images, self.limit = target, images, limit
        self.register_buffer("p", torch.zeros(()))
        self.register_buffer("signs", torch.zeros(()))

    def observe(self, mean_sign: Tensor, step: int, batch_size: int) -> None:
        self.signs += mean_sign / ADJUST_EVERY
        if (step + 1) % ADJUST_EVERY == 0:
            change = (self.signs - self.target).sign() * ADJUST_EVERY * batch_size / self.images
            self.p.add_(change).clamp_(0, self.limit)
            self.signs.zero_()


class StyleGAN2ADATraining(GeneratorTraining):
    def __init__(
        self,
        generator: StyleGenerator,
        discriminator: ProjectionDiscriminator,
        strength: AdaptiveStrength,
        resolution: int,
        steps: int,
        batch_size: int,
        lr: float,
        r1: float,
    ) -> None:
        super().__init__(generator, steps, batch_size, lr)
        self.automatic_optimization = False
        self.discriminator, self.strength = discriminator, strength
        self.latent, self.resolution, self.r1 = generator.latent, resolution, r1

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        optimizers: list[torch.optim.Optimizer] = []
        for network, every in ((self.live, GENERATOR_LAZY_EVERY), (self.discriminator, R1_EVERY)):
            ratio = every / (every + 1)
            optimizers.append(
                torch.optim.Adam(
                    network.parameters(), self.lr * ratio, (0.0, 0.99**ratio), fused=True
                )
            )
        return optimizers

    def _fake(self, real: Tensor, labels: Tensor) -> Tensor:
        latents = torch.randn(len(real), self.latent, device=self.device)
        return crop_to(self.live(latents, labels, fresh_noise(len(real))), *real.shape[2:])

    def _score(self, images: Tensor, labels: Tensor) -> Tensor:
        # At p = 0 the augmentation changes nothing, but reading p would stall a GPU.
        if not images.is_cpu or self.strength.p:
            images = discriminator_augment(images, self.strength.p)
        return self.discriminator(pad_to(images, self.resolution, self.resolution), labels)

    def gradient_penalty(self, real: Tensor, labels: Tensor) -> Tensor:
        """R1: gamma/2 times the squared slope of the score at real images, before augmentation."""
        real = real.detach().requires_grad_(True)
        scores = self._score(real, labels)
        (slope,) = torch.autograd.grad(scores.sum(), real, create_graph=True)
        # The zero term gives the output biases a gradient, which DDP waits for.
        return self.r1 / 2 * slope.square().sum((1, 2, 3)).mean() + 0 * scores.sum()

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        for_generator, for_discriminator = self.optimizers()  # type: ignore[attr-defined]
        real_signs = []

        def fooling(real: Tensor, labels: Tensor) -> Tensor:
            return F.softplus(-self._score(self._fake(real, labels), labels)).mean()

        def telling_apart(real: Tensor, labels: Tensor) -> Tensor:
            with torch.no_grad():
                fake = self._fake(real, labels)
            real_scores = self._score(real, labels)
            real_signs.append(real_scores.detach().sign())
            return F.softplus(self._score(fake, labels)).mean() + F.softplus(-real_scores).mean()

        def penalty(real: Tensor, labels: Tensor) -> Tensor:
            return R1_EVERY * self.gradient_penalty(real, labels)

        self.discriminator.requires_grad_(False)
        generator_loss = self.descend(for_generator, fooling, *batch)
        self.discriminator.requires_grad_(True)
        discriminator_loss = self.descend(for_discriminator, telling_apart, *batch)
        if self.r1 and batch_idx % R1_EVERY == 0:
            self.descend(for_discriminator, penalty, *batch)

        mean_sign = self.trainer.strategy.reduce(torch.cat(real_signs).mean())
        self.strength.observe(mean_sign, batch_idx, self.batch_size)
        self.report(
            batch_idx,
            loss=generator_loss,
            discriminator_loss=discriminator_loss,
            ada_p=self.strength.p,
        )
        return generator_loss


class StyleGAN2ADA(Generator):
    """The defaults are those of the released CIFAR-10 model. `network` goes to StyleGenerator."""

    kind = "stylegan2_ada"
    self_contained = tolerates_bfloat16 = True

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
        self.resolution = max(8, 1 << (max(task.shape[:2]) - 1).bit_length())
        self.recipe, self.ada = (steps, batch_size, lr, r1), (ada_target, ada_images, ada_limit)
        self.network = StyleGenerator(self.resolution, task.shape[2], task.classes, **network)
        shared = network.keys() & {"channel_base", "channel_max", "clamp"}
        self.discriminator_arguments = {key: network[key] for key in shared}
        self.discriminator_arguments["mapping_layers"] = discriminator_mapping_layers
        self.discriminator_arguments["spread_within_class"] = spread_within_class

    def fit(self, real: ImageSet, session: Session) -> None:
        channels, classes = self.task.shape[2], self.task.classes
        discriminator = ProjectionDiscriminator(
            self.resolution, channels, classes, **self.discriminator_arguments
        )
        StyleGAN2ADATraining(
            self.network, discriminator, AdaptiveStrength(*self.ada), self.resolution, *self.recipe
        ).fit_on(real, session, "stylegan2_ada")

    @torch.no_grad()
    def render(
        self, latents: Any, labels: Any, truncation: float = 1.0, noise: str = "const"
    ) -> Tensor:
        """(N, C, H, W) floats from (N, latent) latents. `noise` is const, random or none."""
        latents, labels = self.as_inputs(latents, labels)
        sources = {"const": stored_noise, "random": fresh_noise(len(latents)), "none": no_noise}
        if noise not in sources:
            raise unknown_choice("noise", noise, sources)
        images = self.network.eval()(latents, labels, sources[noise], truncation)
        return crop_to(images, *self.task.shape[:2])

    def draw(self, labels: Tensor, noise: Noise, truncation: float = 1.0, **_: Any) -> Tensor:
        latents = noise.normal(self.network.latent)
        images = self.network(
            latents, labels, lambda layer: noise.normal(1, layer.side, layer.side), truncation
        )
        return crop_to(images, *self.task.shape[:2])
