"""Reads TIFF files of any depth, byte order, compression and number of bands with tifffile."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from gda_lightning.data.sources.raster import (
    SIDEWAYS_ORIENTATIONS,
    Header,
    Raster,
    Unreadable,
    check_size,
    inverted,
    is_transparency,
    max_value,
    to_8_bits,
    upright,
)
from gda_lightning.store.limits import MAX_VALUES_IN_A_FILE

GREY_OR_RGB = (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB)
MAX_BANDS_TAKEN_FOR_COLUMNS = 16

# Without a handler, Python would print tifffile's remarks on odd metadata for every file.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


class TiffImage:
    """The first image of an open TIFF file."""

    def __init__(self, tiff: Any) -> None:
        if not tiff.pages or not tiff.pages.first.size:
            raise Unreadable("it is damaged: it holds no image")
        self.tiff = tiff
        self.page = page = tiff.pages.first
        if page.dtype is None or page.dtype.kind not in "buif":
            raise Unreadable("its values are neither integers nor real floating-point numbers")

        # tifffile scales samples of unequal depths, as in RGB565, to fill their type.
        uneven = isinstance(page.bitspersample, tuple)
        self.bits: int = 8 * page.dtype.itemsize if uneven else page.bitspersample
        self.is_8_bit = page.dtype in (np.bool_, np.uint8)
        self.orientation = page.tags.valueof("Orientation")
        self.shape = (page.imagelength, page.imagewidth, page.samplesperpixel)
        self.several_frames = tiff.pages.is_multipage or page.imagedepth > 1
        self.band_pages = [page]
        self.pages_are_rows = False
        has_axes = tiff.is_imagej or tiff.is_ome or tiff.is_shaped
        if has_axes and tiff.pages.is_multipage and page.axes == "YX":
            self._find_bands_across_pages(tiff.series[0])
        check_size(*self.shape[:2])

    def _find_bands_across_pages(self, series: Any) -> None:
        if "C" in series.axes[:-2]:
            # ImageJ and OME-TIFF give each channel a page, among those of other times and depths.
            axis = series.axes.index("C")
            step = math.prod(series.shape[axis + 1 : -2])
            self.band_pages = [series[band * step] for band in range(series.shape[axis])]
            self.shape = (*self.shape[:2], len(self.band_pages))
            self.several_frames = series.size > math.prod(self.shape)
        elif series.axes == "QYX" and _has_bands_last(*series.shape):
            # Given an array of shape (H, W, C), tifffile and scikit-image write H pages of W by C.
            self.pages_are_rows = True
            self.shape = series.shape
            self.several_frames = False

    @property
    def needs_pillow(self) -> bool:
        """Whether the file is left to Pillow, which converts palettes, CMYK, YCbCr and Lab."""
        if len(self.band_pages) > 1:
            return False  # ImageJ stores the colours in which it shows a channel as a palette.
        return (
            self.page.photometric not in GREY_OR_RGB
            or self.page.compression == COMPRESSION.OJPEG
            or self.page.compression not in tifffile.TIFF.DECOMPRESSORS
        )

    @property
    def _extra_sample(self) -> EXTRASAMPLE | None:
        """The kind of the one sample that follows a grey or RGB image, if it could be alpha."""
        declared = self.page.extrasamples
        if self.page.photometric == PHOTOMETRIC.RGB and self.shape[2] == 4:
            return declared[0] if declared else EXTRASAMPLE.UNASSALPHA  # OpenCV omits the tag.
        return declared[0] if self.shape[2] == 2 and any(declared) else None

    def _ends_with_alpha(self, values: np.ndarray, bits: int) -> bool:
        kind = self._extra_sample
        if kind is None:
            return False
        if kind == EXTRASAMPLE.UNSPECIFIED:
            # RGBX files pad each pixel with the largest value, which is the same as opaque.
            return bool(np.all(values[..., -1] == max_value(values.dtype, bits)))
        return kind == EXTRASAMPLE.ASSOCALPHA or is_transparency(values[..., -1], bits)

    def header(self) -> Header:
        height, width, samples = self.shape
        if self.orientation in SIDEWAYS_ORIENTATIONS:
            height, width = width, height
        # Only its values tell alpha from a band that was mislabelled as alpha.
        has_alpha = self._extra_sample is not None and self.raster().alpha is not None
        bands = samples - has_alpha
        if self.is_8_bit:
            depth, bits = "8-bit", 8
        elif self.page.dtype.kind == "f":
            depth, bits = "float", None
        else:
            depth = "signed 8-bit" if self.bits == 8 else f"{self.bits}-bit"
            bits = self.bits
        return Header(
            height=height,
            width=width,
            format="TIFF",
            depth=depth,
            grey=bands == 1,
            several_frames=self.several_frames,
            bands=bands,
            bits=bits,
            has_alpha=has_alpha,
            tags={},
        )

    def _check_before_decoding(self) -> None:
        page = self.page
        if max(math.prod(self.shape), page.size, math.prod(page.chunks)) > MAX_VALUES_IN_A_FILE:
            raise Unreadable(f"it has more than the limit of {MAX_VALUES_IN_A_FILE:,} values")
        if page.is_contiguous:
            return
        # tifffile would fill in missing strips and tiles with black.
        ends = [sum(piece) for piece in zip(page.dataoffsets, page.databytecounts, strict=False)]
        if len(ends) < math.prod(page.chunked) or max(ends) > self.tiff.filehandle.size:
            raise Unreadable("it is truncated")

    def _samples(self) -> np.ndarray:
        """Decode the stored samples, as (H, W, C)."""
        self._check_before_decoding()
        # Files are decoded in parallel already, so each gets one thread.
        if self.pages_are_rows:
            return self.tiff.series[0].asarray(maxworkers=1)
        # A page has the axes (planes, depth, height, width, samples).
        pages = [page.asarray(squeeze=False, maxworkers=1) for page in self.band_pages]
        planes = [plane[0] for page in pages for plane in page]
        return planes[0] if len(planes) == 1 else np.concatenate(planes, axis=2)

    def raster(self) -> Raster:
        values, bits = upright(self._samples(), self.orientation), self.bits
        if self.is_8_bit:
            values, bits = to_8_bits(values, bits), 8

        alpha = None
        if self._ends_with_alpha(values, bits):
            values, alpha = values[..., :-1], values[..., -1:]
        # tifffile also reports MinIsWhite if the tag is missing, which only suits fax images.
        has_tag = "PhotometricInterpretation" in self.page.tags
        if self.page.photometric == PHOTOMETRIC.MINISWHITE and (has_tag or self.bits == 1):
            values = inverted(values, bits)
        return Raster(values, alpha, self._extra_sample == EXTRASAMPLE.ASSOCALPHA, bits)


def _has_bands_last(first: int, second: int, last: int) -> bool:
    """Tell an array of shape (H, W, C) from a stack of frames, whose axes have no names either."""
    too_narrow_for_an_image = last <= MAX_BANDS_TAKEN_FOR_COLUMNS and last < min(first, second)
    return too_narrow_for_an_image or first == second != last


@contextmanager
def open_tiff(file: str) -> Iterator[TiffImage]:
    # An OME-TIFF may name other files. Each of them is an image of its own here.
    with tifffile.TiffFile(file, _multifile=False) as tiff:
        yield TiffImage(tiff)
