"""The quicker ways give what the plain ones give. A CPU stands in for the GPU's where it can."""

import copy
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from pytorch_lightning.callbacks import LambdaCallback
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend

from gda_lightning.classifier.module import Classifier, sgd
from gda_lightning.classifier.resnet.convolution import Conv
from gda_lightning.classifier.resnet.network import ResNet
from gda_lightning.datamodules import CropFlip, GDADataModule, transfer
from gda_lightning.engine import compiling
from gda_lightning.engine.fitting import Session
from gda_lightning.engine.ranks import Ranks
from gda_lightning.generators.edm.network import UNet
from tests.helpers import TINY_GENERATORS, ValueReads, random_images, read_csv, tiny

BFLOAT16 = "trainer.precision=bf16-mixed"


@pytest.mark.parametrize(("name", "width"), [("resnet18", 64), ("resnet50", 4)])
def test_inference_with_folded_norms_gives_the_logits_of_float64(name, width):
    torch.manual_seed(0)
    network, images = ResNet(name, 10, 3, width), torch.randn(8, 3, 32, 32)
    for norm in (x for x in network.modules() if isinstance(x, nn.BatchNorm2d)):
        for values in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
            nn.init.uniform_(values, 0.5, 1.5)
    expected = copy.deepcopy(network).eval().double()(images.double()).float()
    with torch.no_grad(), torch.profiler.profile() as profile:
        torch.testing.assert_close(network.eval()(images), expected, rtol=1e-4, atol=1e-4)
    used = {event.key for event in profile.key_averages()}
    assert "aten::batch_norm" not in used


def test_fused_sgd_is_plain_sgd_also_after_an_overflow_in_the_first_step():
    def trained(fused):
        torch.manual_seed(0)
        network = ResNet("resnet18", 10, 3, 2).double().to(memory_format=torch.channels_last)
        optimizer = sgd(network, fused, lr=0.01, momentum=0.9, weight_decay=0.01)
        scaler = torch.amp.GradScaler("cpu")
        for factor in (torch.inf, 1, 1):
            optimizer.zero_grad()
            scaler.scale(factor * network(torch.randn(4, 3, 16, 16).double()).mean()).backward()
            scaler.step(optimizer)
            scaler.update()
        return list(network.parameters())

    torch.testing.assert_close(trained(True), trained(False), rtol=1e-5, atol=1e-6)


@pytest.fixture
def compiler(monkeypatch):
    """Compile with this backend, which needs no C++ compiler."""

    def use(backend):
        torch.compiler.reset()
        compiled = torch.compile(compiling._forward, dynamic=False, backend=backend)
        monkeypatch.setattr(compiling, "_compiled_forward", lambda: compiled)

    return use


@pytest.mark.slow
def test_training_compiles_one_graph_once_and_saves_the_usual_weights(compiler, train, monkeypatch):
    # A graph holds ordinary convolutions, which round differently.
    monkeypatch.setattr("gda_lightning.classifier.resnet.convolution.MAX_PIXELS", 0)
    compiler(counter := CompileCounterWithBackend("eager"))
    keys = {"steps": None, "epochs": 2, "batch_size": 64}  # Each epoch ends with a shorter batch.
    plain = train(BFLOAT16, **keys, out="plain")
    assert counter.frame_count == 0
    compiled = train(BFLOAT16, **keys, compile=True, out="compiled")
    assert counter.frame_count == 1
    assert compiled["history"] == plain["history"]
    assert len({Path(x, "model.safetensors").read_bytes() for x in ("plain", "compiled")}) == 1


@pytest.mark.slow
def test_training_goes_on_if_compiling_fails(compiler, train, capsys):
    def broken(*_):
        raise OSError("no compiler")

    compiler(broken)
    assert train(mG=0, compile=True, out="a")["history"] == train(mG=0, out="b")["history"]
    assert capsys.readouterr().err.count("torch.compile failed") == 1


@pytest.mark.slow
def test_bfloat16_training_learns(train):
    results = train(BFLOAT16, mG=0, steps=100, batch_size=32, augment="none")
    assert results["test"]["accuracy"] > 0.6


@pytest.mark.parametrize("name", TINY_GENERATORS)
@pytest.mark.slow
def test_bfloat16_samples_are_near_float32s_and_are_cached_apart(name, sample):
    keys = tiny(name) | {
        "stylegan2_ada": {"generator.sampling.truncation": 0.7},
        "cdcgan": {"generator.steps": 60, "generator.lr": 0.01},  # Or its images are plain grey.
    }.get(name, {})
    whole, half = (
        np.load(Path(sample(*precision, **keys, mG=100)["out"], "samples.npz"))["image"].astype(int)
        for precision in ([], [BFLOAT16])
    )
    assert np.abs(whole - half).mean() < whole.std() / 30
    assert (whole != half).any() == (name != "gaussian")


