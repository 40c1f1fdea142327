"""The CUDA path. These skip without a GPU."""

import pytest
import torch

from gda_lightning.datamodules import CropFlip, GDADataModule
from gda_lightning.runtime.ranks import Ranks
from tests.helpers import TINY_GENERATORS, random_images, tiny

pytestmark = pytest.mark.gpu
ON_GPU = {"trainer.accelerator": "cuda"}


def test_batches_on_the_gpu_are_those_on_the_cpu():
    data = GDADataModule(random_images(50), random_images(200, seed=1), augment=CropFlip(2))
    expected = list(data.train_dataloader())
    data.trainer = Ranks({"accelerator": "cuda"}).trainer()
    found = list(data.train_dataloader())
    assert found[0][0].is_cuda
    torch.testing.assert_close(found, expected, check_device=False)


@pytest.mark.parametrize("name", TINY_GENERATORS)
def test_the_job_learns_in_mixed_precision(name, train):
    results = train(**tiny(name), **ON_GPU, steps=200, real_fraction=0.9, augment="none")
    assert results["test"]["accuracy"] > 0.6


def test_two_gpus_train_with_synchronised_batch_norm(train):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two CUDA devices")
    keys = ("trainer.devices=2", "trainer.sync_batchnorm=true")
    results = train(*keys, **ON_GPU, steps=200, augment="none")
    assert results["world_size"] == 2
    assert results["test"]["accuracy"] > 0.6
