"""EDM's denoiser (Karras et al. 2022) around a DDPM++ U-Net or, for tiny images, an MLP.

Parameters are named as in NVIDIA's checkpoints, so that those load without renaming.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gda_lightning.generators.transforms import crop_to, pad_to, round_up

SKIP_SCALE = math.sqrt(0.5)  # It keeps the variance of a residual sum.
NEAR_ZERO_GAIN = 1e-5  # It makes a residual branch start near zero.
MIN_PIXELS_FOR_TORCH_GROUP_NORM = 32 * 32  # From here on, torch has a fast channels-last kernel.


def _xavier(layer: Any, gain: float = 1.0) -> Any:
    nn.init.xavier_uniform_(layer.weight, gain)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return layer


def _group_norm(channels: int) -> nn.GroupNorm:
    return nn.GroupNorm(min(32, channels // 4), channels, eps=1e-6)


def _is_cpu_bfloat16_inference(x: Tensor) -> bool:
    return x.is_cpu and x.dtype == torch.bfloat16 and not torch.is_grad_enabled()


def _norm_silu(norm: nn.GroupNorm, x: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return silu(norm(x + bias)) for an (N, C) bias. Given a bias, it may overwrite `x`."""
    if _is_cpu_bfloat16_inference(x):
        return _norm_silu_by_rows(norm, x, bias)
    return F.silu(norm(x if bias is None else x + bias[:, :, None, None]))


def _norm_silu_by_rows(norm: nn.GroupNorm, x: Tensor, bias: Tensor | None) -> Tensor:
    """Compute `_norm_silu` along whole rows of pixels, which fill a CPU's vector registers.

    In bfloat16 with few channels in each group, torch's kernel takes longer than all the
    convolutions together.
    """
    count, channels, height, width = x.shape
    rows = x.permute(0, 2, 3, 1).reshape(count, height, width * channels)

    def tiled_along_row(values: Tensor) -> Tensor:
        return values.bfloat16().view(-1, 1, channels).expand(-1, width, -1).flatten(1)[:, None]

    def as_images(values: Tensor) -> Tensor:
        return values.view(count, height, width, channels).permute(0, 3, 1, 2)

    def group_means(values: Tensor) -> Tensor:
        columns = F.avg_pool2d(values[:, :, None].permute(0, 3, 1, 2), (height, 1)).float()
        means = columns.view(count, width, channels).mean(1)
        return means.view(count, norm.num_groups, -1).mean(2, keepdim=True)

    if bias is not None:
        rows.add_(tiled_along_row(bias))
    if height * width >= MIN_PIXELS_FOR_TORCH_GROUP_NORM:
        return F.silu(norm(as_images(rows)), inplace=True)
    mean = group_means(rows)
    variance = (group_means(rows * rows) - mean * mean).clamp_(min=0)
    scale = norm.weight.view(norm.num_groups, -1) * (variance + norm.eps).rsqrt()
    shift = norm.bias.view(norm.num_groups, -1) - mean * scale
    normalised = torch.addcmul(tiled_along_row(shift), rows, tiled_along_row(scale))
    return as_images(F.silu(normalised, inplace=True))


