"""Cards for a page: a doubtful image, large enough to judge, beside its nearest training ones."""

import base64
import io
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from gda_lightning.data.images import ImageSet
from gda_lightning.data.preparation import Preparation, prepare_file
from gda_lightning.data.resizing import within
from gda_lightning.data.sources.formats import Unreadable, read_header
from gda_lightning.data.splits import Dataset

MAX_CARDS = 12
NEIGHBOURS = 3
RESOLUTION = 384
NEIGHBOUR_RESOLUTION = 256
MAX_PIXELATED_RESOLUTION = 96  # Smaller images are stored exactly, and enlarged without blur.


@dataclass(frozen=True)
class Picture:
    address: str
    name: str
    label: str
    is_pixelated: bool


@dataclass(frozen=True)
class Card:
    """An image, the other class that it was taken for, and its nearest training images."""

    picture: Picture
    predicted: str
    probability: float
    neighbours: list[Picture]


def _pixels(images: ImageSet, row: int, preparation: Preparation, resolution: int) -> np.ndarray:
    """Read the file again if there is one, since the classifier's copy may be tiny."""
    if images.files is not None:
        with suppress(Unreadable):
            header = read_header(images.files[row])
            shape = within((header.height, header.width, images.shape[2]), resolution)
            return prepare_file(images.files[row], replace(preparation, shape=shape, fit="pad"))
    return images.pixels(np.array([row]))[0]


def _picture(images: ImageSet, row: int, data: Dataset, resolution: int) -> Picture:
    pixels = _pixels(images, row, data.preparation, resolution)
    is_pixelated = max(pixels.shape[:2]) <= MAX_PIXELATED_RESOLUTION
    kind, content = "png" if is_pixelated else "jpeg", io.BytesIO()
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    image.save(content, kind, quality=88)
    address = f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"
    name = f"image {row}" if images.names is None else images.names[row]
    return Picture(address, name, data.classes[images.labels[row]], is_pixelated)


def cards(
    images: ImageSet,
    predicted: np.ndarray,
    probabilities: np.ndarray,
    nearest: Sequence[Sequence[int]],
    data: Dataset,
) -> list[Card]:
    """Make a card for each of `images`. `nearest` has rows of the training images."""
    return [
        Card(
            _picture(images, row, data, RESOLUTION),
            data.classes[predicted[row]],
            float(probabilities[row, predicted[row]]),
            [_picture(data.train, x, data, NEIGHBOUR_RESOLUTION) for x in nearest[row]],
        )
        for row in range(len(images))
    ]
