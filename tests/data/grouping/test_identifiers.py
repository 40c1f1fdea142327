"""Columns, folders and file names are taken for ids when they repeat as ids do, and only then."""

import hashlib

import numpy as np
import pytest

from gda_lightning.data.grouping.identifiers import find_identifiers, joined
from tests.data.grouping.scenes import partition

CLASSES = ["cat", "dog"]
THINGS = np.repeat(np.arange(40), 5)
LABELS = THINGS % 2
ROWS = np.arange(len(THINGS))
RANDOM = np.random.default_rng(0)
UNRELATED = RANDOM.integers(0, 256, (len(ROWS), 8, 8, 1), np.uint8)
ALIKE = UNRELATED[THINGS] // 2 + UNRELATED[::-1] // 4
SHUFFLED = RANDOM.permutation(len(ROWS))


def grouped(columns=None, path=None, labels=LABELS, pixels=UNRELATED, splits=0 * ROWS):
    columns = {name: np.array([*map(str, x)], object) for name, x in (columns or {}).items()}
    paths = path and [
        path.format(
            label=CLASSES[labels[row]],
            thing=THINGS[row],
            nth=THINGS[row] // 2,
            view=row % 5,
            row=row,
            count=np.sum((labels == labels[row])[:row] & (splits == splits[row])[:row]),
            split=("train", "test")[splits[row]],
            hash=hashlib.md5(str(row).encode()).hexdigest(),
        )
        for row in ROWS
    ]
    groups = ROWS
    for links in find_identifiers(columns, paths, labels, CLASSES, splits, pixels, ROWS):
        groups = joined(groups, links.keys)
    return partition(groups)


@pytest.mark.parametrize(
    ("heading", "values", "labels", "pixels"),
    [
        ("xyz", 7000 + THINGS, LABELS, UNRELATED),
        ("xyz", THINGS, LABELS[SHUFFLED], ALIKE),
        ("xyz", [f"k{thing}" for thing in THINGS], LABELS[SHUFFLED], UNRELATED),
        ("PatientID", THINGS, LABELS[SHUFFLED], UNRELATED),
    ],
    ids=["shared labels", "alike images", "codes", "heading"],
)
def test_an_id_column_is_found_under_any_name(heading, values, labels, pixels):
    assert grouped({heading: values}, labels=labels, pixels=pixels) == partition(THINGS)


@pytest.mark.parametrize(
    ("heading", "values"),
    [
        ("age", 20 + SHUFFLED % 50),
        ("size", [f"{640 + row % 25}x480" for row in SHUFFLED]),
        ("Patient Age", 20 + SHUFFLED % 50),
        ("body_part", SHUFFLED % 8),
        ("camera_id", SHUFFLED % 6),
        ("sex", SHUFFLED % 2),
        ("class_id", LABELS),
        ("image_id", ROWS),
    ],
)
def test_other_columns_group_nothing(heading, values):
    assert grouped({heading: values}) == set()


def test_what_is_constant_within_a_patient_does_not_join_patients():
    columns = {"age": 30 + THINGS // 2, "who": THINGS, "site": THINGS % 10}
    splits = THINGS % 3 % 2
    assert grouped(columns, splits=splits) == partition(THINGS)
    assert grouped(columns | {"patient": THINGS}, splits=splits) == partition(THINGS)


def test_missing_values_are_no_group():
    values = np.where(THINGS < 10, "unknown", THINGS)
    assert grouped({"patient": values}) == {x for x in partition(THINGS) if min(x) >= 50}


def test_a_score_that_gives_the_label_does_not_link_the_users_splits():
    scores, splits = (THINGS // 2 + 50 * LABELS) / 100, ROWS % 2
    assert all(len(set(splits[list(rows)])) == 1 for rows in grouped({"p": scores}, splits=splits))


@pytest.mark.parametrize(
    "path",
    [
        "{label}/x{thing}/{row}.png",
        "{split}/{label}/x{thing}/series{view}/1.png",
        "{label}/part_{thing}/{row}.png",
        "patient_{thing}/{label}/{row}.png",
        "{label}/IMG_{thing:04}_jpg.rf.{hash}.jpg",
        "{label}/video{thing}_frame{view:03}.png",
        "{label}/leaf{thing} ({view}).png",
        "{label}/{label}_{nth}_aug{view}.png",
        "{label}/s{thing}f{view}.png",
    ],
)
def test_subfolders_and_stems_are_groups(path):
    assert grouped(path=path) == partition(THINGS)


def test_an_ending_is_a_group_if_its_images_look_alike():
    assert grouped(path="{label}/exposure{view}_{thing}.png", pixels=ALIKE) == partition(THINGS)


@pytest.mark.parametrize(
    "path",
    [
        "{label}/{count}.png",
        "{label}/{label}.{count}.png",
        "{label}/{count}_{label}.png",
        "{label}/IMG_{row:04}.png",
        "{label}/image ({count}).png",
        "{label}/{hash}.png",
        "{label}/exp{view}_num_{row}.png",
        "{label}/images/{row}.png",
        "{label}/{row}/scan.png",
    ],
)
def test_plain_counters_are_not(path):
    assert grouped(path=path) == set()


def test_names_that_hold_only_the_class_and_the_split_are_no_stems():
    labels, splits = THINGS % 8, ROWS % 3
    for words in (("train", "val", "test"), ("a", "b", "c")):
        paths = [f"c{labels[row]}_{words[splits[row]]}_{row}.png" for row in ROWS]
        assert find_identifiers({}, paths, labels, list("01234567"), splits, UNRELATED, ROWS) == []


def test_stems_link_the_users_splits_unless_each_split_counts_afresh():
    splits = (ROWS % 5 == 0).astype(int)
    assert grouped(path="{split}/{label}/a{thing}_{view}.png", splits=splits) == partition(THINGS)
    splits = (THINGS >= 20).astype(int)
    paths = [f"{('train', 'test')[x // 100]}/video{x % 100 // 5}_{x % 5}.png" for x in ROWS]
    (links,) = find_identifiers({}, paths, LABELS, CLASSES, splits, UNRELATED, ROWS)
    assert partition(links.keys) == partition(THINGS)
