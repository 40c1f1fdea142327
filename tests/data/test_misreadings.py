"""Sets that are easy to misread: each is read rightly, or the doubt is named."""

import time
from pathlib import Path

import numpy as np
import pytest

from gda_lightning.cli import main
from gda_lightning.errors import InputError
from tests.image_sets import (
    ROWS,
    expected,
    found,
    read,
    reasons,
    said,
    save,
    write_images,
    write_table,
)

WHOLE = expected("train")
MASK = np.kron(np.eye(2, dtype=np.uint8), np.full((4, 4), 255, np.uint8))


def write_labels(*labels):
    write_images("{n}.png")
    lines = "".join(f'{n}.png,"{label}"\n' for n, label in enumerate(labels))
    Path("set/t.csv").write_text("path,label\n" + lines, "utf-8")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("path\tlabel\r\n0.png\tقطة\r\n1.png\t猫\r\n", "utf-8"),
        (
            "path;label\n" + "".join(f"{n}.png;{('“x”', '€5')[n % 2]}\n" for n in range(10)),
            "cp1252",
        ),
    ],
)
def test_a_short_table_is_not_taken_for_another_encoding(text, encoding):
    write_images("{n}.png")
    Path("set/t.csv").write_bytes(text.encode(encoding))
    labels = {line.partition("png")[2][1:] for line in text.splitlines()[1:]}
    assert read("set/t.csv").classes == sorted(labels)


@pytest.mark.parametrize(
    ("train", "test", "label"),
    [
        ("Grade{number}_train", "Grade{number}_test", "Grade{number}"),
        ("train-Type {number}", "held-out-Type {number}", "Type {number}"),
        ("T{number}TrainImages", "T{number}TestImages", "T{number}"),
        ("{label}_train2017", "{label}_test2017", "{label}"),
        ("train/{label}_train", "test/{label}_test", "{label}"),
    ],
)
def test_a_class_named_with_its_split_keeps_its_number(train, test, label):
    write_images(train + "/{n}.png", test + "/{n}.png")
    assert found(read()) == expected(label=label)


@pytest.mark.parametrize("classes", [["Ca", "K", "Na"], ["ha", "ka", "na"], ["+", "-", "x"]])
def test_classes_that_resemble_a_missing_value(classes):
    for row in ROWS:
        save(f"set/{classes[row.number]}/{row.n}.png", row.pixels)
    assert read().classes == classes


def test_a_spreadsheets_missing_values_are_no_class():
    write_labels("ant", "bee", "N/A", "n/a", "#N/A", "#REF!", "#DIV/0!", "-", "NA", "nan")
    assert read("set/t.csv").classes == ["ant", "bee"]


def test_an_empty_unlabelled_list_keeps_every_folder():
    write_images("{label}/{n}.png")
    Path("set/cow").rename("set/unlabeled")
    assert read().classes == ["ant", "bee"]
    assert read(unlabelled=()).classes == ["ant", "bee", "unlabeled"]


@pytest.mark.parametrize(
    "labels", [("16 0", "5"), ("cat", "cat,dog"), ("cat", "dog", "cat/dog"), ("a", "b", "a & b")]
)
def test_several_labels_in_a_cell(labels):
    write_labels(*labels)
    with pytest.raises(InputError, match="several labels"):
        read("set/t.csv")


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{label}/{n}.bmp", "{label}/{n}_lesion.bmp"),
        ("{label}/a ({n}).png", "{label}/a ({n})-d.png"),
        ("{label}/img/{n}.png", "{label}/ann/{n}.png"),
        ("{label}/images/{n}_photo.png", "{label}/mask/{n}_manual.png"),
    ],
)
def test_masks_under_other_names(image, mask):
    write_images(image)
    for row in ROWS:
        save(Path("set", row.fill(mask)), MASK)
    assert found(read()) == WHOLE


def test_a_second_view_is_no_mask():
    write_images("{label}/{n}.png")
    write_images("{label}/{n}_side.png")
    assert reasons(read()) == []


def test_labels_that_are_not_read_are_named():
    write_images("day{part}/{n}.png")
    Path("set/labels.xlsx").touch()
    write_table("labels.csv", "file,label", "{n}.dcm,{label}")
    assert "labels.xlsx' is not read" in said(read())
    assert "labels.csv is not used" in said(read())


