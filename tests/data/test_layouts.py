"""Folders, archives and links as people have them: each image gets its own class and split."""

import io
import os
import shutil
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from gda_lightning.data.sources import walking
from gda_lightning.errors import InputError
from gda_lightning.store import limits
from tests.image_sets import ROWS, expected, found, read, reasons, said, save, write_images


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("Training", "Testing"),
        ("TRAIN", "Eval"),
        ("training_set/training_set", "test_set/test_set"),
        ("seg_train/seg_train", "seg_test"),
        ("Train Data", "Validation Data"),
        ("trainset", "holdout"),
        ("train2017", "val2017"),
        ("imagesTrain", "held-out"),
        ("1_train", "2_dev"),
        ("archive/My set v2/train", "archive/My set v2/test"),
        ("train/images", "valid/images"),
        ("training_data/train", "training_data/test"),
        ("images/trainval", "images/test"),
        ("fruits-360-train", "fruits-360-test"),
        ("训练集", "测试集"),
    ],
)
def test_split_folders_under_any_usual_name(train, test):
    write_images(train + "/{label}/{n}.png", test + "/{label}/{n}.png")
    assert found(read()) == expected()


@pytest.mark.parametrize(
    "template",
    [
        "{label}/{split}/{n}.png",
        "{label}/{split}/images/{n}.png",
        "{label}_{split}/{n}.png",
        "{split}/{label}/images/{n}.png",
        "{split}/{label}/patient_{n}/{part}.png",
        "{split}/{label}/patient_{part}/{n}.png",
    ],
)
def test_other_nestings(template):
    write_images(template)
    assert found(read()) == expected()


@pytest.mark.parametrize("wrapper", ["", "photos/", "data/raw/images/", "train/"])
def test_wrappers_around_class_folders(wrapper):
    write_images(wrapper + "{label}/{n}.png")
    save("set/preview.png", ROWS[0].pixels)
    Path("set/README.md").write_text("hello")
    assert found(parts := read()) == expected("train")
    assert len(parts.survey.left_out) == 2


@pytest.mark.parametrize(
    "classes",
    [
        ["bus", "car", "train"],
        ["bullet_train", "cat", "dog", "mug", "test_tube"],
        ["mask", "no_mask"],
        ["cooked", "raw"],
        ["drawings", "photos"],
        ["A", "B", "a"],
        ["-1", "1"],
        ["none", "scratch"],
    ],
    ids=" ".join,
)
def test_classes_that_only_sound_like_something_else(classes):
    for number, name in enumerate(classes):
        for n in range(3):
            save(f"set/{name}/{n}.png", ROWS[3 * number + n].pixels)
    parts = read()
    assert (parts.classes, len(parts.train), parts.test) == (classes, 3 * len(classes), None)


@pytest.mark.parametrize(
    ("train", "unlabelled"),
    [
        ("train/", "test"),
        ("train/", "test1/test1"),
        ("train/", "test/images"),
        ("train/", "test/unknown"),
        ("train/", "test/0"),
        ("train/", "seg_pred/seg_pred"),
        ("train/", "train/unlabeled"),
        ("train/", "samples"),
        ("", "test"),
        ("", "Unlabelled"),
        ("", "to_predict"),
        ("labeled/", "unlabeled"),
    ],
)
def test_unlabelled_images_are_neither_a_class_nor_a_test_split(train, unlabelled):
    write_images(train + "{label}/{n}.png", unlabelled + "/{n}.png")
    parts = read()
    assert found(parts) == expected(only="train")
    assert len(parts.survey.left_out) == 6


def test_a_class_called_unknown_is_kept_with_a_warning_or_left_out():
    write_images("{label}/{n}.png", "unknown/{n}.png")
    assert "data.unlabelled=[unknown]" in said(read())
    assert found(read(unlabelled=("unknown",))) == expected(only="train")


