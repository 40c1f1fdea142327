"""Conditional StyleGAN2 (Karras et al. 2020) in plain PyTorch.

Parameters and buffers are named as in NVIDIA's checkpoints, so that those load without renaming.
"""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# A noise source gives a layer its (N, 1, H, W) noise, or something that broadcasts to it.
NoiseSource = Callable[["_StyledConv"], Tensor]
W_AVERAGE_MOMENTUM = 0.005


def _activate(x: Tensor, clamp: float | None = None) -> Tensor:
    return _clamp(F.leaky_relu(x, 0.2) * math.sqrt(2), clamp)


def _clamp(x: Tensor, limit: float | None) -> Tensor:
    return x if limit is None else F.hardtanh(x, -limit, limit)


def _unit_rms(x: Tensor) -> Tensor:
    return x * (x.square().mean(1, keepdim=True) + 1e-8).rsqrt()


def _block_resolutions(resolution: int) -> list[int]:
    """List the blocks' resolutions: 4, 8, ... up to the image's."""
    return [2**power for power in range(2, resolution.bit_length())]


class _Filtered(nn.Module):
    """Layers that resample get their low-pass filter from this base class."""

    resample_filter: Tensor

    def __init__(self) -> None:
        super().__init__()
        taps = torch.tensor([1.0, 3.0, 3.0, 1.0]) / 8
        self.register_buffer("resample_filter", torch.outer(taps, taps))

    def taps(self, channels: int, gain: float = 1.0) -> Tensor:
        return (gain * self.resample_filter).repeat(channels, 1, 1, 1)

    def blur(self, x: Tensor, padding: int, gain: float = 1.0) -> Tensor:
        return _Blur.apply(x, self.taps(x.shape[1], gain), padding)


