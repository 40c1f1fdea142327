"""The ResNets' convolution, with the ways in which a CPU computes it sooner than torch would."""

import math
from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor, nn

from gda_lightning.classifier.resnet import winograd

# On outputs so small, oneDNN mostly pads and reorders: 40% of a training step on the digits.
MAX_PIXELS = 4


@cache
def _taps(height: int, width: int, kernel: int, stride: int) -> np.ndarray:
    """Index the input pixel under each kernel tap. Pixels count from 1, and 0 is the padding."""
    pixels = np.pad(np.arange(1, height * width + 1).reshape(height, width), kernel // 2)
    return sliding_window_view(pixels, (kernel, kernel))[::stride, ::stride].flatten()


class Conv(nn.Conv2d):
    """A square convolution without a bias, padded so that stride 1 keeps the size."""

    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int) -> None:
        super().__init__(inputs, outputs, kernel, stride, kernel // 2, bias=False)

    def forward(self, input: Tensor) -> Tensor:
        if self.training and input.is_cpu and not torch.compiler.is_compiling():
            size = [math.ceil(side / self.stride[0]) for side in input.shape[2:]]
            if math.prod(size) <= MAX_PIXELS:
                return self._as_a_product(input, size)
        return self.with_weights(input, self.weight)

    def with_weights(self, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        if not winograd.pays_off(input, weight, self.stride[0]):
            return F.conv2d(input, weight, bias, self.stride, self.padding)
        output = winograd.Winograd.apply(input, weight)
        return output if bias is None else output.add_(bias.view(-1, 1, 1))

    def _as_a_product(self, input: Tensor, size: list[int]) -> Tensor:
        (height, width), kernel, stride = input.shape[2:], self.kernel_size[0], self.stride[0]
        pixels, weight = input.permute(0, 2, 3, 1), self.weight.permute(0, 2, 3, 1)
        if height * width == 1 or kernel == stride == 1:
            return F.linear(pixels, weight[:, kernel // 2, kernel // 2]).permute(0, 3, 1, 2)
        padded = F.pad(pixels.flatten(1, 2), (0, 0, 1, 0))
        patches = padded.index_select(1, torch.from_numpy(_taps(height, width, kernel, stride)))
        rows = patches.view(len(input), *size, weight[0].numel())
        return F.linear(rows, weight.flatten(1)).permute(0, 3, 1, 2)
