"""CIFAR-style ResNets: a small stem, and no max-pool."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any, cast

import torch
from torch import Tensor, nn

from gda_lightning.classifier.resnet.convolution import Conv

# Blocks in each stage, and whether they are bottlenecks.
LAYOUTS = {
    "resnet18": ((2, 2, 2, 2), False),
    "resnet34": ((3, 4, 6, 3), False),
    "resnet50": ((3, 4, 6, 3), True),
}


class _ConvNorm(nn.Sequential):
    """A convolution, BatchNorm, and whatever is appended. Inference folds the first two in one."""

    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int = 1) -> None:
        super().__init__(Conv(inputs, outputs, kernel, stride), nn.BatchNorm2d(outputs))

    def forward(self, input: Tensor) -> Tensor:
        conv, norm, *rest = cast(Iterable[Any], self)
        if norm.training or torch.is_grad_enabled():
            return super().forward(input)
        # Folding at each call costs little, and never uses outdated weights.
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        weight, bias = conv.weight * scale.view(-1, 1, 1, 1), norm.bias - norm.running_mean * scale
        output = conv.with_weights(input, weight, bias)
        for layer in rest:
            output = layer(output)
        return output


def _subsample(stride: int, x: Tensor) -> Tensor:
    """Keep every `stride`th pixel, in a way that leaves the gradient channels-last and so fast."""
    return x.permute(0, 2, 3, 1)[:, ::stride, ::stride].permute(0, 3, 1, 2)


class _Block(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int, bottleneck: bool) -> None:
        super().__init__()
        self.outputs, self.stride = 4 * width if bottleneck else width, stride
        if bottleneck:
            layers = [
                _ConvNorm(inputs, width, 1),
                _ConvNorm(width, width, 3, stride),
                _ConvNorm(width, self.outputs, 1),
            ]
        else:
            layers = [_ConvNorm(inputs, width, 3, stride), _ConvNorm(width, width, 3)]
        for layer, _ in pairwise(layers):
            layer.append(nn.ReLU(inplace=True))
        self.branch = nn.Sequential(*layers)
        reshapes = stride != 1 or inputs != self.outputs
        self.shortcut = _ConvNorm(inputs, self.outputs, 1) if reshapes else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        # The same as a strided 1x1 convolution, whose CPU gradient corrupts memory when the
        # input is narrow and channels-last (a fault in oneDNN).
        kept = x if self.stride == 1 else _subsample(self.stride, x)
        return self.branch(x).add_(self.shortcut(kept)).relu_()


class ResNet(nn.Module):
    """(N, channels, H, W) images of any size to (N, classes) logits."""

    def __init__(
        self, name: str, classes: int, channels: int = 3, width: int = 64, stride: int = 1
    ) -> None:
        super().__init__()
        depths, bottleneck = LAYOUTS[name]
        kernel = max(3, 2 * stride - 1)  # So that it skips no pixel.
        self.stem = _ConvNorm(channels, width, kernel, stride).append(nn.ReLU(inplace=True))
        self.blocks = nn.Sequential()
        features = width
        for stage, depth in enumerate(depths):
            for index in range(depth):
                block = _Block(
                    features, width << stage, 2 if stage and not index else 1, bottleneck
                )
                self.blocks.append(block)
                features = block.outputs
        self.head = nn.Linear(features, classes)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.blocks(self.stem(images)).permute(0, 2, 3, 1).mean((1, 2)))
