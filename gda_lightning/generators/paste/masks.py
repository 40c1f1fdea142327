"""Reads the masks of a set of images, at the images' resolution."""

from functools import lru_cache
from pathlib import Path

import numpy as np

from gda_lightning.data.images import ImageSet
from gda_lightning.data.preparation import Preparation, fit_to_shape
from gda_lightning.data.sources.formats import Unreadable, read_pixels
from gda_lightning.errors import InputError
from gda_lightning.store.files import file_stamp

MAX_LABEL_VALUE = 32  # A mask whose values stay this low holds labels, and not shades of grey.
MIN_COVERAGE = 32  # Out of 255. It is low so that a thin crack survives shrinking.


@lru_cache(8192)
def _read(file: str, _stamp: object, height: int, width: int, fit: str) -> np.ndarray:
    """Return the mask as packed bits, which a study's later trials then reuse."""
    try:
        values = np.atleast_3d(np.asarray(read_pixels(file))).max(2)
    except Unreadable as error:
        raise InputError(f"the mask {file} cannot be read: {error}") from error
    # JPEG compression leaves faint values around an edge.
    marked = values > (values.max() / 4 if values.max() > MAX_LABEL_VALUE else 0)
    as_image = 255 * marked.astype(np.uint8)[..., None]
    return np.packbits(fit_to_shape(as_image, (height, width, 1), fit) >= MIN_COVERAGE)


class Masks:
    """The masks of these images. Indexing gives (H, W) booleans, true on the defect."""

    def __init__(self, images: ImageSet, preparation: Preparation) -> None:
        assert images.masks is not None
        self._shape = height, width = images.shape[:2]
        self.packed = {
            row: _read(file, file_stamp(Path(file)), height, width, preparation.fit)
            for row, file in enumerate(images.masks)
            if file
        }
        # Some tools draw black on white. Most of a frame's border is not part of any defect.
        self._is_inverted = False
        borders = [
            np.r_[x[0], x[-1], x[:, 0], x[:, -1]] for x in map(self.__getitem__, self.packed)
        ]
        self._is_inverted = bool(np.mean(borders) > 0.5)

    def __getitem__(self, row: int) -> np.ndarray:
        height, width = self._shape
        bits = np.unpackbits(self.packed[row], count=height * width).reshape(self._shape)
        return bits.astype(bool) ^ self._is_inverted

    def rows_with_a_defect(self) -> np.ndarray:
        """Return the images whose mask marks something, and leaves some surroundings."""
        return np.array([row for row in self.packed if 0 < self[row].mean() < 1], np.int64)