def test_a_table_is_found_though_its_first_images_are_absent():
    write_images("day{part}/{n}.png")
    absent = "".join(f"\nabsent{n}.png,ant" for n in range(50))
    write_table("labels.csv", "file,label" + absent, "{n}.png,{label}")
    assert found(read(skip_unreadable=True)) == WHOLE


def test_files_beside_a_table_do_not_hide_it():
    write_images("day{part}/{n}.png")
    write_table("labels.csv", "file,label", "{n}.png,{label}")
    save("set/labels.png", MASK)
    Path("set/camera.json").write_text("{// not JSON\n}")
    assert found(read()) == WHOLE


@pytest.mark.parametrize(
    ("header", "line"),
    [("file,side,animal", "{n}.png,s{part},{label}"), ("file,date", "{n}.png,2024-01-0{part}")],
)
def test_an_unclear_label_column_is_asked_for(header, line):
    write_images("shots/{n}.png")
    write_table("labels.csv", header, line)
    with pytest.raises(InputError, match=r"data\.label"):
        read("set/labels.csv" if "date" in header else "set")


def test_a_yes_or_no_label_is_not_one_of_several_one_hot_columns():
    write_images("{n}.png")
    Path("set/t.csv").write_text("path,label,sound,blurred\n0.png,0,1,0\n1.png,1,0,0\n")
    assert read("set/t.csv").classes == ["0", "1"]


@pytest.mark.parametrize("images", ["{n}.png", "{label}/{n}.png"])
@pytest.mark.parametrize(("heading", "marked"), [("valid", "test"), ("is_valid", "train")])
def test_a_flag_that_may_be_about_quality_is_the_split_only_on_request(heading, marked, images):
    write_images(images)
    lines = [f"{x.fill(images)},{x.label},{int(x.split == marked)}" for x in ROWS]
    Path("set/t.csv").write_text("\n".join([f"path,label,{heading}", *lines]))
    with pytest.raises(InputError, match=rf"data\.split={heading}.*data\.split=folder"):
        read()
    assert found(read(split="folder")) == found(read(split="none")) == WHOLE
    assert len(read(split=heading).validation) == sum(x.split == marked for x in ROWS)


def test_a_tables_name_does_not_move_test_images_into_training():
    write_images("{split}/{n}.png")
    write_table("training_data.csv", "file,label", "{split}/{n}.png,{label}")
    assert found(read()) == expected()


@pytest.mark.parametrize(("train", "test"), [("00{part}", "{part}.0"), ("P{part}", "p{part}")])
def test_a_group_spelt_in_two_ways_is_one(train, test, capsys):
    write_images("img/{n}.png")
    for split, group in (("train", train), ("test", test)):
        write_table("{split}.csv", "file,label,patient", "{n}.png,{label}," + group, split)
    assert main(["inspect", "data.path=set", "data.group=patient"]) == 2
    assert "splits share 2 groups" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("train", "test"), [("train/good", "test/{label}"), ("train/{label}", "test/other {label}")]
)
def test_classes_that_are_only_held_out_can_be_split_afresh(train, test, capsys):
    write_images(train + "/{n}.png", test + "/{n}.png")
    if "good" in train:
        Path("set/test/ant").rename("set/test/good")
    assert main(["inspect", "data.path=set"]) == 2
    assert "data.split=none" in capsys.readouterr().err
    assert len(read(split="none").train) == len(ROWS)


def test_subfolders_that_may_be_the_classes_are_pointed_out():
    for row in ROWS:
        save(f"set/{'insect' if row.number < 2 else 'beast'}/{row.label}/{row.n}.png", row.pixels)
    assert [note.kind for note in read().survey.notes] == ["subfolders"]
    assert "subfolders" not in said(read(group="subfolder"))


def test_white_on_transparency_is_named_as_blank():
    for row in ROWS:
        white = np.full_like(row.pixels, 255)
        save(row.fill("set/{label}/{n}.png"), np.dstack([white, row.pixels]))
    assert "are blank" in said(read())


def write_rows(header, line):
    write_images("{n}.png")
    Path("set/t.csv").write_text("\n".join([header, *(f"{x.n}.png,{line(x)}" for x in ROWS)]))


@pytest.mark.parametrize("path", ["set", "set/t.csv"])
@pytest.mark.parametrize("quotes", [{4: '"blurred'}, {4: '"blurred', 9: 'size 5"'}])
def test_a_stray_quote_is_refused_with_its_line(quotes, path):
    write_rows("path,label,note", lambda x: f"{x.label},{quotes.get(x.n, 'fine')}")
    with pytest.raises(InputError, match="line 6 opens a quote"):
        read(path)


