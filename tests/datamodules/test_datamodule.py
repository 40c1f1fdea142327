"""Mixing, order, sharding and augmentation."""

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as reference

from gda_lightning.data.images import to_float, to_pixels
from gda_lightning.datamodules import CropFlip, GDADataModule, ImageSet, StrongAugment
from gda_lightning.datamodules.loaders import Placement
from gda_lightning.errors import InputError
from tests.helpers import numbered, random_images


def mixed(m_S, m_G, **options):
    return GDADataModule(numbered(0, m_S), numbered(m_S, m_S + m_G), **options)


def shown(loader):
    return [labels.tolist() for _, labels in loader]


def on_rank(data, rank, world_size, monkeypatch):
    placement = Placement(rank, world_size, torch.device("cpu"), torch.contiguous_format)
    monkeypatch.setattr(data, "_placement", lambda: placement)
    return data


def random_sizes():
    rng = np.random.default_rng(0)
    return [tuple(rng.integers((1, 0, 2), (200, 900, 70)).tolist()) for _ in range(20)]


@pytest.mark.parametrize(("m_S", "m_G", "size"), [(100, 10**6, 512), (5, 0, 8), *random_sizes()])
def test_an_epoch_shows_each_image_once_and_every_batch_is_in_ratio(m_S, m_G, size):
    batches = [np.array(x) for x in shown(mixed(m_S, m_G, batch_size=size).train_dataloader())]
    assert np.array_equal(np.sort(np.concatenate(batches)), np.arange(m_S + m_G))
    for batch in batches:
        assert len(batch) <= size
        assert abs((batch < m_S).sum() - len(batch) * m_S / (m_S + m_G)) < 1


@pytest.mark.parametrize("fraction", [0, 0.25, 1])
def test_real_fraction_overrides_the_ratio(fraction):
    data = mixed(10, 1000, batch_size=16, real_fraction=fraction, steps=30)
    real = (np.array(shown(data.train_dataloader())) < 10).sum(1)
    assert set(real) == {16 * fraction}
    assert data.shown(30) == (480 * fraction, 480 * (1 - fraction))


@pytest.mark.parametrize("steps", [None, 11])
def test_training_can_finish_on_real_images(steps):
    plain, data = (mixed(10, 100, batch_size=10, steps=steps, real_only_from=x) for x in (None, 8))
    batches = shown(data.train_dataloader())
    assert batches[:8] == shown(plain.train_dataloader())[:8]
    assert np.max(batches[8:]) < 10
    assert data.shown(11) == ((np.array(batches) < 10).sum(), (np.array(batches) >= 10).sum())


def test_the_order_follows_from_seed_epoch_and_position():
    loader = mixed(30, 70, batch_size=10).train_dataloader()
    first, second = shown(loader), shown(loader)
    assert first != second
    assert first != shown(mixed(30, 70, batch_size=10, seed=1).train_dataloader())
    resumed = mixed(30, 70, batch_size=10).train_dataloader()
    resumed.load_state_dict({"epoch": 1, "position": 4})
    assert shown(resumed) == second[4:]


AUGMENTED = [
    {"augment": CropFlip(2)},
    {"augment": StrongAugment(vertical_flip=True, quarter_turns=True)},
    {"augment": StrongAugment(), "mixup": 0.4, "cutmix": 1},
    {"augment": v2.RandomCrop(9, padding=2), "cutmix": 1},
]


@pytest.mark.parametrize("options", AUGMENTED)
def test_a_resumed_loader_gives_the_same_augmented_batches(options):
    whole, resumed = (
        GDADataModule(random_images(40, (9, 9, 3)), batch_size=8, **options).train_dataloader()
        for _ in range(2)
    )
    resumed.load_state_dict({"epoch": 0, "position": 3})
    torch.testing.assert_close(list(resumed), list(whole)[3:], rtol=0, atol=0)


@pytest.mark.parametrize("options", AUGMENTED)
@pytest.mark.parametrize("world_size", [2, 3])
def test_the_ranks_shares_add_up_to_the_one_process_batch(world_size, options, monkeypatch):
    images = ImageSet(random_images(125, (9, 9, 3)).images, np.arange(125))
    parts = images.subset(slice(20)), images.subset(slice(20, None))
    data = GDADataModule(*parts, batch_size=12, **options)
    whole = list(data.train_dataloader())
    shares = [
        list(on_rank(data, rank, world_size, monkeypatch).train_dataloader())
        for rank in range(world_size)
    ]
    for (pixels, labels), *pieces in zip(whole, *shares, strict=True):
        for rank, (its_pixels, its_labels) in enumerate(pieces):
            assert torch.equal(its_labels, labels[rank::world_size])
            assert torch.equal(its_pixels, pixels[rank::world_size])


