"""EDM's loss, augmentation and LightningModule (Karras et al. 2022)."""

import math

import torch
from torch import Tensor

from gda_lightning.datamodules.loaders import Batch
from gda_lightning.generators.edm.network import Denoiser
from gda_lightning.generators.training import GeneratorTraining, replace_non_finite_gradients
from gda_lightning.generators.transforms import PerImageRandom, rotation, scaling, translation, warp

# Training draws its noise levels from a log-normal distribution: the paper's P_mean and P_std.
LOG_SIGMA_MEAN = -1.2
LOG_SIGMA_STD = 1.2
AUGMENT_LABELS = 9


def labelled_augment(images: Tensor, p: float) -> tuple[Tensor, Tensor]:
    """Augment the images, and return (N, 9) labels that tell the denoiser what was done.

    Sampling sets those labels to zero, so the augmentation does not leak into the samples.
    """
    random = PerImageRandom(images)
    height, width = images.shape[2:]
    flip_x = random.bernoulli(0.5)
    flip_y = random.bernoulli(p) * random.bernoulli(0.5)
    images = torch.where(flip_x.bool().view(-1, 1, 1, 1), images.flip(3), images)
    images = torch.where(flip_y.bool().view(-1, 1, 1, 1), images.flip(2), images)

    zoom = random.bernoulli(p) * random.normal()
    stretch = random.bernoulli(p) * random.normal()
    angle = random.bernoulli(p) * random.uniform(math.pi)
    stretch_axis = random.bernoulli(0.5) * random.uniform(math.pi)
    shifted = random.bernoulli(p)
    shift_x = shifted * random.normal()
    shift_y = shifted * random.normal()
    matrices = (
        translation(shift_x * width / 8, shift_y * height / 8)
        @ rotation(-stretch_axis)
        @ scaling(2 ** (0.2 * stretch), 2 ** (-0.2 * stretch))
        @ rotation(stretch_axis)
        @ rotation(-angle)
        @ scaling(2 ** (0.2 * zoom), 2 ** (0.2 * zoom))
    )
    rotation_labels = angle.cos() - 1, angle.sin()
    stretch_labels = stretch * stretch_axis.cos(), stretch * stretch_axis.sin()
    labels = [flip_x, flip_y, zoom, *rotation_labels, *stretch_labels, shift_x, shift_y]
    return warp(images, matrices), torch.stack(labels, 1)


def denoising_loss(
    denoiser: Denoiser, clean: Tensor, labels: Tensor, augmentation: Tensor | None
) -> Tensor:
    """Return the mean squared error per image, weighted to count all noise levels alike."""
    sigma = (LOG_SIGMA_MEAN + LOG_SIGMA_STD * torch.randn(len(clean), device=clean.device)).exp()
    noisy = clean + sigma.view(-1, 1, 1, 1) * torch.randn_like(clean)
    error = (denoiser(noisy, sigma, labels, augmentation) - clean).square().sum((1, 2, 3))
    return (error * (sigma**-2 + denoiser.sigma_data**-2)).mean()


class EDMTraining(GeneratorTraining):
    """Trains the denoiser with Adam, at a learning rate that is constant after a linear warm-up."""

    live: Denoiser

    def __init__(
        self,
        denoiser: Denoiser,
        steps: int,
        batch_size: int,
        lr: float,
        warmup: float,
        augment: float,
    ) -> None:
        super().__init__(denoiser, steps, batch_size, lr)
        self.warmup_steps = max(1.0, warmup * steps)
        self.augment_probability = augment

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.live.parameters(), self.lr, fused=True)

    def _loss(self, images: Tensor, labels: Tensor) -> Tensor:
        augmentation = None
        if self.augment_probability:
            images, augmentation = labelled_augment(images, self.augment_probability)
        return denoising_loss(self.live, images, labels, augmentation)

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        loss = self.accumulated(self._loss, *batch)
        self.log_values(batch_idx, loss=loss)
        return loss

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        replace_non_finite_gradients(optimizer)
        for group in optimizer.param_groups:
            group["lr"] = self.lr * min(1.0, (self.global_step + 1) / self.warmup_steps)