class _Blur(torch.autograd.Function):
    """Applies a fixed depthwise filter. Autograd's second derivative would loop over channels."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, taps: Tensor, padding: int) -> Tensor:
        ctx.taps, ctx.padding = taps, padding
        return F.conv2d(x, taps, padding=padding, groups=len(taps))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        padding = ctx.taps.shape[-1] - 1 - ctx.padding
        return _Blur.apply(gradients[0], ctx.taps.flip(2, 3), padding), None, None


class _Dense(nn.Module):
    """A linear layer with an equalised learning rate."""

    def __init__(
        self, inputs: int, outputs: int, lr_multiplier: float = 1.0, bias: float = 0.0
    ) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(outputs, inputs) / lr_multiplier)
        self.bias = nn.Parameter(torch.full((outputs,), bias))
        self.lr_multiplier = lr_multiplier
        self.gain = lr_multiplier / math.sqrt(inputs)

    def forward(self, x: Tensor) -> Tensor:
        return torch.addmm(self.bias, x, self.weight.T, beta=self.lr_multiplier, alpha=self.gain)


class _Mapping(nn.Module):
    """The mapping network turns the class, and in the generator the latent too, into a vector."""

    def __init__(
        self, classes: int, embedded: int, widths: list[int], lr_multiplier: float
    ) -> None:
        super().__init__()
        self.classes = classes
        self.depth = len(widths) - 1
        self.embed = _Dense(classes, embedded)
        for index, (inputs, outputs) in enumerate(pairwise(widths)):
            self.add_module(f"fc{index}", _Dense(inputs, outputs, lr_multiplier))

    def forward(self, labels: Tensor, latents: Tensor | None = None) -> Tensor:
        x = _unit_rms(self.embed(F.one_hot(labels, self.classes).to(self.embed.bias)))
        if latents is not None:
            x = torch.cat([_unit_rms(latents), x], 1)
        for index in range(self.depth):
            x = _activate(self.get_submodule(f"fc{index}")(x))
        return x


class _StyledConv(_Filtered):
    """A modulated and demodulated 3x3 convolution with added noise, which may upsample."""

    noise_const: Tensor

    def __init__(
        self, inputs: int, outputs: int, style: int, resolution: int, clamp: float | None, up: bool
    ) -> None:
        super().__init__()
        self.resolution = resolution
        self.clamp = clamp
        self.up = up
        self.affine = _Dense(style, inputs, bias=1.0)
        self.weight = nn.Parameter(torch.randn(outputs, inputs, 3, 3))
        self.bias = nn.Parameter(torch.zeros(outputs))
        self.noise_strength = nn.Parameter(torch.zeros(()))
        self.register_buffer("noise_const", torch.randn(resolution, resolution))

    def forward(self, x: Tensor, style: Tensor, noise: NoiseSource) -> Tensor:
        scale = self.affine(style)
        demodulation = (scale.square() @ self.weight.square().sum((2, 3)).T + 1e-8).rsqrt()
        x = (x * scale[:, :, None, None]).contiguous(memory_format=torch.channels_last)
        if self.up:
            x = self.blur(F.conv_transpose2d(x, self.weight.transpose(0, 1), stride=2), 1, gain=4)
        else:
            x = F.conv2d(x, self.weight, padding=1)
        x = x * demodulation[:, :, None, None] + self.noise_strength * noise(self)
        return _activate(x + self.bias[:, None, None], self.clamp)


class _ToRGB(nn.Module):
    """The toRGB layer is a modulated 1x1 convolution."""

    def __init__(self, inputs: int, channels: int, style: int, clamp: float | None) -> None:
        super().__init__()
        self.clamp = clamp
        self.affine = _Dense(style, inputs, bias=1.0)
        self.weight = nn.Parameter(torch.randn(channels, inputs, 1, 1))
        self.bias = nn.Parameter(torch.zeros(channels))

    def forward(self, x: Tensor, style: Tensor) -> Tensor:
        weights = self.weight.flatten(1) * self.affine(style)[:, None] / math.sqrt(x.shape[1])
        image = (x.flatten(2).transpose(1, 2) @ weights.transpose(1, 2) + self.bias).transpose(1, 2)
        return _clamp(image.unflatten(2, x.shape[2:]), self.clamp)


class _SynthesisBlock(_Filtered):
    def __init__(
        self,
        inputs: int,
        outputs: int,
        channels: int,
        style: int,
        resolution: int,
        clamp: float | None,
    ) -> None:
        super().__init__()
        if resolution == 4:
            self.const = nn.Parameter(torch.randn(outputs, 4, 4))
        else:
            self.conv0 = _StyledConv(inputs, outputs, style, resolution, clamp, up=True)
        self.conv1 = _StyledConv(outputs, outputs, style, resolution, clamp, up=False)
        self.torgb = _ToRGB(outputs, channels, style, clamp)

    def upsample(self, image: Tensor) -> Tensor:
        channels = image.shape[1]
        taps = self.taps(channels, gain=4).flip(2, 3)
        return F.conv_transpose2d(image, taps, stride=2, padding=1, groups=channels)


class StyleGenerator(nn.Module):
    """StyleGAN2's generator, whose defaults are those of NVIDIA's CIFAR-10 model.

    Args:
        resolution: The image size, which is a power of two.
        latent: The dimension of z.
        style: The dimension of w.
        mapping_rate: The learning-rate multiplier of the mapping network.
        embedded: The dimension of the label embedding. The default is that of w.
    """

    def __init__(
        self,
        resolution: int,
        channels: int,
        classes: int,
        latent: int = 512,
        style: int = 512,
        mapping_layers: int = 2,
        channel_base: int = 32768,
        channel_max: int = 512,
        clamp: float | None = 256,
        mapping_rate: float = 0.01,
        embedded: int | None = None,
        mapping_width: int | None = None,
    ) -> None:
        super().__init__()
        self.latent = latent
        self.num_ws = 2 * len(_block_resolutions(resolution))
        embedded = embedded or style
        widths = [latent + embedded, *[mapping_width or style] * (mapping_layers - 1), style]
        self.mapping = _Mapping(classes, embedded, widths, mapping_rate)
        self.mapping.register_buffer("w_avg", torch.zeros(style))
        self.synthesis = nn.ModuleDict()
        inputs = 0
        for size in _block_resolutions(resolution):
            outputs = min(channel_base // size, channel_max)
            block = _SynthesisBlock(inputs, outputs, channels, style, size, clamp)
            self.synthesis[f"b{size}"] = block
            inputs = outputs

    def styles(self, latents: Tensor, labels: Tensor, truncation: float = 1.0) -> Tensor:
        """Return (N, style) vectors w. A `truncation` below 1 pulls them towards their mean."""
        styles = self.mapping(labels, latents)
        average = self.mapping.get_buffer("w_avg")
        if self.training:
            average.lerp_(styles.detach().mean(0), W_AVERAGE_MOMENTUM)
        return styles if truncation == 1 else average.lerp(styles.to(average), truncation)

    def synthesise(self, styles: Tensor, noise: NoiseSource) -> Tensor:
        """Make images from (N, num_ws, style): a w for each convolution and the last toRGB."""
        first, *later = cast(list[_SynthesisBlock], self.synthesis.values())
        ws = styles.unbind(1)
        x = first.conv1(first.const[None], ws[0], noise)
        image = first.torgb(x, ws[1])
        for index, block in enumerate(later, 1):
            x = block.conv1(block.conv0(x, ws[2 * index - 1], noise), ws[2 * index], noise)
            image = block.upsample(image) + block.torgb(x, ws[2 * index + 1])
        return image

    def forward(
        self, latents: Tensor, labels: Tensor, noise: NoiseSource, truncation: float = 1.0
    ) -> Tensor:
        styles = self.styles(latents, labels, truncation)
        return self.synthesise(styles[:, None].expand(-1, self.num_ws, -1), noise)


def constant_noise(layer: _StyledConv) -> Tensor:
    return layer.noise_const


def no_noise(layer: _StyledConv) -> Tensor:
    return layer.noise_const.new_zeros(())


def random_noise(count: int) -> NoiseSource:
    def draw(layer: _StyledConv) -> Tensor:
        return torch.randn(count, 1, layer.resolution, layer.resolution, device=layer.bias.device)

    return draw


class _PlainConv(_Filtered):
    """The discriminator's convolution and activation, which may downsample."""

    def __init__(
        self, inputs: int, outputs: int, kernel: int, clamp: float | None, down: bool = False
    ) -> None:
        super().__init__()
        self.clamp = clamp
        self.down = down
        self.weight = nn.Parameter(torch.randn(outputs, inputs, kernel, kernel))
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, x: Tensor) -> Tensor:
        # The activation's gain can be applied before it, and costs less on the weights.
        weight = self.weight * math.sqrt(2 / self.weight[0].numel())
        bias = self.bias * math.sqrt(2)
        x = x.contiguous(memory_format=torch.channels_last)
        if self.down:
            x = F.conv2d(self.blur(x, 2), weight, bias, stride=2)
        else:
            x = F.conv2d(x, weight, bias, padding=weight.shape[-1] // 2)
        return _clamp(F.leaky_relu(x, 0.2), self.clamp)


class _DiscriminatorBlock(_Filtered):
    def __init__(self, channels: int, inputs: int, outputs: int, clamp: float | None) -> None:
        super().__init__()
        self.fromrgb = _PlainConv(channels, inputs, 1, clamp) if channels else nn.Identity()
        self.conv0 = _PlainConv(inputs, inputs, 3, clamp)
        self.conv1 = _PlainConv(inputs, outputs, 3, clamp, down=True)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv1(self.conv0(self.fromrgb(x)))


class _Epilogue(nn.Module):
    """The discriminator's 4x4 block adds the minibatch standard deviation as a channel."""

    def __init__(self, width: int, projected: int, group: int | None, clamp: float | None) -> None:
        super().__init__()
        self.group = group
        self.conv = _PlainConv(width + 1, width, 3, clamp)
        self.fc = _Dense(16 * width, width)
        self.out = _Dense(width, projected)

    def forward(self, x: Tensor, labels: Tensor | None) -> Tensor:
        """Given `labels`, the standard deviation is taken about each image's class mean."""
        count = len(x)
        centred = x
        if labels is not None:
            same_class = (labels[:, None] == labels).to(x)
            class_means = same_class / same_class.sum(1, keepdim=True) @ x.flatten(1)
            centred = x - class_means.view(x.shape)
        group = math.gcd(min(self.group or count, count), count)
        grouped = centred.unflatten(0, (group, -1))
        std = ((grouped - grouped.mean(0)).square().mean(0) + 1e-8).sqrt().mean((1, 2, 3))
        x = torch.cat([x, std.repeat(group).view(-1, 1, 1, 1).expand(-1, 1, 4, 4)], 1)
        return self.out(_activate(self.fc(self.conv(x).flatten(1))))


class ProjectionDiscriminator(nn.Module):
    """The discriminator scores an image by projecting its features on its class's embedding."""

    def __init__(
        self,
        resolution: int,
        channels: int,
        classes: int,
        channel_base: int = 32768,
        channel_max: int = 512,
        clamp: float | None = 256,
        mapping_layers: int = 0,
        mapping_rate: float = 0.01,
        projected: int | None = None,
        group: int | None = 32,
        spread_within_class: bool = False,
    ) -> None:
        super().__init__()
        self.spread_within_class = spread_within_class
        width = {
            size: min(channel_base // size, channel_max) for size in _block_resolutions(resolution)
        }
        self.block_names = [f"b{size}" for size in reversed(width) if size > 4]
        projected = projected or width[4]
        for half, size in pairwise(width):
            # Only the first block, at the full resolution, reads the image.
            image_channels = channels if size == resolution else 0
            self.add_module(
                f"b{size}", _DiscriminatorBlock(image_channels, width[size], width[half], clamp)
            )
        self.b4 = _Epilogue(width[4], projected, group, clamp)
        self.mapping = _Mapping(
            classes, projected, [projected] * (mapping_layers + 1), mapping_rate
        )

    def forward(self, images: Tensor, labels: Tensor) -> Tensor:
        """Return the (N,) logits that the images are real."""
        x = images
        for name in self.block_names:
            x = self.get_submodule(name)(x)
        x = self.b4(x, labels if self.spread_within_class else None)
        return (x * self.mapping(labels)).sum(1) / math.sqrt(x.shape[1])
