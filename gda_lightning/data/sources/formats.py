"""Tells which files are images, and reads their headers and pixels at full depth.

TIFF goes to tifffile, DICOM to pydicom, 16-bit colour PNG to imagecodecs and the rest to Pillow.
The first three are imported only when such a file is met.
"""

import logging
import os
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from gda_lightning.data.sources.raster import (
    GREY_MODES,
    SIDEWAYS_ORIENTATIONS,
    Header,
    Pixels,
    Raster,
    Unreadable,
    check_size,
    flattened,
    upright,
)
from gda_lightning.errors import InputError, import_extra

# Pillow recognises these formats, but either cannot decode them or runs another program to do so.
EXCLUDED_FORMATS = {"BUFR", "EPS", "FLI", "GRIB", "HDF5", "IPTC", "MPEG", "WMF"}
# These formats have signatures that are safe to go by when a file has no image suffix.
COMMON_FORMATS = ("PNG", "JPEG", "TIFF", "WEBP", "GIF")
HEIF_SUFFIXES = {".heic", ".heif", ".hif"}
DICOM_SUFFIXES = {".dcm", ".dicom", ".ima"}
NON_IMAGE_SUFFIXES = {".txt", ".xml", ".json", ".csv", ".md", ".npy"}
# Camera raw files and GDAL's overviews and masks are TIFF inside, but accompany the real image.
COMPANION_SUFFIXES = {".dng", ".nef", ".cr2", ".arw", ".ovr", ".msk"}
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
PNG_BIT_DEPTH_OFFSET = 24
PNG_COLOUR_TYPE_OFFSET = 25
PNG_HAS_COLOUR = 2  # This bit of the colour type is set for RGB.

# A JPEG is decoded at no less than this many pixels, and this multiple of the resolution wanted.
MIN_DRAFT_RESOLUTION = 128
DRAFT_MARGIN = 1.5

# Without a handler, Python would print libpng's remarks on odd metadata for every file.
logging.getLogger("imagecodecs").addHandler(logging.NullHandler())


@cache
def _pillow_formats() -> tuple[str, ...]:
    Image.init()
    if find_spec("pillow_heif"):
        import_extra("pillow_heif", "Reading HEIC files", "heic").register_heif_opener()
    common_first = sorted(Image.OPEN, key=lambda name: name not in COMMON_FORMATS)
    return tuple(name for name in common_first if name not in EXCLUDED_FORMATS)


@cache
def _image_suffixes() -> frozenset[str]:
    formats = {*_pillow_formats(), "MPO"}
    known = {suffix for suffix, name in Image.registered_extensions().items() if name in formats}
    return frozenset(known | HEIF_SUFFIXES | DICOM_SUFFIXES)


def suffix_of(name: str) -> str:
    """Return a file name's suffix in lower case, with its dot."""
    return os.path.splitext(name)[1].lower()


def stem_of(path: str) -> str:
    """Return the file name without its suffix, for a path with forward slashes."""
    return posixpath.splitext(posixpath.basename(path))[0]


def has_image_suffix(name: str) -> bool:
    return suffix_of(name) in _image_suffixes()


def _first_bytes(file: str, count: int) -> bytes:
    with open(file, "rb") as opened:
        return opened.read(count)


def _is_dicom(file: str) -> bool:
    if has_image_suffix(file):
        return suffix_of(file) in DICOM_SUFFIXES
    return _first_bytes(file, 132)[128:] == b"DICM" and os.path.basename(file) != "DICOMDIR"


def _is_tiff(file: str) -> bool:
    return _first_bytes(file, 4) in TIFF_SIGNATURES


def _dicom_reader() -> ModuleType:
    import_extra("pydicom", "Reading DICOM files", "dicom")
    from gda_lightning.data.sources import dicom

    return dicom


def _open_tiff(file: str) -> Any:
    from gda_lightning.data.sources.tiff import open_tiff

    return open_tiff(file)


@contextmanager
def _open_with_pillow(file: str) -> Iterator[Any]:
    if suffix_of(file) in HEIF_SUFFIXES:
        import_extra("pillow_heif", "Reading HEIC files", "heic")
    # Given a path, Pillow maps an uncompressed TIFF, and scrambles it if it lies sideways.
    with open(file, "rb") as opened, Image.open(opened, formats=_pillow_formats()) as image:
        check_size(image.height, image.width)
        yield image


@contextmanager
def _errors_as_unreadable() -> Iterator[None]:
    try:
        yield
    except (Unreadable, InputError, MemoryError):
        raise
    except UnidentifiedImageError as error:
        raise Unreadable("it is damaged, or not in a format that Pillow reads") from error
    except Exception as error:  # Each of some forty decoders has its own errors for a damaged file.
        raise Unreadable(getattr(error, "strerror", None) or str(error) or repr(error)) from error


def is_image(file: str) -> bool:
    """Tell an image by its suffix or, as scanners and scrapers omit that, by its content."""
    if has_image_suffix(file):
        return True
    if suffix_of(file) in NON_IMAGE_SUFFIXES | COMPANION_SUFFIXES:
        return False
    try:
        with _errors_as_unreadable():
            if _is_dicom(file):
                return True
            with _open_tiff(file) if _is_tiff(file) else Image.open(file, formats=COMMON_FORMATS):
                return True
    except Unreadable:
        return False


