"""The strong augmentation, mixup and CutMix, and users' own transforms."""

import logging
import random
from dataclasses import fields

import numpy as np
import pytest
import torch
from pytorch_lightning import Trainer
from torch import nn
from torchvision import transforms as v1
from torchvision.transforms import v2

from gda_lightning.classifier import Classifier
from gda_lightning.data.images import to_float
from gda_lightning.datamodules import GDADataModule, ImageSet, StrongAugment
from gda_lightning.datamodules.blending import Blend
from gda_lightning.errors import InputError
from tests.helpers import random_images

pytestmark = pytest.mark.filterwarnings("ignore:The transform `ToTensor:UserWarning")
FAMILIES = [field.name for field in fields(StrongAugment)][1:]
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def only(*families, **options):
    return StrongAugment(**{name: name in families for name in FAMILIES}, **options)


def views(augment, image, count=200):
    pixels = torch.as_tensor(image).expand(count, -1, -1, -1)
    return augment.apply(pixels, augment.draw(count, np.random.default_rng(0))).numpy()


def distinct(images):
    return {image.tobytes() for image in images}


@pytest.mark.parametrize("shape", [(8, 8, 1), (5, 13, 3), (1, 1, 3), (224, 224, 3)])
def test_without_families_or_strength_nothing_changes(shape):
    (image,) = random_images(1, shape).images
    for augment in (only(), StrongAugment(0, flip=False)):
        assert (views(augment, image, 3) == image).all()


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_moves_images_on_its_own(family):
    assert len(distinct(views(only(family), random_images(1, (8, 8, 3)).images[0]))) > 1


def test_flips_and_turns_give_exactly_the_symmetries_of_a_square():
    (image,) = random_images(1, (7, 7, 3)).images
    turns = [np.rot90(image, k) for k in range(4)]
    assert distinct(views(only("flip"), image)) == distinct([image, image[:, ::-1]])
    assert distinct(views(only("vertical_flip"), image)) == distinct([image, image[::-1]])
    assert distinct(views(only("quarter_turns"), image)) == distinct(turns)
    everything = distinct([*turns, *map(np.fliplr, turns)])
    assert distinct(views(only("quarter_turns", "flip"), image)) == everything
    with pytest.raises(InputError, match="square images, and these are 6x9x1"):
        GDADataModule(random_images(4, (6, 9, 1)), augment=only("quarter_turns"))


def test_shifts_are_whole_pixels_with_a_mirrored_border():
    (image,) = random_images(1, (8, 16, 1)).images
    padded = np.pad(image, ((1, 1), (2, 2), (0, 0)), "symmetric")
    crops = [padded[y : y + 8, x : x + 16] for y in range(3) for x in range(5)]
    assert distinct(views(only("shift"), image)) == distinct(crops)


def test_rotation_keeps_distances_in_an_elongated_image():
    image = np.zeros((31, 91, 1), np.uint8)
    image[14:17, 64:67] = 255  # 20 pixels right of the centre
    found = views(only("rotation"), image)[..., 0] / 255
    y, x = ((found * axis).sum((1, 2)) / found.sum((1, 2)) for axis in np.mgrid[-15:16, -45:46])
    assert np.hypot(x, y) == pytest.approx(20, abs=0.1)
    assert np.degrees(np.abs(np.arctan2(y, x))).max() == pytest.approx(20, abs=1)


def test_colour_keeps_the_luma_and_brightness_keeps_the_hue():
    image = np.full((4, 4, 3), (150, 100, 80), np.uint8)
    luma = views(only("colour"), image) @ [0.299, 0.587, 0.114]
    assert luma == pytest.approx(112.67, abs=0.51)
    red, green, blue = views(only("brightness"), image).astype(float).T
    assert (red - green) / (green - blue) == pytest.approx(2.5, abs=0.3)


