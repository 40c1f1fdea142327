"""Textured random scenes, and the ways in which people make copies of a photograph."""

import io

import numpy as np
from PIL import Image, ImageEnhance, ImageOps


def scenes(count, resolution=48, seed=0):
    """Return unrelated images with detail at several scales, as photographs have."""
    rng = np.random.default_rng(seed)

    def layer(cells):
        noise = Image.fromarray(rng.integers(0, 256, (cells, cells, 3), np.uint8))
        return np.asarray(noise.resize((resolution, resolution)), float)

    mixtures = (0.5 * layer(4) + 0.3 * layer(9) + 0.2 * layer(20) for _ in range(count))
    return [Image.fromarray(pixels.astype(np.uint8)) for pixels in mixtures]


def recompressed(image):
    file = io.BytesIO()
    image.save(file, "JPEG", quality=70)
    return Image.open(file)


def cropped(image):
    width, height = image.size
    return image.resize(image.size, box=(0.15 * width, 0.05 * height, width, 0.9 * height))


VARIATIONS = {
    "recompressed": recompressed,
    "darker": lambda image: ImageEnhance.Brightness(image).enhance(0.5),
    "mirrored": ImageOps.mirror,
    "quarter turn": lambda image: image.rotate(90),
    "turned with black corners": lambda image: image.rotate(38, Image.Resampling.BILINEAR),
    "cropped": cropped,
    "mirrored, cropped and recompressed": lambda x: recompressed(cropped(ImageOps.mirror(x))),
}


def partition(keys):
    """Return the sets of rows that share a key, leaving out single rows."""
    keys = np.asarray(keys)
    sets = (frozenset(np.flatnonzero(keys == key).tolist()) for key in set(keys.tolist()))
    return {rows for rows in sets if len(rows) > 1}
