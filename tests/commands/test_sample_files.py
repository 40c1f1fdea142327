from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from gda_lightning.commands.sample.class_folders import write_class_folders
from gda_lightning.errors import InputError
from tests.helpers import random_images


def test_the_files_of_the_chosen_classes_are_the_samples(sample):
    sample(mG=20, files="png", classes=[3, 7], out="out")
    samples, files = np.load("out/samples.npz"), sorted(Path("out/samples_by_class").glob("*/*"))
    assert len(files) == 20
    assert {file.parent.name for file in files} == {"3", "7"}
    for file in files:
        assert samples["label"][int(file.stem)] == int(file.parent.name)
        assert np.array_equal(Image.open(file), samples["image"][int(file.stem), ..., 0])


def test_an_unknown_class_is_named(sample):
    with pytest.raises(InputError, match="'cat'"):
        sample(classes=["cat"])


def test_class_names_cannot_lead_out_of_the_folder_or_share_one(tmp_path):
    write_class_folders(
        random_images(4, classes=4), ["../up", "a/b", "a_b", ".."], tmp_path / "x", "jpg"
    )
    assert len({file.parent for file in tmp_path.glob("x/[!.]*/*.jpg")}) == 4
    assert len(list(tmp_path.rglob("*.jpg"))) == 4
