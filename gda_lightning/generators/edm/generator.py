"""EDM (Karras et al. 2022): its loss, its trainer and sampling."""

import copy
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gda_lightning.data.images import ImageSet
from gda_lightning.datamodules.loaders import Batch
from gda_lightning.engine.fitting import Session
from gda_lightning.errors import InputError, unknown_choice
from gda_lightning.generators.adam import LeanAdam
from gda_lightning.generators.augmentation import EDM_AUGMENT_LABELS, labelled_augment
from gda_lightning.generators.base import Generator, Noise, Task
from gda_lightning.generators.edm.network import Denoiser, ResidualMLP, UNet
from gda_lightning.generators.edm.samplers import (
    Churn,
    heun,
    multistep,
    noise_levels,
    without_idle_levels,
)
from gda_lightning.generators.training import GeneratorTraining, clean_gradients

LOG_SIGMA_MEAN, LOG_SIGMA_SPREAD = -1.2, 1.2
USUAL_LEVELS = 9  # of the small preset. Any other number is followed to the letter.
STRENGTH_GRADES = 20  # Images of one grade are solved together.


def denoising_loss(
    denoiser: Denoiser, clean: Tensor, labels: Tensor, augmentation: Tensor | None
) -> Tensor:
    """Summed over pixels, averaged over images, and weighted to count each noise level alike."""
    sigma = (LOG_SIGMA_MEAN + LOG_SIGMA_SPREAD * torch.randn(len(clean), device=clean.device)).exp()
    noisy = clean + sigma.view(-1, 1, 1, 1) * torch.randn_like(clean)
    error = (denoiser(noisy, sigma, labels, augmentation) - clean).square().sum((1, 2, 3))
    return (error * (sigma**-2 + denoiser.sigma_data**-2)).mean()


class EDMTraining(GeneratorTraining):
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
        self.warmup_steps, self.augment = max(1.0, warmup * steps), augment

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return LeanAdam(self.live.parameters(), self.lr)

    def _loss(self, images: Tensor, labels: Tensor) -> Tensor:
        augmentation = None
        if self.augment:
            images, augmentation = labelled_augment(images, self.augment)
        return denoising_loss(self.live, images, labels, augmentation)  # type: ignore[arg-type]

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        loss = self.accumulated(self._loss, *batch)
        self.report(batch_idx, loss=loss)
        return loss

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        clean_gradients(optimizer)
        for group in optimizer.param_groups:
            group["lr"] = self.lr * min(1.0, (self.global_step + 1) / self.warmup_steps)


class EDM(Generator):
    """The defaults are those of the released CIFAR-10 model."""

    kind = "edm"
    self_contained = tolerates_bfloat16 = True

    def __init__(
        self,
        task: Task,
        network: str = "unet",
        width: int = 128,
        multipliers: Sequence[int] = (2, 2, 2),
        blocks: int = 4,
        attention: Sequence[int] = (16,),
        dropout: float = 0.13,
        augment: float = 0.12,
        steps: int = 390_625,
        batch_size: int = 512,
        lr: float = 1e-3,
        warmup: float = 0.05,
        # Only imported networks differ in the rest.
        augment_labels: int | None = None,
        embedding_multiplier: int = 4,
        sigma_data: float = 0.5,
        sigma_range: Sequence[float] = (0.002, 80.0),
    ) -> None:
        super().__init__(task)
        self.recipe, self.sigma_range = (steps, batch_size, lr, warmup, augment), sigma_range
        if augment_labels is None:
            augment_labels = EDM_AUGMENT_LABELS if augment else 0
        model: UNet | ResidualMLP
        if network == "mlp":
            model = ResidualMLP(task.shape, task.classes, width, blocks, dropout, augment_labels)
        else:
            layout = (width, multipliers, blocks, attention, dropout)
            model = UNet(task.shape, task.classes, *layout, augment_labels, embedding_multiplier)
        self.denoiser = Denoiser(model, sigma_data)

    def fit(self, real: ImageSet, session: Session) -> None:
        EDMTraining(self.denoiser, *self.recipe).fit_on(real, session, "edm")

    @torch.no_grad()
    def render(self, latents: Any, labels: Any, **options: Any) -> Tensor:
        """(N, C, H, W) floats from unit-variance latents of that shape.

        The options are the keys under `generator.sampling`. They default to those saved with
        the generator, and for NVIDIA's files to 18 Heun steps without churn.
        """
        latents, labels = self.as_inputs(latents, labels)
        noise = Noise(0, 0, len(latents), self.device)
        return self._solve(latents, labels, noise, **{**self.sampling, **options})

    def draw(self, labels: Tensor, noise: Noise, **sampling: Any) -> Tensor:
        height, width, channels = self.task.shape
        return self._solve(noise.normal(channels, height, width), labels, noise, **sampling)

    def redraw(
        self, images: Tensor, labels: Tensor, strengths: Tensor, noise: Noise, **sampling: Any
    ) -> Tensor:
        """SDEdit (Meng et al. 2022): add noise, and solve the last `strength` of the way."""
        latents, results = noise.normal(*images.shape[1:]), images.clone()
        lowest, highest = self.sigma_range
        grades = (strengths * STRENGTH_GRADES).round()
        for grade in grades[grades > 0].unique().tolist():
            rows, share = grades == grade, grade / STRENGTH_GRADES
            starts = latents + images / noise_levels(2, lowest, highest, share=share)[0]
            results[rows] = self._solve(starts, labels, copy.copy(noise), rows, share, **sampling)
        return results

    def _solve(
        self,
        latents: Tensor,
        labels: Tensor,
        noise: Noise,
        rows: Tensor | slice = slice(None),
        share: float = 1.0,
        solver: str = "heun",
        steps: int = 18,
        churn: float = 0.0,
        churn_min: float = 0.0,
        churn_max: float | None = None,
        churn_noise: float = 1.0,
    ) -> Tensor:
        latents, labels = latents[rows], labels[rows]

        def denoise(x: Tensor, sigma: float) -> Tensor:
            return self.denoiser(x, x.new_full((), sigma), labels)

        def normal() -> Tensor:
            return noise.normal(*latents.shape[1:])[rows]

        self.eval()
        lowest, highest = self.sigma_range
        levels = noise_levels(steps, lowest, highest, share=share)
        if solver == "heun":
            stochastic = Churn(churn, churn_min, churn_max or math.inf, churn_noise, normal)
            return heun(denoise, latents, levels, stochastic if churn else None).float()
        if solver != "multistep":
            raise unknown_choice("solver", solver, ("heun", "multistep"))
        if churn:
            raise InputError("churn needs the solver 'heun'.")
        # Only in bfloat16 on a CPU, so that cached pools of other kinds grow as they began.
        quick = latents.is_cpu and torch.is_autocast_enabled("cpu") and share == 1
        if quick and steps == USUAL_LEVELS and isinstance(self.denoiser.model, UNet):
            levels = without_idle_levels(levels)
        return multistep(denoise, latents, levels).float()
