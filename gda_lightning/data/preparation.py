"""How any image becomes what a classifier sees. A run stores this for `predict`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from PIL import Image, ImageOps

from gda_lightning.data import intensity
from gda_lightning.data.images import Shape, describe_shape
from gda_lightning.data.sources.formats import Pixels, Unreadable, plain, read_header, read_pixels
from gda_lightning.data.sources.options import FITS, Range
from gda_lightning.data.sources.raster import Raster
from gda_lightning.errors import InputError

AnyImage = str | os.PathLike[str] | Image.Image | np.ndarray
CHANNEL_COUNTS = (1, 3, 4)
READER_VERSION = 2
MAX_WHITE_FOR_BYTES = 510  # Up to here, 8-bit values can fill half of a stored range.
MIN_IMAGES_TO_CALL_DARK = 8  # Fewer images may simply be dark ones.


@dataclass(frozen=True)
class Preparation:
    """The shape that images are given, and how their values become 0..255.

    Attributes:
        fit: How an image of other proportions gets the shape: "stretch", "pad" or "crop".
        range: Black and white in deep images. It is None if training saw only 8-bit ones.
        bands: The bands that `data.bands` chose.
        range_is_measured: Whether the range describes the training images' values. One that the
            user gave may be a narrow window on them.
        deep_only: Whether no training image had 8 bits.
        mixed_bit_depths: Whether each deep image is scaled to 16 bits before `range` applies.
    """

    shape: Shape
    fit: str = "stretch"
    range: Range | None = None
    bands: tuple[int, ...] | None = None
    range_is_measured: bool = False
    deep_only: bool = False
    mixed_bit_depths: bool = False

    def to_json(self) -> dict[str, Any]:
        stored = {
            "shape": list(self.shape),
            "fit": self.fit,
            "range": self.range and list(self.range),
            "reader": READER_VERSION,
        }
        if self.bands:
            stored["bands"] = list(self.bands)
        if self.range:
            stored["range_is_measured"] = self.range_is_measured
            stored["deep_only"] = self.deep_only
            stored["mixed_bit_depths"] = self.mixed_bit_depths
        return stored

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        if stored["fit"] not in FITS or stored["reader"] > READER_VERSION:
            raise InputError(f"this release cannot prepare images as {stored}. Upgrade it.")
        value_range = stored["range"] and tuple(stored["range"])
        return cls(
            shape=tuple(stored["shape"]),
            fit=stored["fit"],
            range=value_range,
            bands=tuple(stored.get("bands", ())) or None,
            range_is_measured=stored.get("range_is_measured", False),
            deep_only=stored.get("deep_only", bool(value_range) and value_range[1] <= 255),
            mixed_bit_depths=stored.get("mixed_bit_depths", False),
        )

    def for_given_range(self, given: Range | None) -> Self:
        """A range that the user gives for new images is in the units that they are stored in."""
        return replace(self, mixed_bit_depths=False) if given else self

    def could_be_in_stored_units(self, pixels: Pixels) -> bool:
        """Tell whether 8-bit values may be the deep training images' values in another type."""
        if not (self.deep_only and self.range):
            return False
        values = np.asarray(pixels)
        black, white = self.range
        if self.range in intensity.FLOAT_RANGES:  # By convention, 0..255 stands for the whole.
            return self.range == (0, 1) and values.max(initial=0) == 1
        margin = (white - black) / 2
        fits = black - margin <= values.min(initial=255) and values.max(initial=0) <= white + margin
        return bool(fits) and black >= -intensity.OVERSHOOT * (white - black)

    def range_of_bytes(self, pixels: Pixels) -> Range | None:
        """Return the range that scales these 8-bit values, or None if they stay as they are."""
        if self.range and self.range[1] <= MAX_WHITE_FOR_BYTES:
            return self.range if self.could_be_in_stored_units(pixels) else None
        return None