@pytest.mark.parametrize("shape", [(32, 32, 3), (10, 14, 1)])
def test_the_u_net_samples_in_bfloat16_what_it_does_in_float64(shape):
    torch.manual_seed(0)
    network = UNet(shape, 10, 8, (1, 2), 1, (), 0.0).eval()
    for values in network.state_dict().values():  # Some layers start at nearly zero.
        values += torch.randn_like(values) * (0.05 if values.ndim == 4 else 0.3)
    images, embedding = torch.randn(3, shape[2], *shape[:2]), torch.randn(3, 32)
    expected = copy.deepcopy(network).double()(images.double(), embedding.double())
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        found = network(images, embedding)
    assert (found - expected).norm() < 0.03 * expected.norm()


def test_no_value_is_read_back_between_logged_steps(tmp_path):
    classifier = Classifier(ResNet("resnet18", 10, 1, 1), 10)
    data = GDADataModule(random_images(20), batch_size=4, steps=55, augment=CropFlip(1))
    with ValueReads(classifier) as reads:
        Session(Ranks({"accelerator": "cpu"}), tmp_path).fit(classifier, data, "probe")
    assert reads.steps - {0} == {50, 55}
    (row,) = read_csv(tmp_path / "metrics.csv")
    assert row["step"] == "49"
    assert float(row["train/lr"]) > 0 < float(row["train/loss"])


def test_callbacks_find_the_loss_of_an_epochs_last_step():
    losses = []

    def note(trainer, module, outputs, *_):
        losses.append((outputs["loss"], trainer.callback_metrics["train/loss"]))

    Ranks({"accelerator": "cpu"}).trainer(callbacks=[LambdaCallback(on_train_batch_end=note)]).fit(
        Classifier(nn.Sequential(nn.Flatten(), nn.Linear(64, 10)), 10),
        datamodule=GDADataModule(random_images(30), batch_size=10),
    )
    assert losses[-1][0] == losses[-1][1]


@pytest.mark.parametrize("resident", [False, True])
def test_prefetched_batches_and_their_position_are_the_plain_ones(resident, monkeypatch):
    real, pool = random_images(30), random_images(70, seed=1)
    data = GDADataModule(real, pool, test=random_images(600), batch_size=10, augment=CropFlip(2))
    expected = [list(data.train_dataloader()), list(data.test_dataloader())]
    placement = replace(data._placement(), batches_ahead=3)
    monkeypatch.setattr(data, "_placement", lambda: placement)
    monkeypatch.setattr(transfer, "has_room", lambda *_: resident)
    found = [list(data.train_dataloader()), list(data.test_dataloader())]
    torch.testing.assert_close(found, expected, rtol=0, atol=0)
    next(iter(loader := data.train_dataloader()))
    assert loader.state_dict() == {"epoch": 0, "position": 1}


def test_the_prefetcher_works_ahead_and_passes_errors_on():
    reached = threading.Event()

    def prepare(number):
        if number == 2:
            reached.set()
        return 6 // (3 - number)

    results = transfer.prefetched(prepare, range(9), ahead=2)
    assert next(results) == 2
    assert reached.wait(30)
    assert [next(results), next(results)] == [3, 6]
    with pytest.raises(ZeroDivisionError):
        next(results)


@pytest.mark.parametrize("flip", [False, True])
def test_the_gpus_way_to_crop_and_flip_is_the_hosts(flip):
    pixels, augment = torch.from_numpy(random_images(300, (6, 9, 3)).images), CropFlip(2, flip)
    draws = torch.from_numpy(augment.draw(300, np.random.default_rng(0)))
    assert torch.equal(augment._in_fixed_shapes(pixels, *draws.T), augment.apply(pixels, draws))


@pytest.mark.parametrize(("kernel", "stride"), [(3, 1), (3, 2), (1, 1), (1, 2)])
@pytest.mark.parametrize("size", [(1, 1), (2, 2), (1, 3), (4, 1), (3, 4), (5, 5)])
def test_small_maps_get_torchs_own_convolution_and_gradients(kernel, stride, size):
    torch.manual_seed(0)
    conv = Conv(3, 5, kernel, stride).double()
    images = torch.randn(4, 3, *size, dtype=torch.float64, requires_grad=True)
    outputs = conv(images), torch.conv2d(images, conv.weight, None, stride, kernel // 2)
    gradients = [torch.autograd.grad(x.sin().sum(), (images, conv.weight)) for x in outputs]
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(*gradients)
