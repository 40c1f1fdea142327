"""EDM's denoiser (Karras et al. 2022) around a DDPM++ U-Net or, for tiny images, an MLP.

Parameters are named as in the released checkpoint, so that its weights load as they are.
"""

import math
from collections.abc import Sequence
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gda_lightning.generators.canvas import crop_to, pad_to, round_up
from gda_lightning.generators.edm.group_norm import normalised_silu, samples_in_cpu_bfloat16

HALF_ROOT = math.sqrt(0.5)
NEAR_ZERO_GAIN = 1e-5


def _xavier(layer: Any, gain: float = 1.0) -> Any:
    nn.init.xavier_uniform_(layer.weight, gain)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return layer


def _group_norm(channels: int) -> nn.GroupNorm:
    return nn.GroupNorm(min(32, channels // 4), channels, eps=1e-6)


class _Conv(nn.Conv2d):
    """A convolution that may first halve ("down") or double ("up") its input."""

    resample_filter: Tensor

    def __init__(
        self, inputs: int, outputs: int, kernel: int, resample: str = "", gain: float = 1.0
    ) -> None:
        super().__init__(inputs, outputs, kernel, padding=kernel // 2)
        _xavier(self, gain)
        self.resample = resample
        if resample:
            self.register_buffer("resample_filter", torch.full((1, 1, 2, 2), 0.25))

    def _doubling(self, input: Tensor) -> Tensor:
        """Doubling and convolving as one transposed convolution, for under half the work."""
        mirrored = self.weight.transpose(0, 1).flip(2, 3)
        spread = F.conv_transpose2d(mirrored.flatten(0, 1)[:, None], 4 * self.resample_filter)
        weight = spread.view(*mirrored.shape[:2], *spread.shape[2:])
        return F.conv_transpose2d(input, weight, self.bias, 2, self.kernel_size[0] // 2)

    def forward(self, input: Tensor) -> Tensor:
        if self.resample == "up" and samples_in_cpu_bfloat16(input):
            return self._doubling(input)
        if self.resample:
            taps = self.resample_filter.repeat(self.in_channels, 1, 1, 1)
            if self.resample == "down":
                input = F.conv2d(input, taps, stride=2, groups=self.in_channels)
            else:
                tiled = 4 * self.resample_filter.repeat(1, 1, *input.shape[2:])
                input = F.interpolate(input, scale_factor=2) * tiled
        return super().forward(input)


class _Block(nn.Module):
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
        self.dropout, self.attention = dropout, attention
        self.norm0 = _group_norm(inputs)
        self.conv0 = _Conv(inputs, outputs, 3, resample)
        self.affine = _xavier(nn.Linear(embedding, outputs))
        self.norm1 = _group_norm(outputs)
        self.conv1 = _Conv(outputs, outputs, 3, gain=NEAR_ZERO_GAIN)
        reshapes = resample or inputs != outputs
        self.skip = _Conv(inputs, outputs, 1, resample) if reshapes else nn.Identity()
        if attention:
            self.norm2 = _group_norm(outputs)
            self.qkv = _Conv(outputs, 3 * outputs, 1, gain=math.sqrt(0.2))
            self.proj = _Conv(outputs, outputs, 1, gain=NEAR_ZERO_GAIN)

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        h = self.conv0(normalised_silu(self.norm0, x))
        h = normalised_silu(self.norm1, h, self.affine(embedding))
        x = self.conv1(F.dropout(h, self.dropout, self.training)).add_(self.skip(x)).mul_(HALF_ROOT)
        if not self.attention:
            return x
        # The channels of query, key and value are interleaved.
        interleaved = self.qkv(self.norm2(x)).flatten(2).unflatten(1, (-1, 3))
        query, key, value = interleaved.permute(2, 0, 3, 1).unsqueeze(2).contiguous()
        attended = F.scaled_dot_product_attention(query, key, value)
        return (self.proj(attended.squeeze(1).transpose(1, 2).reshape(x.shape)) + x) * HALF_ROOT


class _Conditioned(nn.Module):
    """Embeds the noise level, the class and the augmentation labels."""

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
    """DDPM++. The defaults are the released CIFAR-10 network's."""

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
        self.canvas = [round_up(length, 2 ** (len(multipliers) - 1)) for length in shape[:2]]
        sides = [self.canvas[0] >> level for level in range(len(multipliers))]
        self.enc, self.dec = nn.ModuleDict(), nn.ModuleDict()
        features = width

        def add(half: nn.ModuleDict, side: int, name: str, outputs: int, **options: Any) -> int:
            block = _Block(features, outputs, embedding, dropout, **options)
            half[f"{side}x{side}_{name}"] = block
            return outputs

        top = f"{sides[0]}x{sides[0]}"
        self.enc[f"{top}_conv"] = _Conv(shape[2], width, 3)
        stacked = [width]
        for side, multiplier in zip(sides, multipliers, strict=True):
            if side != sides[0]:
                stacked.append(add(self.enc, side, "down", features, resample="down"))
            for index in range(blocks):
                outputs, attends = width * multiplier, side in attention
                features = add(self.enc, side, f"block{index}", outputs, attention=attends)
                stacked.append(features)
        for side, multiplier in zip(sides[::-1], multipliers[::-1], strict=True):
            if side == sides[-1]:
                add(self.dec, side, "in0", features, attention=True)
                add(self.dec, side, "in1", features)
            else:
                add(self.dec, side, "up", features, resample="up")
            for index in range(blocks + 1):
                features += stacked.pop()
                outputs, attends = width * multiplier, index == blocks and side in attention
                features = add(self.dec, side, f"block{index}", outputs, attention=attends)
        self.dec[f"{top}_aux_norm"] = _group_norm(features)
        self.dec[f"{top}_aux_conv"] = _Conv(features, shape[2], 3, gain=NEAR_ZERO_GAIN)

    def forward(self, images: Tensor, embedding: Tensor) -> Tensor:
        stem, *encoder = self.enc.values()
        *decoder, (_, norm), (_, conv) = self.dec.items()
        x = stem(pad_to(images, *self.canvas)).contiguous(memory_format=torch.channels_last)
        stack = [x]
        for block in encoder:
            stack.append(x := block(x, embedding))
        for name, block in decoder:
            x = block(torch.cat([x, stack.pop()], 1) if "_block" in name else x, embedding)
        return crop_to(conv(normalised_silu(cast(nn.GroupNorm, norm), x)), *images.shape[2:])


class ResidualMLP(_Conditioned):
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
    """D(x; sigma, c): the network, scaled so that its input and target have unit variance."""

    def __init__(self, model: UNet | ResidualMLP, sigma_data: float = 0.5) -> None:
        super().__init__()
        self.model, self.sigma_data = model, sigma_data

    def forward(
        self,
        noisy: Tensor,
        sigma: Tensor,
        labels: Tensor | None,
        augmentation: Tensor | None = None,
    ) -> Tensor:
        """`noisy` is (N, C, H, W); `sigma` has one level for each image, or one for all."""
        noisy, sigma = noisy.float(), sigma.float().reshape(-1, 1, 1, 1)
        variance = sigma**2 + self.sigma_data**2
        embedding = self.model.embed(sigma.log().flatten() / 4, labels, augmentation)
        residual = self.model(noisy * variance.rsqrt(), embedding)
        kept, added = self.sigma_data**2 / variance, sigma * self.sigma_data * variance.rsqrt()
        return kept * noisy + added * residual
