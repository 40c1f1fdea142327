"""Padding, cropping and affine warps of (N, C, H, W) images, for networks and augmentation.

An affine matrix is (N, 3, 3). It works in pixels about the image's centre, with x to the right
and y down. Warps alias little and have derivatives of any order, which R1 needs.
"""

import math
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

# The low-pass filter of the sym6 wavelet, which ADA resamples with.
SYM6_FILTER = (
    *(0.015404, 0.003491, -0.117990, -0.048312, 0.491056, 0.787641),
    *(0.337929, -0.072638, -0.021060, 0.044725, 0.001768, -0.007801),
)
SYM6_PEAK = 5  # The index of its largest tap, by which it shifts the image.


def round_up(length: int, multiple: int) -> int:
    return math.ceil(length / multiple) * multiple


def pad_to(images: Tensor, height: int, width: int) -> Tensor:
    """Centre the images on zeros, for a network that needs a size that it can halve."""
    rows, columns = height - images.shape[2], width - images.shape[3]
    if not rows and not columns:
        return images
    return F.pad(images, (columns // 2, columns - columns // 2, rows // 2, rows - rows // 2))


def crop_to(images: Tensor, height: int, width: int) -> Tensor:
    """Crop the centre, which undoes `pad_to`."""
    top, left = (images.shape[2] - height) // 2, (images.shape[3] - width) // 2
    return images[:, :, top : top + height, left : left + width]


class PerImageRandom:
    """Each method draws one random number for each image of a batch."""

    def __init__(self, images: Tensor) -> None:
        self.template = images.new_empty(len(images))

    def uniform(self, half_width: float) -> Tensor:
        return (2 * torch.rand_like(self.template) - 1) * half_width

    def normal(self) -> Tensor:
        return torch.randn_like(self.template)

    def bernoulli(self, probability: Tensor | float) -> Tensor:
        return (torch.rand_like(self.template) < probability).to(self.template.dtype)


def _affine(a: Tensor, b: Tensor, c: Tensor, d: Tensor, x: Tensor, y: Tensor) -> Tensor:
    zero = torch.zeros_like(a)
    return torch.stack([a, b, x, c, d, y, zero, zero, zero + 1], 1).view(-1, 3, 3)


def scaling(x: Tensor, y: Tensor) -> Tensor:
    zero = torch.zeros_like(x)
    return _affine(x, zero, zero, y, zero, zero)


def rotation(angle: Tensor) -> Tensor:
    zero = torch.zeros_like(angle)
    return _affine(angle.cos(), -angle.sin(), angle.sin(), angle.cos(), zero, zero)


def translation(x: Tensor, y: Tensor) -> Tensor:
    zero = torch.zeros_like(x)
    return _affine(zero + 1, zero, zero, zero + 1, x, y)


@cache
def _upsampling_matrix(length: int, margin: int, device: torch.device) -> Tensor:
    """Return the matrix that reflect-pads a line by `margin` and upsamples it by two."""
    with torch.inference_mode(False):  # The cached result may later be used in training.
        padded = F.pad(torch.eye(length)[:, None], (margin, margin), mode="reflect")
        taps = torch.tensor(SYM6_FILTER)[None, None]
        return F.conv_transpose1d(padded, taps, stride=2)[:, 0].T.contiguous().to(device)


@cache  # Each copy to a GPU would make the host wait.
def _pixels_to_grid(height: int, width: int, device: torch.device, dtype: torch.dtype) -> Tensor:
    """Return the (2, 3) matrix from pixel positions to grid_sample's -1..1 after upsampling."""
    rows = []
    for axis, length in enumerate((width, height)):
        last = len(_upsampling_matrix(length, length - 1, device)) - 1
        centre = SYM6_PEAK + 3 * (length - 1)
        rows.append([4 / last * (axis == 0), 4 / last * (axis == 1), 2 * centre / last - 1])
    with torch.inference_mode(False):
        return torch.tensor(rows, dtype=dtype).to(device)


class _GridSample(torch.autograd.Function):
    """`grid_sample` with a second derivative, which not every torch version and device has.

    Bilinear sampling is linear in the image, so it and its adjoint are each other's gradient.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, grid: Tensor, shape: torch.Size, adjoint: bool) -> Tensor:
        ctx.grid, ctx.shape, ctx.adjoint = grid, shape, adjoint
        if not adjoint:
            return F.grid_sample(x, grid, align_corners=True)
        backward = torch.ops.aten.grid_sampler_2d_backward
        return backward(x, x.new_zeros(shape), grid, 0, 0, True, (True, False))[0]

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None, None]:
        gradient = _GridSample.apply(gradients[0], ctx.grid, ctx.shape, not ctx.adjoint)
        return gradient, None, None, None


def warp(images: Tensor, matrices: Tensor) -> Tensor:
    """Move each image's content by its affine matrix, resampling once at twice the resolution."""
    height, width = images.shape[2:]

    def upsampler(length: int, margin: int) -> Tensor:
        return _upsampling_matrix(length, margin, images.device).to(images.dtype)

    def positions(length: int) -> Tensor:
        index = torch.arange(len(upsampler(length, 0)), device=images.device, dtype=images.dtype)
        return (index - SYM6_PEAK - (length - 1)) / 2

    upsampled = upsampler(height, height - 1) @ images @ upsampler(width, width - 1).T
    to_grid = _pixels_to_grid(height, width, images.device, images.dtype)
    along_x, along_y, origin = (to_grid @ torch.linalg.inv_ex(matrices).inverse).unbind(2)
    rows = positions(height)[:, None, None] * along_y[:, None, None] + origin[:, None, None]
    grid = rows + positions(width)[:, None] * along_x[:, None, None]
    warped = _GridSample.apply(upsampled, grid, upsampled.shape, False)
    # The wavelet is orthogonal, so the transpose undoes the upsampling.
    return upsampler(height, 0).T @ warped @ upsampler(width, 0)
