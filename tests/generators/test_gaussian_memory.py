"""The Gaussian generator's memory follows the data's size."""

import numpy as np
import pytest

from gda_lightning.datamodules import ImageSet
from gda_lightning.errors import InputError
from gda_lightning.generators import Task
from gda_lightning.generators.gaussian.generator import Gaussian
from tests.helpers import random_images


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
