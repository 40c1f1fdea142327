"""TIFF, DICOM and deep PNG files give the values that were written into them."""

import json
import os
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from gda_lightning.data.sources.formats import (
    Header,
    Unreadable,
    is_image,
    read_header,
    read_pixels,
)


def noise(bands=1, dtype=np.uint16, bits=None):
    """Random values over the type's whole range, 20 high and 24 wide."""
    rng = np.random.default_rng(0)
    if np.dtype(dtype).kind == "f":
        return rng.random((20, 24, bands)).astype(dtype)
    high = 2**bits - 1 if bits else np.iinfo(dtype).max
    return rng.integers(np.iinfo(dtype).min, high, (20, 24, bands), dtype, endpoint=True)


def pixels(file, bands=None):
    return np.atleast_3d(np.asarray(read_pixels(file, bands=bands)))


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.uint16, np.int16, np.uint32, np.float64])
@pytest.mark.parametrize("compression", [None, "lzw", "zlib", "packbits"])
@pytest.mark.parametrize("byteorder", "<>")
def test_tiff_of_any_type_compression_and_byte_order(dtype, compression, byteorder):
    values = noise(dtype=dtype)
    tifffile.imwrite("a.tif", values[..., 0], compression=compression, byteorder=byteorder)
    assert np.array_equal(pixels("a.tif"), values)
    assert (read_header("a.tif").depth == "8-bit") == (dtype == np.uint8)


@pytest.mark.parametrize("layout", [{}, {"tile": (16, 16)}, {"bigtiff": True}, {"predictor": 2}])
@pytest.mark.parametrize("planes", ["contig", "separate"])
def test_16_bit_colour_tiff(layout, planes):
    values = noise(3)
    stored = values if planes == "contig" else values.transpose(2, 0, 1)
    options = {"photometric": "rgb", "compression": "lzw", "byteorder": ">"}
    tifffile.imwrite("a.tif", stored, planarconfig=planes, **options, **layout)
    assert np.array_equal(pixels("a.tif"), values)
    assert read_header("a.tif") == Header(20, 24, "TIFF", "16-bit", False, False, 3, 16, False, {})


@pytest.mark.parametrize(("dtype", "bits"), [(np.uint8, 8), (np.uint16, 12), (np.uint16, 16)])
def test_min_is_white_is_inverted(dtype, bits):
    if bits == 12:
        pytest.importorskip(
            "imagecodecs", "2026.3.6", "older ones read 12 bits but cannot write them"
        )
    values = noise(dtype=dtype, bits=bits)
    tifffile.imwrite("a.tif", values[..., 0], photometric="miniswhite", bitspersample=bits)
    assert np.array_equal(pixels("a.tif"), 2**bits - 1 - values)
    assert read_header("a.tif").bits == bits


@pytest.mark.parametrize(
    ("mode", "compression"),
    [
        *((mode, "tiff_lzw") for mode in ("1", "L", "P", "RGB", "CMYK", "YCbCr", "I;16", "F")),
        *((mode, "jpeg") for mode in ("L", "RGB", "YCbCr", "CMYK")),
        ("1", "group4"),
    ],
)
def test_ordinary_tiffs_give_what_pillow_gives(mode, compression):
    """Stored runs recognise their data by a digest of the pixels."""
    source = Image.fromarray(noise(3, np.uint8))
    image = source.convert("L").convert(mode) if mode == "I;16" else source.convert(mode)
    image.save("a.tif", compression=compression)
    with Image.open("a.tif") as opened:
        known = opened.convert({"1": "L", "P": "RGB", "CMYK": "RGB", "YCbCr": "RGB"}.get(mode))
    assert np.array_equal(pixels("a.tif"), np.atleast_3d(known))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("mode", ["RGB", "P"])
