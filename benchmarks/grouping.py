"""How many planted copies the search finds in a data set, what else it links, and its speed.

python benchmarks/run.py grouping photos fashion.npz [--growth fashion.npz]
"""

import argparse
import io
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from common import print_table, start
from PIL import Image, ImageEnhance, ImageOps

from gda_lightning.data.grouping.copies import THUMBNAIL_RESOLUTION, find_copies, find_originals
from gda_lightning.data.images import ImageSet
from gda_lightning.data.reading import read_images
from gda_lightning.data.sources.options import ReadOptions

MAX_IMAGES = 2000
PLANTED_PER_VARIATION = 50
GROWTH_COUNTS = (2500, 5000, 10000, 20000)
HELD_OUT_IMAGES = 2000


def recompressed(image: Image.Image, _: np.random.Generator) -> Image.Image:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=40)
    return Image.open(file)


def cropped(image: Image.Image, rng: np.random.Generator, fraction: float) -> Image.Image:
    corner = rng.uniform(0, 1 - fraction, 2) * image.size
    return image.resize(image.size, box=(*corner, *(corner + fraction * np.array(image.size))))


VARIATIONS: dict[str, Callable[[Image.Image, np.random.Generator], Image.Image]] = {
    "JPEG": recompressed,
    "Exposure": lambda image, rng: ImageEnhance.Brightness(image).enhance(rng.choice([0.5, 1.4])),
    "Mirror": lambda image, _: ImageOps.mirror(image),
    "Turn": lambda image, rng: image.rotate(rng.uniform(0, 360), Image.Resampling.BILINEAR),
    "Crop to 85%": lambda image, rng: cropped(image, rng, 0.85),
    "Crop to 70%": lambda image, rng: cropped(image, rng, 0.7),
}


def thumbnails_of(path: Path, cache: Path) -> ImageSet:
    options = ReadOptions(split="none")
    images = read_images(path, cache, options, THUMBNAIL_RESOLUTION).train
    return images.subset(np.random.default_rng(0).permutation(len(images)))


def planted_row(images: ImageSet) -> list[object]:
    """Count the images that are linked as the set is, and the planted copies that are found."""
    pixels, labels, rng = images.images, images.labels, np.random.default_rng(0)
    sets = find_copies(pixels, labels).near
    linked = np.count_nonzero(np.bincount(sets)[sets] > 1)
    variations = [vary for vary in VARIATIONS.values() for _ in range(PLANTED_PER_VARIATION)]
    copies = [
        np.atleast_3d(vary(Image.fromarray(image.squeeze()), rng))
        for vary, image in zip(variations, pixels, strict=False)
    ]
    count = len(copies)
    sets = find_copies(np.concatenate([pixels, copies]), np.r_[labels, labels[:count]]).near
    found = (sets[:count] == sets[-count:]).reshape(len(VARIATIONS), -1).mean(1)
    return [f"{linked:,} of {len(images):,}", *(f"{fraction:.0%}" for fraction in found)]


def cpu_seconds(work: Callable[..., object], *arguments: object) -> str:
    began = time.process_time()
    work(*arguments)
    return f"{time.process_time() - began:.1f}"


def growth_row(images: ImageSet, count: int) -> list[object]:
    some = images.subset(slice(count))
    held_out = images.subset(slice(-HELD_OUT_IMAGES, None)).images
    return [
        f"{len(some):,}",
        cpu_seconds(find_copies, some.images, some.labels),
        cpu_seconds(find_originals, held_out, some.blocks()),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, help="data sets to plant copies in")
    parser.add_argument("--growth", type=Path, help="a data set of 22,000 images or more to time")
    arguments = parser.parse_args()
    cache = start("grouping")
    rows = [
        [path, *planted_row(thumbnails_of(path, cache).subset(slice(MAX_IMAGES)))]
        for path in arguments.paths
    ]
    print_table(["Data", "Linked without planting", *VARIATIONS], rows)
    if arguments.growth:
        images = thumbnails_of(arguments.growth, cache)
        header = ["Images", "Finding copies, CPU seconds", "Screening them as a pool, CPU seconds"]
        print_table(header, [growth_row(images, count) for count in GROWTH_COUNTS])


if __name__ == "__main__":
    main()
