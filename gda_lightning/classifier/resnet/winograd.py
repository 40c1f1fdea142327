"""3x3 convolutions with a quarter of the multiplications: F(4x4, 3x3) of Lavin and Gray, 2016.

cuDNN has this, but torch's CPU kernels do not. Every step is a matrix product, so autograd's
backward pass saves as much.
"""

from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.fx import Proxy

TILE, POINTS = 4, 6  # Outputs along an axis, and the products that give them.
# With infinity. In float32 these round less than the usual 0, 1, -1, 2 and -2.
NODES = (0, 2 / 3, -2 / 3, 3 / 2, -3 / 2)
NUMBERS_AT_ONCE = 2**21  # of input, so that the steps stay in the cache
# Outside these, the transforms cost more than they save.
FEWEST_CHANNELS, FEWEST_NUMBERS, LARGEST_SIDE = 128, 2**18, 16


def _evaluation(coefficients: int) -> np.ndarray:
    """From a polynomial's coefficients to its values at the nodes."""
    return np.vstack([np.vander(NODES, coefficients, increasing=True), np.eye(coefficients)[-1]])


SPREAD_TAPS = np.kron(_evaluation(3), _evaluation(3))


@cache
def _matrices(length: int, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Into the products' space and back, for a zero-padded axis."""
    tiles = -(-length // TILE)
    spread = np.zeros((POINTS, tiles, TILE * tiles + 2))
    collect = np.zeros((TILE * tiles, POINTS, tiles))
    for tile in range(tiles):
        start = TILE * tile
        spread[:, tile, start : start + POINTS] = np.linalg.inv(_evaluation(POINTS)).T
        collect[start : start + TILE, :, tile] = _evaluation(TILE).T
    with torch.inference_mode(False):
        return (
            torch.tensor(spread[:, :, 1 : length + 1], dtype=dtype).flatten(0, 1),
            torch.tensor(collect[:length], dtype=dtype).flatten(1),
        )


def _convolve_part(images: Tensor, taps: Tensor) -> Tensor:
    count, inputs, height, width = images.shape
    spread_rows, collect_rows = _matrices(height, images.dtype)
    spread_columns, collect_columns = _matrices(width, images.dtype)
    x = images.permute(3, 2, 0, 1).reshape(width, height, -1)
    x = spread_rows.expand(width, -1, -1).bmm(x).view(width, POINTS, -1).transpose(0, 1)
    x = spread_columns.expand(POINTS, -1, -1).bmm(x).view(POINTS**2, -1, inputs)
    x = x.bmm(taps).view(POINTS, len(spread_columns), -1)
    x = collect_columns.expand(POINTS, -1, -1).bmm(x).transpose(0, 1)
    x = collect_rows.expand(width, -1, -1).bmm(x.reshape(width, len(spread_rows), -1))
    return x.view(width, height, count, -1).permute(2, 1, 0, 3)


def convolve(images: Tensor, weight: Tensor) -> Tensor:
    """`conv2d(images, weight, padding=1)`, channels-last."""
    spread = weight.new_tensor(SPREAD_TAPS)
    taps = (spread @ weight.permute(2, 3, 1, 0).reshape(9, -1)).unflatten(1, (-1, len(weight)))
    parts = images.chunk(-(-images.numel() // NUMBERS_AT_ONCE))
    return torch.cat([_convolve_part(part, taps) for part in parts]).permute(0, 3, 1, 2)


def pays_off(images: Tensor) -> bool:
    """Never while a graph is recorded, which should hold an ordinary convolution."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or isinstance(images, Proxy):
        return False
    if not images.is_cpu or images.dtype != torch.float32 or torch.is_autocast_enabled("cpu"):
        return False
    if torch.backends.cpu.get_cpu_capability() != "AVX2":  # With AVX-512 it trains a fifth slower.
        return False
    _, channels, *sides = images.shape
    large = channels >= FEWEST_CHANNELS and images.numel() >= FEWEST_NUMBERS
    return large and all(TILE <= side <= LARGEST_SIDE for side in sides)
