"""A large set of images, of which only the rows that a run expects to touch are stored."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gda_lightning.data.images import ImageSet


@dataclass(frozen=True)
class _PartlyStored:
    """Indexed by arrays of rows, as the whole array would be."""

    rows: np.ndarray  # ascending
    stored: ImageSet
    make: Callable[[np.ndarray], np.ndarray]

    @property
    def shape(self) -> tuple[None, int, int, int]:
        return None, *self.stored.shape

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        places = self.rows.searchsorted(rows).clip(max=len(self.rows) - 1)
        pixels = self.stored.pixels(places)
        if (absent := self.rows[places] != rows).any():
            pixels[absent] = self.make(rows[absent])
        return pixels


def partly_stored(
    labels: np.ndarray, rows: np.ndarray, stored: ImageSet, make: Callable[[np.ndarray], np.ndarray]
) -> ImageSet:
    """A set with these labels. `stored` has the images of `rows`, and `make` gives any other."""
    images = ImageSet(np.broadcast_to(np.uint8(0), (len(labels), *stored.shape)), labels)
    vars(images).update(_array=_PartlyStored(rows, stored, make), _rows=np.arange(len(labels)))
    return images
