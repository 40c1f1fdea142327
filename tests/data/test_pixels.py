"""Formats, bit depths, sizes and fits, and the same handling again when predicting."""

import json
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from gda_lightning.data import decoding, preparation
from gda_lightning.data.decoding import prepare_set
from gda_lightning.data.preparation import Preparation, as_batch
from gda_lightning.data.splits import split
from gda_lightning.errors import InputError
from tests.helpers import random_images
from tests.image_sets import CACHE, ROWS, expected, found, read, reasons, said, save, write_images

PIXELS = np.stack([row.pixels for row in ROWS])
LABELS = np.array([row.number for row in ROWS])


def prepare(image, like):
    return preparation.prepare(image, like).pixels


def path_of(row, suffix):
    (path := Path(row.fill("set/{split}/{label}/{n}") + suffix)).parent.mkdir(
        parents=True, exist_ok=True
    )
    return path


@pytest.mark.parametrize(
    ("suffix", "kind"),
    [
        (".gif", "GIF"),
        (".PGM", "PPM"),
        (".tga", "TGA"),
        (".jp2", "JPEG2000"),
        (".pcx", "PCX"),
        (".sgi", "SGI"),
        (".jfif", "PNG"),
        (".jpg_large", "PNG"),
        ("", "TIFF"),
    ],
)
def test_every_still_format_whatever_its_suffix(suffix, kind):
    for row in ROWS:
        save(path_of(row, suffix), row.pixels, format=kind)
    Path("set/train/ant/figure.eps").write_text("%!PS-Adobe-3.0 EPSF-3.0")
    Path("set/train/ant/notes").write_text("text")
    parts = read()
    assert (found(parts), reasons(parts)) == (expected(), ["not an image"] * 2)


@pytest.mark.parametrize("suffix", [".avif", ".HEIC"])
def test_lossy_formats(suffix):
    if suffix == ".HEIC":
        pytest.importorskip("pillow_heif").register_heif_opener()
    for name, shade in (("a", 50), ("b", 200)):
        save(f"set/{name}/1{suffix}", Image.new("RGB", (16, 16), (shade, 100, 0)))
    np.testing.assert_allclose(read().train.images[:, 0, 0], [[50, 100, 0], [200, 100, 0]], atol=4)


def test_only_the_first_frame_is_read_and_that_is_said():
    write_images("{split}/{label}/{n}.tif")
    save(
        "set/train/ant/0.tif", ROWS[0].pixels, save_all=True, append_images=[Image.new("L", (8, 8))]
    )
    assert found(parts := read()) == expected()
    assert "several frames" in said(parts)


def write_deep_colour_png(path, values):
    def chunk(kind, content):
        return (
            struct.pack(">I", len(content))
            + kind
            + content
            + struct.pack(">I", zlib.crc32(kind + content))
        )

    header = struct.pack(">IIBBBBB", *values.shape[1::-1], 16, 2, 0, 0, 0)
    lines = b"".join(b"\0" + line.astype(">u2").tobytes() for line in values)
    chunks = chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(lines)) + chunk(b"IEND", b"")
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + chunks)


@pytest.mark.parametrize(
    ("suffix", "store", "span"),
    [
        (".png", lambda x: x.astype(np.uint16) + 2000, (2000, 2255)),
        (".png", lambda x: x.astype(np.uint16) * 16, (0, 4080)),
        (".png", lambda x: x.astype(np.uint16) * 257, (0, 65535)),
        (".tif", lambda x: x.astype(">u2") * np.uint16(4), (0, 1020)),
        (".tif", lambda x: x.astype(np.int32) * 8 - 1024, (-1024, 1016)),
        (".tif", lambda x: np.float32(x / 255), (0, 1)),
        (".tif", lambda x: np.float32(x / 8 + 280), (280, 311.875)),
        (".png", lambda x: np.dstack([x.astype(np.uint16) * 16] * 3), (0, 4080)),
    ],
)
def test_deep_images_share_one_range(suffix, store, span):
    for row in ROWS:
        values = store(row.pixels)
        (write_deep_colour_png if values.ndim == 3 else save)(path_of(row, suffix), values)
    parts = read()
    assert (found(parts), parts.preparation.range) == (expected(), span)
    assert f"{span[0]} is black" in said(parts)
    stored = Preparation.from_json(json.loads(json.dumps(parts.preparation.to_json())))
    assert stored == parts.preparation
    for image in (path_of(ROWS[15], suffix), store(ROWS[15].pixels)):
        assert np.array_equal(prepare(image, stored)[..., 0], ROWS[15].pixels)


def test_the_range_comes_from_training_images_alone_and_can_be_set():
    for row in ROWS:
        save(path_of(row, ".png"), row.pixels + np.uint16(1000 if row.split == "train" else 9000))
    assert read().preparation.range == (1000, 1255)
    parts = read(range=(9000, 9255))
    assert (parts.train.images.max(), parts.test.images.std() > 60) == (0, True)


