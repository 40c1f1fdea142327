"""The CUDA path. These skip without a GPU."""

import pytest
import torch
from pytorch_lightning.callbacks import LambdaCallback

from gda_lightning.classifier import Classifier
from gda_lightning.classifier.resnet.network import ResNet
from gda_lightning.datamodules import CropFlip, GDADataModule, transfer
from gda_lightning.engine.fitting import Session
from gda_lightning.engine.ranks import Ranks
from tests.helpers import TINY_GENERATORS, random_images, tiny

pytestmark = pytest.mark.gpu
ON_GPU = {"trainer.accelerator": "cuda"}


@pytest.mark.parametrize("resident", [True, False])
def test_batches_on_the_gpu_are_those_on_the_cpu(resident, monkeypatch):
    data = GDADataModule(random_images(50), random_images(200, seed=1), augment=CropFlip(2))
    expected = list(data.train_dataloader())
    monkeypatch.setattr(transfer, "has_room", lambda *_: resident)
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


@pytest.mark.parametrize("resident", [True, False])
@pytest.mark.parametrize("compiled", [False, True])
def test_a_training_step_never_waits_for_the_gpu(resident, compiled, tmp_path, monkeypatch):
    def forbid_waiting(trainer, module, batch, index):
        torch.cuda.set_sync_debug_mode("error" if 5 <= index < 40 else "default")

    monkeypatch.setattr(transfer, "has_room", lambda *_: resident)
    sets = (random_images(count, (32, 32, 3)) for count in (100, 1000))
    data = GDADataModule(*sets, steps=45, augment=CropFlip(), channels_last=True)
    classifier = Classifier(ResNet("resnet18", 10, 3, 8), 10, compile_for=64 if compiled else None)
    session = Session(Ranks({"accelerator": "cuda", "precision": "auto"}), tmp_path)
    watch = LambdaCallback(on_train_batch_start=forbid_waiting)
    try:
        session.fit(classifier, data, "probe", callbacks=[watch], for_generator=False)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert classifier.trainer.optimizers[0].defaults["fused"]


@pytest.mark.parametrize(
    "setting", ["compile=true", "trainer.precision=16-mixed", "trainer.gradient_clip_val=5"]
)
def test_each_way_to_train_learns(setting, train, capsys):
    assert train(setting, **ON_GPU, mG=0, steps=200, augment="none")["test"]["accuracy"] > 0.6
    assert "torch.compile failed" not in capsys.readouterr().err


def test_stylegan_fits_when_deterministic_kernels_are_asked_for(train, monkeypatch):
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    try:
        assert train("trainer.deterministic=true", **tiny("stylegan2_ada"), **ON_GPU)["steps"] == 6
    finally:
        torch.use_deterministic_algorithms(False)


def test_the_driver_counts_the_gpus_that_torch_does(python):
    program = "from gda_lightning.engine.hardware import *; print(cuda_device_count())"
    assert int(python("-c", program).stdout) == torch.cuda.device_count()
    assert int(python("-c", program, CUDA_VISIBLE_DEVICES="").stdout) == 0
