"""Pillow's bicubic resizing as tensor arithmetic, so that it can be exported with a network.

The size of the input is a tensor throughout, which keeps it open in the exported graph.
"""

import torch
from torch import Tensor, nn

from gda_lightning.data.sources.options import FITS
from gda_lightning.errors import unknown_choice


def _cubic(distance: Tensor) -> Tensor:
    x = distance.abs().clamp(max=2)
    return torch.where(x < 1, (1.5 * x - 2.5) * x * x + 1, ((2.5 - 0.5 * x) * x - 4) * x + 2)


def _weights(centres: Tensor, start: Tensor, step: Tensor, positions: Tensor) -> Tensor:
    """Return how much each new pixel (row) takes from each old one (column), along one axis."""
    weights = _cubic((centres - (start + positions[:, None] * step)) / step.clamp(min=1))
    return weights / weights.sum(1, keepdim=True)


def _rounded(levels: Tensor) -> Tensor:
    return (levels + 0.5).floor().clamp(0, 255)


class FitToSize(nn.Module):
    """Resizes (N, H, W, C) uint8 of any H and W to (N, C, height, width) floats in 0..255.

    "crop" is `ImageOps.fit`, "stretch" is `Image.resize`, and "pad" is `ImageOps.pad` in black.
    """

    def __init__(self, height: int, width: int, fit: str) -> None:
        super().__init__()
        if fit not in FITS:
            raise unknown_choice("fit", fit, FITS)
        self.size, self.fit = (height, width), fit

    def forward(self, pixels: Tensor) -> Tensor:
        centres = [torch.arange(length).float() + 0.5 for length in pixels.shape[1:3]]
        given = torch.stack([x[-1] + 0.5 for x in centres])
        size = torch.tensor(self.size, dtype=torch.float32)
        used = size * (given / size).min() if self.fit == "crop" else given
        drawn = (given / (given / size).max()).round().clamp(min=1) if self.fit == "pad" else size
        margins = ((size - drawn) / 2).round()
        matrices, inside = [], []
        for axis, length in enumerate(self.size):
            positions = torch.arange(length) - margins[axis]
            nearest = positions.clamp(min=0).minimum(drawn[axis] - 1)
            start, step = (given[axis] - used[axis]) / 2, used[axis] / drawn[axis]
            matrices.append(_weights(centres[axis], start, step, nearest + 0.5))
            inside.append(positions == nearest)
        # Pillow too rounds after each pass.
        images = _rounded(
            matrices[0] @ _rounded(pixels.permute(0, 3, 1, 2).float() @ matrices[1].T)
        )
        return torch.where(inside[0][:, None] & inside[1], images, 0.0)
