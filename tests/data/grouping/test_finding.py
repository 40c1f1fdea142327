"""With no key, related images share a split, and the user can see and change the groups."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest

from gda_lightning.data.folds import fold_numbers
from gda_lightning.data.grouping.finding import read_grouped
from gda_lightning.data.reading import read_images
from gda_lightning.data.sources.options import ReadOptions
from gda_lightning.data.splits import split
from gda_lightning.errors import InputError
from tests.data.grouping.scenes import VARIATIONS, partition, scenes
from tests.image_sets import CACHE, save

SCENES = scenes(40)


def load(path="set", resolution=None, **options):
    parts = read_grouped(Path(path), CACHE, ReadOptions(**options), resolution)
    return split("files", parts, None, None, 0)


def write_scenes(folder="set", things=range(40), copied=()):
    """Thing n is the file n.png, and its darker copy is 100 + n."""
    for thing in things:
        save(f"{folder}/{'ab'[thing % 2]}/{thing}.png", SCENES[thing])
    for thing in copied:
        save(f"{folder}/{'ab'[thing % 2]}/{100 + thing}.png", VARIATIONS["darker"](SCENES[thing]))


def numbers(images):
    return [int(Path(name).stem) for name in images.names]


def things_by_split(data):
    return [{number % 100 for number in numbers(images)} for images in data.splits.values()]


def notes(data, kind):
    return [note for note in data.notes() if note.kind == kind]


def test_copies_share_a_split_and_a_fold_and_one_line_says_so():
    write_scenes(copied=range(40))
    data = load()
    assert list(map(len, things_by_split(data))) == [26, 6, 8]
    things = np.array(numbers(data.train)) % 100
    assert partition(data.train.groups) == partition(things)
    assert len(set(zip(things, fold_numbers(data.train, 3, 0), strict=True))) == 26
    (note,) = notes(data, "grouped")
    assert note.text.startswith("Keeping 80 images together in 40 groups (near copies).")


def test_the_split_does_not_depend_on_the_models_resolution():
    write_scenes(copied=range(40))
    splits = [[numbers(x) for x in load(**keys).splits.values()] for keys in ({}, {"size": 8})]
    assert splits[0] == splits[1]


@pytest.mark.parametrize(("copied", "options"), [((), {}), (range(40), {"group": "none"})])
def test_ungrouped_data_is_split_image_by_image(copied, options):
    write_scenes(copied=copied)
    plain = split("files", read_images(Path("set"), CACHE, ReadOptions()), None, None, 0)
    data = load(**options)
    assert data.train.groups is None
    assert data.digest() == plain.digest()
    data.write_groups(Path())
    assert not Path("groups.csv").exists()


def test_a_few_copies_barely_change_the_split():
    write_scenes(copied=range(3))
    data, plain = load(), load(group="none")
    assert sum(map(len, things_by_split(data))) == 40
    for name, images in data.splits.items():
        assert sorted(images.labels) == sorted(plain.splits[name].labels)
    assert len(set(data.test.names) - set(plain.test.names)) <= 3


def test_groups_csv_gives_the_same_split_back_and_edits_change_it():
    write_scenes(copied=range(40))
    data = load()
    data.write_groups(Path())
    shutil.move("set", "moved")
    assert load("moved", group="groups.csv").digest() == data.digest()
    with open("groups.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    assert rows[0] == {"image": "a/0.png", "group": "a/0.png", "reason": "near copies"}
    edits = {"a/0.png": "", "a/100.png": "", "a/2.png": "x", "b/3.png": "x"}
    Path("groups.csv").write_text("image;group\n" + "".join(f"{k};{v}\n" for k, v in edits.items()))
    data.write_groups(Path())
    table = load("moved", group="groups.csv").survey.groups
    group_of = dict(zip(table.images, table.groups, strict=True))
    assert group_of["a/0.png"] != group_of["a/100.png"]
    assert {image for image, group in group_of.items() if group == "x"} == {
        *("a/2.png", "a/102.png", "b/3.png", "b/103.png")
    }


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("file,patient\n", "needs the columns"),
        ("image,group\nz.png,1\n", "lists none"),
        ("image,group\na/0.png,1\na/0.png,2\n", "two groups"),
        ('image,group\na/0.png,"1\na/2.png,1\n', "not valid CSV"),
    ],
)
def test_a_faulty_groups_csv_is_refused(text, told):
    write_scenes(things=range(8))
    Path("groups.csv").write_text(text)
    with pytest.raises(InputError, match=told):
        load(group="groups.csv")


def test_the_digest_tells_groupings_of_the_same_splits_apart():
    for name, things in (("train", range(20)), ("val", range(20, 30)), ("test", range(30, 40))):
        write_scenes(f"set/{name}", things, copied=things[:1])
    data, plain = load(), load(group="none")
    assert data.digest() != plain.digest()
    assert data.digests()["data"] == plain.digest()


def test_a_pattern_joins_the_found_groups_and_says_if_it_groups_nothing():
    write_scenes(copied=[4, 6])
    table = load(group=r"^(?:10)?(4)\.|^(?:1)(4)\.").survey.groups
    together = {frozenset(table.images[list(rows)]) for rows in partition(table.groups)}
    assert together == {
        frozenset({"a/4.png", "a/14.png", "a/104.png"}),
        frozenset({"a/6.png", "a/106.png"}),
    }
    assert len(notes(load(group=r"\d+"), "nothing_grouped")) == 1


def test_training_images_with_a_copy_in_the_users_test_split_are_left_out():
    write_scenes("set/train", range(30))
    write_scenes("set/test", range(30, 40), copied=range(4))
    data = load()
    assert sorted(numbers(data.train) + numbers(data.validation)) == list(range(4, 30))
    assert len(data.test) == 14
    assert notes(data, "left_out")[0].fields["count"] == 4


@pytest.mark.slow
def test_a_leak_of_more_than_a_fifth_stops_and_its_advice_works():
    write_scenes("set/train", range(30))
    write_scenes("set/test", range(30, 40), copied=range(7))
    with pytest.raises(InputError, match=r"7 of the 30 training.*data.split=none.*data.group=none"):
        load()
    assert sum(map(len, things_by_split(load(split="none")))) == 40
    assert notes(load(group="none"), "near_copies")


def test_an_id_array_is_used_or_else_noted_as_unused():
    patients = np.arange(120) // 4
    pixels = np.random.default_rng(0).integers(0, 256, (120, 8, 8), np.uint8)
    np.savez("set.npz", x=pixels, y=patients % 2, who=patients)
    data = load("set.npz")
    assert [len(set(x.columns["who"])) for x in data.splits.values()] == [20, 4, 6]
    assert not data.has_unused_groups
    assert load("set.npz", group="none").has_unused_groups


def test_a_class_of_one_repeated_image_is_refused():
    for copy in range(10):
        for thing in range(2):
            save(f"set/{'ab'[thing]}/{copy}.png", SCENES[thing])
    with pytest.raises(InputError, match=r"2 groups.*data.group=none"):
        load()


@pytest.mark.slow
def test_a_run_reports_chance_on_copies_with_random_labels_and_writes_its_groups(train):
    for thing, image in enumerate(scenes(100, 16)):
        for copy in range(4):
            save(f"set/{'ab'[thing % 2]}/{400 * copy + thing}.png", image)
    keys = {"data": "files", "data.path": "set", "mG": 0, "augment": "none", "out": "run"}
    results = train(**keys | {"steps": 200, "batch_size": 32, "model.width": 8})
    assert results["test"]["accuracy"] < 0.8
    assert len(Path("run/groups.csv").read_text().splitlines()) == 401
