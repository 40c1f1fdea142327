"""Labels in CSV, TSV, JSON, JSONL and Parquet files, and on the Hub."""

import io
import json
import shutil
from pathlib import Path

import pyarrow
import pytest
from PIL import Image
from pyarrow import parquet

from gda_lightning.errors import InputError
from tests.image_sets import (
    CLASSES,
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

WHOLE, NUMBERS = expected("train"), expected("train", "{number}")


@pytest.mark.parametrize("path", ["set", "set/labels.csv"])
@pytest.mark.parametrize(
    ("images", "header", "line", "right"),
    [
        ("img/{n:06}.png", "id,label", "{n:06},{label}", WHOLE),
        ("img/{n:06}.png", "id_code,diagnosis", "{n},{number}", NUMBERS),
        ("img/{n}.PNG", ",Image,Class", "{part},{n}.png,{label}", WHOLE),
        ("part_{part}/I{n}.png", "lesion_id,image_id,dx,age", "L{part},I{n},{label},{n}", WHOLE),
        ("img/{n}.png", "scan,kind", "{n},{label}", WHOLE),
        ("img/{n}.png", "file,class_id,class_name", "{n}.png,{number},{label}", WHOLE),
        ("img/{n}.png", "path,label", "C:\\Users\\me\\shots\\{n}.png,{label}", WHOLE),
        ("{label}/{n}.png", "path,label", "/content/data/{label}/{n}.png,{label}", WHOLE),
        ("img/{n}.png", "path,label", "set/img/{n}.png,{label}", WHOLE),
        ("img/{n}.png", "image,ant,bee,cow", "{n},{marks}", WHOLE),
        ("img/{n}.png", "image,age,ant,bee,cow,Unlabeled", "{n},{n},{marks},0", WHOLE),
        ("img/{n}.png", "Scan,Animal,,\nimage,ant,bee,cow", "{n},{marks}", WHOLE),
        ("img/{n}.png", "image,label", '{n},"[{marks}]"', NUMBERS),
        ("img/{n}.png", "image,ant,bee,cow", "{n},{marks}.0e+00", WHOLE),
        ("img/{n}.png", "image,labels", "{n},['{label}']", WHOLE),
        ("img/{n}.png", "", "img/{n}.png {number}", NUMBERS),
        ("img/a {n}.png", "", "a {n}.png {label}", WHOLE),
        ("img/a{n}.png", "", "a{n}\t{label}", WHOLE),
        ("img/{n}.png", "path,label,phase", "img/{n}.png,{label},{Split}ing", expected()),
        ("img/{n}.png", "path,label,data set", "img/{n}.png,{label},{split}", expected()),
        ("{split}/{n}.png", "path,label", "{split}/{n}.png,{label}", expected()),
        ("{split}/{n}.png", "image,label,usage", "{n}.png,{label},{split}", expected()),
        ("img/{n}.png", "path,label,phase", "img/{n}.png,{label},solid", WHOLE),
    ],
)
def test_one_table(images, header, line, right, path):
    write_images(images)
    write_table("labels.csv", header, line)
    assert found(read(path)) == right


@pytest.mark.parametrize(
    ("images", "name", "header", "line"),
    [
        ("{split}/{n}.png", "{split}/_classes.csv", "filename, ant, bee, cow", "{n}.png, {marks}"),
        (
            "{split}/{n}.png",
            "{split}/metadata.jsonl",
            "",
            '{{"file_name":"{n}.png","label":"{label}"}}',
        ),
        ("{split}/{n}.png", "{split}/metadata.csv", "file_name,label", "{n}.png,{label}"),
        ("images/{n}.png", "{split}.csv", "id,label", "{n},{label}"),
        ("images/{n}.png", "labels/{Split}ing_set.tsv", "file\tclass", "{n}.png\t{label}"),
        ("{split}_images/{n}.png", "{split}Labels.csv", "id,label", "{n},{label}"),
        ("{split}/images/{n}.png", "{split}/list.txt", "", "{n}.png\t{label}\t0\t0\t7\t7"),
        ("images/{label}/{n}.png", "meta/{split}.txt", "", "{label}/{n}"),
        ("images/{label}/{n}.png", "{split}_list.txt", "", "images/{label}/{n}.png {number}"),
        ("{label}/{n}.png", "splits.csv", "file,split", "{n}.png,{split}"),
    ],
)
def test_a_table_for_each_split(images, name, header, line):
    write_images(images)
    write_table(name, header, line)
    assert found(read()) == expected()
    assert found(read(shutil.make_archive("packed", "zip", "set"))) == expected()


def test_the_same_id_in_two_splits_is_two_images():
    for row in ROWS:
        save(f"set/{row.split}/{row.n % 12}.png", row.pixels)
    for split in ("train", "test"):
        lines = [f"{x.n % 12},{x.label}" for x in ROWS if x.split == split]
        Path(f"set/{split}.csv").write_text("\n".join(["id,label", *lines]))
    assert found(read()) == expected()
    Path("set/train/0.png").unlink()
    with pytest.raises(InputError, match="1 file"):
        read()


def test_a_missing_file_is_never_replaced_by_its_namesake():
    write_images("{label}/{n}.png")
    write_table("labels.csv", "path,label", "{label}/{n}.png,{label}")
    Path("set/ant/0.png").rename("set/bee/0.png")
    with pytest.raises(InputError, match=r"ant/0\.png"):
        read("set/labels.csv")


def test_class_folders_for_training_and_a_table_for_the_test_images():
    write_images("train/{label}/images/{n}.png", "val/images/{n}.png")
    write_table("val/val_annotations.txt", "", "{n}.png\t{label}\t0\t0\t7\t7", only="test")
    write_table("train/{label}/{label}_boxes.txt", "", "{n}.png\t0\t0\t7\t7", only="train")
    assert found(read()) == expected()


def test_a_table_beside_its_images_folder_and_a_flag_for_the_split():
    write_images("images/{n}.png")
    lines = [f"{x.n}.png,{x.label},{x.split == 'test'}" for x in ROWS]
    Path("set/meta").mkdir()
    Path("set/meta/all.csv").write_text("\n".join(["name,label,is_valid", *lines]))
    assert found(read("set/meta/all.csv")) == expected()


@pytest.mark.parametrize("none", ["", "-1", "NaN", "unlabeled", "?"])
def test_rows_without_a_label_are_left_out(none):
    write_images("{split}/{n}.png")
    write_table("train.csv", "id,label", "{n},{label}", only="train")
    write_table("test.csv", "id,label", "{n}," + none, only="test")
    write_table("sample_submission.csv", "id,label", "{n},ant", only="test")
    parts = read()
    assert found(parts) == expected(only="train")
    assert reasons(parts).count("no label") == 6


def test_images_that_a_table_omits_are_counted():
    write_images("img/{n}.png")
    write_table("labels.csv", "id,label", "{n},{label}", only="train")
    for path in ("set", "set/labels.csv"):
        assert (len(read(path).train), len(read(path).survey.left_out)) == (12, 6)


def records(**fields):
    return [{key: row.fill(x) for key, x in fields.items()} for row in ROWS]


def by(key, rows=ROWS):
    return {getattr(x, key): [y for y in rows if getattr(y, key) == getattr(x, key)] for x in rows}


JSON_FORMS = {
    "records": (records(image="{n}.png", label="{label}", split="{split}"), expected()),
    "wrapped": ({"version": 1, "data": records(file="img/{n}.png", category="{label}")}, WHOLE),
    "by file": ({f"{x.n}.png": x.label for x in ROWS}, WHOLE),
    "by id": ({str(x.n): {"label": [x.label]} for x in ROWS}, WHOLE),
    "by class": ({k: [f"{x.n}.png" for x in v] for k, v in by("label").items()}, WHOLE),
    "by split": (
        {k: [[f"{x.n}.png", x.label] for x in v] for k, v in by("split").items()},
        expected(),
    ),
    "columns": (
        {"path": {x.n: f"{x.n}.png" for x in ROWS}, "label": {x.n: x.label for x in ROWS}},
        WHOLE,
    ),
    "stylegan": ({"labels": [[f"img/{x.n}.png", x.number] for x in ROWS]}, NUMBERS),
    "coco": (
        {
            "images": [{"id": x.n + 1, "file_name": f"{x.n}.png"} for x in ROWS],
            "annotations": [{"image_id": x.n + 1, "category_id": x.number} for x in ROWS],
            "categories": [{"id": n, "name": name} for n, name in enumerate(CLASSES)],
        },
        WHOLE,
    ),
}


@pytest.mark.parametrize("form", JSON_FORMS)
def test_json(form):
    write_images("img/{n}.png")
    content, right = JSON_FORMS[form]
    Path("set/dataset.json").write_text(json.dumps(content, indent=1))
    assert found(read()) == found(read("set/dataset.json")) == right


def test_stylegans_numbered_folders_are_no_classes():
    write_images("0000{number}/{n}.png")
    Path("set/dataset.json").write_text('{"labels": null}')
    with pytest.raises(InputError, match="gives no labels"):
        read()


def test_a_yes_or_no_label_is_told_from_a_class_called_target():
    write_images("img/{n}.png")
    write_table("one_hot.csv", "image,ant,target,cow", "{n},{marks}")
    write_table("flags.csv", "image,target,male,smoker", "{n},{marks:.1},1,0")
    assert read("set/one_hot.csv").classes == ["ant", "cow", "target"]
    assert found(read("set/flags.csv")) == expected("train", "{marks:.1}")


def test_keys_name_the_columns_outright():
    write_images("img/{n}.png")
    write_table("t.csv", "a,b,c,label,set,x,y,z", "{n},{label},{split},no,7,{marks}")
    assert found(read("set/t.csv", image="a", label="b", split="c")) == expected()
    assert read("set", image="a", label="x,y,z", split="none").classes == ["x", "y", "z"]
    for key in ("image", "label", "split", "group"):
        with pytest.raises(InputError, match=rf"data\.{key}.*Did you mean 'label'"):
            read("set/t.csv", **{"image": "a", "split": "c", key: "lable"})


@pytest.mark.parametrize("path", ["set", "set/labels.csv"])
@pytest.mark.parametrize(
    ("header", "line", "extra"),
    [
        ("id,label", "{n},{label}", "0,bee"),
        ("id,label", "{n},{label}", "18,ant|bee"),
        ("id,label", "{n},{label}", "18,ant;elk"),
        ("id,tags", "{n},{label}", "18,ant bee"),
        ("id,label", "{n},{label}", '18,"ant, bee"'),
        ("id,label", "{n},{label}", "18,\"['ant', 'elk']\""),
        ("id,ant,bee,cow", "{n},{marks}", "18,1,0,1"),
    ],
)
def test_several_labels_on_one_image_are_refused(header, line, extra, path):
    write_images("{n}.png")
    write_table("labels.csv", header, line)
    Path("set/labels.csv").write_text(Path("set/labels.csv").read_text() + extra)
    with pytest.raises(InputError, match="line 20 gives one image several labels"):
        read(path)


@pytest.mark.parametrize(
    ("header", "line", "extra", "told"),
    [
        ("id,ant,bee,cow", "{n},{marks}", "18,#REF!,0,0", "line 20: '#REF!' in the column 'ant'"),
        ("id,label", "{n},[{number}]", '18,"[0, 1]"', "line 20 gives one image several"),
        ("id,label", "{n},{label}", "0.png,ant.", "both 'ant' and 'ant.'"),
    ],
)
def test_one_odd_cell_is_named(header, line, extra, told):
    write_images("{n}.png")
    write_table("labels.csv", header, line)
    Path("set/labels.csv").write_text(Path("set/labels.csv").read_text() + extra)
    with pytest.raises(InputError, match=told):
        read()


def test_labels_of_several_words_are_single():
    names = ["hot dog", "dog", "tench, Tinca tinca"]
    write_images("{n}.png")
    lines = [f'{x.n}.png,"{names[x.number]}"' for x in ROWS]
    Path("set/labels.csv").write_text("\n".join(["path,label", *lines]))
    assert read().classes == sorted(names)


def test_where_a_table_and_the_folders_disagree():
    write_images("shelf{part}/{n}.png")
    write_table("labels.csv", "file,label", "{n}.png,{label}", only="train")
    with pytest.raises(InputError, match=r"labels 12 of 18 images.*data\.label=folder"):
        read()
    assert found(read(label="label")) == expected(only="train")
    assert found(read(label="folder")) == expected("train", "shelf{part}")
    write_table("labels.csv", "", "{n}.png,{label}", only="test")
    assert found(parts := read()) == WHOLE
    assert "data.label=folder" in said(parts)


def test_a_column_that_might_be_the_label_is_pointed_out():
    write_images("shelf{part}/{n}.png")
    write_table("scans.csv", "scan,kind", "{n},{label}")
    assert "data.label: 'kind'" in said(read())
    assert found(read(label="kind")) == WHOLE


def test_an_unclear_label_column_is_asked_for():
    write_images("images_part_{part}/{n}.png")
    write_table("metadata.csv", "image_id,finding_a,finding_b", "{n},{label},{split}x")
    for path in ("set", "set/metadata.csv"):
        with pytest.raises(InputError, match=r"finding_a.*data\.label"):
            read(path)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("label", ["é", "Größe ½", "naïve – œuf €"])  # noqa: RUF001
def test_encodings(label, encoding):
    write_images("{n}.png")
    Path("set/t.csv").write_bytes(f"path,label\n0.png,{label}\n1.png,A\n".encode(encoding))
    assert read("set/t.csv").classes == ["A", label]


def encoded(row):
    Image.fromarray(row.pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def write_shards(name, record, features=None):
    shards = {}
    for row in ROWS:
        shards.setdefault(Path("set", row.fill(name)), []).append(record(row))
    for path, rows in shards.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        described = {"huggingface": json.dumps({"info": {"features": features}})}
        table = pyarrow.Table.from_pylist(rows)
        parquet.write_table(table.replace_schema_metadata(features and described), path)


def as_on_the_hub(name, label=lambda row: row.number):
    features = {"img": {"_type": "Image"}, "label": {"_type": "ClassLabel", "names": CLASSES}}
    write_shards(
        name, lambda x: {"img": {"bytes": encoded(x), "path": "a.png"}, "label": label(x)}, features
    )


@pytest.mark.parametrize(
    "name", ["data/{split}-0000{part}-of-00002-3fa9.parquet", "default/{split}/000{part}.parquet"]
)
def test_parquet_shards(name):
    as_on_the_hub(name)
    assert found(parts := read()) == expected()
    assert parts.test.names[0] == f"set/{ROWS[12].fill(name)}[0]"


def test_a_hidden_test_split_in_parquet_is_left_out():
    as_on_the_hub("{split}.parquet", lambda row: -1 if row.split == "test" else row.number)
    assert found(read()) == expected(only="train")


def test_plain_parquet_with_bytes_or_with_paths():
    write_shards("all.parquet", lambda x: {"png": encoded(x), "class": x.label, "set": x.split})
    assert found(read("set/all.parquet")) == expected()
    write_images("img/{n}.png")
    write_shards("all.parquet", lambda x: {"file_name": f"img/{x.n}.png", "label": x.label})
    assert found(read()) == WHOLE
    Path("set/all.parquet").write_bytes(b"PAR1 cut")
    with pytest.raises(InputError, match="cannot be read as Parquet"):
        read()


def test_a_hub_data_set_through_its_own_library():
    pytest.importorskip("datasets")
    as_on_the_hub("data/{split}-00000-of-00001.parquet")
    assert found(read(None, hub=str(Path("set").absolute()))) == expected()
    Path("set").rename("shards")
    write_images("{split}/{label}/{n}.png")
    assert found(read(None, hub=str(Path("set").rename("folders").absolute()))) == expected()
    with pytest.raises(InputError, match=r"data\.hub=.* cannot be loaded"):
        read(None, hub=f"{Path('shards').absolute()}:absent")