class _Conv(nn.Conv2d):
    """A convolution that may first downsample ("down") or upsample ("up") its input by two."""

    resample_filter: Tensor

    def __init__(
        self, inputs: int, outputs: int, kernel: int, resample: str = "", gain: float = 1.0
    ) -> None:
        super().__init__(inputs, outputs, kernel, padding=kernel // 2)
        _xavier(self, gain)
        self.resample = resample
        if resample:
            self.register_buffer("resample_filter", torch.full((1, 1, 2, 2), 0.25))

    def _fused_upsample(self, input: Tensor) -> Tensor:
        """Upsample and convolve in one transposed convolution, for under half the work."""
        flipped = self.weight.transpose(0, 1).flip(2, 3)
        widened = F.conv_transpose2d(flipped.flatten(0, 1)[:, None], 4 * self.resample_filter)
        weight = widened.view(*flipped.shape[:2], *widened.shape[2:])
        return F.conv_transpose2d(input, weight, self.bias, 2, self.kernel_size[0] // 2)

    def forward(self, input: Tensor) -> Tensor:
        if self.resample == "up" and _is_cpu_bfloat16_inference(input):
            return self._fused_upsample(input)
        if self.resample:
            taps = self.resample_filter.repeat(self.in_channels, 1, 1, 1)
            if self.resample == "down":
                input = F.conv2d(input, taps, stride=2, groups=self.in_channels)
            else:
                tiled = 4 * self.resample_filter.repeat(1, 1, *input.shape[2:])
                input = F.interpolate(input, scale_factor=2) * tiled
        return super().forward(input)


class _Block(nn.Module):
    """A residual block that is conditioned on an embedding, with optional self-attention."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        embedding: int,
        dropout: float,
        resample: str = "",
        attention: bool = False,
    ) -> None:
        super().__init__()
        self.dropout = dropout
        self.attention = attention
        self.norm0 = _group_norm(inputs)
        self.conv0 = _Conv(inputs, outputs, 3, resample)
        self.affine = _xavier(nn.Linear(embedding, outputs))
        self.norm1 = _group_norm(outputs)
        self.conv1 = _Conv(outputs, outputs, 3, gain=NEAR_ZERO_GAIN)
        changes_shape = resample or inputs != outputs
        self.skip = _Conv(inputs, outputs, 1, resample) if changes_shape else nn.Identity()
        if attention:
            self.norm2 = _group_norm(outputs)
            self.qkv = _Conv(outputs, 3 * outputs, 1, gain=math.sqrt(0.2))
            self.proj = _Conv(outputs, outputs, 1, gain=NEAR_ZERO_GAIN)

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        h = self.conv0(_norm_silu(self.norm0, x))
        h = _norm_silu(self.norm1, h, self.affine(embedding))
        h = self.conv1(F.dropout(h, self.dropout, self.training))
        x = h.add_(self.skip(x)).mul_(SKIP_SCALE)
        if not self.attention:
            return x
        # The channels of query, key and value are interleaved.
        interleaved = self.qkv(self.norm2(x)).flatten(2).unflatten(1, (-1, 3))
        query, key, value = interleaved.permute(2, 0, 3, 1).unsqueeze(2).contiguous()
        attended = F.scaled_dot_product_attention(query, key, value)
        return (self.proj(attended.squeeze(1).transpose(1, 2).reshape(x.shape)) + x) * SKIP_SCALE


class _Conditioned(nn.Module):
    """Both networks embed the noise level, class and augmentation labels with this base class."""

    def __init__(self, classes: int, width: int, embedding: int, augment_labels: int) -> None:
        super().__init__()
        self.map_label = _xavier(nn.Linear(classes, width))
        if augment_labels:
            self.map_augment = _xavier(nn.Linear(augment_labels, width, bias=False))
        self.map_layer0 = _xavier(nn.Linear(width, embedding))
        self.map_layer1 = _xavier(nn.Linear(embedding, embedding))

    def embed(self, level: Tensor, labels: Tensor | None, augmentation: Tensor | None) -> Tensor:
        half, classes = self.map_label.out_features // 2, self.map_label.in_features
        angles = level[:, None] * torch.logspace(0, -4, half, device=level.device)
        code = torch.cat([angles.sin(), angles.cos()], 1) + self.map_label.bias
        if labels is not None:
            code = code + math.sqrt(classes) * F.embedding(labels, self.map_label.weight.T)
        if augmentation is not None:
            code = code + self.map_augment(augmentation)
        return F.silu(self.map_layer1(F.silu(self.map_layer0(code))))


class UNet(_Conditioned):
    """The DDPM++ U-Net. The defaults are those of NVIDIA's CIFAR-10 network."""

    def __init__(
        self,
        shape: tuple[int, int, int],
        classes: int,
        width: int = 128,
        multipliers: Sequence[int] = (2, 2, 2),
        blocks: int = 4,
        attention: Sequence[int] = (16,),
        dropout: float = 0.13,
        augment_labels: int = 0,
        embedding_multiplier: int = 4,
    ) -> None:
        embedding = embedding_multiplier * width
        super().__init__(classes, width, embedding, augment_labels)
        self.padded_size = [round_up(length, 2 ** (len(multipliers) - 1)) for length in shape[:2]]
        resolutions = [self.padded_size[0] // 2**level for level in range(len(multipliers))]
        levels = list(zip(resolutions, multipliers, strict=True))
        top = f"{resolutions[0]}x{resolutions[0]}"
        block = partial(_Block, embedding=embedding, dropout=dropout)

        self.enc = nn.ModuleDict({f"{top}_conv": _Conv(shape[2], width, 3)})
        channels = width
        skip_channels = [channels]
        for resolution, multiplier in levels:
            name = f"{resolution}x{resolution}"
            if resolution != resolutions[0]:
                self.enc[f"{name}_down"] = block(channels, channels, resample="down")
                skip_channels.append(channels)
            for index in range(blocks):
                self.enc[f"{name}_block{index}"] = block(
                    channels, width * multiplier, attention=resolution in attention
                )
                channels = width * multiplier
                skip_channels.append(channels)

        self.dec = nn.ModuleDict()
        for resolution, multiplier in reversed(levels):
            name = f"{resolution}x{resolution}"
            if resolution == resolutions[-1]:
                self.dec[f"{name}_in0"] = block(channels, channels, attention=True)
                self.dec[f"{name}_in1"] = block(channels, channels)
            else:
                self.dec[f"{name}_up"] = block(channels, channels, resample="up")
            for index in range(blocks + 1):
                self.dec[f"{name}_block{index}"] = block(
                    channels + skip_channels.pop(),
                    width * multiplier,
                    attention=index == blocks and resolution in attention,
                )
                channels = width * multiplier
        self.dec[f"{top}_aux_norm"] = _group_norm(channels)
        self.dec[f"{top}_aux_conv"] = _Conv(channels, shape[2], 3, gain=NEAR_ZERO_GAIN)

    def forward(self, images: Tensor, embedding: Tensor) -> Tensor:
        stem, *encoder = self.enc.values()
        *decoder, (_, norm), (_, conv) = self.dec.items()
        x = stem(pad_to(images, *self.padded_size)).contiguous(memory_format=torch.channels_last)
        skips = [x]
        for block in encoder:
            x = block(x, embedding)
            skips.append(x)
        for name, block in decoder:
            x = block(torch.cat([x, skips.pop()], 1) if "_block" in name else x, embedding)
        return crop_to(conv(_norm_silu(cast(nn.GroupNorm, norm), x)), *images.shape[2:])


class ResidualMLP(_Conditioned):
    """An MLP over all the pixels, for images as small as 8x8."""

    def __init__(
        self,
        shape: tuple[int, int, int],
        classes: int,
        width: int = 192,
        blocks: int = 3,
        dropout: float = 0.0,
        augment_labels: int = 0,
    ) -> None:
        super().__init__(classes, 32, width, augment_labels)
        self.dropout = dropout
        self.enter = _xavier(nn.Linear(math.prod(shape), width))
        self.inner = nn.ModuleList(_xavier(nn.Linear(width, width)) for _ in range(blocks))
        self.outer = nn.ModuleList(
            _xavier(nn.Linear(width, width), NEAR_ZERO_GAIN) for _ in range(blocks)
        )
        self.leave = _xavier(nn.Linear(width, math.prod(shape)), NEAR_ZERO_GAIN)

    def forward(self, images: Tensor, embedding: Tensor) -> Tensor:
        x = self.enter(images.flatten(1))
        for inner, outer in zip(self.inner, self.outer, strict=True):
            hidden = F.silu(inner(F.layer_norm(x + embedding, x.shape[1:])))
            x = x + outer(F.dropout(hidden, self.dropout, self.training))
        return self.leave(x).view(images.shape)


class Denoiser(nn.Module):
    """D(x; sigma, c) preconditions a network, so that its input and target have unit variance."""

    def __init__(self, model: UNet | ResidualMLP, sigma_data: float = 0.5) -> None:
        super().__init__()
        self.model = model
        self.sigma_data = sigma_data

    def forward(
        self,
        noisy: Tensor,
        sigma: Tensor,
        labels: Tensor | None,
        augmentation: Tensor | None = None,
    ) -> Tensor:
        """Denoise (N, C, H, W) images. `sigma` has a noise level for each image, or one for all."""
        noisy, sigma = noisy.float(), sigma.float().reshape(-1, 1, 1, 1)
        variance = sigma**2 + self.sigma_data**2
        embedding = self.model.embed(sigma.log().flatten() / 4, labels, augmentation)
        residual = self.model(noisy * variance.rsqrt(), embedding)
        c_skip = self.sigma_data**2 / variance
        c_out = sigma * self.sigma_data * variance.rsqrt()
        return c_skip * noisy + c_out * residual