@pytest.mark.parametrize("count", [1, 597, 769])
def test_evaluation_counts_each_image_once_in_equally_many_batches(count, monkeypatch):
    data = mixed(10, 0, test=numbered(0, count))
    shares = [shown(on_rank(data, rank, 3, monkeypatch).test_dataloader()) for rank in range(3)]
    assert len({len(share) for share in shares}) == 1
    assert sorted(x for share in shares for batch in share for x in batch) == list(range(count))


def test_m_G_draws_from_all_of_a_sorted_pool_and_holds_out_the_rest():
    pool = random_images(1000)
    np.savez("pool.npz", image=pool.images, label=np.sort(pool.labels))
    data = GDADataModule(random_images(10, seed=1), "pool.npz", m_G=200)
    assert np.bincount(data.synthetic.labels, minlength=10).min() > 8
    both = np.concatenate([data.synthetic.fingerprints(), data.heldout_synthetic.fingerprints()])
    assert sorted(both) == sorted(pool.fingerprints())


def test_crops_and_flips_are_torchvisions():
    pixels, augment = torch.from_numpy(random_images(600, (6, 9, 3)).images), CropFlip(2)
    draws = augment.draw(600, np.random.default_rng(0))
    assert len(np.unique(draws, axis=0)) == 5 * 5 * 2
    for image, found, (top, left, mirrored) in zip(
        pixels, augment.apply(pixels, draws), draws.tolist(), strict=True
    ):
        image = image.permute(2, 0, 1)
        padded = reference.pad(reference.horizontal_flip(image) if mirrored else image, [2])
        assert torch.equal(found.permute(2, 0, 1), reference.crop(padded, top, left, 6, 9))


def test_every_pixel_value_survives_the_trip_through_floats():
    pixels = torch.arange(256, dtype=torch.uint8).view(1, 16, 16, 1)
    assert to_float(pixels).aminmax() == (-1, 1)
    assert torch.equal(to_pixels(to_float(pixels)), pixels)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"synthetic": random_images(5, (4, 4, 1))}, "4x4x1"),
        ({"synthetic": (np.zeros((2, 8, 8)), [0, 1])}, "uint8"),
        ({"synthetic": random_images(5), "m_G": 6}, "holds 5"),
        ({"mixup": -1}, "mixup must be 0"),
        ({"classes": ["a", "b"]}, "label 9, but the 2 classes"),
        ({"test": "nowhere"}, "does not exist"),
        ({"synthetic": random_images(5), "real_fraction": 2}, "real_fraction"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(InputError, match=message):
        GDADataModule(random_images(10), **options)


GREYS = {"ant": 40, "bee": 120, "cat": 200}


def write_classes(folder, names=GREYS, count=10, side=12):
    """Each image's first pixel tells its class."""
    for name in names:
        (folder / name).mkdir(parents=True)
        for index in range(count):
            Image.new("L", (side, side), GREYS[name] + index).save(folder / name / f"{index}.png")
    return folder


def labelled_rightly(images, classes):
    expected = np.array([GREYS[classes[label]] for label in images.labels])
    return len(images) and (np.abs(images.images[:, 0, 0, 0] - expected) < 10).all()


def test_from_path_splits_a_folder(tmp_path):
    data = GDADataModule.from_path(write_classes(tmp_path / "all"), size=(8, 10), batch_size=4)
    splits = data.real, data.validation, data.test
    assert data.classes == list(GREYS)
    assert [len(x) for x in splits] == [19, 5, 6]
    assert len({x for images in splits for x in images.fingerprints()}) == 30
    assert all(labelled_rightly(images, data.classes) for images in splits)
    assert next(iter(data.train_dataloader()))[0].shape == (4, 1, 8, 10)


def test_folders_and_tables_are_matched_by_class_name_and_fitted_in_size(tmp_path):
    real = write_classes(tmp_path / "real")
    made = write_classes(tmp_path / "made", ["bee", "cat"], side=20)
    (tmp_path / "test.csv").write_text("path,label\nmade/cat/1.png,cat\n")
    for classes in (None, ["cat", "ant", "bee"]):
        data = GDADataModule(real, made, test="test.csv", classes=classes)
        assert data.classes == (classes or list(GREYS))
        assert data.synthetic.shape == (12, 12, 1)
        assert all(
            labelled_rightly(x, data.classes) for x in (data.real, data.synthetic, data.test)
        )
    with pytest.raises(InputError, match="class 'ant', which the data lacks"):
        GDADataModule(made, validation=real)
    with pytest.raises(InputError, match="Give classes="):
        GDADataModule(random_images(10), made)


def test_a_folder_with_splits_gives_each_argument_its_own(tmp_path):
    write_classes(tmp_path / "set" / "train")
    write_classes(tmp_path / "set" / "test", count=2)
    for data in (GDADataModule("set"), GDADataModule("set/train", test="set")):
        assert (len(data.real), len(data.test)) == (30, 6)
    with pytest.raises(InputError, match="no validation split"):
        GDADataModule("set", validation="set")