def _deep_png_bands(file: str, image: Image.Image) -> int | None:
    """Count the bands of a 16-bit PNG of which Pillow would lose bits or transparency."""
    if image.format != "PNG" or (image.mode == "I;16" and not image.has_transparency_data):
        return None
    start = _first_bytes(file, PNG_COLOUR_TYPE_OFFSET + 1)
    if start[PNG_BIT_DEPTH_OFFSET] != 16:
        return None
    return 3 if start[PNG_COLOUR_TYPE_OFFSET] & PNG_HAS_COLOUR else 1


def _decode_deep_png(file: str, image: Image.Image, bands: int) -> Raster:
    import imagecodecs

    values = imagecodecs.png_decode(Path(file).read_bytes()).reshape(image.height, image.width, -1)
    values = upright(values, image.getexif().get(ExifTags.Base.Orientation))
    alpha = values[..., bands:] if values.shape[2] > bands else None
    return Raster(values[..., :bands], alpha, bits=16)


def _lies_sideways(image: Image.Image) -> bool:
    if image.format == "TIFF":
        return False  # Pillow gives a TIFF's size as it will be once upright.
    if image.format == "PNG" and "exif" not in image.info:
        return False  # Asking a PNG for a tag that it lacks would decode the whole file.
    return image.getexif().get(ExifTags.Base.Orientation) in SIDEWAYS_ORIENTATIONS


def _pillow_header(file: str, image: Any) -> Header:
    deep_png_bands = _deep_png_bands(file, image)
    if deep_png_bands or image.mode.startswith("I;16"):
        depth = "16-bit"
    else:
        depth = {"I": "32-bit", "F": "float"}.get(image.mode, "8-bit")
    bands = deep_png_bands or (1 if image.mode in GREY_MODES or depth != "8-bit" else 3)
    sideways = _lies_sideways(image)
    return Header(
        height=image.width if sideways else image.height,
        width=image.height if sideways else image.width,
        format=image.format,
        depth=depth,
        grey=bands == 1,
        # The further frames of a camera's MPO file are previews or depth maps.
        several_frames=image.format != "MPO" and getattr(image, "is_animated", False),
        bands=bands,
        bits={"8-bit": 8, "16-bit": 16}.get(depth),
        has_alpha=image.has_transparency_data,
        tags={},
    )


def read_header(file: str) -> Header:
    """Read what a file says about its image, without decoding it. Raises `Unreadable`."""
    with _errors_as_unreadable():
        if _is_dicom(file):
            return _dicom_reader().read_header(file)
        if _is_tiff(file):
            with _open_tiff(file) as tiff:
                if not tiff.needs_pillow:
                    return tiff.header()
        with _open_with_pillow(file) as image:
            return _pillow_header(file, image)


def _decode(file: str, resolution: int | None) -> Raster | Image.Image:
    """Decode a file's first frame, and turn it upright."""
    if _is_dicom(file):
        return _dicom_reader().read_raster(file)
    if _is_tiff(file):
        with _open_tiff(file) as tiff:
            if not tiff.needs_pillow:
                return tiff.raster()
    with _open_with_pillow(file) as image:
        bands = _deep_png_bands(file, image)
        if bands:
            return _decode_deep_png(file, image, bands)
        if resolution and image.format in ("JPEG", "MPO"):
            draft_resolution = max(MIN_DRAFT_RESOLUTION, round(DRAFT_MARGIN * resolution))
            image.draft(None, (draft_resolution, draft_resolution))
        return ImageOps.exif_transpose(image)


def _as_raster(decoded: Raster | Image.Image) -> Raster:
    return decoded if isinstance(decoded, Raster) else Raster.from_pillow(decoded)


def read_pixels(file: str, side: int | None = None, bands: tuple[int, ...] | None = None) -> Pixels:
    """Read a file's first frame, upright, as a grey or RGB image.

    Args:
        file: The path of the image.
        side: The resolution at which the image will be used. A large JPEG is then decoded only
            as finely as that needs.
        bands: Up to three bands to read, counted from 0. One gives grey, and of two the second
            is repeated. Chosen bands keep their stored values, and alpha can be chosen as the
            last band. Without a choice, transparency is laid over white.

    Raises:
        Unreadable: The file is damaged, too large or not an image. Or it has two bands or more
            than three, and `bands` is None.
    """
    with _errors_as_unreadable():
        decoded = _decode(file, side)
        if isinstance(decoded, Image.Image) and not bands:
            return flattened(decoded)
        return _as_raster(decoded).pixels(bands)


def has_transparent_pixels(file: str) -> bool:
    """Tell whether `read_pixels` lays any pixel over white. Raises `Unreadable`.

    Many files declare alpha and are opaque throughout, so those with alpha have to be decoded.
    """
    with _errors_as_unreadable():
        return read_header(file).has_alpha and _as_raster(_decode(file, None)).is_transparent


def plain(image: Image.Image) -> Pixels:
    """Treat a PIL image as `read_pixels` treats a file: upright, and laid over white."""
    return flattened(ImageOps.exif_transpose(image))
