"""The conditional DCGAN as a `Generator`, and the LightningModule that trains it."""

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
    """Trains the GAN with cross-entropy, in its non-saturating form for the generator."""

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
        self.discriminator = discriminator
        self.latent = generator.latent
        self.ema = ema

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        return [
            torch.optim.Adam(network.parameters(), self.lr, (0.5, 0.999), fused=True)
            for network in (self.live, self.discriminator)
        ]

    def ema_decay(self, step: int) -> float:
        return super().ema_decay(step) if self.ema else 0.0

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        real, labels = batch
        g_optimizer, d_optimizer = self.optimizers()  # type: ignore[attr-defined]
        latents = torch.randn(len(real), self.latent, device=self.device)
        # Both losses share one pass of the generator, unless micro-batches are saving memory.
        shared_fakes = None if self.micro_batch else self.live(latents, labels)

        def generate(latents: Tensor, labels: Tensor) -> Tensor:
            return self.live(latents, labels) if shared_fakes is None else shared_fakes

        def discriminator_loss(real: Tensor, latents: Tensor, labels: Tensor) -> Tensor:
            on_real = F.softplus(-self.discriminator(real, labels)).mean()
            fakes = generate(latents, labels).detach()
            return on_real + F.softplus(self.discriminator(fakes, labels)).mean()

        def generator_loss(latents: Tensor, labels: Tensor) -> Tensor:
            return F.softplus(-self.discriminator(generate(latents, labels), labels)).mean()

        self.discriminator.requires_grad_(True)
        d_loss = self.manual_step(d_optimizer, discriminator_loss, real, latents, labels)
        self.discriminator.requires_grad_(False)
        g_loss = self.manual_step(g_optimizer, generator_loss, latents, labels)

        self.log_values(batch_idx, loss=g_loss, discriminator_loss=d_loss)
        return g_loss


class CDCGAN(Generator):
    """A conditional DCGAN. The defaults are the GDA paper's, for 200 epochs of CIFAR-10."""

    kind = "cdcgan"
    self_contained = True
    tolerates_bfloat16 = True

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
        self.width = width
        self.training_arguments = steps, batch_size, lr, ema
        self.network = DCGenerator(task.shape, task.classes, width, latent)

    def fit(self, real: ImageSet, session: Session) -> None:
        discriminator = DCDiscriminator(self.task.shape, self.task.classes, self.width)
        training = CDCGANTraining(self.network, discriminator, *self.training_arguments)
        training.fit_on(real, session, "cdcgan")

    @torch.no_grad()
    def render(self, latents: Any, labels: Any) -> Tensor:
        """Turn (N, latent) standard normal latents into (N, C, H, W) float images."""
        return self.network.eval()(*self.as_inputs(latents, labels))

    def draw(self, labels: Tensor, noise: Noise, **sampling: Any) -> Tensor:
        return self.render(noise.normal(self.network.latent), labels)
