"""3x3 convolutions by Winograd's F(4x4, 3x3), for a CPU in float32 (Lavin and Gray, 2016).

It takes a quarter of the multiplications, and torch has no such kernel for a CPU. Each 6x6 tile of
the input is transformed, multiplied by the transformed weights, and turned back into 4x4 outputs.
In bfloat16 the transforms would round too much.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

TILE = 4
MIN_CHANNELS = 128  # With fewer, the transforms cost more than they save.
MIN_TILES = 32  # With fewer, transforming the weights does.
VALUES_IN_A_CHUNK = 2**18  # The transformed tiles of a chunk of images stay in the CPU's cache.
MIN_TILES_IN_A_CHUNK = 128


def _transforms() -> tuple[Tensor, Tensor, Tensor]:
    """Derive the input, weight and output transforms from polynomial interpolation."""
    points = torch.tensor([0, 1, -1, 0.5, -2], dtype=torch.float64)

    def evaluation(terms: int) -> Tensor:
        at_infinity = F.one_hot(torch.tensor([terms - 1]))
        return torch.cat([torch.vander(points, terms, increasing=True), at_infinity])

    of_one_axis = evaluation(TILE + 2).inverse().T, evaluation(3), evaluation(TILE).T
    inputs, weights, outputs = (torch.kron(*[x.contiguous()] * 2).float() for x in of_one_axis)
    return inputs, weights, outputs


INPUT, WEIGHT, OUTPUT = _transforms()
POSITIONS = len(INPUT)


def pays_off(images: Tensor, weight: Tensor, stride: int) -> bool:
    is_traced = torch.compiler.is_compiling() or torch.jit.is_tracing()
    if is_traced or not images.is_cpu or torch.is_autocast_enabled("cpu"):
        return False
    count, channels, height, width = images.shape
    fits = stride == 1 and weight.shape[2] == 3 and height % TILE == width % TILE == 0
    is_large = channels >= MIN_CHANNELS and count * height * width >= MIN_TILES * TILE**2
    return fits and is_large and images.dtype == torch.float32


def _chunks(images: Tensor) -> Iterator[slice]:
    count, channels, height, width = images.shape
    tiles = max(MIN_TILES_IN_A_CHUNK, VALUES_IN_A_CHUNK // (POSITIONS * channels))
    size = max(1, tiles * TILE**2 // (height * width))
    return (slice(start, start + size) for start in range(0, count, size))


def _transformed_tiles(images: Tensor) -> Tensor:
    """Map (N, C, H, W) to (36, tiles, C)."""
    padded = F.pad(images.permute(0, 2, 3, 1), (0, 0, 1, 1, 1, 1))
    tiles = padded.unfold(1, TILE + 2, TILE).unfold(2, TILE + 2, TILE).permute(4, 5, 0, 1, 2, 3)
    return (INPUT @ tiles.reshape(POSITIONS, -1)).view(POSITIONS, -1, images.shape[1])


def _by_place_in_tile(images: Tensor) -> Tensor:
    """View (N, C, H, W) as (4, 4, N, H / 4, W / 4, C)."""
    return images.unflatten(3, (-1, TILE)).unflatten(2, (-1, TILE)).permute(3, 5, 0, 2, 4, 1)


def _convolve(images: Tensor, weight: Tensor, kept_tiles: list[Tensor] | None = None) -> Tensor:
    outputs, inputs = weight.shape[:2]
    weights = (WEIGHT @ weight.permute(2, 3, 0, 1).reshape(9, -1)).view(POSITIONS, outputs, inputs)
    shape = len(images), outputs, *images.shape[2:]
    result = torch.empty(shape, memory_format=torch.channels_last)
    for rows in _chunks(images):
        tiles = _transformed_tiles(images[rows])
        if kept_tiles is not None:
            kept_tiles.append(tiles)
        products = tiles @ weights.mT
        target = _by_place_in_tile(result[rows])
        target.copy_((OUTPUT @ products.view(POSITIONS, -1)).view(target.shape))
    return result


def _weight_gradient(chunks: Iterable[slice], tiles: Sequence[Tensor], gradient: Tensor) -> Tensor:
    outputs, inputs = gradient.shape[1], tiles[0].shape[2]
    total = torch.zeros(POSITIONS, outputs, inputs)
    for rows, of_chunk in zip(chunks, tiles, strict=True):
        of_products = OUTPUT.T @ _by_place_in_tile(gradient[rows]).reshape(TILE**2, -1)
        total.baddbmm_(of_products.view(POSITIONS, -1, outputs).mT, of_chunk)
    return (WEIGHT.T @ total.view(POSITIONS, -1)).view(3, 3, outputs, inputs).permute(2, 3, 0, 1)


class Winograd(torch.autograd.Function):
    """`Winograd.apply(images, weight)` is `F.conv2d(images, weight, padding=1)`."""

    @staticmethod
    def forward(context: Any, images: Tensor, weight: Tensor) -> Tensor:
        tiles: list[Tensor] = []  # Keeping these saves a seventh of a training step.
        result = _convolve(images, weight, tiles if context.needs_input_grad[1] else None)
        context.save_for_backward(weight, *tiles)
        context.chunks = list(_chunks(images))
        return result

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None]:
        weight, *tiles = context.saved_tensors
        of_images = _convolve(gradient, weight.flip(2, 3).transpose(0, 1))
        return of_images, _weight_gradient(context.chunks, tiles, gradient) if tiles else None
