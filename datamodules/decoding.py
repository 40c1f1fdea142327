"""From image files to uint8 arrays of one shape, decoded once."""

import json
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from gda_lightning.datamodules.images import ImageSet, Shape
from gda_lightning.datamodules.npz import Streamed, map_member, write_npz
from gda_lightning.errors import InputError
from gda_lightning.files.integrity import intact
from gda_lightning.files.limits import MOST_PIXELS_IN_A_FILE, check_free_space
from gda_lightning.files.storage import FORMAT, digest, file_stamp, locked
from gda_lightning.system.console import progress_bar
from gda_lightning.system.hardware import cuda_device_count

FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "WEBP")
UNREADABLE = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)
LARGEST_KEPT_SIDE, SIDE_ON_CPU, SIDE_ON_GPU, SMALLEST_SIDE = 64, 32, 64, 8


def resize(image: Image.Image, height: int, width: int) -> Image.Image:
    """Scale until it covers that size, and crop the centre."""
    return ImageOps.fit(image, (width, height), Image.Resampling.BICUBIC)


def _plain(image: Image.Image) -> Image.Image:
    """In mode L or RGB, upright, with transparency laid over white."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):
        image = Image.fromarray(np.clip(np.asarray(image) / 257 + 0.5, 0, 255).astype(np.uint8))
    elif image.mode == "F":
        raise ValueError("floating-point pixels have no known range")
    grey = image.mode in ("1", "L", "LA")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("L" if grey else "RGB")


@contextmanager
def _header(path: Path) -> Iterator[Image.Image]:
    with warnings.catch_warnings(action="ignore"), Image.open(path, formats=FORMATS) as opened:
        if opened.width * opened.height > MOST_PIXELS_IN_A_FILE:
            raise ValueError(f"it has more than the limit of {MOST_PIXELS_IN_A_FILE:,} pixels")
        yield opened


def _open(path: Path) -> Image.Image:
    with _header(path) as opened:
        return _plain(opened)


def _as_array(picture: Image.Image, shape: Shape) -> np.ndarray:
    picture = resize(picture, *shape[:2]).convert("L" if shape[2] == 1 else "RGB")
    return np.atleast_3d(np.asarray(picture))


def conform(image: str | os.PathLike[str] | Image.Image | np.ndarray, shape: Shape) -> np.ndarray:
    """Any image as `shape` uint8, prepared as training images are."""
    if isinstance(image, str | os.PathLike):
        try:
            picture = _open(Path(image))
        except UNREADABLE as error:
            raise InputError(f"{image} cannot be read: {error}") from error
    elif isinstance(image, Image.Image):
        picture = _plain(image)
    else:
        (pixels,) = ImageSet(np.asarray(image)[None], [0]).images
        picture = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    return _as_array(picture, shape)


def conform_all(images: ImageSet, shape: Shape) -> ImageSet:
    if images.shape == shape:
        return images
    result = np.empty((len(images), *shape), np.uint8)
    for row, image in enumerate(image for chunk in images.chunks(16) for image in chunk.numpy()):
        result[row] = conform(image, shape)
    return ImageSet(result, images.labels)


def usual_size(sizes: Sequence[tuple[int, int]]) -> tuple[int, int]:
    if len(set(sizes)) == 1 and max(sizes[0]) <= LARGEST_KEPT_SIDE:
        return sizes[0]
    most = SIDE_ON_GPU if cuda_device_count() else SIDE_ON_CPU
    side = int(np.clip(np.median([min(size) for size in sizes] or 0), SMALLEST_SIDE, most))
    return side, side


def _upright_sizes(files: Sequence[Path]) -> Iterator[tuple[int, int]]:
    for path in files:
        with suppress(*UNREADABLE), _header(path) as opened:
            sideways = opened.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
            yield opened.size if sideways else (opened.height, opened.width)


def _write_decoded(files: Sequence[Path], size: tuple[int, int], target: Path) -> None:
    shape, colour = (*size, 3), np.zeros((), bool)
    failures: dict[int, str] = {}
    needed = len(files) * int(np.prod(shape))
    check_free_space(target.parent, needed, f"{len(files):,} images", "Lower data.size")

    def images() -> Iterator[np.ndarray]:
        with progress_bar("Reading images", len(files), "files") as bar:
            for row, path in enumerate(files):
                try:
                    image = _as_array(_open(path), shape)
                except UNREADABLE as error:
                    image, failures[row] = np.zeros(shape, np.uint8), str(error)
                colour[()] = colour or (image != image[..., :1]).any()
                bar.update()
                yield image

    def arrays() -> Iterator[tuple[str, np.ndarray | Streamed]]:
        yield "image", Streamed((len(files), *shape), images())
        yield "colour", colour
        yield "failures", np.frombuffer(json.dumps(list(failures.items())).encode(), np.uint8)

    write_npz(target, arrays())


def _stamp(path: Path) -> object:
    try:
        return file_stamp(path)
    except OSError:
        return str(path)


def decode_all(
    files: Sequence[Path], size: tuple[int, int] | None, cache: Path
) -> tuple[np.ndarray, dict[int, str]]:
    """(N, H, W, C), with one channel if no image has colour; and why each failed row did."""
    name = digest(FORMAT, size or bool(cuda_device_count()), list(map(_stamp, files)))
    with locked(decoded := cache / "decoded" / f"{name}.npz"):
        if not intact(decoded):
            _write_decoded(files, size or usual_size(list(_upright_sizes(files))), decoded)
    images, colour, failures = (
        map_member(decoded, x, cache) for x in ("image", "colour", "failures")
    )
    return images if colour else images[..., :1], dict(json.loads(failures.tobytes()))
