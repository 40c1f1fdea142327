import pytest
import torch
from pytorch_lightning.callbacks import LambdaCallback
from torch import nn

from gda_lightning.classifier import Classifier
from gda_lightning.classifier.resnet.convolution import Conv
from gda_lightning.classifier.resnet.network import ResNet
from gda_lightning.datamodules import GDADataModule
from gda_lightning.engine.ranks import Ranks
from tests.helpers import random_images


@pytest.mark.parametrize(
    ("name", "count"), [("resnet18", 11173962), ("resnet34", 21282122), ("resnet50", 23520842)]
)
def test_parameter_counts_are_the_papers(name, count):
    with torch.device("meta"):
        network = ResNet(name, 10, 3, 64)
    assert sum(parameter.numel() for parameter in network.parameters()) == count


@pytest.mark.parametrize("stride", [1, 2, 3, 4])
def test_a_stride_shrinks_the_maps_and_skips_no_pixel(stride):
    images = torch.randn(2, 3, 25, 25, requires_grad=True)
    maps = ResNet("resnet18", 10, 3, 16, stride).eval().stem(images)
    maps.sum().backward()
    assert maps.shape[2:] == (24 // stride + 1,) * 2
    assert images.grad.ne(0).all()


def used_schedule(steps, **options):
    seen = []

    def note(trainer, *_):
        group = trainer.optimizers[0].param_groups[0]
        seen.append((group["lr"], group["momentum"]))

    callbacks = [LambdaCallback(on_train_batch_end=note)]
    Ranks({"accelerator": "cpu"}).trainer(callbacks=callbacks).fit(
        Classifier(nn.Sequential(nn.Flatten(), nn.Linear(64, 10)), 10, **options),
        datamodule=GDADataModule(random_images(10), batch_size=2, steps=steps),
    )
    return torch.tensor(seen, dtype=torch.float64)


def torch_schedule(steps):
    optimizer = torch.optim.SGD([torch.zeros(1)], 0.2, 0.9)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.2, steps, pct_start=0.025)
    seen = []
    for _ in range(steps):
        seen.append((optimizer.param_groups[0]["lr"], optimizer.param_groups[0]["momentum"]))
        optimizer.step()
        scheduler.step()
    return torch.tensor(seen, dtype=torch.float64)


def test_the_schedule_is_one_cycle_lr_per_step_per_epoch_and_repeated():
    expected = torch_schedule(100)
    torch.testing.assert_close(used_schedule(100), expected)
    torch.testing.assert_close(used_schedule(200, cycles=2), expected.repeat(2, 1))
    torch.testing.assert_close(used_schedule(200, hold=2), expected.repeat_interleave(2, 0))


@pytest.mark.parametrize("width", [4, 8])
def test_narrow_channels_last_networks_get_the_gradients_of_float64(width):
    torch.manual_seed(0)
    network = Classifier(ResNet("resnet18", 10, 1, width), 10).eval()
    images = torch.randn(16, 1, 28, 28)

    def gradients(dtype):
        loss = network.to(dtype)(images.to(dtype)).square().sum()
        return [x.float() for x in torch.autograd.grad(loss, network.parameters())]

    torch.testing.assert_close(
        gradients(torch.float32), gradients(torch.float64), atol=1e-3, rtol=1e-2
    )


@pytest.mark.parametrize("shape", [(130, 128, 4, 4), (15, 128, 12, 16)])
def test_winograds_convolution_and_its_gradients_are_torchs(shape):
    torch.manual_seed(0)
    images, convolution = torch.randn(shape, requires_grad=True), Conv(128, 48, 3, 1)
    found = convolution(images)
    assert "Winograd" in found.grad_fn.name()
    expected = torch.conv2d(images.double(), convolution.weight.double(), padding=1).float()
    gradient, leaves = torch.randn_like(found), (images, convolution.weight)
    ours, theirs = ((x, *torch.autograd.grad(x, leaves, gradient)) for x in (found, expected))
    for one, other in zip(ours, theirs, strict=True):
        assert (one - other).norm() < 1e-5 * other.norm()
