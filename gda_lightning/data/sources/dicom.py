"""Reads DICOM files with pydicom, which the `dicom` extra installs.

The module is also a pydicom decoder plugin. It hands lossless JPEG, 12-bit JPEG, JPEG-LS and
JPEG 2000 to imagecodecs, because pydicom's usual plugin for the first two is under the GPL.
"""

from contextlib import suppress
from typing import Any

import numpy as np
import pydicom
from pydicom import pixels, uid
from pydicom.datadict import dictionary_VR

from gda_lightning.data.sources.raster import (
    Header,
    Raster,
    Unreadable,
    check_size,
    inverted,
    to_8_bits,
)

# These are DICOM's types for ids, names, codes, counters, dates and times.
TEXT_TYPES = ("AE", "AS", "CS", "DA", "DT", "IS", "LO", "PN", "SH", "TM", "UI")
PLUGIN_SYNTAXES = (
    uid.JPEGExtended12Bit,
    uid.JPEGLossless,
    uid.JPEGLosslessSV1,
    *uid.JPEGLSTransferSyntaxes,
    uid.JPEG2000Lossless,
    uid.JPEG2000,
    uid.HTJ2KLossless,
    uid.HTJ2KLosslessRPCL,
    uid.HTJ2K,
)


def is_available(syntax: str) -> bool:
    """Tell pydicom whether `decode_frame` handles a transfer syntax."""
    return syntax in PLUGIN_SYNTAXES


def decode_frame(frame: bytes, runner: Any) -> bytes:
    """Decode one compressed frame for pydicom, which then corrects its sign and colour space."""
    import imagecodecs

    if runner.transfer_syntax in uid.JPEGLSTransferSyntaxes:
        values = imagecodecs.jpegls_decode(frame)
    elif runner.transfer_syntax in uid.JPEG2000TransferSyntaxes:
        values = imagecodecs.jpeg2k_decode(frame)
    else:
        # Naming one colour space on both sides keeps libjpeg from converting it.
        space = "RGB" if runner.samples_per_pixel == 3 else None
        values = imagecodecs.jpeg_decode(frame, colorspace=space, outcolorspace=space)
    runner.set_option("bits_allocated", 8 * values.itemsize)
    runner.set_option("planar_configuration", 0)
    return values.tobytes()


for _syntax in PLUGIN_SYNTAXES:
    pixels.get_decoder(_syntax).add_plugin(__name__, (__name__, "decode_frame"))


def _read_tags(file: str) -> Any:
    # With `force`, pydicom also reads older files that lack the preamble.
    tags = pydicom.dcmread(file, stop_before_pixels=True, force=True)
    if not tags.get("Rows") or not tags.get("Columns"):
        raise Unreadable("it is damaged, or a DICOM file without an image, such as a report")
    check_size(tags.Rows, tags.Columns)
    return tags


def _is_grey(tags: Any) -> bool:
    return tags.PhotometricInterpretation.startswith("MONOCHROME")


def _depth(tags: Any) -> str:
    if "BitsStored" not in tags:
        return "float"
    if not _is_grey(tags):
        return "8-bit"
    if tags.BitsStored > 8:
        return f"{tags.BitsStored}-bit"
    return "signed 8-bit" if tags.PixelRepresentation else "8-bit"


def _text_tags(tags: Any) -> dict[str, str]:
    found = {}
    for keyword in tags.dir():
        # Anonymisers leave malformed tags behind, which should not cost the image.
        with suppress(ValueError, OverflowError):
            if dictionary_VR(keyword) in TEXT_TYPES and tags[keyword].VM == 1:
                found[keyword] = str(tags[keyword].value)
    return found


def read_header(file: str) -> Header:
    tags = _read_tags(file)
    depth = _depth(tags)
    return Header(
        height=tags.Rows,
        width=tags.Columns,
        format="DICOM",
        depth=depth,
        grey=_is_grey(tags),
        several_frames=int(tags.get("NumberOfFrames") or 1) > 1,
        bands=1 if _is_grey(tags) else 3,
        bits=8 if depth == "8-bit" else tags.get("BitsStored"),
        has_alpha=False,
        tags=_text_tags(tags),
    )


def _first_frame(file: str, tags: Any) -> np.ndarray:
    syntax = tags.file_meta.get("TransferSyntaxUID")
    if syntax and tags.preamble and syntax != uid.DeflatedExplicitVRLittleEndian:
        return pixels.pixel_array(file, index=0)  # This leaves the other frames on disk.
    dataset = pydicom.dcmread(file, force=True)
    if not syntax:
        _, little_endian = dataset.original_encoding
        dataset.file_meta.TransferSyntaxUID = (
            uid.ExplicitVRLittleEndian if little_endian else uid.ExplicitVRBigEndian
        )
    return pixels.pixel_array(dataset, index=0)


def _rescale_tags(tags: Any) -> Any:
    """Find the first frame's slope and intercept, which enhanced CT and MR files nest."""
    for keyword in ("PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence"):
        groups = tags.get(keyword)
        if groups and groups[0].get("PixelValueTransformationSequence"):
            return groups[0].PixelValueTransformationSequence[0]
    return tags


def _in_scanner_units(values: np.ndarray, tags: Any) -> np.ndarray:
    white_is_zero = tags.PhotometricInterpretation == "MONOCHROME1"
    if tags.get("ModalityLUTSequence"):
        values = pixels.apply_modality_lut(values, tags).astype(np.uint16)
        table_bits = tags.ModalityLUTSequence[0].LUTDescriptor[2]
        return inverted(values, table_bits) if white_is_zero else values
    if white_is_zero:
        values = inverted(values, tags.get("BitsStored"))
    rescale = _rescale_tags(tags)
    slope, intercept = rescale.get("RescaleSlope"), rescale.get("RescaleIntercept")
    if slope is None and intercept is None:
        return values
    return values.astype(np.float64) * float(slope or 1) + float(intercept or 0)


def read_raster(file: str) -> Raster:
    """Decode the first frame. Deep grey values are in the scanner's units, such as Hounsfield's."""
    tags = _read_tags(file)
    values = _first_frame(file, tags)
    if _depth(tags) != "8-bit":
        values = _in_scanner_units(values, tags)
    elif tags.PhotometricInterpretation == "PALETTE COLOR":
        values = pixels.apply_color_lut(values, tags)[..., :3]
        values = to_8_bits(values, 8 * values.itemsize)
    else:
        values = to_8_bits(values, tags.BitsStored)
        if tags.PhotometricInterpretation == "MONOCHROME1":
            values = inverted(values, 8)
    return Raster(np.atleast_3d(values))
