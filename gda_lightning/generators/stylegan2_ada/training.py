"""StyleGAN2-ADA's augmentation, its controller and the LightningModule (Karras et al. 2020)."""

import math
from functools import reduce

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gda_lightning.datamodules.loaders import Batch
from gda_lightning.generators.stylegan2_ada.network import (
    ProjectionDiscriminator,
    StyleGenerator,
    random_noise,
)
from gda_lightning.generators.training import GeneratorTraining
from gda_lightning.generators.transforms import (
    PerImageRandom,
    crop_to,
    pad_to,
    rotation,
    scaling,
    translation,
    warp,
)

R1_INTERVAL = 16
# The CIFAR-10 recipe turns the path-length penalty off, but still scales Adam for its interval.
PATH_LENGTH_INTERVAL = 4
ADA_INTERVAL = 4


def _augment_geometry(images: Tensor, p: Tensor) -> Tensor:
    """Apply ADA's pixel blitting and geometric transformations, all in one warp."""
    random = PerImageRandom(images)
    height, width = images.shape[2:]
    # There are two free rotations, and the chance that either one applies is p.
    p_rotation = 1 - (1 - p.clamp(max=1)).sqrt()
    flip = 1 - 2 * random.bernoulli(p) * random.bernoulli(0.5)
    quarter_turns = random.bernoulli(p) * (2 + random.uniform(2)).floor()
    integer_shift = random.bernoulli(p)
    fractional_shift = random.bernoulli(p)
    zoom = 2 ** (0.2 * random.bernoulli(p) * random.normal())
    stretch = 2 ** (0.2 * random.bernoulli(p) * random.normal())
    matrices = (
        scaling(flip, torch.ones_like(flip)),
        rotation(quarter_turns * math.pi / 2),
        translation(
            integer_shift * random.uniform(width / 8).round(),
            integer_shift * random.uniform(height / 8).round(),
        ),
        scaling(zoom, zoom),
        rotation(random.bernoulli(p_rotation) * random.uniform(math.pi)),
        scaling(stretch, 1 / stretch),
        rotation(random.bernoulli(p_rotation) * random.uniform(math.pi)),
        translation(
            fractional_shift * random.normal() * width / 8,
            fractional_shift * random.normal() * height / 8,
        ),
    )
    return warp(images, reduce(lambda earlier, later: later @ earlier, matrices))


def _augment_colour(images: Tensor, p: Tensor) -> Tensor:
    random = PerImageRandom(images)
    amounts = (
        random.normal(),
        random.normal(),
        random.bernoulli(0.5),
        random.uniform(math.pi),
        random.normal(),
    )
    brightness, contrast, luma_flip, hue, saturation = (
        (random.bernoulli(p) * amount).view(-1, 1, 1, 1) for amount in amounts
    )
    images = (images + 0.2 * brightness) * 2 ** (0.5 * contrast)
    luma = images.mean(1, keepdim=True)
    if images.shape[1] == 1:
        return luma * (1 - 2 * luma_flip)
    chroma = images - luma
    # This is the chroma rotated by 90 degrees about the grey axis.
    perpendicular = (chroma.roll(1, 1) - chroma.roll(-1, 1)) / math.sqrt(3)
    chroma = (chroma * hue.cos() + perpendicular * hue.sin()) * 2**saturation
    return luma * (1 - 2 * luma_flip) + chroma


def discriminator_augment(images: Tensor, p: Tensor) -> Tensor:
    """Apply each of ADA's blit, geometry and colour steps to each image with probability `p`."""
    return _augment_colour(_augment_geometry(images, p), p)


class ADAController(nn.Module):
    """Raises the augmentation probability `p` while the discriminator overfits the real images.

    Args:
        target: The mean sign of the real images' logits, above which `p` rises.
        images: The number of images over which `p` can go from 0 to 1.
        limit: The cap on `p`, which could otherwise run away.
    """

    p: Tensor
    signs: Tensor

    def __init__(self, target: float, images: int, limit: float) -> None:
        super().__init__()
        self.target = target
        self.images = images
        self.limit = limit
        self.register_buffer("p", torch.zeros(()))
        self.register_buffer("signs", torch.zeros(()))

    def observe(self, mean_sign: Tensor, step: int, batch_size: int) -> None:
        self.signs += mean_sign / ADA_INTERVAL
        if (step + 1) % ADA_INTERVAL == 0:
            change = (self.signs - self.target).sign() * ADA_INTERVAL * batch_size / self.images
            self.p.add_(change).clamp_(0, self.limit)
            self.signs.zero_()


