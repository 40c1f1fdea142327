"""Groups stay within one split, names follow their images, and duplicates are found."""

import io

import numpy as np
import pytest
from PIL import Image

from gda_lightning.data.splits import Dataset, Parts, split
from gda_lightning.datamodules import ImageSet
from gda_lightning.errors import InputError
from tests.image_sets import BY_PIXELS, ROWS, read, write_images, write_table


def cut(parts, m_S=None, held_out=None):
    return split("files", parts, m_S, held_out, 0)


def assert_apart(data):
    groups = [set(images.groups) for images in data.splits.values()]
    assert sum(map(len, groups)) == len(set().union(*groups))


@pytest.mark.parametrize("seed", range(20))
def test_whole_groups_are_held_out_in_about_the_usual_shares(seed):
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(80), rng.integers(1, 12, 80))
    labels = groups % 4 if seed % 2 else rng.choice(4, len(groups), p=[0.6, 0.2, 0.1, 0.1])
    images = ImageSet(np.zeros((len(groups), 1, 1), np.uint8), labels)
    parts = Parts(list("abcd"), images.named(np.arange(len(groups)), groups.astype(str)))
    data = cut(parts)
    assert_apart(data)
    assert sorted(np.concatenate([x.names for x in data.splits.values()])) == list(
        range(len(groups))
    )
    np.testing.assert_allclose(np.bincount(data.test.labels) / np.bincount(labels), 0.2, atol=0.1)
    nearly_all = len(groups) - len(data.test) - 3
    assert len(cut(parts, nearly_all).train) == nearly_all


@pytest.mark.parametrize(
    ("images", "key"),
    [
        ("{label}/{label}{part}/{n}.png", "subfolder"),
        ("{label}/{label}{part}_{n}.png", "filename"),
        ("{label}/{label}{part}_{n}.png", "^([^_]+)_"),
        ("{label}/x-{label}{part}/{n}.png", r"x-(\w+)/"),
    ],
)
def test_groups_from_paths_and_names_through_every_cut(images, key):
    write_images(images)
    data = cut(read(group=key), m_S=6)
    assert_apart(data)
    for part in data.splits.values():
        for image, name, group in zip(part.images, part.names, part.groups, strict=True):
            row = BY_PIXELS[image.tobytes()]
            assert (name, group) == (row.fill("set/" + images), row.fill("{label}{part}"))


def test_a_users_split_that_shares_a_group_is_refused_or_made_afresh():
    write_images("{split}/{label}/{n}.png")
    write_table("meta.csv", "file,patient_id", "{n}.png,{label}{part}")
    with pytest.raises(InputError, match=r"6 group.*'ant1'.*data\.split=none"):
        cut(read(group="patient_id"))
    data = cut(read(group="patient_id", split="none"))
    assert_apart(data)
    assert sum(map(len, data.splits.values())) == len(ROWS)


def test_groups_in_an_npz_and_in_file_names():
    pixels, labels = np.stack([x.pixels for x in ROWS]), [x.number for x in ROWS]
    np.savez("set.npz", scans=pixels, dx=labels, who=np.arange(18) % 9)
    data = cut(read("set.npz", image="scans", label="dx", group="who"))
    assert_apart(data)
    assert data.test.names[0] == f"set.npz[{BY_PIXELS[data.test.images[0].tobytes()].n}]"
    np.savez("set.npz", x=pixels, y=labels, patient_id=np.arange(18) % 9)
    assert list(read("set.npz").train.columns["patient_id"]) == [str(n % 9) for n in range(18)]


@pytest.mark.parametrize(("key", "told"), [("subfolder", "several groups"), (r"(z\d)", "nothing")])
def test_groups_that_cannot_work_are_refused(key, told):
    write_images("{label}/{n}.png")
    with pytest.raises(InputError, match=told):
        cut(read(group=key))


def test_built_in_images_have_names(digits):
    assert len({*digits.train.names, *digits.validation.names, *digits.test.names}) == 1797


def recompressed(image):
    Image.fromarray(image).save(file := io.BytesIO(), "JPEG", quality=40)
    return np.asarray(Image.open(file))


def test_planted_duplicates_are_found_and_no_others():
    coarse = np.random.default_rng(0).integers(30, 220, (300, 6, 6, 3), np.uint8)
    scenes = np.stack([Image.fromarray(x).resize((64, 64)) for x in coarse])
    train, test, labels = scenes[:200].copy(), scenes[200:].copy(), np.arange(200) % 2
    shifted = Image.fromarray(train[5]).resize((64, 64), box=(1, 0, 64, 63))
    test[:6] = [
        train[0],
        recompressed(train[1]),
        train[2] // 2,
        train[3, :, ::-1],
        train[4],
        shifted,
    ]
    test[4, :2, :2], train[11] = 0, train[10]
    parts = Parts(["a", "b"], ImageSet(train, labels), test=ImageSet(test, labels[:100]))
    data = cut(parts, held_out=0)
    duplicates = data.duplicates()
    rows = {kind: [(x.first, x.second) for x in pairs] for kind, pairs in vars(duplicates).items()}
    assert rows["identical"] == [("files/train[0]", "files/test[0]")]
    assert rows["near"] == [(f"files/train[{n}]", f"files/test[{n}]") for n in range(1, 6)]
    assert [set(x) for x in rows["labelled_differently"]] == [
        {"files/train[10]", "files/train[11]"}
    ]
    assert [note.warning for note in data.notes(duplicates)] == [True] * 3


def test_blank_images_are_no_near_duplicates():
    shades = np.arange(30, dtype=np.uint8)[:, None, None].repeat(8, 1).repeat(8, 2)
    images = ImageSet(shades, np.arange(30) % 2)
    splits = (images.subset(slice(start, None, 3)) for start in range(3))
    assert Dataset("files", ["a", "b"], *splits).duplicates().near == []
