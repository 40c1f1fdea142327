"""A pool that was made elsewhere: how its classes are matched, and which keys reach it."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from gda_lightning.cli import main
from gda_lightning.data import decoding
from gda_lightning.data.preparation import Preparation
from gda_lightning.data.reading import Portion, read_like
from gda_lightning.data.sources.listing import read_table
from gda_lightning.data.sources.options import ReadOptions
from gda_lightning.errors import InputError
from gda_lightning.generators.pool import source as pool_source
from tests.helpers import QUICK, as_arguments, random_images
from tests.image_sets import CACHE, CLASSES, ROWS, save, write_images

PIXELS = np.stack([row.pixels for row in ROWS])


def read_pool(path, classes=CLASSES, **keys):
    options = ReadOptions(**keys, path_key="generator.source")
    return read_like(Path(path), CACHE, options, Preparation((8, 8, 1)), classes)[:2]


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


def save_large_pool(counts, blank=0):
    """Class folders of distinct noise, whose first class starts with so many black frames."""
    for seed, (name, count) in enumerate(counts.items()):
        Path("pool", name).mkdir(parents=True)
        for row, image in enumerate(random_images(count, seed=seed).images[..., 0]):
            is_blank = not seed and row < blank
            Image.fromarray(image * (not is_blank)).save(f"pool/{name}/{row}.png")


@pytest.fixture
def decoded(monkeypatch):
    """The files that are decoded."""
    files, prepare = [], decoding.prepare_file
    monkeypatch.setattr(pool_source, "MIN_PORTION", 10)
    monkeypatch.setattr(decoding, "prepare_file", lambda x, **k: files.append(x) or prepare(x, **k))
    return files


def test_a_run_decodes_little_more_of_a_pool_than_it_uses(decoded, train):
    save_large_pool({"0": 400, "1": 200})
    keys = {"generator": "pool", "generator.source": "pool", "monitor.samples": 10, "brief": True}
    assert train(**keys, mG=90)["m_G"] == 90
    assert len(decoded) == 110
    assert sum("/0/" in file for file in decoded) == pytest.approx(110 * 2 / 3, abs=12)
    with pytest.raises(InputError, match="the pool holds 600"):
        train(**keys, mG=601)


def test_more_is_read_if_screening_leaves_too_few(decoded, train):
    save_large_pool({"0": 300, "1": 300}, blank=250)
    keys = {"generator": "pool", "generator.source": "pool", "monitor.samples": 10, "brief": True}
    assert train(**keys, mG=90)["m_G"] == 90
    assert len(set(decoded)) == 220


def test_a_balanced_portion_holds_a_rare_class_whole_and_lists_few_files(decoded):
    save_large_pool({"0": 500, "1": 8, "2": 300})
    like, classes = Preparation((8, 8, 1)), ["0", "1", "2"]
    found = read_like(Path("pool"), CACHE, ReadOptions(), like, classes, portion=Portion(60, True))
    assert (np.bincount(found.images.labels).tolist(), found.unread) == ([26, 8, 26], 748)
    assert len(read_table(Path("pool"), CACHE, ReadOptions(), most_in_a_folder=20)) == 48
