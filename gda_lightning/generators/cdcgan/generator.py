"""The conditional DCGAN and its trainer."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from gda_lightning.data.images import ImageSet
from gda_lightning.datamodules.loaders import Batch
from gda_lightning.engine.fitting import Session
from gda_lightning.generators.base import Generator, Noise, Task
from gda_lightning.generators.cdcgan.network import DCDiscriminator, DCGenerator
from gda_lightning.generators.training import GeneratorTraining


class CDCGANTraining(GeneratorTraining):
    """The cross-entropy GAN game, with the generator's non-saturating loss."""

    def __init__(
        self,
        generator: DCGenerator,
        discriminator: DCDiscriminator,
        steps: int,
        batch_size: int,
        lr: float,
        ema: bool,
    ) -> None:
        super().__init__(generator, steps, batch_size, lr)
        self.automatic_optimization = False
        self.discriminator, self.latent, self.ema = discriminator, generator.latent, ema

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        return [
            torch.optim.Adam(network.parameters(), self.lr, (0.5, 0.999), fused=True)
            for network in (self.live, self.discriminator)
        ]

    def decay(self, step: int) -> float:
        return super().decay(step) if self.ema else 0.0

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        real, labels = batch
        for_generator, for_discriminator = self.optimizers()  # type: ignore[attr-defined]
        latents = torch.randn(len(real), self.latent, device=self.device)
        # Both steps share one pass of the generator, unless memory is too short to keep it.
        kept = None if self.micro_batch else self.live(latents, labels)

        def fake(latents: Tensor, labels: Tensor) -> Tensor:
            return self.live(latents, labels) if kept is None else kept

        def telling_apart(real: Tensor, latents: Tensor, labels: Tensor) -> Tensor:
            on_real = F.softplus(-self.discriminator(real, labels)).mean()
            made = fake(latents, labels).detach()
            return on_real + F.softplus(self.discriminator(made, labels)).mean()

        def fooling(latents: Tensor, labels: Tensor) -> Tensor:
            return F.softplus(-self.discriminator(fake(latents, labels), labels)).mean()

        self.discriminator.requires_grad_(True)
        discriminator_loss = self.descend(for_discriminator, telling_apart, real, latents, labels)
        self.discriminator.requires_grad_(False)
        generator_loss = self.descend(for_generator, fooling, latents, labels)

        self.report(batch_idx, loss=generator_loss, discriminator_loss=discriminator_loss)
        return generator_loss


class CDCGAN(Generator):
    """The defaults are the GDA paper's: 200 epochs of CIFAR-10."""

    kind = "cdcgan"
    self_contained = tolerates_bfloat16 = True

    def __init__(
        self,
        task: Task,
        width: int = 128,
        latent: int = 100,
        steps: int = 156_250,
        batch_size: int = 64,
        lr: float = 2e-4,
        ema: bool = False,
    ) -> None:
        super().__init__(task)
        self.width, self.recipe = width, (steps, batch_size, lr, ema)
        self.network = DCGenerator(task.shape, task.classes, width, latent)

    def fit(self, real: ImageSet, session: Session) -> None:
        discriminator = DCDiscriminator(self.task.shape, self.task.classes, self.width)
        CDCGANTraining(self.network, discriminator, *self.recipe).fit_on(real, session, "cdcgan")

    @torch.no_grad()
    def render(self, latents: Any, labels: Any) -> Tensor:
        """(N, C, H, W) floats from (N, latent) unit-variance latents."""
        return self.network.eval()(*self.as_inputs(latents, labels))

    def draw(self, labels: Tensor, noise: Noise, **sampling: Any) -> Tensor:
        return self.render(noise.normal(self.network.latent), labels)
