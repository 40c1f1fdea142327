"""What every image decoder returns, and how its bands become a grey or RGB image."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from PIL import Image

from gda_lightning.errors import counted
from gda_lightning.store.limits import MAX_PIXELS_IN_A_FILE

# An 8-bit image is a PIL image in mode L or RGB. Any other is an array of shape (H, W, 1 or 3).
Pixels = Image.Image | np.ndarray

GREY_MODES = ("1", "L", "LA")
SIDEWAYS_ORIENTATIONS = (5, 6, 7, 8)  # The EXIF orientations that swap rows and columns.
MAX_12_BIT = 4095


class Unreadable(Exception):
    """An image file cannot be read. The message says why, and leaves out the file's name."""


class Header(NamedTuple):
    """What an image file says about itself. Every field is a plain JSON value.

    Attributes:
        height: The height in pixels, once the image is turned upright.
        width: The width in pixels, likewise.
        format: The file format, such as "PNG" or "DICOM".
        depth: The type of the values, such as "16-bit" or "float". It is "8-bit" exactly when
            the pixels come as a PIL image.
        grey: Whether the file has a single band.
        several_frames: Whether the file holds more images than the first, which is the one read.
        bands: The number of bands, without transparency. Palette and CMYK files count as RGB.
        bits: The significant bits of an integer value as the file declares them, such as DICOM's
            BitsStored. It is 8 for every "8-bit" file, and None for floats or if unknown.
        has_alpha: Whether the file has transparency. Every pixel may still be opaque.
        tags: A DICOM file's ids, names, codes and dates as text, by keyword, such as PatientID.
    """

    height: int
    width: int
    format: str
    depth: str
    grey: bool
    several_frames: bool
    bands: int
    bits: int | None
    has_alpha: bool
    tags: dict[str, str]


def check_size(height: int, width: int) -> None:
    if height * width > MAX_PIXELS_IN_A_FILE:
        raise Unreadable(f"it has more than the limit of {MAX_PIXELS_IN_A_FILE:,} pixels")


def max_value(dtype: np.dtype, bits: int) -> int:
    """Return the largest value that `bits` significant bits hold. Floats nominally end at 1."""
    if dtype.kind == "f":
        return 1
    return 2 ** (bits - 1) - 1 if dtype.kind == "i" else 2**bits - 1


def is_transparency(band: np.ndarray, bits: int) -> bool:
    """Tell alpha from a measured band, which tifffile and GDAL label as alpha by default.

    Alpha cuts something out, so most of what it shows is fully opaque. In a band such as near
    infrared, few pixels have the largest possible value.
    """
    opaque = np.count_nonzero(band == max_value(band.dtype, bits))
    return bool(2 * opaque > np.count_nonzero(band))


def inverted(values: np.ndarray, bits: int) -> np.ndarray:
    """Swap black and white, for files in which the smallest value is the brightest."""
    if values.dtype.kind == "i":
        return -1 - values
    return max_value(values.dtype, bits) - values


