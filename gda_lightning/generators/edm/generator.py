"""The EDM diffusion model (Karras et al. 2022) as a `Generator`."""

import copy
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gda_lightning.data.images import ImageSet
from gda_lightning.engine.fitting import Session
from gda_lightning.errors import InputError, unknown_choice
from gda_lightning.generators.base import Generator, Noise, Task
from gda_lightning.generators.edm.network import Denoiser, ResidualMLP, UNet
from gda_lightning.generators.edm.samplers import Churn, heun, multistep, noise_levels
from gda_lightning.generators.edm.training import AUGMENT_LABELS, EDMTraining

# Strengths are rounded to this many values, so that images can share a batch and its noise levels.
STRENGTH_BINS = 20


class EDM(Generator):
    """A class-conditional diffusion model. The defaults are those of NVIDIA's CIFAR-10 model."""

    kind = "edm"
    self_contained = True
    tolerates_bfloat16 = True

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
        # Only imported networks set the remaining arguments.
        augment_labels: int | None = None,
        embedding_multiplier: int = 4,
        sigma_data: float = 0.5,
        sigma_range: Sequence[float] = (0.002, 80.0),
    ) -> None:
        super().__init__(task)
        self.training_arguments = steps, batch_size, lr, warmup, augment
        self.sigma_min, self.sigma_max = sigma_range
        if augment_labels is None:
            augment_labels = AUGMENT_LABELS if augment else 0
        model: UNet | ResidualMLP
        if network == "mlp":
            model = ResidualMLP(task.shape, task.classes, width, blocks, dropout, augment_labels)
        else:
            layout = width, multipliers, blocks, attention, dropout
            model = UNet(task.shape, task.classes, *layout, augment_labels, embedding_multiplier)
        self.denoiser = Denoiser(model, sigma_data)

    def fit(self, real: ImageSet, session: Session) -> None:
        EDMTraining(self.denoiser, *self.training_arguments).fit_on(real, session, "edm")

    @torch.no_grad()
    def render(self, latents: Any, labels: Any, **options: Any) -> Tensor:
        """Turn (N, C, H, W) standard normal latents into float images of that shape.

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
        """Apply SDEdit (Meng et al. 2022): add noise, then run the end of the schedule."""
        latents = noise.normal(*images.shape[1:])
        results = images.clone()
        bins = (strengths * STRENGTH_BINS).round()
        for value in bins[bins > 0].unique().tolist():
            rows = bins == value
            fraction = value / STRENGTH_BINS
            first_sigma = noise_levels(2, self.sigma_min, self.sigma_max, fraction=fraction)[0]
            # The solvers multiply their input by the first noise level.
            noisy = latents + images / first_sigma
            # Each bin gets a copy, so that an image's churn does not depend on the other bins.
            results[rows] = self._solve(noisy, labels, copy.copy(noise), rows, fraction, **sampling)
        return results

    def _solve(
        self,
        latents: Tensor,
        labels: Tensor,
        noise: Noise,
        rows: Tensor | slice = slice(None),
        fraction: float = 1.0,
        solver: str = "heun",
        steps: int = 18,
        churn: float = 0.0,
        churn_min: float = 0.0,
        churn_max: float | None = None,
        churn_noise: float = 1.0,
    ) -> Tensor:
        """Denoise these rows of the batch, over the last `fraction` of the noise schedule."""
        latents, labels = latents[rows], labels[rows]

        def denoise(x: Tensor, sigma: float) -> Tensor:
            return self.denoiser(x, x.new_full((), sigma), labels)

        def normal() -> Tensor:
            return noise.normal(*latents.shape[1:])[rows]

        self.eval()
        levels = noise_levels(steps, self.sigma_min, self.sigma_max, fraction=fraction)
        if solver == "heun":
            added_noise = Churn(churn, churn_min, churn_max or math.inf, churn_noise, normal)
            return heun(denoise, latents, levels, added_noise if churn else None).float()
        if solver != "multistep":
            raise unknown_choice("solver", solver, ("heun", "multistep"))
        if churn:
            raise InputError("churn needs the solver 'heun'.")
        return multistep(denoise, latents, levels).float()

    def _sampler_version(self, bfloat16: bool) -> int:
        # Version 1 could leave out three of the nine noise levels, under these settings alone.
        schedule = self.sampling.get("solver"), self.sampling.get("steps")
        if bfloat16 and schedule == ("multistep", 9) and isinstance(self.denoiser.model, UNet):
            return 2
        return 1
