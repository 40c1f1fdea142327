"""Ordinary augmented views of the real images, for a head that sees each image only once."""

import numpy as np

from gda_lightning.data.images import ImageSet
from gda_lightning.engine.seeding import stream

MAX_SHIFT = 0.06  # As a fraction of the height or width.
BRIGHTNESS_RANGE = (0.8, 1.2)


def _view(image: np.ndarray, mirror: bool, rng: np.random.Generator) -> np.ndarray:
    height, width, _ = image.shape
    down, across = (round(MAX_SHIFT * length) for length in (height, width))
    padded = np.pad(image, ((down, down), (across, across), (0, 0)), "reflect")
    top, left = rng.integers(2 * down + 1), rng.integers(2 * across + 1)
    moved = padded[top : top + height, left : left + width]
    relit = (moved * rng.uniform(*BRIGHTNESS_RANGE)).clip(0, 255).round().astype(np.uint8)
    return relit[:, ::-1] if mirror and rng.random() < 0.5 else relit


def augmented_views(real: ImageSet, count: int, mirror: bool) -> ImageSet:
    """Return `count` views, equally many of each class, with their originals as `parents`.

    An image's nth view depends only on its pixels, so the folds of a study share their features.
    """
    fingerprints = real.fingerprints()
    order = np.argsort(fingerprints, kind="stable")
    by_class = [order[real.labels[order] == label] for label in np.unique(real.labels)]
    pixels, rows = np.empty((count, *real.shape), np.uint8), np.empty(count, np.int64)
    for number in range(count):
        members = by_class[number % len(by_class)]
        repeat, place = divmod(number // len(by_class), len(members))
        rows[number] = row = members[place]
        rng = stream(int(fingerprints[row]), "view", repeat)
        pixels[number] = _view(real.pixels(np.array([row]))[0], mirror, rng)
    views = ImageSet(pixels, real.labels[rows])
    views.parents = rows[:, None]
    return views
