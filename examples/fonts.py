"""A generator of your own: digits rendered from the fonts that come with matplotlib.

It never looks at a real image. What it adds is knowledge of how digits are shaped.

    gda study data=digits mS=10 --config-dir examples generator=fonts
"""

from pathlib import Path

import matplotlib
import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageDraw, ImageFont
from scipy.ndimage import distance_transform_edt
from torch import Tensor

from gda_lightning.generators import Generator, Noise, Task

FONTS = (
    *("DejaVuSans", "DejaVuSans-Oblique", "DejaVuSansMono", "DejaVuSerif", "DejaVuSerif-Italic"),
    *("STIXGeneral", "STIXGeneralItalic", "cmr10", "cmss10", "cmtt10"),
)
CANVAS = 48
GLYPH_HEIGHT = 30
BITMAP = 32  # scikit-learn's digits are bitmaps of this size, averaged over blocks of 4x4.


def _distance_to_ink(digit: int, font_name: str) -> np.ndarray:
    """Return each pixel's distance to the glyph. Any threshold on it gives a stroke's width."""
    file = Path(matplotlib.get_data_path(), "fonts", "ttf", f"{font_name}.ttf")
    large = Image.new("L", (4 * CANVAS, 4 * CANVAS))
    font = ImageFont.truetype(file, round(4 * GLYPH_HEIGHT / 0.7))
    ImageDraw.Draw(large).text((2 * CANVAS, 2 * CANVAS), str(digit), 255, font, "mm")
    ink = np.asarray(large) > 127
    return (distance_transform_edt(~ink) - distance_transform_edt(ink))[2::4, 2::4] / 4


def _extent(has_ink: Tensor) -> tuple[Tensor, Tensor]:
    """Return the centre and half the length of each row's ink, on a scale of -1 to 1."""
    positions = torch.linspace(-1, 1, CANVAS, device=has_ink.device)
    first, last = positions.where(has_ink, 1).amin(1), positions.where(has_ink, -1).amax(1)
    return (first + last) / 2, (last - first) / 2


class FontDigits(Generator):
    """Thickens, slants and bends a glyph, and then scales it as the real digits were scaled."""

    self_contained = True

    def __init__(self, task: Task, warp: float) -> None:
        super().__init__(task)
        self.warp = warp
        glyphs = np.array([[_distance_to_ink(x, font) for font in FONTS] for x in range(10)])
        self.glyphs = torch.nn.Buffer(torch.tensor(glyphs, dtype=torch.float32))

    def _bent(self, glyphs: Tensor, noise: Noise) -> Tensor:
        upright = torch.eye(2, 3, device=self.device)
        slant = torch.tensor([[0, 0.2, 0], [0.15, 0, 0]], device=self.device)
        grid = F.affine_grid(upright + slant * noise.normal(2, 3), list(glyphs.shape), True)
        bends = F.interpolate(noise.normal(2, 5, 5), CANVAS, mode="bicubic", align_corners=True)
        grid += self.warp * bends.permute(0, 2, 3, 1)
        return F.grid_sample(glyphs, grid, padding_mode="border", align_corners=True)

    def draw(self, labels: Tensor, noise: Noise) -> Tensor:
        glyphs = self.glyphs[labels, (noise.uniform() * len(FONTS)).long(), None]
        ink = self._bent(glyphs, noise) < 0.3 + 1.7 * noise.uniform(1, 1, 1)

        # The ink fills the height, and about five eighths of the width unless it is a thin 1.
        (x, half_width), (y, half_height) = _extent(ink.any(2)[:, 0]), _extent(ink.any(3)[:, 0])
        across = torch.maximum(half_width / (0.5 + 0.25 * noise.uniform()), 0.7 * half_height)
        zero = torch.zeros_like(x)
        crop = torch.stack([across, zero, x, zero, half_height, y], 1).view(-1, 2, 3)
        grid = F.affine_grid(crop, [len(labels), 1, BITMAP, BITMAP], align_corners=True)
        bitmap = F.grid_sample(ink.float(), grid, align_corners=True)
        return 2 * F.adaptive_avg_pool2d(bitmap, self.task.shape[:2]) - 1