@pytest.mark.parametrize(
    ("template", "test", "told", "keys", "split"),
    [
        ("A/{label}/{n}.png", "B/{label}/{n}.png", "same subfolders", {"label": "subfolder"}, 0),
        ("fold_{part}/{label}/{n}.png", None, "'fold_1'", {"label": "subfolder"}, 0),
        ("patient{n}/{label}/1.png", None, "'patient0'", {"label": "subfolder"}, 0),
        ("{label}.{n}.png", None, "data.label=filename", {"label": "filename"}, 0),
        ("{split}/{label} ({n}).png", None, "data.label=filename", {"label": "filename"}, 1),
        ("images/{n}_{label}.png", None, "data.label=filename", {"label": "filename"}, 0),
        ("x{n}-{label}-y{n}.png", None, "no class", {"label": r"-(\w+)-"}, 0),
        ("{label}/{n}.png", "test/{label}/{n}.png", "no 'train'", {"label": "subfolder"}, 0),
        (
            "train/{label}/{n}.png",
            "final/{label}/{n}.png",
            "'final'",
            {"label": "subfolder", "split": "none"},
            0,
        ),
        (
            "v{part}/train/{label}/{n}.png",
            "v{part}/test/{label}/{n}.png",
            "Give one of them",
            {"label": "subfolder"},
            1,
        ),
        ("train/{label}/{n}.png", "test/{number}/{n}.png", "Name them alike", None, 0),
        ("insects/{label}/{n}.png", "examples/{n}.png", "only 'insects'", None, 0),
        ("{label}/{n}.png", "copy/{label}/{n}.png", "only 'copy'", None, 0),
        ("{label}/{n}.png", "{Label}/{n}.png", "both 'Ant', 'ant'", None, 0),
        ("train/{label}/{n}.png", "train_aug/{label}/{n}.png", "data.ignore=train_aug", None, 0),
    ],
)
def test_an_ambiguous_layout_names_the_key_that_settles_it(template, test, told, keys, split):
    write_images(template, test)
    with pytest.raises(InputError, match=told):
        read()
    if keys:
        assert found(read(**keys)) == expected("{split}" if split else "train")


def test_a_split_can_be_read_from_the_name_and_files_can_be_ignored():
    write_images("{label}/{split}_{n}.png")
    save("set/ant/thumb_1.png", ROWS[0].pixels)
    parts = read(split="^([a-z]+)_", ignore="thumb")
    assert (found(parts), reasons(parts)) == (expected(), ["data.ignore"])


@pytest.mark.parametrize(
    ("train", "test"), [("caf\u00e9", "cafe\u0301"), ("no_tumor", "No Tumor"), ("7", "07")]
)
def test_spellings_of_a_class_are_matched_across_splits(train, test):
    for n, place in enumerate([f"train/{train}", "train/x", f"test/{test}", "test/x"]):
        save(f"set/{place}/1.png", ROWS[n].pixels)
    parts = read()
    assert (parts.classes, parts.test.labels.tolist()) == ([train, "x"], [0, 1])


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{label}/{n}.bmp", "{label}/{n}.png"),
        ("{label}/scan ({n}).png", "{label}/scan ({n})_mask.png"),
        ("{label}/{n}.png", "{label}/{n}_mask_1.png"),
        ("{label}/{n}.png", "{label}/mask-{n}.gif"),
        ("{label}/{n}.png", "{label}/{n}_GT.png"),
        ("{label}/{n}_image.png", "{label}/{n}_label.png"),
        ("{label}/{n}.png", "{label}/{n}.seg.png"),
        ("{label}/images/{n}.png", "{label}/masks/{n}.png"),
        ("{label}/{n}.png", "{label}/Masks/{n}.png"),
        ("{label}/{n}.png", "{label} GT/{n}.png"),
        ("{label}/{n}.png", "ground_truth/{label}/{n}_mask.png"),
        ("images/{label}/{n}.png", "annotations/{label}/{n}.png"),
    ],
)
def test_masks_are_left_out_and_counted(image, mask):
    write_images(image)
    for row in ROWS:
        save(Path("set", row.fill(mask)), (row.pixels > 128).astype(np.uint8) * 255)
    parts = read()
    assert found(parts) == expected("train")
    assert ["mask" in reason for reason in reasons(parts)] == [True] * len(ROWS)
    pairs = {(Path(x), Path(y)) for x, y in zip(parts.train.files, parts.train.masks, strict=True)}
    assert pairs == {(Path("set", x.fill(image)), Path("set", x.fill(mask))) for x in ROWS}


def test_namesakes_that_are_no_masks_stay_and_masks_can_be_kept():
    write_images("{label}/{n}.png")
    for row in ROWS:
        save(row.fill("set/{label}/{n}.bmp"), row.pixels.T)
    assert len(read().train) == 36
    save("set/ant/0_mask.png", ROWS[0].pixels)
    assert (len(read().train), len(read(keep_masks=True).train)) == (36, 37)


