"""Whether mirroring spoils the classes, on images for which the answer is known."""

import numpy as np
import pytest
from PIL import Image, ImageDraw
from sklearn.datasets import load_sample_image

from gda_lightning.datamodules import ImageSet
from gda_lightning.datamodules.mirroring import find_mirror_conflict
from gda_lightning.report.lettering import font
from tests.helpers import random_images


def photographs(count, seed=0):
    """Return crops of two photographs, labelled by their photograph."""
    rng, labels = np.random.default_rng(seed), np.arange(count) % 2
    sources = [load_sample_image(name) for name in ("china.jpg", "flower.jpg")]
    corners = rng.integers((330, 540), size=(count, 2))
    crops = [
        sources[label][top : top + 96 : 3, left : left + 96 : 3]
        for label, (top, left) in zip(labels, corners, strict=True)
    ]
    return ImageSet(np.stack(crops), labels)


def printed(characters, count, jitter=2):
    rng, labels, images = np.random.default_rng(0), np.arange(count) % len(characters), []
    for label in labels:
        image, centre = Image.new("L", (32, 32)), 16 + rng.integers(-jitter, jitter + 1, 2)
        size = int(rng.integers(18, 24))
        ImageDraw.Draw(image).text(tuple(centre), characters[label], 255, font(size), "mm")
        images.append(np.array(image.rotate(rng.uniform(-12, 12))))
    return ImageSet(np.stack(images), labels)


def test_left_and_right_classes_are_found_and_named(digits):
    images = digits.train.images[np.isin(digits.train.labels, [4, 7])][:40].copy()
    images[1::2] = images[1::2, :, ::-1]
    conflict = find_mirror_conflict(ImageSet(images, 1 + np.arange(40) % 2))
    assert conflict.swapped == ((1, 2),)
    assert "'left' and 'right'" in conflict.describe(["unused", "left", "right"])


@pytest.mark.parametrize(
    ("characters", "jitter", "pairs"),
    [("AHMObdTUVW", 2, ((4, 5),)), ("←→↑↓", 7, ((0, 1),))],
    ids=["one pair among symmetric letters", "arrows anywhere"],
)
def test_the_pairs_that_trade_places_are_found(characters, jitter, pairs):
    assert find_mirror_conflict(printed(characters, 300, jitter)).swapped == pairs


def test_a_small_marker_on_photographs_is_found():
    images = photographs(200).images // 2
    sides = np.arange(200) // 2 % 2
    images[sides == 0, 10:14, 2:6] = images[sides == 1, 10:14, 26:30] = 255
    assert find_mirror_conflict(ImageSet(images, sides)).swapped == ((0, 1),)


def test_digits_lose_most_of_their_accuracy(digits):
    for images in (digits.train.subset(np.arange(100)), printed("0123456789", 200)):
        conflict = find_mirror_conflict(images)
        assert conflict.accuracy > 0.8 > 0.4 > conflict.mirrored_accuracy
        assert conflict == find_mirror_conflict(images)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("count", [10, 60, 300])
def test_photographs_and_noise_may_be_mirrored(count, seed):
    assert find_mirror_conflict(photographs(count, seed)) is None
    assert find_mirror_conflict(random_images(count, classes=2, seed=seed)) is None


@pytest.mark.parametrize("characters", ["AHMOTUVW", "↑↓", "AHMOTUVLF"])
def test_symmetric_classes_may_be_mirrored_even_if_a_few_others_face_one_way(characters):
    assert find_mirror_conflict(printed(characters, 300)) is None


def test_copies_within_a_group_are_no_evidence():
    copies = np.repeat(np.arange(60), 5)
    images = random_images(60).subset(copies).named(None, copies)
    assert find_mirror_conflict(images) is None


@pytest.mark.parametrize("labels", [[], [0], [3, 3], [0, 1], [0, 1] * 20])
def test_blank_and_tiny_sets_give_no_evidence(labels):
    images = ImageSet(np.zeros((len(labels), 1, 5, 3), np.uint8), np.array(labels, int))
    assert find_mirror_conflict(images) is None


def test_the_check_does_not_import_torch(python):
    program = "import sys, gda_lightning.datamodules.mirroring; print('torch' in sys.modules)"
    assert python("-c", program).stdout.strip() == "False"