def test_tiff_is_turned_upright(orientation, mode):
    image = Image.fromarray(noise(3, np.uint8)).convert(mode)
    image.getexif()[274] = orientation
    image.save("a.tif", tiffinfo={274: orientation})
    known = np.asarray(ImageOps.exif_transpose(image).convert("RGB"))
    assert np.array_equal(pixels("a.tif"), known)
    assert read_header("a.tif")[:2] == known.shape[:2]


def write_bands(values, layout):
    first = values.transpose(2, 0, 1)
    if layout == "defaults":
        tifffile.imwrite("a.tif", values, photometric="rgb" if len(first) == 4 else None)
    elif layout in ("imagej", "ome"):
        tifffile.imwrite("a.tif", first, metadata={"axes": "CYX"}, **{layout: True})
    else:
        stored = values if layout == "contig" else first
        tifffile.imwrite("a.tif", stored, photometric="minisblack", planarconfig=layout)


@pytest.mark.parametrize("layout", ["defaults", "contig", "separate", "imagej", "ome"])
@pytest.mark.parametrize("count", [2, 4, 13])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
def test_bands_are_counted_and_have_to_be_chosen(layout, count, dtype):
    values = noise(count, dtype)
    write_bands(values, layout)
    header = read_header("a.tif")
    assert (header[:2], header.bands, header.several_frames) == ((20, 24), count, False)
    with pytest.raises(Unreadable, match=rf"{count} bands.*data\.bands"):
        read_pixels("a.tif")
    last = count - 1
    assert np.array_equal(pixels("a.tif", (last, 0, 1)), values[..., [last, 0, 1]])
    assert np.array_equal(pixels("a.tif", (0, last)), values[..., [0, last, last]])
    assert np.array_equal(pixels("a.tif", (last,)), values[..., [last]])
    with pytest.raises(Unreadable, match=f"only {count} bands"):
        read_pixels("a.tif", bands=(count,))


def test_a_fourth_band_is_no_transparency_where_most_of_a_scene_has_no_data():
    values = noise(4, np.uint8)
    values[:16] = 0
    tifffile.imwrite("a.tif", values)
    assert read_header("a.tif").bands == 4


def test_an_unspecified_fourth_sample_is_dropped_only_if_it_is_padding():
    values = noise(4, np.uint8)
    values[..., 3] = 255
    tifffile.imwrite("a.tif", values, extrasamples=["unspecified"])
    assert np.array_equal(pixels("a.tif"), values[..., :3])
    values[0, :, 3] = 0
    tifffile.imwrite("a.tif", values, extrasamples=["unspecified"])
    assert read_header("a.tif").bands == 4


def test_a_stack_gives_its_first_frame():
    frames = noise(5).transpose(2, 0, 1)
    tifffile.imwrite("a.tif", frames)
    assert np.array_equal(pixels("a.tif")[..., 0], frames[0])
    assert read_header("a.tif").several_frames


@pytest.mark.parametrize("file", ["a.tif", "a.png"])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("bands", [1, 3])
def test_a_cut_out_is_laid_over_white(file, dtype, bands):
    values, white = noise(bands + 1, dtype), np.iinfo(dtype).max
    values[:12, :, -1], values[13:, :, -1] = 0, white  # Row 12 is a soft edge.
    if file == "a.png":
        Path(file).write_bytes(imagecodecs.png_encode(values))
    else:
        colour = "rgb" if bands == 3 else "minisblack"
        tifffile.imwrite(file, values, photometric=colour, extrasamples=["unassalpha"])
    opacity = values[..., -1:] / white
    known = values[..., :-1] * opacity + white * (1 - opacity)
    np.testing.assert_allclose(pixels(file), known, atol=0.51)
    assert (read_header(file).bands, read_header(file).has_alpha) == (bands, True)


@pytest.mark.parametrize("options", [{}, {"compression": "zlib", "rowsperstrip": 4}])
def test_a_truncated_tiff_is_unreadable(options):
    tifffile.imwrite("a.tif", noise()[..., 0], **options)
    os.truncate("a.tif", os.path.getsize("a.tif") - 300)
    with pytest.raises(Unreadable):
        read_pixels("a.tif")


