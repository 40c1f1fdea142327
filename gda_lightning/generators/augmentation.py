"""The augmentations that generators train with. Neither leaks into their samples."""

import math
from functools import reduce

import torch
from torch import Tensor

from gda_lightning.generators.warp import rotation, scaling, translation, warp

EDM_AUGMENT_LABELS = 9


class _Draws:
    """One random number per image, replaced by 0 wherever a step is off."""

    def __init__(self, images: Tensor) -> None:
        self.like = images.new_empty(len(images))

    def uniform(self, half_width: float) -> Tensor:
        return (2 * torch.rand_like(self.like) - 1) * half_width

    def normal(self) -> Tensor:
        return torch.randn_like(self.like)

    def on(self, probability: Tensor | float) -> Tensor:
        return (torch.rand_like(self.like) < probability).to(self.like.dtype)


def _blit_and_geometry(images: Tensor, p: Tensor) -> Tensor:
    draw, (height, width) = _Draws(images), images.shape[2:]
    either_rotation = 1 - (1 - p.clamp(max=1)).sqrt()
    mirror = 1 - 2 * draw.on(p) * draw.on(0.5)
    quarter_turns = draw.on(p) * (2 + draw.uniform(2)).floor()
    hops, slides = draw.on(p), draw.on(p)
    zoom, stretch = (2 ** (0.2 * draw.on(p) * draw.normal()) for _ in range(2))
    steps = (
        scaling(mirror, torch.ones_like(mirror)),
        rotation(quarter_turns * math.pi / 2),
        translation(*(hops * draw.uniform(size / 8).round() for size in (width, height))),
        scaling(zoom, zoom),
        rotation(draw.on(either_rotation) * draw.uniform(math.pi)),
        scaling(stretch, 1 / stretch),
        rotation(draw.on(either_rotation) * draw.uniform(math.pi)),
        translation(*(slides * draw.normal() * size / 8 for size in (width, height))),
    )
    return warp(images, reduce(lambda maps, step: step @ maps, steps))


def _colour(images: Tensor, p: Tensor) -> Tensor:
    draw = _Draws(images)
    brightness, contrast, luma_flip, hue, saturation = (
        (draw.on(p) * value).view(-1, 1, 1, 1)
        for value in (
            draw.normal(),
            draw.normal(),
            draw.on(0.5),
            draw.uniform(math.pi),
            draw.normal(),
        )
    )
    images = (images + 0.2 * brightness) * 2 ** (0.5 * contrast)
    grey = images.mean(1, keepdim=True)
    if images.shape[1] == 1:
        return grey * (1 - 2 * luma_flip)
    chroma = images - grey
    quarter_turned = (chroma.roll(1, 1) - chroma.roll(-1, 1)) / math.sqrt(3)
    chroma = (chroma * hue.cos() + quarter_turned * hue.sin()) * 2**saturation
    return grey * (1 - 2 * luma_flip) + chroma


def discriminator_augment(images: Tensor, p: Tensor) -> Tensor:
    """ADA's blit, geometry and colour steps, each on with probability `p` for each image."""
    return _colour(_blit_and_geometry(images, p), p)


def labelled_augment(images: Tensor, p: float) -> tuple[Tensor, Tensor]:
    """EDM's augmentation, and the (N, 9) labels that tell the denoiser what was done."""
    draw, (height, width) = _Draws(images), images.shape[2:]
    mirrored, upended = draw.on(0.5), draw.on(p) * draw.on(0.5)
    images = torch.where(mirrored.bool().view(-1, 1, 1, 1), images.flip(3), images)
    images = torch.where(upended.bool().view(-1, 1, 1, 1), images.flip(2), images)
    zoom, stretch = draw.on(p) * draw.normal(), draw.on(p) * draw.normal()
    angle = draw.on(p) * draw.uniform(math.pi)
    axis = draw.on(0.5) * draw.uniform(math.pi)
    shifts = draw.on(p)
    right, down = shifts * draw.normal(), shifts * draw.normal()
    maps = (
        translation(right * width / 8, down * height / 8)
        @ rotation(-axis)
        @ scaling(2 ** (0.2 * stretch), 2 ** (-0.2 * stretch))
        @ rotation(axis)
        @ rotation(-angle)
        @ scaling(2 ** (0.2 * zoom), 2 ** (0.2 * zoom))
    )
    turned = (angle.cos() - 1, angle.sin())
    stretched = (stretch * axis.cos(), stretch * axis.sin())
    labels = torch.stack([mirrored, upended, zoom, *turned, *stretched, right, down], 1)
    return warp(images, maps), labels
