"""What `gda inspect` finds, says and draws."""

import json
from pathlib import Path

import numpy as np

from gda_lightning.commands.inspect.inspection import class_picture, inspect_dataset
from gda_lightning.commands.inspect.summary import inspection_lines
from gda_lightning.data.splits import split
from gda_lightning.report import pictures
from tests.helpers import random_images
from tests.image_sets import ROWS, read, save, write_images


def test_the_findings_of_a_set_with_planted_faults():
    write_images("{split}/{label}/{n}.png")
    for n in range(4):
        save(f"set/train/ant/long{n}.png", random_images(1, (8, 24, 1), seed=n).images[0, ..., 0])
    save("set/test/bee/copy.png", ROWS[0].pixels)
    Path("set/notes.doc").write_text("text")
    data = split("files", read(), None, 0, 0)
    findings = json.loads(json.dumps(vars(inspect_dataset(data))))
    assert findings["counts"] == {"train": [8, 4, 4], "validation": [0, 0, 0], "test": [2, 3, 2]}
    assert (findings["imbalance"], findings["depths"]) == (2, {"8-bit": 23})
    assert (
        findings["sizes"].items() >= {"median": [8, 8], "largest": [8, 24], "elongation": 3}.items()
    )
    assert [x["count"] for x in findings["duplicates"].values()] == [1, 0, 1]
    text = "\n".join(inspection_lines(findings))
    for told in (
        "uneven: 2 to 1",
        "8x8x1, stretched",
        "1 (not an image): set/notes.doc",
        "copy.png",
    ):
        assert told in text


def test_the_picture_holds_the_networks_own_pixels():
    for shade in (10, 200):
        for n in range(3):
            save(f"set/{shade}/{n}.png", np.full((56, 56), 1000 + shade, np.uint16))
    picture = np.asarray(class_picture(split("files", read(), None, 0, 0)))
    assert (picture[..., 0] == 0).sum() >= 2 * 56**2  # 1010 is black only by the set's range


def test_names_without_glyphs_differ_in_the_picture_all_the_same():
    def drawn(*names):
        return np.asarray(pictures.class_grid({"real": random_images(2, classes=2)}, names))

    assert not np.array_equal(drawn("кот", "пёс"), drawn("пёс", "кот"))
    assert np.array_equal(drawn("\U0010fffd", "b"), drawn(r"\U0010fffd", "b"))


def test_inspecting_loads_neither_torch_nor_lightning(python):
    write_images("{label}/{n}.png")
    code = """
import sys
from pathlib import Path
from gda_lightning.data.sources.options import ReadOptions
from gda_lightning.data.splits import split
from gda_lightning.data.reading import read_images
from gda_lightning.commands.inspect.summary import inspection_lines
from gda_lightning.commands.inspect.inspection import class_picture, inspect_dataset
data = split("files", read_images(Path("set"), Path("cache"), ReadOptions()), None, None, 0)
inspection_lines(vars(inspect_dataset(data))), class_picture(data)
print({"torch", "pytorch_lightning"} & set(sys.modules))
"""
    result = python("-c", code)
    assert (result.stdout, result.stderr) == ("set()\n", "")
