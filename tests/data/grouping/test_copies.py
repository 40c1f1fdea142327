"""Planted copies are found, and images that are merely of one kind are not taken for copies."""

import numpy as np
import pytest
from sklearn.datasets import load_digits

from gda_lightning.data.grouping.copies import find_copies, find_originals
from gda_lightning.data.grouping.search import Index
from tests.data.grouping.scenes import VARIATIONS, partition, scenes


def copies_among(images, labels=None):
    labels = np.arange(len(images)) % 2 if labels is None else labels
    return find_copies(np.stack([np.atleast_3d(image) for image in images]), labels)


@pytest.mark.parametrize("variation", VARIATIONS)
def test_each_variation_is_linked_to_its_original_and_nothing_else(variation):
    images = scenes(60)
    found = copies_among(images + [VARIATIONS[variation](image) for image in images[:5]])
    assert partition(found.near) == {frozenset({row, 60 + row}) for row in range(5)}
    assert partition(found.exact) == set()


def test_exact_copies_are_linked_across_classes_at_any_resolution():
    images = np.random.default_rng(0).integers(0, 256, (6, 2, 2, 1), np.uint8)
    images[5] = images[0]
    found = copies_among(images)
    assert partition(found.exact) == partition(found.near) == {frozenset({0, 5})}


def test_a_few_things_with_many_exposures_each_stay_whole_and_apart():
    rng = np.random.default_rng(0)
    things = np.repeat(np.arange(6), 25)
    originals = np.stack(scenes(6))[things]
    exposed = originals * rng.uniform(0.5, 1, (150, 1, 1, 1)) + rng.normal(0, 3, originals.shape)
    found = copies_among(exposed.clip(0, 255).astype(np.uint8), things % 2)
    assert partition(found.near) == partition(things)


@pytest.mark.slow
def test_a_chain_of_frames_does_not_swallow_its_class():
    panorama = np.concatenate(scenes(5, seed=1), axis=1)
    frames = [panorama[:, left : left + 48] for left in range(150)]
    found = copies_among(frames + scenes(150), np.arange(300) // 150)
    sizes = sorted(map(len, partition(found.near)))
    assert sum(sizes) >= 145
    assert 25 <= sizes[-1] <= 50


def test_handwritten_digits_hold_no_copies_but_those_planted():
    digits = load_digits()
    images = (digits.images[:600] * 15.9).astype(np.uint8)
    found = copies_among([*images, images[7, :, ::-1]], np.r_[digits.target[:600], 7])
    assert partition(found.near) == {frozenset({7, 600})}


def test_blank_images_of_different_shades_are_not_copies():
    shades = np.arange(30, dtype=np.uint8)[:, None, None] * np.ones((16, 16), np.uint8)
    assert partition(copies_among(shades).near) == set()


@pytest.mark.parametrize(("resolution", "mode"), [(48, "RGB"), (96, "RGB"), (32, "L")])
def test_originals_are_found_for_a_pool_of_another_shape(resolution, mode):
    originals = scenes(40)
    pool = [vary(originals[row]) for row, vary in enumerate(VARIATIONS.values())]
    pool += [originals[20], *scenes(200, seed=1)]
    size = (resolution, resolution)
    pixels = np.stack([np.atleast_3d(x.resize(size).convert(mode)) for x in pool])
    found = find_originals(np.stack(originals), np.array_split(pixels, 3))
    assert found.tolist() == [*range(len(VARIATIONS)), 20] + [-1] * 200


def test_without_originals_or_images_nothing_is_found():
    images = np.stack(scenes(3))
    assert find_originals(images[:0], [images]).tolist() == [-1] * 3
    assert find_originals(images, []).tolist() == []
    assert find_originals(images[:1], [images]).tolist() == [0, -1, -1]


def test_the_index_finds_what_an_exhaustive_search_finds():
    rng = np.random.default_rng(0)
    entries = rng.normal(size=(10_000, 64)).astype(np.float32)
    entries /= np.linalg.norm(entries, axis=1, keepdims=True)
    queries = entries[:500] + rng.normal(0, 0.04, (500, 64)).astype(np.float32)
    found, _ = Index(entries).nearest(queries)
    assert np.mean(found == (queries @ entries.T).argmax(1)) > 0.97


def test_classes_that_each_have_one_look_are_not_copies():
    labels = np.arange(150) % 5
    noise = np.random.default_rng(0).normal(0, 3, (150, 48, 48, 3))
    images = (np.stack(scenes(5))[labels] + noise).clip(0, 255).astype(np.uint8)
    assert partition(copies_among(images, labels).near) == set()
