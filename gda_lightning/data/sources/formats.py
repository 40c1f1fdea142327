"""Which files are images, and how to get at their pixels with no bit lost."""

import os
import posixpath
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from gda_lightning.errors import InputError, import_extra
from gda_lightning.store.limits import MOST_PIXELS_IN_A_FILE

# Pillow only recognises these, or has another program run them.
NOT_STILL_IMAGES = {"BUFR", "EPS", "FLI", "GRIB", "HDF5", "IPTC", "MPEG", "WMF"}
FIRST_RELEASE_SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp"}
HEIF_SUFFIXES, DICOM_SUFFIXES = {".heic", ".heif", ".hif"}, {".dcm", ".dicom", ".ima"}
NEVER_IMAGES = {".txt", ".xml", ".json", ".csv", ".md", ".npy", ".dng", ".nef", ".cr2", ".arw"}
KNOWN_BY_CONTENT = ("PNG", "JPEG", "TIFF", "WEBP", "GIF")
GREY_MODES = ("1", "L", "LA")
SMALLEST_DRAFT, DRAFT_MARGIN = 128, 1.5  # pixels; times the size that is wanted
Pixels = Image.Image | np.ndarray  # 8 bits in mode L or RGB, or else (H, W, C) of any depth


class Unreadable(Exception):
    """Says why, without the file's name."""


class Header(NamedTuple):
    height: int
    width: int
    format: str
    depth: str  # such as "8-bit" or "float"
    grey: bool
    several_frames: bool


@cache
def _formats() -> tuple[str, ...]:
    Image.init()
    if find_spec("pillow_heif"):
        import_extra("pillow_heif", "Reading HEIC files", "heic").register_heif_opener()
    common_first = sorted(Image.OPEN, key=lambda name: name not in KNOWN_BY_CONTENT)
    return tuple(name for name in common_first if name not in NOT_STILL_IMAGES)


@cache
def _suffixes() -> frozenset[str]:
    formats = {*_formats(), "MPO"}
    known = {suffix for suffix, name in Image.registered_extensions().items() if name in formats}
    return frozenset(known | HEIF_SUFFIXES | DICOM_SUFFIXES)


def suffix_of(name: str) -> str:
    return os.path.splitext(name)[1].lower()


def stem_of(place: str) -> str:
    return posixpath.splitext(place.rpartition("/")[2])[0]


def has_image_suffix(name: str) -> bool:
    return suffix_of(name) in _suffixes()


def _is_dicom(file: str) -> bool:
    if has_image_suffix(file):
        return suffix_of(file) in DICOM_SUFFIXES
    with open(file, "rb") as opened:
        return opened.read(132)[128:] == b"DICM" and os.path.basename(file) != "DICOMDIR"


def is_image(file: str) -> bool:
    """By its suffix or, since scanners and scrapers leave that out, by its first bytes."""
    if has_image_suffix(file) or suffix_of(file) in NEVER_IMAGES:
        return has_image_suffix(file)
    try:
        with _reasons():
            if not _is_dicom(file):
                Image.open(file, formats=KNOWN_BY_CONTENT).close()
    except Unreadable:
        return False
    return True


@contextmanager
def _reasons() -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    except UnidentifiedImageError as error:
        raise Unreadable("it is damaged, or not in a format that Pillow reads") from error
    except Exception as error:  # Some forty decoders, each with its own errors on a damaged file.
        raise Unreadable(getattr(error, "strerror", None) or str(error) or repr(error)) from error


def _check_size(height: int, width: int) -> None:
    if height * width > MOST_PIXELS_IN_A_FILE:
        raise ValueError(f"it has more than the limit of {MOST_PIXELS_IN_A_FILE:,} pixels")


@contextmanager
def _opened(file: str) -> Iterator[Any]:
    if suffix_of(file) in HEIF_SUFFIXES:
        import_extra("pillow_heif", "Reading HEIC files", "heic")
    with Image.open(file, formats=_formats()) as image:
        _check_size(image.height, image.width)
        yield image


def _raw_mode(tile: Any) -> str:
    return str(tile.args[0] if isinstance(tile.args, tuple) and tile.args else tile.args)


