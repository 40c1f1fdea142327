"""How any image becomes what a classifier sees. A run stores it for `predict`."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
from PIL import Image, ImageOps

from gda_lightning.data.images import Shape, describe_shape
from gda_lightning.data.intensity import range_of_stranger, to_bytes
from gda_lightning.data.sources.formats import Pixels, Unreadable, plain, read_pixels
from gda_lightning.data.sources.options import FITS, Range
from gda_lightning.errors import InputError

AnyImage = str | os.PathLike[str] | Image.Image | np.ndarray
CHANNELS = (1, 3, 4)
READER_VERSION = 2


@dataclass(frozen=True)
class Preparation:
    """The shape that images get, and how.

    Attributes:
        range: Black and white for deep and float images. None if training saw only 8-bit ones.
    """

    shape: Shape
    fit: str = "stretch"
    range: Range | None = None

    def to_json(self) -> dict[str, Any]:
        stored = {key: list(x) if isinstance(x, tuple) else x for key, x in asdict(self).items()}
        return stored | {"reader": READER_VERSION}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        if stored["fit"] not in FITS or stored["reader"] > READER_VERSION:
            raise InputError(f"this release cannot prepare images as {stored}. Upgrade it.")
        span = stored["range"] and tuple(stored["range"])
        return cls(tuple(stored["shape"]), stored["fit"], span)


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


def _finished(pixels: Pixels, preparation: Preparation, span: Range | None) -> np.ndarray:
    if isinstance(pixels, np.ndarray):
        if pixels.dtype != np.uint8:
            pixels = to_bytes(pixels, span or range_of_stranger(pixels))
        pixels = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    assert isinstance(pixels, Image.Image)
    height, width, channels = preparation.shape
    image = _resized(pixels, height, width, preparation.fit)
    return np.atleast_3d(np.asarray(image.convert("L" if channels == 1 else "RGB")))


def prepare_file(file: str, preparation: Preparation) -> np.ndarray:
    """It raises `Unreadable`."""
    return _finished(read_pixels(file, max(preparation.shape[:2])), preparation, preparation.range)


def _channels_last(image: np.ndarray) -> np.ndarray:
    if image.ndim == 2:
        image = image[..., None]
    elif image.ndim == 3 and image.shape[2] not in CHANNELS and image.shape[0] in CHANNELS:
        image = image.transpose(1, 2, 0)
    if image.ndim != 3 or image.shape[2] not in CHANNELS or not image.size:
        raise InputError(f"an image must be (H, W) or (H, W, 1, 3 or 4); got shape {image.shape}.")
    if image.dtype.kind not in "buif":
        raise InputError(f"an image must hold numbers; got {image.dtype}.")
    return image


def prepare(image: AnyImage, preparation: Preparation) -> np.ndarray:
    """A path, a PIL image or an array of any type, as (H, W, C) uint8."""
    if isinstance(image, str | os.PathLike):
        try:
            return prepare_file(os.fspath(image), preparation)
        except Unreadable as error:
            raise InputError(f"{image} cannot be read: {error}") from error
    if isinstance(image, Image.Image):
        return _finished(plain(image), preparation, preparation.range)
    pixels = _channels_last(np.asarray(image))
    if pixels.shape[2] == 4:
        if pixels.dtype != np.uint8:
            raise InputError(f"an image with transparency must be uint8; got {pixels.dtype}.")
        return _finished(plain(Image.fromarray(pixels)), preparation, None)
    return _finished(pixels, preparation, preparation.range)


def as_batch(images: Any, shape: Shape) -> Iterable[AnyImage]:
    """One image or many, as many. `shape` is the classifier's."""
    if isinstance(images, str | os.PathLike | Image.Image):
        return [images]
    if getattr(images, "ndim", 1) == 1:
        return images
    array = np.asarray(images)
    if array.ndim == 2:
        return [array]
    if array.ndim != 3:
        return array
    one = array.shape[2] in CHANNELS or (len(array) == shape[2] == 3)
    many = array.shape[2] not in CHANNELS or array.shape[1:] == shape[:2]
    if one and many:
        raise InputError(
            f"an array of shape {array.shape} could be one image or {len(array)} grey ones, for a "
            f"classifier of {describe_shape(shape)}. Pass [x] for one image, or list(x) for many."
        )
    return [array] if one else array
