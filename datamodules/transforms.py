"""Adapts a user's torchvision transform or callable into an augmentation.

The transform is first tried on a few images, to learn what kind of image it takes, what range it
returns, and whether training batches would still be comparable with evaluation batches.
"""

import logging
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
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
TRIALS = 16
# A transform may return floats in any of these ranges, from black to white.
FLOAT_RANGES = ((0, 1), (0, 255), (-1, 1))
TRIED_GREYS = (0, 96, 255)
GREY_TOLERANCE = 0.15  # This is a fraction of the range.
ARRAY = "an (H, W, C) uint8 array"
# These convert an (H, W, C) uint8 tensor for the transform, and are tried in this order.
INPUT_KINDS: dict[str, Callable[[Tensor], Any]] = {
    "a (C, H, W) uint8 tensor": lambda x: x.permute(2, 0, 1).contiguous(),
    "a PIL image": lambda x: Image.fromarray(x.squeeze(2).numpy()),
    "a (C, H, W) float tensor in 0..1": lambda x: x.permute(2, 0, 1).contiguous() / 255,
    ARRAY: lambda x: x.numpy(),
}


@contextmanager
def _random_state_kept() -> Iterator[None]:
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def _channels_last(result: Any) -> Tensor:
    if isinstance(result, Image.Image | np.ndarray):
        return torch.from_numpy(np.atleast_3d(np.array(result, order="C")))
    if isinstance(result, Tensor) and result.ndim == 3:
        return result.detach().as_subclass(Tensor).permute(1, 2, 0).cpu()
    found = describe_shape(result.shape) if isinstance(result, Tensor) else type(result).__name__
    raise InputError(
        f"augment must return one image: a (C, H, W) tensor, a PIL image or an (H, W, C) array; "
        f"got {found}."
    )


@dataclass(frozen=True)
class PerImage:
    """Calls `transform` on the CPU, with torch, NumPy and `random` seeded for each image."""

    transform: Transform
    input_kind: str
    float_range: tuple[float, float] = (0, 1)
    normalize: Normalisation | None = None  # This is in the units of `float_range`.

    @property
    def normalisation(self) -> Normalisation | None:
        """The normalisation that the loaders must apply, since `apply` gives plain pixels."""
        if self.normalize is None:
            return None
        (black, white), (mean, std) = self.float_range, self.normalize
        return Normalisation((mean - black) / (white - black), std / (white - black))

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.integers(2**32, size=count)

    def call(self, image: Tensor, seed: int) -> Tensor:
        """Transform one image into (H, W, C) uint8 or float, with any Normalize undone."""
        torch.default_generator.manual_seed(seed)
        np.random.seed(seed)
        random.seed(seed)
        result = _channels_last(self.transform(INPUT_KINDS[self.input_kind](image.clone())))
        if result.shape != image.shape:
            raise InputError(
                f"augment turns {describe_shape(image.shape)} images into "
                f"{describe_shape(result.shape)}, but validation and test images would stay as "
                "they are. Make it keep the size and channels, or load the images at its size, "
                "as with GDADataModule.from_path(path, size=...)."
            )
        if result.dtype == torch.uint8:
            return result
        if self.normalize is None:
            return result.float()
        return result.float() * self.normalize.std + self.normalize.mean

    def in_unit_range(self, result: Tensor) -> Tensor:
        black, white = (0, 255) if result.dtype == torch.uint8 else self.float_range
        return (result - float(black)) / (white - black)

    def apply(self, pixels: Tensor, draws: Tensor) -> Tensor:
        augmented = torch.empty_like(pixels)
        with _random_state_kept():
            for row, seed in enumerate(draws.tolist()):
                result = self.call(pixels[row], seed)
                if result.dtype != torch.uint8:
                    if not result.isfinite().all():
                        raise InputError("augment returned an image with NaN or infinite values.")
                    result = (self.in_unit_range(result) * 255).round().clamp(0, 255)
                augmented[row] = result
        return augmented