@pytest.mark.parametrize("note", ['"two\nlines, with a comma"', '5" wide', '"so" it seems', "#1"])
def test_quotes_that_lose_no_row_are_read(note):
    write_rows("path,label,note", lambda x: f"{x.label},{note}")
    assert found(read()) == WHOLE


@pytest.mark.parametrize("as_folders", [False, True])
@pytest.mark.parametrize(
    ("classes", "mark"),
    [(["-1", "0", "1"], "-1"), (["EU", "NA", "SA"], "NA"), (["nan", "rice", "roti"], "nan")],
)
def test_a_label_that_may_mean_none_is_asked_about(classes, mark, as_folders):
    if as_folders:
        for row in ROWS:
            save(f"set/{classes[row.number]}/{row.n}.png", row.pixels)
    else:
        write_rows("path,label", lambda x: classes[x.number])
    with pytest.raises(InputError, match=rf"data\.unlabelled=\[\].*data\.unlabelled=\[{mark}\]"):
        read()
    assert read(unlabelled=()).classes == classes
    assert read(unlabelled=(mark,)).classes == [name for name in classes if name != mark]


@pytest.mark.parametrize("mark", ["NULL", "?", "-1"])
def test_the_advice_on_such_a_label_works_as_typed(mark, capsys):
    write_rows("path,label", lambda x: ["ant", "bee", mark][x.number])
    assert main(["inspect", "data.path=set"]) == 2
    advice = capsys.readouterr().err.split()[-1].rstrip(".")
    assert main(["inspect", "data.path=set", advice]) == 0
    assert "The 2 classes" in capsys.readouterr().out


def test_a_class_named_like_a_split_is_asked_about():
    for row in ROWS:
        save(f"set/{['blank', 'forged', 'valid'][row.number]}/{row.n}.png", row.pixels)
    with pytest.raises(InputError, match=r"'valid' could be a class.*data\.label=folder"):
        read()
    assert read(label="folder").classes == ["blank", "forged", "valid"]


def test_a_class_of_flat_images_that_is_named_like_masks_stays():
    for row in ROWS:
        name = ["blank", "label", "text"][row.number]
        save(f"set/{name}/{row.n // 3}.png", row.pixels if name == "text" else MASK)
    assert read().classes == ["blank", "label", "text"]


@pytest.mark.parametrize(
    ("heading", "labels"),
    [
        ("labels", ["clear primary", "primary clear", "haze primary"]),
        ("tags", ["clear primary", "clear water", "haze primary"]),
    ],
)
def test_tags_in_one_cell_are_several_labels(heading, labels):
    write_rows(f"path,{heading}", lambda x: labels[x.number])
    with pytest.raises(InputError, match="several labels"):
        read()


@pytest.mark.parametrize(
    ("header", "line"),
    [
        ("path,blurred,flash", lambda x: ["1,0", "0,1", "0,0"][x.number]),
        ("path,animal,indoor,outdoor", lambda x: f"{x.label},{x.n % 2},{1 - x.n % 2}"),
    ],
)
def test_unrelated_flags_are_not_taken_for_classes(header, line):
    write_rows(header, line)
    with pytest.raises(InputError, match=r"may not be the classes.*data\.label"):
        read()


def test_flags_beside_class_folders_leave_the_folders_and_the_split_column_in_force():
    write_images("{label}/{n}.png")
    write_table("t.csv", "path,split,sharp,flash", "{label}/{n}.png,{split},1,{marks:.1}")
    assert found(parts := read()) == expected()
    assert set(parts.train.columns) == {"sharp", "flash"}


@pytest.mark.parametrize(
    ("header", "line"),
    [
        ("path,label" + "," * 16382, lambda x: x.label + "," * 16382),
        ("path,label," + ",".join(f"Column{n}" for n in range(16382)), lambda x: x.label),
        ("path,label,runs", lambda x: f"{x.label},{'0 ' * 500_000 * (x.n == 3)}"),
        ("path,kind,runs", lambda x: f"{x.label},{'0' * 1_000_000 * (x.n == 0)}"),
    ],
    ids=["empty columns", "numbered columns", "long cell", "long number"],
)
def test_wide_tables_and_long_cells_are_read_quickly(header, line):
    write_rows(header, line)
    start = time.process_time()
    assert found(read("set/t.csv", label="kind" if "kind" in header else None)) == WHOLE
    assert time.process_time() - start < 3
