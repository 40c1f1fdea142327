"""The Gaussian generator against torch's distributions, and its use of memory."""

from pathlib import Path

import numpy as np
import pytest
import torch
from torch.distributions import MultivariateNormal, kl_divergence

from gda_lightning.data.images import to_float
from gda_lightning.datamodules import ImageSet
from gda_lightning.errors import InputError
from gda_lightning.generators import Noise, Task, load_generator
from gda_lightning.generators.gaussian.generator import Gaussian
from tests.helpers import random_images

CPU = torch.device("cpu")


def fitted_gaussian(seed):
    images = random_images(40, (2, 3, 1), classes=2, seed=seed)
    generator = Gaussian(Task(images.shape, (20, 20)), noise=0.1)
    generator.fit(images)
    flat = to_float(torch.from_numpy(images.images)).flatten(1).double()
    classes = [flat[images.labels == label] for label in (0, 1)]
    laws = [MultivariateNormal(x.mean(0), x.T.cov() + 0.01 * torch.eye(6)) for x in classes]
    return generator, laws


def test_the_gaussian_has_its_classs_mean_and_covariance():
    generator, laws = fitted_gaussian(0)
    drawn = generator.draw(torch.ones(40_000).long(), Noise(0, 0, 40_000, CPU)).flatten(1).double()
    torch.testing.assert_close(drawn.mean(0), laws[1].mean, atol=0.015, rtol=0)
    torch.testing.assert_close(drawn.T.cov(), laws[1].covariance_matrix, atol=0.015, rtol=0)


def test_the_divergence_between_two_fits_is_torchs():
    (first, first_laws), (second, second_laws) = fitted_gaussian(0), fitted_gaussian(1)
    expected = sum(map(kl_divergence, first_laws, second_laws)).item() / 2
    assert first.divergence_from(second) == pytest.approx(expected, rel=1e-4)


def test_a_cut_generator_file_is_refused():
    fitted_gaussian(0)[0].save("whole.safetensors")
    Path("cut.safetensors").write_bytes(Path("whole.safetensors").read_bytes()[:-20])
    with pytest.raises(InputError, match="damaged"):
        load_generator("cut.safetensors")


def test_many_small_classes_take_no_more_rows_than_images():
    labels = np.concatenate([np.zeros(70, int), np.arange(1, 301)])
    images = ImageSet(random_images(len(labels), (8, 10, 1)).images, labels)
    generator = Gaussian(Task(images.shape, tuple(np.bincount(labels).tolist())), noise=0)
    generator.fit(images)
    assert sum(len(x) for x in generator.buffers()) <= 2 * len(images) + generator.rank
    drawn = generator.sample(len(images))
    alone = drawn.labels > 0  # A class of one image has no spread, whatever lies beside it.
    assert np.array_equal(drawn.images[alone], images.images[drawn.labels[alone] + 69])


def test_what_no_machine_holds_is_refused_at_once():
    with pytest.raises(InputError, match=r"GB of memory.*generator\.rank"):
        Gaussian(Task((512, 512, 3), (500,) * 10_000), rank=500)
