"""Each fault is planted in real digits, and fresh real digits are the clean control."""

import numpy as np
import pytest
import timm
import torch
from scipy.spatial.distance import cdist

from gda_lightning.datamodules import ImageSet
from gda_lightning.errors import InputError, RunError
from gda_lightning.pools.copies import find_neighbours
from gda_lightning.pools.features import Features
from gda_lightning.pools.quality import assess
from tests.helpers import random_images


@pytest.fixture(scope="module")
def measure(digits):
    def measured(images, labels):
        synthetic = ImageSet(images, labels)
        return assess(synthetic, digits.train, digits.validation, digits.classes, Features())

    return measured


@pytest.fixture(scope="module")
def clean(measure, digits):
    return measure(digits.test.images, digits.test.labels)


def jittered(images):
    noise = np.random.default_rng(0).integers(-6, 7, images.shape)
    return np.clip(images + noise, 0, 255).astype(np.uint8)


def test_fresh_real_images_raise_no_alarm(clean):
    assert (clean.warnings(), clean.tv_lower, clean.features) == ([], 0, "random_conv")
    assert clean.copy_rate < 0.01
    assert abs(clean.kid) < 0.05
    assert min(clean.precision, clean.recall, *clean.coverage.values()) > 0.75


@pytest.mark.parametrize("mirrored", [False, True])
def test_copies_are_counted(mirrored, measure, digits):
    images, labels = digits.test.images[:400].copy(), digits.test.labels[:400].copy()
    copies = jittered(digits.train.images[:100])
    images[:100], labels[:100] = (
        copies[:, :, ::-1] if mirrored else copies,
        digits.train.labels[:100],
    )
    found = measure(images, labels)
    assert found.copy_rate == pytest.approx(0.25, abs=0.01)
    assert "copies" in found.warnings()[0].text


def test_one_grey_level_decides_the_neighbour_of_a_large_dark_image():
    rng = np.random.default_rng(0)
    train, samples = (np.uint8(rng.random((n, 96, 96, 3)) < 0.001) for n in (40, 30))
    sets = (ImageSet(images, np.zeros(len(images), int)) for images in (samples, train))
    found = find_neighbours(*sets, torch.device("cpu"))
    both_ways = np.concatenate([train, train[:, :, ::-1]])
    distances = cdist(samples.reshape(30, -1), both_ways.reshape(80, -1), "sqeuclidean")
    chosen = distances[np.arange(30), found.rows + 40 * found.mirrored]
    assert np.array_equal(chosen, distances.min(1))


def test_a_collapsed_class_is_named(measure, digits):
    images, labels = digits.test.images.copy(), digits.test.labels
    images[labels == 3] = jittered(images[labels == 3][[0] * (labels == 3).sum()])
    found = measure(images, labels)
    assert found.collapsed == ["3"]
    assert min(found.coverage, key=found.coverage.get) == "3"


def test_a_pool_of_some_classes_is_judged_against_those(measure, digits):
    kept = digits.test.labels >= 7
    found = measure(digits.test.images[kept], digits.test.labels[kept])
    assert (found.missing, found.coverage["0"]) == (list("0123456"), None)
    assert (found.warnings(), found.tv_lower) == ([], 0)
    assert found.heldout == (digits.validation.labels >= 7).sum()
    assert found.recall > 0.75


def test_a_pool_of_a_class_that_nothing_is_held_out_of_gives_null_figures(digits):
    pool, heldout = (
        x.subset(np.flatnonzero(x.labels == y))
        for x, y in ((digits.test, 1), (digits.validation, 2))
    )
    found = assess(pool, digits.train, heldout, digits.classes, Features())
    assert (found.heldout, found.kid, found.tv_lower) == (0, None, None)


def test_a_variation_may_lie_nearer_to_its_source_than_a_copy():
    train = ImageSet(np.uint8([0, 100]).reshape(2, 1, 1), [0, 0])
    samples = ImageSet(np.uint8([5, 20, 80, 45]).reshape(4, 1, 1), [0] * 4)
    assert find_neighbours(samples, train, torch.device("cpu")).copied.tolist() == [1, 1, 1, 0]
    samples.sources = train.fingerprints()[[0] * 4]
    found = find_neighbours(samples, train, torch.device("cpu"))
    assert (found.copied.tolist(), found.is_source.tolist()) == ([1, 0, 1, 0], [1, 1, 0, 1])


@pytest.mark.slow
def test_close_variations_of_different_images_have_not_collapsed(digits):
    sources = digits.train.subset(np.tile(np.arange(100), 4))
    pool = ImageSet(jittered(sources.images), sources.labels)
    given = digits.train, digits.validation, digits.classes, Features()
    assert assess(pool, *given).collapsed
    pool.sources = sources.fingerprints()
    assert not assess(pool, *given).collapsed


def test_photographs_get_a_pretrained_network_if_it_is_available(monkeypatch):
    def chosen(size):
        return Features.for_images((size, size, 3), "auto", torch.device("cpu")).name

    def offline(_):
        raise RunError("could not download")

    monkeypatch.setattr("gda_lightning.pools.features.PRETRAINED", "test_resnet")
    weights = timm.create_model("test_resnet").state_dict()
    monkeypatch.setattr(
        "gda_lightning.classifier.backbones.model_files.ModelFiles.weights", lambda _: weights
    )
    assert (chosen(28), chosen(32)) == ("random_conv", "test_resnet")
    monkeypatch.setattr(
        "gda_lightning.classifier.backbones.model_files.ModelFiles.weights", offline
    )
    assert chosen(32) == "random_conv"


def test_noise_is_far_on_every_figure(measure, clean):
    noise = random_images(400)
    found = measure(noise.images, noise.labels)
    assert found.kid > 0.5
    assert max(found.precision, found.recall) < 0.05
    assert found.tv_lower > 0.9


def test_real_images_with_wrong_labels_are_told_apart(measure, digits):
    assert measure(digits.test.images, (digits.test.labels + 1) % 10).tv_lower > 0.7


def test_too_few_samples_give_null_figures(measure, digits):
    found = measure(digits.test.images[:2], digits.test.labels[:2])
    assert found.kid is found.precision is found.tv_lower is None


def test_a_named_network_gets_the_input_that_it_was_trained_on(monkeypatch):
    model = timm.create_model("test_resnet").eval()
    weights = model.state_dict()
    model.reset_classifier(0)
    monkeypatch.setattr(
        "gda_lightning.classifier.backbones.model_files.ModelFiles.weights", lambda _: weights
    )
    expects = timm.data.resolve_model_data_config(model)
    white = (1 - torch.tensor(expects["mean"])) / torch.tensor(expects["std"])
    found = Features("test_resnet")(ImageSet(np.full((1, 8, 8), 255, np.uint8), [0]))
    torch.testing.assert_close(found, model(white.view(3, 1, 1).expand(1, *expects["input_size"])))
    with pytest.raises(InputError, match=r"resnet18\.a1_in1k"):
        Features("resnet18.a1_in1")