def to_8_bits(values: np.ndarray, bits: int) -> np.ndarray:
    """Scale unsigned values that span `bits` bits to 0..255."""
    if bits >= 8:
        return (values >> (bits - 8)).astype(np.uint8, copy=False)
    return (values.astype(np.uint16) * 255 // (2**bits - 1)).astype(np.uint8)


def upright(values: np.ndarray, orientation: int | None) -> np.ndarray:
    """Apply an EXIF or TIFF orientation to an array of shape (H, W, C)."""
    if orientation in SIDEWAYS_ORIENTATIONS:
        values = values.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        values = values[:, ::-1]
    if orientation in (3, 4, 7, 8):
        values = values[::-1]
    return values


def _has_deep_mode(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def flattened(image: Image.Image) -> Pixels:
    """Convert a PIL image of any mode to grey or RGB, with its transparency laid over white."""
    if _has_deep_mode(image):
        return np.asarray(image)[..., None]
    mode = "L" if image.mode in GREY_MODES else "RGB"
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)


def _as_pixels(values: np.ndarray) -> Pixels:
    if values.dtype != np.uint8:
        return values
    return Image.fromarray(values[..., 0] if values.shape[2] == 1 else values)


@dataclass(frozen=True)
class Raster:
    """A decoded, upright image with all its bands. Larger values are brighter.

    Attributes:
        values: The bands, of shape (H, W, C) and any numeric type.
        alpha: The opacity, of shape (H, W, 1) and the same type, if the file declares one.
        premultiplied: Whether `values` have already been multiplied by the opacity.
        bits: The significant bits of `alpha`, whose largest value means opaque.
    """

    values: np.ndarray
    alpha: np.ndarray | None = None
    premultiplied: bool = False
    bits: int = 8

    @classmethod
    def from_pillow(cls, image: Image.Image) -> Self:
        if _has_deep_mode(image):
            return cls(np.asarray(image)[..., None])
        mode = "L" if image.mode in GREY_MODES else "RGB"
        if not image.has_transparency_data:
            return cls(np.atleast_3d(np.asarray(image.convert(mode))))
        values = np.asarray(image.convert(mode + "A"))
        return cls(values[..., :-1], values[..., -1:])

    @property
    def is_transparent(self) -> bool:
        """Whether any pixel is less than opaque."""
        if self.alpha is None:
            return False
        return bool(self.alpha.min() < max_value(self.alpha.dtype, self.bits))

    def pixels(self, bands: tuple[int, ...] | None) -> Pixels:
        """Return the chosen bands or, without a choice, the grey or RGB image over white."""
        if bands:
            return _as_pixels(self._chosen(bands))
        count = self.values.shape[2]
        if count not in (1, 3):
            raise Unreadable(f"it has {count} bands; choose up to three with data.bands")
        if self.alpha is None or not self.is_transparent:
            return _as_pixels(self.values)
        if self.values.dtype == np.uint8:
            return self._8_bits_over_white(self.alpha)
        return self._deep_over_white(self.alpha)

    def _chosen(self, bands: tuple[int, ...]) -> np.ndarray:
        # Alpha counts as the last band here, since a saturated band looks like alpha.
        values = self.values if self.alpha is None else np.dstack([self.values, self.alpha])
        if max(bands) >= values.shape[2]:
            available = counted(values.shape[2], "band")
            raise Unreadable(f"it has only {available}, and data.bands asks for band {max(bands)}")
        if len(bands) == 2:
            # A third channel of zeros could lie far outside the range of the other two.
            bands = (*bands, bands[-1])
        return values[..., list(bands)]

    def _8_bits_over_white(self, alpha: np.ndarray) -> Pixels:
        """Let Pillow blend, so that an image rounds alike in every file format."""
        mode = "L" if self.values.shape[2] == 1 else "RGB"
        stored_mode = mode + ("a" if self.premultiplied else "A")
        height, width = alpha.shape[:2]
        content = np.dstack([self.values, alpha]).tobytes()
        return flattened(Image.frombytes(stored_mode, (width, height), content).convert(mode + "A"))

    def _deep_over_white(self, alpha: np.ndarray) -> np.ndarray:
        opaque = max_value(alpha.dtype, self.bits)
        opacity = np.clip(alpha / opaque, 0, 1)
        brightest = float(np.max(self.values, where=np.isfinite(self.values), initial=0))
        white = max(opaque, brightest)
        if 0 < brightest <= MAX_12_BIT < white:
            # Cameras store 12 bits in 16 without saying so. Beside 65535 they would look black.
            white = MAX_12_BIT
        foreground = self.values if self.premultiplied else self.values * opacity
        blended = np.minimum(foreground + white * (1 - opacity), white)
        return (blended if alpha.dtype.kind == "f" else blended.round()).astype(alpha.dtype)