class StyleGAN2ADATraining(GeneratorTraining):
    """Trains the GAN with the non-saturating loss and lazy R1 regularisation."""

    def __init__(
        self,
        generator: StyleGenerator,
        discriminator: ProjectionDiscriminator,
        controller: ADAController,
        resolution: int,
        steps: int,
        batch_size: int,
        lr: float,
        r1: float,
    ) -> None:
        super().__init__(generator, steps, batch_size, lr)
        self.automatic_optimization = False
        self.discriminator = discriminator
        self.strength = controller  # Checkpoints store its buffers under this name.
        self.latent = generator.latent
        self.resolution = resolution
        self.r1 = r1

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        def adam(network: nn.Module, interval: int) -> torch.optim.Optimizer:
            # Lazy regularisation adds a step in each interval, and this ratio makes up for it.
            ratio = interval / (interval + 1)
            betas = 0.0, 0.99**ratio
            return torch.optim.Adam(network.parameters(), self.lr * ratio, betas, fused=True)

        return [adam(self.live, PATH_LENGTH_INTERVAL), adam(self.discriminator, R1_INTERVAL)]

    def _generate_like(self, real: Tensor, labels: Tensor) -> Tensor:
        latents = torch.randn(len(real), self.latent, device=self.device)
        return crop_to(self.live(latents, labels, random_noise(len(real))), *real.shape[2:])

    def _logits(self, images: Tensor, labels: Tensor) -> Tensor:
        # At p = 0 the augmentation changes nothing, but reading p would stall a GPU.
        if not images.is_cpu or self.strength.p:
            images = discriminator_augment(images, self.strength.p)
        return self.discriminator(pad_to(images, self.resolution, self.resolution), labels)

    def _generator_loss(self, real: Tensor, labels: Tensor) -> Tensor:
        return F.softplus(-self._logits(self._generate_like(real, labels), labels)).mean()

    def _lazy_r1_penalty(self, real: Tensor, labels: Tensor) -> Tensor:
        """Return gamma/2 times the squared gradient at real images, for a whole interval."""
        real = real.detach().requires_grad_(True)
        logits = self._logits(real, labels)
        (gradient,) = torch.autograd.grad(logits.sum(), real, create_graph=True)
        penalty = self.r1 / 2 * gradient.square().sum((1, 2, 3)).mean()
        # The zero term gives the output biases a gradient, which DDP waits for.
        return R1_INTERVAL * (penalty + 0 * logits.sum())

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        g_optimizer, d_optimizer = self.optimizers()  # type: ignore[attr-defined]
        real_signs = []

        def discriminator_loss(real: Tensor, labels: Tensor) -> Tensor:
            with torch.no_grad():
                fake = self._generate_like(real, labels)
            real_logits = self._logits(real, labels)
            real_signs.append(real_logits.detach().sign())
            return F.softplus(self._logits(fake, labels)).mean() + F.softplus(-real_logits).mean()

        self.discriminator.requires_grad_(False)
        g_loss = self.manual_step(g_optimizer, self._generator_loss, *batch)
        self.discriminator.requires_grad_(True)
        d_loss = self.manual_step(d_optimizer, discriminator_loss, *batch)
        if self.r1 and batch_idx % R1_INTERVAL == 0:
            self.manual_step(d_optimizer, self._lazy_r1_penalty, *batch)

        mean_sign = self.trainer.strategy.reduce(torch.cat(real_signs).mean())
        self.strength.observe(mean_sign, batch_idx, self.batch_size)
        self.log_values(batch_idx, loss=g_loss, discriminator_loss=d_loss, ada_p=self.strength.p)
        return g_loss