def _resized(image: Image.Image, height: int, width: int, fit: str) -> Image.Image:
    size, method = (width, height), Image.Resampling.BICUBIC
    if image.size == size:
        return image
    if fit == "crop":
        return ImageOps.fit(image, size, method)
    if fit == "stretch":
        return image.resize(size, method)
    scale = min(width / image.width, height / image.height)
    inner = image.resize((max(1, round(image.width * scale)), max(1, round(image.height * scale))))
    padded = Image.new(image.mode, size)
    padded.paste(inner, ((width - inner.width) // 2, (height - inner.height) // 2))
    return padded


def fit_to_shape(image: Pixels, shape: Shape, fit: str) -> np.ndarray:
    """Resize an 8-bit image and convert between grey and colour, to (H, W, C) uint8."""
    if isinstance(image, np.ndarray):
        image = Image.fromarray(image[..., 0] if image.shape[2] == 1 else image)
    height, width, channels = shape
    resized = _resized(image, height, width, fit)
    return np.atleast_3d(np.asarray(resized.convert("L" if channels == 1 else "RGB")))


def _is_deep(pixels: Pixels) -> bool:
    return isinstance(pixels, np.ndarray) and pixels.dtype != np.uint8


def _in_common_units(pixels: Pixels, preparation: Preparation, bits: int | None) -> Pixels:
    if preparation.mixed_bit_depths and _is_deep(pixels):
        return intensity.to_16_bit_scale(np.asarray(pixels), bits)
    return pixels


def load_file(file: str, preparation: Preparation) -> Pixels:
    """Decode a file to the values that the range applies to. Raises `Unreadable`."""
    pixels = read_pixels(file, max(preparation.shape[:2]), preparation.bands)
    bits = read_header(file).bits if preparation.mixed_bit_depths else None
    return _in_common_units(pixels, preparation, bits)


def load_array(image: np.ndarray, preparation: Preparation) -> Pixels:
    """Do the same for an array of shape (H, W, C)."""
    pixels = Raster(image).pixels(preparation.bands) if preparation.bands else image
    return _in_common_units(pixels, preparation, None)


def _range_for(pixels: Pixels, preparation: Preparation) -> Range | None:
    if _is_deep(pixels):
        return preparation.range or intensity.guess_range(np.asarray(pixels))
    return preparation.range_of_bytes(pixels)


def _finish(pixels: Pixels, preparation: Preparation, value_range: Range | None) -> np.ndarray:
    if value_range:
        pixels = intensity.to_bytes(np.atleast_3d(np.asarray(pixels)), value_range)
    return fit_to_shape(pixels, preparation.shape, preparation.fit)


def prepare_pixels(pixels: Pixels, preparation: Preparation) -> np.ndarray:
    """Scale and resize a loaded image, to (H, W, C) uint8."""
    return _finish(pixels, preparation, _range_for(pixels, preparation))


def prepare_file(file: str, preparation: Preparation) -> np.ndarray:
    """Decode, scale and resize a file, to (H, W, C) uint8. Raises `Unreadable`."""
    return prepare_pixels(load_file(file, preparation), preparation)


class PreparedImage(NamedTuple):
    """A new image as the classifier sees it.

    Attributes:
        extent: The lowest and highest of its values, if a range scaled them.
        range: The range that scaled them.
    """

    pixels: np.ndarray
    extent: Range | None
    range: Range | None


def prepare_new(pixels: Pixels, preparation: Preparation, given: Range | None) -> PreparedImage:
    """Prepare a loaded image for prediction. A `given` range replaces the stored one."""
    if given and (_is_deep(pixels) or preparation.deep_only or given[1] <= MAX_WHITE_FOR_BYTES):
        return PreparedImage(_finish(pixels, preparation, given), None, given)
    value_range = _range_for(pixels, preparation)
    if value_range is None and preparation.could_be_in_stored_units(pixels):
        black, white = preparation.range or (0, 255)
        raise InputError(
            f"an image has 8 bits, and the classifier was trained on values from {black:g} to "
            f"{white:g}. Give data.range=[0,255] if the image shows that whole range, or "
            f"data.range=[{black:g},{white:g}] if its values are in the same units."
        )
    extent = intensity.extent_of(np.asarray(pixels)) if value_range else None
    return PreparedImage(_finish(pixels, preparation, value_range), extent, value_range)


class UnitsCheck:
    """Refuses new images whose values are plainly in other units than the training images'.

    Each image is scaled on its own, so the other images can stop a prediction but never change it.
    """

    def __init__(self, preparation: Preparation) -> None:
        self.preparation = preparation
        self.extents: list[Range] = []
        self.ranges: set[Range | None] = set()

    def add(self, image: PreparedImage) -> np.ndarray:
        """Record an image's values, and return its pixels."""
        if image.extent and image.extent != (0, 0):
            self.extents.append(image.extent)
            self.ranges.add(image.range)
        return image.pixels

    def finish(self) -> None:
        if not self.extents:
            return
        lows, highs = np.array(self.extents).T
        values = f"the images' values run from {lows.min():g} to {highs.max():g}"
        if len(self.ranges) > 1:
            raise InputError(
                f"{values}, not all in one usual range, and the classifier was trained on 8-bit "
                "images. Say which values are black and white with data.range=[black,white]."
            )
        if self.preparation.range and self.preparation.range_is_measured:
            black, white = self.preparation.range
            width = white - black
            is_far_outside = max(black - np.median(lows), np.median(highs) - white) > 2 * width
            is_flat = 8 * (highs.max() - lows.min()) < width
            if is_far_outside or (is_flat and len(lows) >= MIN_IMAGES_TO_CALL_DARK):
                raise InputError(
                    f"{values}, but the classifier's range is {black:g} to {white:g}. Say which "
                    "values are black and white with data.range=[black,white]."
                )


def _channels_last(image: np.ndarray, has_bands: bool) -> np.ndarray:
    if image.ndim == 2:
        image = image[..., None]
    elif image.ndim == 3:
        first, _, last = image.shape
        if first < last if has_bands else first in CHANNEL_COUNTS and last not in CHANNEL_COUNTS:
            image = image.transpose(1, 2, 0)
    if image.ndim != 3 or not (has_bands or image.shape[2] in CHANNEL_COUNTS) or not image.size:
        raise InputError(f"an image must be (H, W) or (H, W, 1, 3 or 4); got shape {image.shape}.")
    if image.dtype.kind not in "buif":
        raise InputError(f"an image must hold numbers; got {image.dtype}.")
    return image


def load_image(image: AnyImage, preparation: Preparation) -> Pixels:
    """Load a path, a PIL image or an array with its channels first or last."""
    if isinstance(image, str | os.PathLike):
        return load_file(os.fspath(image), preparation)
    if isinstance(image, Image.Image):
        if preparation.bands:
            return Raster.from_pillow(ImageOps.exif_transpose(image)).pixels(preparation.bands)
        return _in_common_units(plain(image), preparation, None)
    values = _channels_last(np.asarray(image), bool(preparation.bands))
    if values.shape[2] == 4 and not preparation.bands:
        if values.dtype != np.uint8:
            raise InputError(f"an image with transparency must be uint8; got {values.dtype}.")
        return plain(Image.fromarray(values))
    return load_array(values, preparation)


def prepare(image: AnyImage, preparation: Preparation, given: Range | None = None) -> PreparedImage:
    """Prepare a path, a PIL image or an array of any type for prediction."""
    try:
        pixels = load_image(image, preparation.for_given_range(given))
        return prepare_new(pixels, preparation, given)
    except Unreadable as error:
        name = image if isinstance(image, str | os.PathLike) else "an image"
        raise InputError(f"{name} cannot be read: {error}") from error


def as_batch(images: Any, shape: Shape, bands: Sequence[int] | None = None) -> Iterable[AnyImage]:
    """Turn one image or many into many. `shape` and `bands` are the classifier's."""
    if isinstance(images, str | os.PathLike | Image.Image):
        return [images]
    if getattr(images, "ndim", 1) == 1:
        return images
    array = np.asarray(images)
    if array.ndim == 2 or (array.ndim == 3 and bands):
        return [array]
    if array.ndim != 3:
        return array
    could_be_one = array.shape[2] in CHANNEL_COUNTS or (len(array) == shape[2] == 3)
    could_be_many = array.shape[2] not in CHANNEL_COUNTS or array.shape[1:] == shape[:2]
    if could_be_one and could_be_many:
        raise InputError(
            f"an array of shape {array.shape} could be one image or {len(array)} grey ones, for a "
            f"classifier of {describe_shape(shape)}. Pass [x] for one image, or list(x) for many."
        )
    return [array] if could_be_one else array
