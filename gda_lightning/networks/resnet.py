"""CIFAR-style ResNets: a 3x3 stem at stride 1, and no max-pool."""

from itertools import pairwise

from torch import Tensor, nn

# Blocks in each stage, and whether they are bottlenecks.
LAYOUTS = {
    "resnet18": ((2, 2, 2, 2), False),
    "resnet34": ((3, 4, 6, 3), False),
    "resnet50": ((3, 4, 6, 3), True),
}


def _conv_norm(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


class _Block(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int, bottleneck: bool) -> None:
        super().__init__()
        self.outputs, self.stride = 4 * width if bottleneck else width, stride
        if bottleneck:
            layers = [
                _conv_norm(inputs, width, 1),
                _conv_norm(width, width, 3, stride),
                _conv_norm(width, self.outputs, 1),
            ]
        else:
            layers = [_conv_norm(inputs, width, 3, stride), _conv_norm(width, width, 3)]
        for layer, _ in pairwise(layers):
            layer.append(nn.ReLU(inplace=True))
        self.branch = nn.Sequential(*layers)
        reshapes = stride != 1 or inputs != self.outputs
        self.shortcut = _conv_norm(inputs, self.outputs, 1) if reshapes else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        # The same as a strided 1x1 convolution, whose CPU gradient corrupts memory when the
        # input is narrow and channels-last (a fault in oneDNN).
        kept = x if self.stride == 1 else x[:, :, :: self.stride, :: self.stride]
        return (self.branch(x) + self.shortcut(kept)).relu_()


class ResNet(nn.Module):
    """(N, channels, H, W) images of any size to (N, classes) logits."""

    def __init__(self, name: str, classes: int, channels: int = 3, width: int = 64) -> None:
        super().__init__()
        depths, bottleneck = LAYOUTS[name]
        self.stem = _conv_norm(channels, width, 3).append(nn.ReLU(inplace=True))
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
        return self.head(self.blocks(self.stem(images)).mean((2, 3)))
