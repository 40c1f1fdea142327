"""Lifts a defect out of one image, and blends it into another."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

WIDENING = 2  # In pixels. A drawn mask tends to miss the defect's faint edge.
MIN_BLUR = 4.0
DARK = 4.0  # This many grey levels are added before dividing, so that black divides nothing.
MAX_GAIN = 4.0
OPAQUE_CONTRAST = 64  # A pixel this many levels from its surroundings hides what lies behind it.
PLACES_TRIED = 4


@dataclass(frozen=True)
class Defect:
    """A defect within its bounding box.

    Attributes:
        pixels: (h, w, C) as photographed.
        behind: (h, w, C) what the box would show without the defect, judged by its surroundings.
        alpha: (h, w, 1) the mask, with a feathered edge.
        corner: The box's top and left in the image that it came from.
        brightness: That image's mean.
    """

    pixels: np.ndarray
    behind: np.ndarray
    alpha: np.ndarray
    corner: tuple[int, int]
    brightness: float

    @classmethod
    def lift(cls, image: np.ndarray, mask: np.ndarray) -> "Defect":
        """Take the defect out of an (H, W, C) image, by its (H, W) mask."""
        image = image.astype(np.float32) + DARK
        wide = ndimage.binary_dilation(mask, iterations=WIDENING)
        wide = mask if wide.all() else wide
        # The blur has to reach from outside the mask to its middle.
        blur = max(MIN_BLUR, float(ndimage.distance_transform_edt(wide).max()))
        outside = (~wide).astype(np.float32)[..., None]
        sums, weights = (
            ndimage.gaussian_filter(x, (blur, blur, 0)) for x in (image * outside, outside)
        )
        alpha = ndimage.gaussian_filter(wide.astype(np.float32), 1, truncate=2)
        (box,) = ndimage.find_objects((alpha > 0).astype(np.uint8))
        behind = sums[box] / weights[box]
        corner = box[0].start, box[1].start
        return cls(image[box], behind, alpha[box][..., None], corner, float(image.mean()))

    def mirrored(self, image_width: int) -> "Defect":
        top, left = self.corner
        return replace(
            self,
            pixels=self.pixels[:, ::-1],
            behind=self.behind[:, ::-1],
            alpha=self.alpha[:, ::-1],
            corner=(top, image_width - left - self.alpha.shape[1]),
        )

    def _random_box(self, shape: tuple[int, ...], rng: np.random.Generator) -> tuple[slice, ...]:
        """Move the box at random. A defect on a border, such as a chipped edge, stays on it."""
        box = []
        for start, length, full in zip(self.corner, self.alpha.shape, shape, strict=False):
            moved = int(rng.integers(full - length + 1))
            start = start if start in (0, full - length) else moved
            box.append(slice(start, start + length))
        return tuple(box)

    def pasted_onto(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return (H, W, C) floats in 0..255, with the defect at a random place."""
        result = image.astype(np.float32) + DARK
        expected = self.behind * result.mean() / self.brightness

        # Of a few places, the one most like its old surroundings lies on the part, not beside it.
        boxes = [self._random_box(image.shape, rng) for _ in range(PLACES_TRIED)]
        box = min(boxes, key=lambda x: (self.alpha * np.abs(np.log(result[x] / expected))).sum())

        # A faint mark tints the new surface. An opaque object keeps its colour, in the new light.
        surface = result[box]
        tinted = self.pixels * (surface / self.behind).clip(max=MAX_GAIN)
        light = surface.mean(2, keepdims=True) / self.behind.mean(2, keepdims=True)
        relit = self.pixels * light.clip(max=MAX_GAIN)
        contrast = np.abs(self.pixels - self.behind).max(2, keepdims=True)
        opacity = (contrast / OPAQUE_CONTRAST).clip(max=1)
        result[box] += self.alpha * (opacity * relit + (1 - opacity) * tinted - surface)
        return (result - DARK).clip(0, 255)
