"""Affine warps with little aliasing and derivatives of any order, and 2D maps to build them.

A map is (N, 3, 3), in pixels about the image centre, with x to the right and y down.
"""

from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

SYMLET_6 = (
    *(0.015404, 0.003491, -0.117990, -0.048312, 0.491056, 0.787641),
    *(0.337929, -0.072638, -0.021060, 0.044725, 0.001768, -0.007801),
)
PEAK_TAP = 5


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
def _upsampler(length: int, margin: int, device: torch.device) -> Tensor:
    """The matrix that reflect-pads a line by `margin` and upsamples it twice."""
    with torch.inference_mode(False):
        padded = F.pad(torch.eye(length)[:, None], (margin, margin), mode="reflect")
        taps = torch.tensor(SYMLET_6)[None, None]
        return F.conv_transpose1d(padded, taps, stride=2)[:, 0].T.contiguous().to(device)


@cache
def _to_grid(height: int, width: int, device: torch.device, dtype: torch.dtype) -> Tensor:
    """From a position to grid_sample's -1..1 across the padded and upsampled image."""
    rows = []
    for axis, length in enumerate((width, height)):
        last, centre = len(_upsampler(length, length - 1, device)) - 1, PEAK_TAP + 3 * (length - 1)
        rows.append([4 / last * (axis == 0), 4 / last * (axis == 1), 2 * centre / last - 1])
    with torch.inference_mode(False):  # Cached, as each copy to a GPU makes the host wait.
        return torch.tensor(rows, dtype=dtype).to(device)


class _Sample(torch.autograd.Function):
    """Bilinear sampling is linear in the image, so it and its adjoint are each other's gradient.

    Not every torch version and device has a second derivative for `grid_sample`.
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
        return _Sample.apply(gradients[0], ctx.grid, ctx.shape, not ctx.adjoint), None, None, None


def warp(images: Tensor, maps: Tensor) -> Tensor:
    """Move the content of (N, C, H, W) images by `maps`, resampling once at twice the size."""
    height, width = images.shape[2:]

    def upsampler(length: int, margin: int) -> Tensor:
        return _upsampler(length, margin, images.device).to(images.dtype)

    def positions(length: int) -> Tensor:
        index = torch.arange(len(upsampler(length, 0)), device=images.device, dtype=images.dtype)
        return (index - PEAK_TAP - (length - 1)) / 2

    fine = upsampler(height, height - 1) @ images @ upsampler(width, width - 1).T
    normalise = _to_grid(height, width, images.device, images.dtype)
    along_x, along_y, origin = (normalise @ torch.linalg.inv_ex(maps).inverse).unbind(2)
    rows = positions(height)[:, None, None] * along_y[:, None, None] + origin[:, None, None]
    grid = rows + positions(width)[:, None] * along_x[:, None, None]
    moved = _Sample.apply(fine, grid, fine.shape, False)
    # The wavelet is orthogonal, so the transpose undoes the upsampling.
    return upsampler(height, 0).T @ moved @ upsampler(width, 0)
