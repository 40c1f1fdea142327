"""`generator=vary` against the moments that its formula keeps."""

import numpy as np
import pytest
import torch

from gda_lightning.datamodules import CropFlip, GDADataModule, ImageSet
from gda_lightning.generators import Task, load_generator
from gda_lightning.generators.vary.generator import Vary

SHAPE = (6, 10, 3)


@pytest.fixture
def real():
    """Classes 0 and 2 have their own means and spreads. Each image is one shade over a ramp."""
    rng, labels = np.random.default_rng(0), np.repeat([0, 2], [20, 12])
    shades = np.where(labels, rng.normal(160, 6, 32), rng.normal(80, 12, 32))
    ramp = np.broadcast_to(2 * np.arange(10)[:, None], SHAPE)
    return ImageSet(np.uint8(shades.reshape(-1, 1, 1, 1) + ramp), labels)


def fitted(real, **keys):
    generator = Vary.create(Task(SHAPE, (20, 0, 12)), keys, {})
    generator.fit(real)
    return generator


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("strength", [0.4, 1])
def test_each_pixel_keeps_its_class_mean_and_variance(real, strength, mirror):
    samples = fitted(real, mirror=mirror).start_from(real, strength).sample(4000)
    for label in (0, 2):
        made, own = (x.images[x.labels == label] for x in (samples, real))
        own = np.concatenate([own, own[:, :, ::-1]]) if mirror else own
        assert made.mean(0) == pytest.approx(own.mean(0), abs=1.2)
        assert made.std(0) == pytest.approx(own.std(0), rel=0.08)


@pytest.mark.parametrize("strength", [0, 0.6, 1])
def test_strength_sets_the_correlation_with_the_source(real, strength):
    generator = fitted(real).start_from(real, strength)
    samples, sources = generator.sample(3000), real.images[generator.source_rows(0, 3000)]
    made, own = (x[samples.labels == 0, 2, 3, 0] for x in (samples.images, sources))
    assert np.corrcoef(made, own)[0, 1] == pytest.approx((1 - strength**2) ** 0.5, abs=0.06)


@pytest.mark.parametrize(("regions", "correlation"), [(1, 1), (3, 0)])
def test_regions_free_distant_pixels_from_each_other(real, regions, correlation):
    samples = fitted(real, regions=regions).sample(3000)
    made = samples.images[samples.labels == 0, :, :, 0]
    assert np.corrcoef(made[:, 0, 0], made[:, -1, -1])[0, 1] == pytest.approx(correlation, abs=0.06)


def test_a_stored_generator_gives_the_same_samples_in_any_batches(real):
    (generator := fitted(real, mirror=True, donors_kept=15)).save("vary.safetensors")
    stored = load_generator("vary.safetensors")
    stored.batch_size_override = 7
    first, second = (x.start_from(real, [0.2, 1]).sample(30).images for x in (generator, stored))
    assert np.abs(first.astype(int) - second).max() <= 1


@pytest.mark.parametrize("real_fraction", [0, 0.5, 1])
def test_synthetic_images_can_skip_the_augmentation(real_fraction):
    real, synthetic = ((np.full((8, 4, 4), 255, np.uint8), np.full(8, x)) for x in (0, 1))
    keys = {"augment": CropFlip(3), "batch_size": 8, "steps": 1, "real_fraction": real_fraction}
    both, spared = (
        next(iter(GDADataModule(real, synthetic, augment_synthetic=x, **keys).train_dataloader()))
        for x in (True, False)
    )
    assert (both[0] < 1).any()
    assert torch.equal(spared[0], torch.where(spared[1].view(-1, 1, 1, 1) == 1, 1.0, both[0]))