def _steps(transform: Any) -> list[Any]:
    """List the transforms that a pipeline applies to every image."""
    if isinstance(transform, v1.Compose | v2.Compose):
        return [step for part in transform.transforms for step in _steps(part)]
    if isinstance(transform, nn.Sequential):
        return [step for part in transform for step in _steps(part)]
    return [transform]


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


def _normalize_of(steps: list[Any]) -> Normalisation | None:
    for step in reversed(steps):
        if isinstance(step, v1.Normalize | v2.Normalize):
            mean, std = (torch.as_tensor(x).float().flatten() for x in (step.mean, step.std))
            return Normalisation(mean, std)
    return None


def _with_output_range(augment: PerImage, images: ImageSet) -> PerImage:
    """Find the range of the results from what becomes of plain black, grey and white images."""
    plain = [torch.full(images.shape, grey, dtype=torch.uint8) for grey in TRIED_GREYS]
    medians = [
        [augment.call(image, seed).flatten(0, 1).median(0).values for image in plain]
        for seed in range(TRIALS)
    ]
    expected = torch.tensor(TRIED_GREYS)[:, None] / 255
    for float_range in FLOAT_RANGES:
        candidate = replace(augment, float_range=float_range)
        found = torch.stack([torch.stack([*map(candidate.in_unit_range, x)]) for x in medians])
        # A random change of brightness leaves some trial nearly as it was; a scaling leaves none.
        sometimes_kept = (found - expected).abs().amax((1, 2)).min() < GREY_TOLERANCE
        if sometimes_kept and found.min() > -0.5 and found.max() < 2:
            return candidate
    if all(x.dtype == torch.uint8 for trial in medians for x in trial):
        log.warning(
            "augment changes the brightness of every training image, and validation and test "
            "images stay as they are. It is given %s.",
            augment.input_kind,
        )
        return augment
    blacks, _, whites = (torch.stack(x).float() for x in zip(*medians, strict=True))
    raise InputError(
        f"augment turns black into {blacks.min():.3g} and white into {whites.max():.3g}: a "
        "scaling that validation and test images would not get. Return uint8, or floats in 0..1, "
        "0..255 or -1..1. To normalise, put one torchvision Normalize directly in a Compose, and "
        "every batch gets it."
    )


def _try_on_real_images(augment: PerImage, images: ImageSet) -> None:
    pixels, seeds = images.gather(np.arange(TRIALS) % len(images)), torch.arange(TRIALS)
    first, again = augment.apply(pixels, seeds), augment.apply(pixels, seeds)
    # torchvision's v2 transforms hand back an array as it is, without an error.
    starts_with_v2 = any(isinstance(x, v2.Transform) for x in _steps(augment.transform)[:1])
    if augment.input_kind == ARRAY and (starts_with_v2 or torch.equal(first, pixels)):
        raise TypeError("it passes over arrays")
    if not torch.equal(first, again):
        log.warning(
            "augment has randomness of its own, apart from that of torch, NumPy and random, so a "
            "repeated or resumed run will not see the same batches."
        )


def per_image(transform: Transform, images: ImageSet) -> PerImage:
    """Wrap `transform` as an augmentation for `images`, or raise an InputError that says why."""
    if not callable(transform):
        raise InputError(
            f"augment must be a transform or a function of one image; got {transform!r}. "
            "Join several with torchvision.transforms.v2.Compose."
        )
    steps = _steps(transform)
    _check_steps(steps, images)
    failures: dict[str, Exception] = {}
    for kind in INPUT_KINDS:
        try:
            with _random_state_kept():
                augment = PerImage(transform, kind, normalize=_normalize_of(steps))
                augment = _with_output_range(augment, images)
            _try_on_real_images(augment, images)
            return augment
        except Exception as error:  # A user's code refuses a kind of image with any error.
            failures[kind] = error
    refusals = [error for error in failures.values() if isinstance(error, InputError)]
    if refusals:
        raise refusals[0]
    lines = "".join(f"\n  on {kind}: {error!r}" for kind, error in failures.items())
    first_failure = next(iter(failures.values()))
    raise InputError(f"augment fails on every kind of image:{lines}") from first_failure