def test_a_multi_band_tiff_without_a_suffix_is_an_image():
    write_bands(noise(6), "contig")
    assert is_image(str(Path("a.tif").rename("scene")))


def write_dicom(values, bits, syntax="ExplicitVRLittleEndian", encode=None, **tags):
    pydicom = pytest.importorskip("pydicom")
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = pydicom.uid.CTImageStorage
    if values.shape[2] == 1:
        dataset.set_pixel_data(values[..., 0], "MONOCHROME2", bits)
    else:
        dataset.set_pixel_data(values, "RGB", bits)
    dataset.file_meta.TransferSyntaxUID = getattr(pydicom.uid, syntax)
    if encode:
        dataset.PixelData = pydicom.encaps.encapsulate([bytes(encode(values))])
        dataset["PixelData"].VR = "OB"
    dataset.update(tags)
    dataset.save_as("a.dcm", enforce_file_format=True)


def lossless_jpeg(values, bits):
    """JPEG knows no sign, so DICOM stores the low bits of the two's complement."""
    unsigned = values.view(f"u{values.itemsize}") & (2**bits - 1)
    space = "RGB" if values.shape[2] == 3 else None
    return imagecodecs.jpeg8_encode(
        unsigned, lossless=True, bitspersample=bits, colorspace=space, outcolorspace=space
    )


@pytest.mark.parametrize(
    ("values", "bits"),
    [
        (noise(1, np.uint8), 8),
        (noise(3, np.uint8), 8),
        (noise(bits=12), 12),
        (noise(), 16),
        (noise(1, np.int16), 16),
        (noise(1, np.int16) >> 4, 12),
    ],
)
@pytest.mark.parametrize("syntax", ["DeflatedExplicitVRLittleEndian", "JPEGLosslessSV1"])
def test_deflated_and_lossless_jpeg_dicom(values, bits, syntax):
    encode = (lambda x: lossless_jpeg(x, bits)) if syntax.startswith("JPEG") else None
    write_dicom(values, bits, syntax, encode)
    assert np.array_equal(pixels("a.dcm"), values)
    assert read_header("a.dcm").bits == bits


@pytest.mark.parametrize(
    ("syntax", "encode"),
    [
        ("JPEGLSLossless", imagecodecs.jpegls_encode),
        ("JPEG2000Lossless", lambda x: imagecodecs.jpeg2k_encode(x[..., 0], codecformat="j2k")),
    ],
)
def test_other_compressed_dicom(syntax, encode):
    write_dicom(noise(), 16, syntax, encode)
    assert np.array_equal(pixels("a.dcm"), noise())


@pytest.mark.parametrize("bits", [8, 12])
def test_only_the_stored_bits_of_a_dicom_count(bits):
    values = noise(bits=bits)
    with_overlay = values | 0x8000
    write_dicom(with_overlay, 16, BitsStored=bits, HighBit=bits - 1)
    assert np.array_equal(pixels("a.dcm"), values)


def test_dicom_tags_come_as_text():
    tags = {"PatientID": "007", "PatientName": "Doe^Jo", "SeriesNumber": 3, "StudyID": ""}
    write_dicom(noise(), 16, **tags)
    header = read_header("a.dcm")
    assert [header.tags.get(keyword) for keyword in tags] == ["007", "Doe^Jo", "3", None]
    assert Header(*json.loads(json.dumps(header))) == header


@pytest.mark.filterwarnings("ignore:Invalid value")
def test_a_malformed_dicom_tag_does_not_cost_the_image():
    write_dicom(noise(), 16, PatientID="007", SeriesNumber=123456)
    Path("a.dcm").write_bytes(Path("a.dcm").read_bytes().replace(b"123456", b"REMOVE"))
    assert read_header("a.dcm").tags["PatientID"] == "007"