def test_images_that_we_hold_out_do_not_move_the_range():
    np.savez("set.npz", x=(values := PIXELS + np.uint16(1000)), y=LABELS)
    data = split("files", read("set.npz"), None, None, 0)
    for name in (*data.test.names, *data.validation.names):
        values[int(name[len("set.npz[") : -1])] += 5000
    np.savez("moved.npz", x=values, y=LABELS)
    assert read("moved.npz").preparation.range == data.preparation.range


@pytest.mark.parametrize("odd", [1.02, -0.03, 255, 1e9, np.inf, np.nan])
def test_one_odd_float_spoils_nothing(odd):
    values = PIXELS / 255
    values[0, 0, 0] = odd
    np.savez("set.npz", x_train=values, y_train=LABELS, x_val=values[:3], y_val=LABELS[:3])
    assert np.array_equal(read("set.npz").train.images[1:, ..., 0], PIXELS[1:])


def test_a_set_that_was_crushed_before_it_came_is_warned_of():
    np.savez("set.npz", Xtrain=PIXELS // 128, ytrain=LABELS)
    assert "nearly black" in said(read("set.npz"))


def test_a_hot_pixel_in_every_image_crushes_nothing():
    values = PIXELS.repeat(4, 1).repeat(4, 2) + np.uint16(100)
    values[:, 0, 0] = 65535
    np.savez("set.npz", x=values, y=LABELS)
    assert read("set.npz").train.images.std() > 0.75 * PIXELS.std()


@pytest.mark.parametrize(("suffix", "kind"), [(".dcm", "MONOCHROME2"), ("", "MONOCHROME1")])
def test_dicom_in_the_scanners_units(suffix, kind):
    pydicom = pytest.importorskip("pydicom")
    for row in ROWS:
        image, values = pydicom.Dataset(), row.pixels.astype(np.uint16) * 4
        image.SOPClassUID = pydicom.uid.CTImageStorage
        image.set_pixel_data(values if kind == "MONOCHROME2" else 4095 - values, kind, 12)
        image.RescaleSlope, image.RescaleIntercept = 2, -1000
        image.save_as(path_of(row, suffix), enforce_file_format=True)
    parts = read()
    assert (found(parts), parts.preparation.range) == (expected(), (-1000, 1040))


@pytest.mark.parametrize(("fit", "kept"), [("stretch", True), ("pad", True), ("crop", False)])
def test_a_mark_at_the_end_of_a_long_image(fit, kept):
    strip = np.zeros((40, 200), np.uint8)
    strip[:, :20] = 255
    for name in "ab":
        save(f"set/{name}/1.png", strip)
    parts = read(fit=fit, size=20)
    image = parts.train.images[0, ..., 0]
    assert (image.max() == 255) == kept
    assert (image[:, 0] > 0).sum() == {"stretch": 20, "pad": 4, "crop": 0}[fit]
    assert np.array_equal(prepare(strip, parts.preparation)[..., 0], image)


@pytest.mark.parametrize(
    ("sizes", "options", "shape"),
    [
        ([(900, 600), (300, 400)], {}, (224, 224)),
        ([(900, 600), (300, 400)], {"size": 48}, (48, 48)),
        ([(32, 32), (32, 32)], {}, (32, 32)),
        ([(96, 96), (96, 96)], {}, (96, 96)),
        ([(40, 100), (100, 50)], {}, (100, 100)),
    ],
)
def test_a_backbones_side_never_enlarges_a_set(sizes, options, shape):
    for number, size in enumerate(sizes):
        save(f"set/{number}/1.jpg", Image.new("RGB", size, (200, 9, 9)))
    assert read(side=224, **options).train.shape == (*shape, 3)


def test_a_large_jpeg_is_decoded_coarsely_to_nearly_the_same_pixels():
    picture = Image.fromarray(random_images(1, (12, 16, 3)).images[0]).resize((1600, 1200))
    picture.save("photo.jpg", quality=95)
    fast = prepare("photo.jpg", Preparation((64, 64, 3)))
    full = np.asarray(Image.open("photo.jpg").resize((64, 64), Image.Resampling.BICUBIC))
    assert 0 < np.abs(fast.astype(int) - full).mean() < 1


def test_large_arrays_are_mapped_from_the_cache(monkeypatch):
    np.savez("set.npz", x=PIXELS / 255, y=LABELS)
    small = read("set.npz", size=12).train
    monkeypatch.setattr(decoding, "MAX_BYTES_IN_MEMORY", 0)
    for mapped in (
        read("set.npz", size=12).train,
        prepare_set(read("set.npz").train, Preparation((12, 12, 1)), CACHE),
    ):
        assert isinstance(mapped.images.base, np.memmap)
        assert mapped.digest() == small.digest()


@pytest.mark.parametrize("fit", ["stretch", "pad"])
def test_square_images_are_resized_alike_by_every_fit(fit, digits):
    few, shape = digits.train.subset(slice(20)), (13, 13, 1)
    resized = prepare_set(few, Preparation(shape, fit))
    assert resized.digest() == prepare_set(few, Preparation(shape, "crop")).digest()
    assert list(resized.names) == list(few.names)


def test_any_array_meets_a_classifier_of_8_bit_images():
    like, image = Preparation((8, 8, 1)), ROWS[0].pixels
    opaque = np.dstack([image] * 3 + [np.full_like(image, 255)])
    for x in (
        image / 255,
        image / 127.5 - 1,
        image * np.uint16(257),
        image.astype(int),
        opaque,
        image[None],
    ):
        assert np.array_equal(prepare(x, like)[..., 0], image)
    with pytest.raises(InputError, match="black and white are unknown"):
        prepare(image + np.uint16(2000), like)


@pytest.mark.parametrize(
    ("given", "shape", "count"),
    [
        ((8, 8), (8, 8, 1), 1),
        ((8, 8, 1), (8, 8, 1), 1),
        ((50, 70, 3), (8, 8, 1), 1),
        ((5, 8, 8), (8, 8, 1), 5),
        ((3, 8, 12), (8, 8, 1), 3),
        ((5, 8, 8), (8, 8, 3), 5),
        ((5, 3, 8, 8), (8, 8, 3), 5),
        ((3, 8, 8), (8, 8, 3), None),
        ((4, 4, 4), (4, 4, 1), None),
    ],
)
def test_one_image_is_told_from_a_batch(given, shape, count):
    images = np.zeros(given, np.uint8)
    if count is None:
        with pytest.raises(InputError, match=r"Pass \[x\] for one"):
            as_batch(images, shape)
    else:
        assert [prepare(x, Preparation(shape)).shape for x in as_batch(images, shape)] == [
            shape
        ] * count


def write_x_ray(path, values, bits):
    pydicom = pytest.importorskip("pydicom")
    image = pydicom.Dataset()
    image.SOPClassUID = pydicom.uid.DigitalXRayImageStorageForPresentation
    image.set_pixel_data(values, "MONOCHROME2", bits)
    image.PatientID = f"P{int(path.stem) // 2}"
    image.save_as(path, enforce_file_format=True)


@pytest.mark.parametrize("suffix", [".dcm", ".png"])
def test_12_bit_images_beside_16_bit_ones_keep_their_brightness(suffix):
    for row in ROWS:
        bits = 12 if row.n % 2 else 16
        values = np.uint16(np.round(row.pixels / 255 * (2**bits - 1)))
        if suffix == ".dcm":
            write_x_ray(path_of(row, suffix), values, bits)
        else:
            save(path_of(row, suffix), values)
    parts = read()
    assert found(parts) == expected()
    stored = Preparation.from_json(parts.preparation.to_json())
    for row in ROWS[14:16]:
        assert np.array_equal(prepare(path_of(row, suffix), stored)[..., 0], row.pixels)


def test_images_of_two_declared_depths_in_the_same_units_share_a_range():
    for row in ROWS:
        write_x_ray(path_of(row, ".dcm"), row.pixels * np.uint16(16), 12 if row.n % 2 else 16)
    assert found(read()) == expected()


def test_a_dicom_tag_is_a_column_and_can_be_the_group():
    for row in ROWS:
        write_x_ray(path_of(row, ".dcm"), row.pixels * np.uint16(16), 12)
    train = read(group="PatientID").train
    patients = [f"P{int(Path(name).stem) // 2}" for name in train.names]
    assert list(train.columns["PatientID"]) == patients
    assert list(train.groups) == [name.lower() for name in patients]


@pytest.mark.parametrize("path", ["set", "set.npz"])
def test_bands_are_asked_for_once_and_then_chosen(path):
    import tifffile

    stacks = np.stack([PIXELS // 2, PIXELS // 3, PIXELS // 4, PIXELS // 5, PIXELS], -1)
    np.savez("set.npz", x=stacks, y=[row.label for row in ROWS], split=[x.split for x in ROWS])
    for row, stack in zip(ROWS, stacks, strict=True):
        tifffile.imwrite(
            path_of(row, ".tif"), stack, photometric="minisblack", planarconfig="contig"
        )
    with pytest.raises(InputError, match=r"5 bands\. Choose up to three.*data\.bands"):
        read(path, skip_unreadable=True)
    with pytest.raises(InputError, match="5 bands"):
        read(path, bands=(5,))
    assert found(read(path, bands=(4,))) == expected()
    parts = read(path, bands=(4, 0, 2))
    assert np.array_equal(parts.test.images[0], stacks[12][..., [4, 0, 2]])
    stored = Preparation.from_json(parts.preparation.to_json())
    for image in (path_of(ROWS[12], ".tif"), stacks[12], stacks[12].transpose(2, 0, 1)):
        assert np.array_equal(prepare(image, stored), parts.test.images[0])
