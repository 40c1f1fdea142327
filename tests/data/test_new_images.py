"""What `gda predict` is given: anything that training reads, with labels or without."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from gda_lightning.data.preparation import Preparation
from gda_lightning.data.sources.new_images import open_new_images
from gda_lightning.data.sources.options import ReadOptions
from gda_lightning.errors import InputError
from tests.image_sets import BY_PIXELS, CACHE, CLASSES, ROWS, save, write_images, write_table

PIXELS = np.stack([row.pixels for row in ROWS])
LABELLED, UNLABELLED = [(x.n, x.label) for x in ROWS], [(x.n, None) for x in ROWS]


def opened(path, span=None, **options):
    preparation = Preparation((8, 8, 1), range=span)
    return open_new_images(Path(path), preparation, CLASSES, CACHE, ReadOptions(**options))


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


def test_the_runs_range_is_used_and_a_mismatch_is_said():
    for row in ROWS:
        save(f"set/{row.n}.png", row.pixels + np.uint16(2000))
    assert seen(opened("set", (2000, 2255))) == seen(opened("set")) == UNLABELLED
    assert seen(opened("set/3.png", (2000, 2255))) == [(3, None)]
    assert opened("set", (2000, 2255)).notes() == []
    assert [note.warning for note in opened("set", (0, 1)).notes()] == [True]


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
