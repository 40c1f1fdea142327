"""Adapts a user's torchvision transform or function into an augmentation.

The contract: it takes a (C, H, W) uint8 tensor, and returns an image of the same shape, as uint8
or as floats in 0..1. A `Normalize` that stands directly in its `Compose` applies to all batches.
"""

import logging
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torchvision import transforms as v1
from torchvision.transforms import v2

from gda_lightning.data.images import ImageSet, describe_shape
from gda_lightning.datamodules.augment import Normalisation
from gda_lightning.errors import InputError

log = logging.getLogger(__name__)
Transform = Callable[[Any], Any]
CONTRACT = (
    "augment takes a (C, H, W) uint8 tensor, and returns the same shape as uint8 or as floats in "
    "0..1. Start with v2.ToPILImage() if it needs a PIL image. To normalise, put one Normalize "
    "directly in a Compose, and every batch gets it."
)
TRIALS = 16
TRIED_GREYS = (0, 96, 255)
GREY_TOLERANCE = 0.15  # This is a fraction of the range from black to white.


@contextmanager
def random_state_kept() -> Iterator[None]:
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


@dataclass(frozen=True)
class PerImage:
    """Calls `steps` in turn on the CPU, with torch, NumPy and `random` seeded for each image.

    `apply` gives plain pixels, so the loaders must apply `normalisation`.
    """

    steps: list[Transform]
    normalisation: Normalisation | None

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.integers(2**32, size=count)

    def call(self, image: Tensor, seed: int) -> Tensor:
        """Transform one (H, W, C) uint8 image into floats in 0..1, with any Normalize undone."""
        torch.default_generator.manual_seed(seed)
        np.random.seed(seed)
        random.seed(seed)
        result: Any = image.permute(2, 0, 1).clone(memory_format=torch.contiguous_format)
        for step in self.steps:
            result = step(result)
        if isinstance(result, Image.Image):
            result = v2.functional.pil_to_tensor(result)
        if not isinstance(result, Tensor) or result.ndim != 3:
            raise InputError(f"{CONTRACT} It returned {type(result).__name__}.")
        result = result.detach().as_subclass(Tensor).permute(1, 2, 0).cpu()
        if result.shape != image.shape:
            raise InputError(
                f"augment turns {describe_shape(image.shape)} images into "
                f"{describe_shape(result.shape)}, but validation and test images would stay as "
                "they are. Make it keep the size and channels, or load the images at its size, "
                "as with GDADataModule.from_path(path, size=...)."
            )
        if result.dtype == torch.uint8:
            return result / 255
        if not result.isfinite().all():
            raise InputError("augment returned an image with NaN or infinite values.")
        if self.normalisation:
            return result * self.normalisation.std + self.normalisation.mean
        return result.float()

    def apply(self, pixels: Tensor, draws: Tensor) -> Tensor:
        augmented = torch.empty_like(pixels)
        with random_state_kept():
            for row, seed in enumerate(draws.tolist()):
                augmented[row] = (self.call(pixels[row], seed) * 255).round().clamp(0, 255)
        return augmented


def _steps(transform: Any) -> list[Any]:
    """List the transforms that a pipeline applies to every image."""
    if isinstance(transform, v1.Compose | v2.Compose):
        return [step for part in transform.transforms for step in _steps(part)]
    if isinstance(transform, nn.Sequential):
        return [step for part in transform for step in _steps(part)]
    # torchvision's own replacements for these two take tensors as well as PIL images.
    if isinstance(transform, v1.ToTensor | v2.ToTensor):
        return [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.ToPureTensor()]
    if isinstance(transform, v1.PILToTensor):
        return [v2.PILToTensor()]
    return [transform]


def normalize_of(transform: Any) -> Normalisation | None:
    for step in reversed(_steps(transform)):
        if isinstance(step, v1.Normalize | v2.Normalize):
            mean, std = (torch.as_tensor(x).float().flatten() for x in (step.mean, step.std))
            return Normalisation(mean, std)
    return None


def _check_steps(steps: list[Any], images: ImageSet) -> None:
    """Refuse the steps that would make training images unlike validation and test images."""
    height, width, channels = images.shape
    enlarged = False
    for step in steps:
        if isinstance(step, v2.MixUp | v2.CutMix):
            raise InputError(
                f"augment sees one image at a time, so it cannot hold {type(step).__name__}. "
                "Use GDADataModule(mixup=...) or GDADataModule(cutmix=...)."
            )
        if isinstance(step, v1.Grayscale | v2.Grayscale) and channels == 3:
            raise InputError(
                "augment makes every training image grey, but validation and test images would "
                "keep their colours. Convert all the images first, or use RandomGrayscale."
            )
        if isinstance(step, v1.Resize | v2.Resize):
            enlarged = step(torch.zeros(1, height, width)).numel() > height * width
        if enlarged and isinstance(
            step, v1.CenterCrop | v2.CenterCrop | v1.RandomCrop | v2.RandomCrop
        ):
            log.warning(
                "augment enlarges every training image and then crops it, so things look smaller "
                "in validation and test images. RandomResizedCrop avoids that."
            )


def _check_keeps_greys(augment: PerImage, images: ImageSet) -> None:
    """Refuse a scaling, which validation and test images would not get."""
    plain = [torch.full(images.shape, grey, dtype=torch.uint8) for grey in TRIED_GREYS]

    def median_colours(seed: int) -> Tensor:
        return torch.stack([augment.call(x, seed).flatten(0, 1).median(0).values for x in plain])

    found = torch.stack([median_colours(seed) for seed in range(TRIALS)])
    changes = (found - torch.tensor(TRIED_GREYS)[:, None] / 255).abs().amax((1, 2))
    # A random change of brightness leaves some trial nearly as it was; a scaling leaves none.
    if changes.min() > GREY_TOLERANCE or found.min() < -0.5 or found.max() > 2:
        raise InputError(
            f"{CONTRACT} This one turns black, grey and white into "
            f"{', '.join(f'{x:.3g}' for x in found[0, :, 0])}."
        )


def per_image(transform: Transform, images: ImageSet) -> PerImage:
    """Wrap `transform` as an augmentation for `images`, or raise an InputError that says why."""
    if not callable(transform):
        raise InputError(
            f"augment must be a transform or a function of one image; got {transform!r}. "
            "Join several with torchvision.transforms.v2.Compose."
        )
    augment = PerImage(_steps(transform), normalize_of(transform))
    _check_steps(augment.steps, images)
    pixels, seeds = images.gather(np.arange(TRIALS) % len(images)), torch.arange(TRIALS)
    try:
        with random_state_kept():
            _check_keeps_greys(augment, images)
        is_repeatable = torch.equal(augment.apply(pixels, seeds), augment.apply(pixels, seeds))
    except InputError:
        raise
    except Exception as error:  # A user's code may refuse a tensor with any error.
        raise InputError(f"{CONTRACT} This one fails with {error!r}.") from error
    if not is_repeatable:
        log.warning(
            "augment has randomness of its own, apart from that of torch, NumPy and random, so a "
            "repeated or resumed run will not see the same batches."
        )
    return augment