def _is_deep_colour(image: Any) -> bool:
    modes = [_raw_mode(tile) for tile in image.tile[:1]] if image.format in ("PNG", "TIFF") else []
    return any(mode.startswith("RGB") and mode[-4:-1] == ";16" for mode in modes)


def _is_deep_in_planes(image: Any) -> bool:
    """Pillow would give wrong pixels for such a TIFF, and no error."""
    tags = image.tag_v2 if image.format == "TIFF" and image.mode.startswith("RGB") else {}
    planar = tags.get(ExifTags.Base.PlanarConfiguration) == 2
    return planar and 16 in tags.get(ExifTags.Base.BitsPerSample, ())


def _deep_colour(file: str, image: Image.Image) -> np.ndarray:
    """Pillow keeps each sample's high byte. Told the other byte order, it gives the low one."""
    swapped = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
    with _opened(file) as again:
        for index, tile in enumerate(again.tile):
            mode = _raw_mode(tile)[:-1] + swapped[_raw_mode(tile)[-1]]
            args = (mode, *tile.args[1:]) if isinstance(tile.args, tuple) else mode
            again.tile[index] = tile._replace(args=args)
        high, low = (np.asarray(ImageOps.exif_transpose(x))[..., :3] for x in (image, again))
    return high.astype(np.uint16) << 8 | low


def plain(image: Image.Image) -> Pixels:
    """Upright, with transparency laid over white."""
    image = ImageOps.exif_transpose(image)
    if image.mode[0] in "IF":
        return np.asarray(image)[..., None]
    mode = "L" if image.mode in GREY_MODES else "RGB"
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)


def _dicom_header(file: str) -> tuple[Any, Header]:
    tags = import_extra("pydicom", "Reading DICOM files", "dicom").dcmread(
        file, stop_before_pixels=True
    )
    _check_size(tags.Rows, tags.Columns)
    grey = tags.PhotometricInterpretation.startswith("MONOCHROME")
    depth = f"{tags.BitsStored if grey and tags.BitsAllocated > 8 else 8}-bit"
    frames = int(tags.get("NumberOfFrames") or 1)
    return tags, Header(tags.Rows, tags.Columns, "DICOM", depth, grey, frames > 1)


def _dicom(file: str) -> Pixels:
    """Deep values are in the scanner's units, such as Hounsfield's, and larger is brighter."""
    tags, header = _dicom_header(file)
    from pydicom import pixels

    values = pixels.pixel_array(file, index=0)
    if tags.PhotometricInterpretation == "PALETTE COLOR":
        values = pixels.apply_color_lut(values, tags)
    elif tags.PhotometricInterpretation == "MONOCHROME1":
        values = (-1 if tags.PixelRepresentation else 2**tags.BitsStored - 1) - values
    if header.depth != "8-bit":
        return pixels.apply_modality_lut(values, tags)[..., None]
    return Image.fromarray((values >> 8 * (values.itemsize - 1)).astype(np.uint8))


def read_header(file: str) -> Header:
    with _reasons():
        if _is_dicom(file):
            return _dicom_header(file)[1]
        with _opened(file) as image:
            deep = image.mode.startswith("I;16") or _is_deep_colour(image)
            depth = "16-bit" if deep else {"I": "32-bit", "F": "float"}.get(image.mode, "8-bit")
            # Asking a PNG for a tag that it lacks would decode the whole file.
            tagged = image.format != "PNG" or "exif" in image.info
            sideways = tagged and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
            height, width = image.size if sideways else image.size[::-1]
            grey = image.mode in GREY_MODES or image.mode[0] in "IF"
            frames = image.format != "MPO" and getattr(image, "is_animated", False)
            return Header(height, width, image.format, depth, grey, frames)


def read_pixels(file: str, side: int | None = None, deep_colour: bool = True) -> Pixels:
    """The first frame. With `side`, a large JPEG is decoded only as finely as that needs."""
    with _reasons():
        if _is_dicom(file):
            return _dicom(file)
        with _opened(file) as image:
            if deep_colour and _is_deep_in_planes(image):
                raise ValueError("16-bit colour in separate planes is not read; interleave them")
            if deep_colour and _is_deep_colour(image):
                return _deep_colour(file, image)
            if side and image.format in ("JPEG", "MPO"):
                image.draft(None, (max(SMALLEST_DRAFT, round(DRAFT_MARGIN * side)),) * 2)
            return plain(image)
