"""The conditional DCGAN of the GDA paper at 32x32, with a stage more or fewer at other sizes."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gda_lightning.generators.canvas import crop_to, pad_to, round_up

# With one stage the discriminator would only add up the image's and the label's scores.
FEWEST_STAGES = 2


class _Staged(nn.Module):
    def __init__(self, shape: tuple[int, int, int], classes: int, width: int) -> None:
        super().__init__()
        self.size, self.classes = shape[:2], classes
        stages = max(FEWEST_STAGES, (max(self.size) - 1).bit_length() - 2)
        self.canvas = tuple(round_up(length, 2**stages) for length in self.size)
        self.base = (self.canvas[0] >> stages, self.canvas[1] >> stages)
        self.widths = [width << min(stage, 3) for stage in range(stages)]

    def one_hot(self, labels: Tensor) -> Tensor:
        return F.one_hot(labels, self.classes).float()[:, :, None, None]

    def initialise(self) -> None:
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
                nn.init.normal_(layer.weight, std=0.02)
                if layer.bias is not None:
                    nn.init.zeros_(layer.bias)


def _grow(inputs: int, outputs: int, *geometry: int | tuple[int, int]) -> nn.Sequential:
    conv = nn.ConvTranspose2d(inputs, outputs, *geometry)  # type: ignore[arg-type]
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class DCGenerator(_Staged):
    def __init__(
        self, shape: tuple[int, int, int], classes: int, width: int = 128, latent: int = 100
    ) -> None:
        super().__init__(shape, classes, 2 * (width // 2))
        self.latent = latent
        self.from_latent = _grow(latent, self.widths[-1] // 2, self.base)
        self.from_label = _grow(classes, self.widths[-1] // 2, self.base)
        self.body = nn.Sequential(
            *(_grow(wide, narrow, 4, 2, 1) for wide, narrow in pairwise(self.widths[::-1])),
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
        self.body.append(nn.Conv2d(self.widths[-1], 1, self.base))
        self.initialise()

    def forward(self, images: Tensor, labels: Tensor) -> Tensor:
        """(N,) logits of being real."""
        planes = self.one_hot(labels).expand(-1, -1, *self.canvas)
        parts = self.from_image(pad_to(images, *self.canvas)), self.from_label(planes)
        features = torch.cat(parts, 1).contiguous(memory_format=torch.channels_last)
        return self.body(features).flatten()