def test_links_are_followed_but_never_in_a_circle():
    write_images("{label}/{n}.png", "../store/{label}/{n}.png")
    for name in ("ant", "bee", "cow"):
        Path("set", name, "more").symlink_to(f"../../store/{name}")
    Path("set/ant/again").symlink_to("..")
    parts = read()
    assert (found(parts), reasons(parts)) == (
        expected("train"),
        ["a link back to a folder above it"],
    )


def test_broken_links_and_closed_folders_are_named_or_skipped(monkeypatch):
    write_images("{label}/{n}.png")
    Path("set/ant/gone.png").symlink_to("nowhere.png")
    Path("set/elk").symlink_to("unmounted")
    Path("set/fox").mkdir()
    os.mkfifo("set/ant/pipe.png")
    scandir = os.scandir

    def refusing(folder):  # Permissions do not bind the root user.
        if "fox" in str(folder):
            raise PermissionError(13, "Permission denied")
        return scandir(folder)

    monkeypatch.setattr(walking.os, "scandir", refusing)
    with pytest.raises(InputError, match=r"(?s)3 file.*gone\.png.*elk.*fox/: Permission denied"):
        read()
    parts = read(skip_unreadable=True)
    assert (found(parts), len(parts.survey.left_out)) == (expected("train"), 4)


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "bztar", "xztar"])
def test_archives_give_what_their_folder_gives(kind):
    write_images("photos/{split}/{label}/{n}.png")
    save("set/__MACOSX/photos/train/ant/._0.png", ROWS[1].pixels)
    parts = read(path := Path(shutil.make_archive("packed", kind, "set")).name)
    assert found(parts) == expected()
    assert parts.train.digest() == read().train.digest()
    assert parts.train.names[0] == f"{path}/photos/train/ant/0.png"


@pytest.mark.parametrize("name", ["../out.png", "a/../../out.png", "..\\out.png", "{here}/out.png"])
def test_an_archive_cannot_write_outside_the_cache(name):
    with zipfile.ZipFile("set.zip", "w") as archive:
        archive.writestr(zipfile.ZipInfo(name.format(here=Path.cwd())), b"x")
    with pytest.raises(InputError, match="outside the archive"):
        read("set.zip")
    assert not list(Path().rglob("out.png"))


def test_links_in_an_archive_are_left_out():
    write_images("{label}/{n}.png")
    save("private.png", ROWS[0].pixels)
    Path("set/ant/link.png").symlink_to(Path("private.png").absolute())
    with tarfile.open("set.tar", "w") as archive:
        archive.add("set")
    parts = read("set.tar")
    assert (found(parts), reasons(parts)) == (expected("train"), ["a link or device in an archive"])


@pytest.mark.parametrize(
    ("limit", "told"), [("MAX_ARCHIVE_MEMBERS", "files"), ("ALWAYS_UNPACKED_BYTES", "expands")]
)
def test_an_archive_past_a_limit_is_refused_and_leaves_nothing(limit, told, monkeypatch):
    monkeypatch.setattr(limits, limit, 2)
    Image.new("L", (999, 999)).save(image := io.BytesIO(), "BMP")
    with zipfile.ZipFile("set.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for n in range(3):
            archive.writestr(f"{n}/1.bmp", image.getvalue())
    with pytest.raises(InputError, match=told):
        read("set.zip")
    assert not list(Path("cache").rglob("*.bmp"))


def test_swapped_folders_are_not_served_from_the_cache():
    for n, name in enumerate("ab"):
        save(f"set/{name}/1.bmp", ROWS[n].pixels)
        os.utime(f"set/{name}/1.bmp", (0, 0))  # as from one archive: equal in name, size and date
    assert found(read()) == [(0, "train", "a"), (1, "train", "b")]
    for old, new in ("ac", "ba", "cb"):
        Path("set", old).rename(f"set/{new}")
    assert found(read()) == [(0, "train", "b"), (1, "train", "a")]


def test_a_mended_file_is_read_though_its_size_and_date_stay():
    write_images("{label}/{n}.png")
    whole = (file := Path("set/ant/0.png")).read_bytes()
    for content, count in ((bytes(len(whole)), 17), (whole, 18)):
        file.write_bytes(content)
        os.utime(file, (0, 0))
        assert len(read(skip_unreadable=True).train) == count


def test_small_sizes_are_printed_in_their_own_unit():
    sizes = map(limits.describe_bytes, (0, 999, 20_500, 3.2e6, 15e9))
    assert list(sizes) == ["0 bytes", "999 bytes", "20.5 kB", "3.2 MB", "15.0 GB"]