def test_erasing_paints_one_box_on_a_quarter_of_the_images():
    image = 255 * (np.indices((20, 20, 1)).sum(0) % 2).astype(np.uint8)
    changed = (views(only("erasing"), image, 1000) != image)[..., 0]
    assert changed.any((1, 2)).mean() == pytest.approx(0.25, abs=0.04)
    assert (changed == changed.any(1)[:, None] & changed.any(2)[:, :, None]).all()


def test_the_device_needs_no_values_back_and_no_float64():
    """Meta tensors hold no values, so reading one fails."""
    rng, pixels = (
        np.random.default_rng(0),
        torch.empty(4, 8, 8, 3, dtype=torch.uint8, device="meta"),
    )
    draws = StrongAugment().draw(4, rng)
    images = to_float(StrongAugment().apply(pixels, draws))
    partners, patches = Blend(1, 1, 5).draw(4, rng)
    arguments = np.arange(4), np.column_stack([np.arange(4), partners]), patches
    blended, labels = Blend(1, 1, 5).apply(images, *(torch.tensor(x).to("meta") for x in arguments))
    assert draws.dtype == patches.dtype == np.float32
    assert blended.dtype == labels.dtype == torch.float32
    assert (blended.shape, labels.shape) == ((4, 3, 8, 8), (4, 5))


@pytest.mark.parametrize("options", [{"mixup": 1}, {"cutmix": 1}, {"mixup": 0.2, "cutmix": 1}])
def test_soft_labels_are_the_shares_of_the_pixels(options):
    greys, labels = np.array([0, 90, 255], np.uint8), np.arange(60) % 3
    real = np.broadcast_to(greys[labels, None, None], (60, 9, 7)), labels
    data = GDADataModule(real, test=real, classes=list("abcd"), **options)
    ((images, soft),) = data.train_dataloader()
    assert soft.shape == (60, 4)
    assert soft.sum(1).numpy() == pytest.approx(1)
    assert (soft.amax(1) < 0.95).sum() > 15
    assert 127.5 * (images.mean((1, 2, 3)).numpy() + 1) == pytest.approx(
        soft[:, :3].numpy() @ greys, abs=1e-3
    )
    assert (len(images.unique()) == 3) == ("mixup" not in options)
    assert next(iter(data.test_dataloader()))[1].tolist() == labels.tolist()


def test_the_classifier_learns_from_blended_batches(digits):
    torch.manual_seed(0)
    options = {"augment": StrongAugment(0.3, flip=False), "mixup": 0.2, "cutmix": 1, "steps": 60}
    data = GDADataModule(digits.train, validation=digits.test, **options)
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = Trainer(accelerator="cpu", max_epochs=1, **quiet)
    trainer.fit(Classifier(nn.Sequential(nn.Flatten(), nn.Linear(64, 10)), 10), data)
    assert trainer.callback_metrics["validation/accuracy"] > 0.75


def first_batches(transform, shape=(12, 12, 3)):
    """Of 16 copies of one image: the training batch, the test batch and the image."""
    image = random_images(1, shape).images
    copies = ImageSet(image.repeat(16, 0), np.zeros(16, int))
    data = GDADataModule(copies, test=copies, augment=transform)
    loaders = data.train_dataloader(), data.test_dataloader()
    return *(next(iter(x))[0] for x in loaders), torch.tensor(image[0]).permute(2, 0, 1) / 255


FLIP, TO_FLOAT = v2.RandomHorizontalFlip(), v2.ToDtype(torch.float32, scale=True)
PLAIN_FLIPS = {
    "v2": FLIP,
    "image, floats": v2.Compose([v2.ToImage(), FLIP, TO_FLOAT]),
    "v1": v1.Compose([v1.RandomHorizontalFlip(), v1.ToTensor()]),
    "via PIL": v1.Compose([v1.ToPILImage(), v1.RandomHorizontalFlip()]),
    "PIL and back": v1.Compose([v1.ToPILImage(), v1.RandomHorizontalFlip(), v1.PILToTensor()]),
    "in place": lambda x: x.copy_(x.flip(2)) if np.random.rand() < 0.5 else x,
}
NORMALISED_FLIPS = {
    "v2": v2.Compose([v2.ToImage(), FLIP, TO_FLOAT, v2.Normalize(MEAN, STD), v2.ToPureTensor()]),
    "v2 ToTensor": v2.Compose([v2.ToTensor(), v2.Normalize(MEAN, STD), FLIP]),
    "v1": v1.Compose([v1.RandomHorizontalFlip(), v1.ToTensor(), v1.Normalize(MEAN, STD)]),
    "Sequential": nn.Sequential(FLIP, TO_FLOAT, v2.Normalize(MEAN, STD, inplace=True)),
}


