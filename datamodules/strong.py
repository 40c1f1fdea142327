"""The strong augmentation: one warp, one change of colours and one erased box for each image."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gda_lightning.data.images import Shape, describe_shape
from gda_lightning.datamodules.augment import inside_boxes
from gda_lightning.errors import InputError

# These are the largest changes at strength 1.
SHIFT = 0.125  # This is a fraction of the image size.
ROTATION = np.radians(20)
SHEAR = np.radians(10)
HUE = np.radians(12)
# These four are factors, which apply up or down.
ZOOM = 1.3
BRIGHTNESS = 1.3
CONTRAST = 1.3
SATURATION = 1.3

ERASED_SIZE_RANGE = (0.15, 0.45)
ERASE_PROBABILITY = 0.25
# Resampling blurs, so some images must stay as sharp as those that are evaluated.
WARP_PROBABILITY = 0.6
MAX_STRENGTH = 3
PIXELS_IN_CPU_CACHE = 2**16

RGB_TO_YIQ = np.array([[0.299, 0.587, 0.114], [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]])
YIQ_TO_RGB = np.linalg.inv(RGB_TO_YIQ)
# A row of draws holds a linear map, a shift, a colour matrix, brightness, contrast and a box.
COLUMNS = (4, 2, 9, 1, 1, 4)


def _rotations(angles: np.ndarray) -> np.ndarray:
    cos, sin = np.cos(angles), np.sin(angles)
    return np.stack([cos, -sin, sin, cos], 1).reshape(-1, 2, 2)


def _warped(images: Tensor, linear: Tensor, shift: Tensor) -> Tensor:
    """Resample the images. `linear` maps each pixel to its source, about the centre."""
    height, width = images.shape[2:]
    x = torch.arange(width, device=images.device) - (width - 1) / 2
    y = torch.arange(height, device=images.device)[:, None] - (height - 1) / 2
    sources = []
    for axis, size in enumerate((width, height)):
        from_x, from_y = linear[:, 2 * axis : 2 * axis + 2, None, None].unbind(1)
        whole_pixels = (shift[:, axis, None, None] * size).round()
        sources.append(from_x * x * (2 / size) + (from_y * y + whole_pixels) * (2 / size))
    grid = torch.stack(sources, 3)
    return F.grid_sample(images, grid, padding_mode="reflection", align_corners=False)


def _recoloured(images: Tensor, matrices: Tensor) -> Tensor:
    # A matrix product would round differently for different batch sizes.
    columns = matrices.view(-1, 3, 3, 1, 1)
    mixed = images[:, :1] * columns[:, :, 0]
    for channel in (1, 2):
        mixed += images[:, channel : channel + 1] * columns[:, :, channel]
    return mixed


@dataclass(frozen=True)
class StrongAugment:
    """Random affine warps, colour jitter and erasing. Turn off those that change your labels.

    Args:
        strength: Scales everything but the flips and quarter turns, from 0 to 3.
        brightness: Brightness and contrast.
        colour: Saturation and hue. Grey images have neither.
        flip: Mirror left and right.
        quarter_turns: Only for square images.
    """

    strength: float = 1.0
    shift: bool = True
    rotation: bool = True
    zoom: bool = True
    shear: bool = True
    brightness: bool = True
    colour: bool = True
    erasing: bool = True
    flip: bool = True
    vertical_flip: bool = False
    quarter_turns: bool = False

    def __post_init__(self) -> None:
        if not 0 <= self.strength <= MAX_STRENGTH:
            raise InputError(f"strength must lie in 0..{MAX_STRENGTH}; got {self.strength}.")

    def check_fits(self, shape: Shape) -> None:
        if self.quarter_turns and shape[0] != shape[1]:
            raise InputError(
                f"quarter turns need square images, and these are {describe_shape(shape)}. "
                "Choose a square size, or use vertical flips instead."
            )

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return (count, 21) float32. Turning one transform off leaves the other draws alone."""
        parts = *self._geometry(count, rng), *self._colours(count, rng), self._boxes(count, rng)
        return np.column_stack(parts).astype(np.float32)

    def _amounts(self, enabled: bool, count: int, rng: np.random.Generator) -> np.ndarray:
        return enabled * self.strength * rng.uniform(-1, 1, count)

    def _geometry(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        warped = rng.random(count) < WARP_PROBABILITY
        angle, zoom, shear = (
            warped * self._amounts(enabled, count, rng)
            for enabled in (self.rotation, self.zoom, self.shear)
        )
        turns = self.quarter_turns * rng.integers(4, size=count)
        mirrored = rng.integers(2, size=(count, 1, 2)) * (self.flip, self.vertical_flip)
        linear = _rotations(ROTATION * angle + np.pi / 2 * turns)
        linear[:, :, 1] += np.tan(SHEAR * shear)[:, None] * linear[:, :, 0]
        linear *= (1 - 2 * mirrored) * ZOOM ** zoom[:, None, None]
        shift = SHIFT * self._amounts(self.shift, 2 * count, rng)
        return linear.reshape(count, 4), shift.reshape(count, 2)

    def _colours(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        hue, saturation, brightness, contrast = (
            self._amounts(enabled, count, rng)
            for enabled in (self.colour, self.colour, self.brightness, self.brightness)
        )
        in_yiq = np.tile(np.eye(3), (count, 1, 1))
        in_yiq[:, 1:, 1:] = _rotations(HUE * hue) * SATURATION ** saturation[:, None, None]
        matrices = YIQ_TO_RGB @ in_yiq @ RGB_TO_YIQ
        return matrices.reshape(count, 9), BRIGHTNESS**brightness, CONTRAST**contrast

    def _boxes(self, count: int, rng: np.random.Generator) -> np.ndarray:
        erased = rng.random((count, 1)) < self.erasing * self.strength * ERASE_PROBABILITY
        sizes = erased * rng.uniform(*ERASED_SIZE_RANGE, (count, 2))
        corners = rng.random((count, 2)) * (1 - sizes)
        return np.hstack([corners, corners + sizes])

    def apply(self, pixels: Tensor, draws: np.ndarray | Tensor) -> Tensor:
        """Augment (N, H, W, C) uint8 images, on their own device."""
        _, height, width, channels = pixels.shape
        self.check_fits((height, width, channels))
        parameters = torch.as_tensor(draws).to(pixels.device, non_blocking=True)
        if not pixels.is_cpu:
            return self._augmented(pixels, parameters)
        count = max(1, PIXELS_IN_CPU_CACHE // (height * width)) * torch.get_num_threads()
        return torch.cat([*map(self._augmented, pixels.split(count), parameters.split(count))])

    def _augmented(self, pixels: Tensor, parameters: Tensor) -> Tensor:
        _, height, width, channels = pixels.shape
        linear, shift, colours, brightness, contrast, boxes = parameters.split_with_sizes(
            COLUMNS, 1
        )
        images = pixels.permute(0, 3, 1, 2).to(torch.float32, memory_format=torch.contiguous_format)
        images = _warped(images, linear, shift)
        if self.colour and channels == 3:
            images = _recoloured(images, colours)
        # A sum of integers is the same in any order, and so on any number of ranks.
        totals = pixels.flatten(1).sum(1, keepdim=True)
        grey = (totals / (height * width * channels) * brightness)[..., None, None]
        if self.brightness:
            images.mul_((brightness * contrast)[..., None, None])
            images.add_(grey * (1 - contrast[..., None, None]))
        if self.erasing:
            images.lerp_(grey, inside_boxes(boxes, height, width))
        return images.round_().clamp_(0, 255).to(torch.uint8).permute(0, 2, 3, 1).contiguous()
