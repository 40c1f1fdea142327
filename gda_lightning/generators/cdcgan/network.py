"""The GDA paper's 32x32 conditional DCGAN, with more or fewer stages at other resolutions."""

import math
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gda_lightning.generators.transforms import crop_to, pad_to, round_up

# With one stage the discriminator would only add up the image's and the label's scores.
MIN_STAGES = 2


class _Staged(nn.Module):
    """Both networks have the same stages, each of which halves or doubles the resolution."""

    def __init__(self, shape: tuple[int, int, int], classes: int, width: int) -> None:
        super().__init__()
        self.size = shape[:2]
        self.classes = classes
        stages = max(MIN_STAGES, math.ceil(math.log2(max(self.size))) - 2)
        self.padded_size = tuple(round_up(length, 2**stages) for length in self.size)
        self.smallest_size = (self.padded_size[0] // 2**stages, self.padded_size[1] // 2**stages)
        self.widths = [width * 2 ** min(stage, 3) for stage in range(stages)]

    def one_hot(self, labels: Tensor) -> Tensor:
        return F.one_hot(labels, self.classes).float()[:, :, None, None]

    def initialise(self) -> None:
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
                nn.init.normal_(layer.weight, std=0.02)
                if layer.bias is not None:
                    nn.init.zeros_(layer.bias)


def _upsampling_block(
    inputs: int, outputs: int, *kernel_stride_padding: int | tuple[int, int]
) -> nn.Sequential:
    conv = nn.ConvTranspose2d(inputs, outputs, *kernel_stride_padding)  # type: ignore[arg-type]
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class DCGenerator(_Staged):
    def __init__(
        self, shape: tuple[int, int, int], classes: int, width: int = 128, latent: int = 100
    ) -> None:
        super().__init__(shape, classes, 2 * (width // 2))
        self.latent = latent
        self.from_latent = _upsampling_block(latent, self.widths[-1] // 2, self.smallest_size)
        self.from_label = _upsampling_block(classes, self.widths[-1] // 2, self.smallest_size)
        self.body = nn.Sequential(
            *(
                _upsampling_block(wide, narrow, 4, 2, 1)
                for wide, narrow in pairwise(self.widths[::-1])
            ),
            nn.ConvTranspose2d(self.widths[0], shape[2], 4, 2, 1),
            nn.Tanh(),
        )
        self.initialise()

    def forward(self, latents: Tensor, labels: Tensor) -> Tensor:
        parts = self.from_latent(latents[:, :, None, None]), self.from_label(self.one_hot(labels))
        features = torch.cat(parts, 1).contiguous(memory_format=torch.channels_last)
        return crop_to(self.body(features), *self.size)


class DCDiscriminator(_Staged):
    def __init__(self, shape: tuple[int, int, int], classes: int, width: int = 128) -> None:
        super().__init__(shape, classes, 2 * (width // 2))
        self.from_image = nn.Conv2d(shape[2], width // 2, 4, 2, 1)
        self.from_label = nn.Conv2d(classes, width // 2, 4, 2, 1)
        self.body = nn.Sequential(nn.LeakyReLU(0.2))
        for narrow, wide in pairwise(self.widths):
            self.body.append(nn.Conv2d(narrow, wide, 4, 2, 1))
            self.body.append(nn.BatchNorm2d(wide)).append(nn.LeakyReLU(0.2))
        self.body.append(nn.Conv2d(self.widths[-1], 1, self.smallest_size))
        self.initialise()

    def forward(self, images: Tensor, labels: Tensor) -> Tensor:
        """Return the (N,) logits that the images are real."""
        planes = self.one_hot(labels).expand(-1, -1, *self.padded_size)
        parts = self.from_image(pad_to(images, *self.padded_size)), self.from_label(planes)
        features = torch.cat(parts, 1).contiguous(memory_format=torch.channels_last)
        return self.body(features).flatten()
