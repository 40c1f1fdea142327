"""What `gda predict` is given: anything that training reads, with labels or without."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from gda_lightning.commands.predict.images import open_new_images
from gda_lightning.data.preparation import Preparation
from gda_lightning.data.sources.options import ReadOptions
from gda_lightning.errors import InputError
from tests.image_sets import BY_PIXELS, CACHE, CLASSES, ROWS, save, write_images, write_table

PIXELS = np.stack([row.pixels for row in ROWS])
LABELLED, UNLABELLED = [(x.n, x.label) for x in ROWS], [(x.n, None) for x in ROWS]


def opened(path, span=None, classes=CLASSES, **options):
    """`span` is the range that a run measured on its deep training images."""
    preparation = Preparation((8, 8, 1), range=span, range_is_measured=True, deep_only=True)
    return open_new_images(Path(path), preparation, classes, CACHE, ReadOptions(**options))


def seen(images):
    return sorted(
        (BY_PIXELS[image.tobytes()].n, label)
        for batch in images.batches(5)
        for image, label in zip(batch.pixels, batch.labels, strict=True)
    )


@pytest.mark.parametrize(
    ("template", "right"),
    [
        ("{n}.png", UNLABELLED),
        ("monday/{part}/{n}.png", UNLABELLED),
        ("test/unknown/{n}.png", UNLABELLED),
        ("{Label}/{n}.png", LABELLED),
        ("x/{split}/{label}/more/{n}.png", LABELLED),
    ],
)
def test_folders_and_archives(template, right):
    write_images(template)
    assert seen(opened("set")) == seen(opened(shutil.make_archive("new", "zip", "set"))) == right
    assert sorted(opened("set").names) == sorted(x.fill("set/" + template) for x in ROWS)


@pytest.mark.parametrize(
    ("name", "header", "line", "right"),
    [
        ("t.csv", "path", "img/{n}.png", UNLABELLED),
        ("t.txt", "", "img/{n}.png", UNLABELLED),
        ("t.csv", "id,camera", "{n},c{part}", UNLABELLED),
        ("t.csv", "id,sharp,flash", "{n},1,{marks:.1}", UNLABELLED),
        ("t.csv", "path,label,split", "img/{n}.png,{label},later", LABELLED),
        ("test.tsv", "id\tlabel", "{n}\t{number}", LABELLED),
        ("t.jsonl", "", '{{"file_name": "img/{n}.png", "label": "{Label}"}}', LABELLED),
    ],
)
def test_tables(name, header, line, right):
    write_images("img/{n}.png")
    write_table(name, header, line)
    assert seen(opened(f"set/{name}")) == seen(opened("set")) == right


@pytest.mark.parametrize(
    ("arrays", "right"),
    [
        ({"arr_0": PIXELS}, UNLABELLED),
        ({"x_test": PIXELS[:, None] / 255}, UNLABELLED),
        ({"images": PIXELS / 127.5 - 1, "labels": [x.label for x in ROWS]}, LABELLED),
        (
            {"x_train": PIXELS[:12], "y_train": np.arange(12) % 3, "x_test": PIXELS[12:]},
            LABELLED[:12] + UNLABELLED[12:],
        ),
    ],
)
def test_npz_files(arrays, right):
    np.savez("new.npz", **arrays)
    assert seen(images := opened("new.npz")) == right
    assert len(set(images.names)) == len(ROWS)


def test_the_runs_range_is_used_and_other_units_are_refused():
    for row in ROWS:
        save(f"set/{row.n}.png", row.pixels + np.uint16(2000))
    assert seen(opened("set", (2000, 2255))) == UNLABELLED
    assert seen(opened("set/3.png", (2000, 2255))) == [(3, None)]
    assert opened("set", (2000, 2255)).notes() == []
    for span in (None, (0, 1), (0, 65535)):
        with pytest.raises(InputError, match=r"data\.range"):
            list(opened("set", span).batches(99))
        assert seen(opened("set", span, range=(2000, 2255))) == UNLABELLED


@pytest.mark.parametrize("kind", [np.uint8, np.uint16, np.int64, np.float32])
def test_the_same_values_in_any_type_give_the_same_pixels(kind):
    values = PIXELS // 15
    np.savez("new.npz", image=values.astype(kind))
    save("one.tif", values[0].astype(np.int32 if kind is np.int64 else kind))
    for path, count in (("new.npz", len(ROWS)), ("one.tif", 1)):
        (batch,) = opened(path, (0, 17)).batches(99)
        assert np.array_equal(batch.pixels[..., 0], 15 * values[:count])


def test_8_bit_pictures_keep_their_values_unless_they_could_be_in_the_runs_units():
    write_images("{n}.png")
    for span in ((0, 1), (-2.5, 2.5), (0, 65535)):
        assert seen(opened("set", span)) == UNLABELLED
    with pytest.raises(InputError, match=r"data\.range=\[0,255\]"):
        seen(opened("set", (0, 4095)))
    assert seen(opened("set", (0, 4095), range=(0, 255))) == UNLABELLED


def test_other_files_never_change_an_images_pixels():
    save("set/a.tif", np.float32(PIXELS[0] / 255))
    assert seen(opened("set")) == [(0, None)]
    save("set/b.tif", np.float32(PIXELS[1]))
    with pytest.raises(InputError, match="not all in one usual range"):
        seen(opened("set"))


def test_a_file_named_like_a_mask_gets_a_row_but_no_true_label():
    write_images("{label}/{n}.png")
    save("set/ant/0_mask.png", ROWS[1].pixels)
    images = opened("set")
    assert dict(zip(images.names, images.labels, strict=True))["set/ant/0_mask.png"] is None
    assert (len(images.names), images.notes()) == (19, [])


@pytest.mark.parametrize(
    ("template", "path", "is_labelled"),
    [
        ("{number}/{n}.png", "set", True),
        ("test/{number}/{n}.png", "set", True),
        ("2024/{part}/{n}.png", "set", False),
        ("2024/{part}/{n}.png", "set/2024", False),
        ("2024-05/{part}/{n}.png", "set", False),
        ("0{part}/{n}.png", "set", False),
        ("may/{n}/1.png", "set", False),
    ],
)
def test_dates_are_not_taken_for_numbered_classes(template, path, is_labelled):
    write_images(template)
    right = [(x.n, str(x.number)) for x in ROWS] if is_labelled else UNLABELLED
    assert seen(opened(path, classes=["0", "1", "2"])) == right


def test_a_column_of_numbers_is_no_true_label_unless_it_is_named_as_one():
    write_images("{n}.png")
    write_table("t.csv", "path,month", "{n}.png,{number}")
    assert seen(opened("set/t.csv")) == UNLABELLED
    assert seen(opened("set/t.csv", label="month")) == LABELLED


def test_unreadable_files_and_the_stamp():
    write_images("{n}.png")
    before = opened("set").stamp
    assert opened("set").stamp == before
    Path("set/bad.png").write_text("text")
    with pytest.raises(InputError, match=r"bad\.png cannot be read"):
        seen(opened("set"))
    assert seen(images := opened("set", skip_unreadable=True)) == UNLABELLED
    assert ([x.name for x in images.left_out], images.stamp != before) == (["set/bad.png"], True)
    Path("empty").mkdir()
    with pytest.raises(InputError, match="no images"):
        opened("empty")
