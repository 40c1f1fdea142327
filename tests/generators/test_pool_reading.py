"""A pool that was made elsewhere: how its classes are matched, and which keys reach it."""

from pathlib import Path

import numpy as np
import pytest

from gda_lightning.cli import main
from gda_lightning.data.preparation import Preparation
from gda_lightning.data.reading import read_like
from gda_lightning.data.sources.options import ReadOptions
from gda_lightning.errors import InputError
from tests.helpers import QUICK, as_arguments, random_images
from tests.image_sets import CACHE, CLASSES, ROWS, save, write_images

PIXELS = np.stack([row.pixels for row in ROWS])


def read_pool(path, classes=CLASSES, **keys):
    options = ReadOptions(**keys, path_key="generator.source")
    return read_like(Path(path), CACHE, options, Preparation((8, 8, 1)), classes)


@pytest.mark.parametrize(
    ("arrays", "classes", "numbers", "told"),
    [
        ({"classes": ["Cow", "ant", "bee"]}, CLASSES, [2, 0, 1], "own class names: 0 is 'cow'"),
        ({"class_names": [b"bee", b"cow", b"ant"]}, CLASSES, [1, 2, 0], "0 is 'bee', 1 is 'cow'"),
        ({}, CLASSES, [0, 1, 2], "count the classes from 0: 0 is 'ant'"),
        ({}, ["1", "2", "3"], [0, 1, 2], "count the classes from 0: 0 is '1'"),
        ({}, ["-1", "0", "1", "2"], [1, 2, 3], "the classes' names: 0 is '0'"),
    ],
)
def test_integer_labels_are_matched_and_that_is_said(arrays, classes, numbers, told):
    np.savez("pool.npz", image=PIXELS[:3], label=[0, 1, 2], **arrays)
    images, (note,) = read_pool("pool.npz", classes)
    assert images.labels.tolist() == numbers
    assert told in note.text


@pytest.mark.parametrize(
    ("arrays", "told"),
    [
        ({"label": [0, 1, 2], "classes": ["ant", "bee", "elk"]}, "'elk', which the data lacks"),
        ({"label": [1, 2, 3]}, r"label 3, but the data's labels are 0\.\.2"),
    ],
)
def test_a_class_that_the_data_lacks_is_refused(arrays, told):
    np.savez("pool.npz", image=PIXELS[:3], **arrays)
    with pytest.raises(InputError, match=told):
        read_pool("pool.npz")


def test_images_that_are_laid_over_white_are_counted():
    for row in ROWS:
        alpha = np.full_like(row.pixels, 255)
        alpha[:2] = 255 if row.n > 4 else 0
        save(row.fill("set/{label}/{n}.png"), np.dstack([row.pixels, alpha]))
    _, (note,) = read_pool("set")
    assert (note.kind, note.fields["count"]) == ("laid_over_white", 5)


def test_the_key_that_a_refusal_names_reaches_the_pool(capsys):
    write_images("{split}/{label}/{n}.png")
    for row, image in zip(ROWS, random_images(len(ROWS), seed=7).images, strict=True):
        save(row.fill("made/{label}_{n}.png"), image[..., 0])
    keys = {"data": "files", "data.path": "set", "generator": "pool", "generator.source": "made"}
    arguments = ["train", *as_arguments(QUICK | keys | {"mG": 6, "out": "run"})]
    assert main(arguments) == 2
    refusal = capsys.readouterr().err
    assert "generator.label=filename" in refusal
    assert "data.label" not in refusal
    assert main([*arguments, "generator.label=filename"]) == 0