def assert_flipped_or_not(train, test, expected):
    torch.testing.assert_close(test, expected.expand_as(test))
    same, flipped = ((train - x).abs().amax((1, 2, 3)) < 1e-5 for x in (expected, expected.flip(2)))
    assert (same | flipped).all()
    assert 0 < same.sum() < len(train)


@pytest.mark.parametrize("shape", [(12, 10, 3), (8, 8, 1)])
@pytest.mark.parametrize("name", PLAIN_FLIPS)
def test_any_way_to_write_a_transform_gives_the_same_batches(name, shape):
    train, test, image = first_batches(PLAIN_FLIPS[name], shape)
    assert_flipped_or_not(train, test, 2 * image - 1)


@pytest.mark.parametrize("name", NORMALISED_FLIPS)
def test_normalize_reaches_evaluation_batches_too(name):
    train, test, image = first_batches(NORMALISED_FLIPS[name])
    assert_flipped_or_not(train, test, v2.Normalize(MEAN, STD)(image))


def global_states():
    return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()


@pytest.fixture
def warned(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("gda_lightning"), "propagate", True)
    return caplog


def test_a_usual_pipeline_varies_each_image_and_leaves_global_randomness_alone(warned):
    moves = [v2.RandomResizedCrop(12), v2.TrivialAugmentWide(), v2.ColorJitter(0.4, 0.4, 0.4, 0.1)]
    pipeline = v2.Compose([*moves, TO_FLOAT, v2.Normalize(MEAN, STD), v2.RandomErasing()])
    before = global_states()
    train, _, _ = first_batches(pipeline)
    assert global_states() == before
    assert len(distinct(train.numpy())) == 16
    assert not warned.text


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (v2.RandomResizedCrop(24), "12x12x3 images into 24x24x3"),
        (v2.Grayscale(3), "keep their colours"),
        (lambda x: v2.functional.normalize(x / 255, MEAN, STD), "white into -2.12"),
        (lambda x: x / 127.5 - 1, "white into -1, -0.247, 1"),
        (lambda x: x.float(), "white into 0, 96, 255"),
        (lambda x: x.clamp(0.0, 1.0), "white into 0, 1, 1"),
        (lambda x: x // 2, "white into 0, 0.188, 0.498"),
        (v2.Compose([TO_FLOAT, v2.RandomApply([v2.Normalize(MEAN, STD)])]), "white into"),
        (lambda x: x.convert("RGB"), "ToPILImage.*fails with AttributeError"),
        (lambda x: np.fliplr(x), "returned ndarray"),
        (v2.MixUp(num_classes=3), "mixup="),
        (lambda x: (x, x), "returned tuple"),
        (lambda image, label: image, "fails with TypeError"),
        ([FLIP], "Compose"),
    ],
)
def test_a_transform_that_cannot_work_is_refused_with_the_reason(transform, message):
    with pytest.raises(InputError, match=message):
        first_batches(transform)


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (v2.Compose([v2.Resize(16), v2.CenterCrop(12)]), "look smaller"),
        (lambda x, own=random.Random(0): x.roll(own.randrange(9)), "randomness of its own"),  # noqa: B008
    ],
)
def test_a_doubtful_transform_gets_a_warning(transform, message, warned):
    first_batches(transform)
    assert message in warned.text
