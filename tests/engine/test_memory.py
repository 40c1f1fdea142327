"""Batches that are split to fit, and the advice when they do not."""

import copy
import re

import numpy as np
import pytest
import torch
from pytorch_lightning.plugins import MixedPrecision
from torch import nn

from gda_lightning.classifier import Classifier
from gda_lightning.datamodules import GDADataModule
from gda_lightning.engine.fitting import Session, seeded
from gda_lightning.engine.hardware import gpu_sampling_batch_size
from gda_lightning.engine.ranks import Ranks
from gda_lightning.errors import InputError, RunError
from gda_lightning.generators import Generator, Task
from gda_lightning.generators.cdcgan import generator as cdcgan
from gda_lightning.generators.edm import generator as edm
from gda_lightning.generators.edm.training import EDMTraining
from gda_lightning.generators.stylegan2_ada import generator as stylegan2_ada
from gda_lightning.generators.training import GeneratorTraining
from tests.helpers import random_images, tiny

TASK = Task((8, 8, 1), (4,) * 10)


def session(folder, **keys):
    return Session(Ranks({"accelerator": "cpu", **keys}), folder)


def sizes_seen(network):
    """Filled with the size of each batch that passes through it, or through a copy of it."""
    sizes = []
    network.register_forward_pre_hook(lambda _, given: sizes.append(len(given[0])))
    return sizes


@pytest.mark.parametrize("scaled", [False, True], ids=["float32", "with a gradient scaler"])
def test_a_classifier_takes_the_same_steps_in_uneven_parts(scaled):
    whole = nn.Sequential(nn.Conv2d(1, 4, 3), nn.Tanh(), nn.Flatten(), nn.Linear(144, 10))
    split, start = copy.deepcopy(whole), copy.deepcopy(whole)
    sizes = sizes_seen(split)
    for network, most in ((whole, None), (split, 6)):
        classifier = Classifier(network, 10, class_weights=np.linspace(0.5, 1.5, 10))
        classifier.micro_batch = most
        precision = MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", 1024))
        keys = {"plugins": [precision], "precision": None} if scaled else {}
        trainer = Ranks({"accelerator": "cpu"}).trainer(gradient_clip_val=0.5, **keys)
        trainer.fit(classifier, GDADataModule(random_images(40), batch_size=16, steps=4, mixup=1))
    assert sizes == [6, 5, 5] * 4
    assert (whole[3].weight - start[3].weight).abs().max() > 0.01
    torch.testing.assert_close(
        split.state_dict(), whole.state_dict(), rtol=0, atol=1e-4 if scaled else 1e-6
    )


def _without_batch_statistics(module):
    """They are all that ties an image's loss to the rest of its batch."""
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.forward = lambda x: x


@pytest.mark.parametrize(
    "make",
    [
        lambda: edm.EDM(TASK, "unet", 8, [1], 1, [], 0, 0, steps=2, batch_size=16, lr=0),
        lambda: cdcgan.CDCGAN(TASK, width=8, latent=4, steps=2, batch_size=16, lr=0),
        lambda: stylegan2_ada.StyleGAN2ADA(TASK, 2, 16, 0, latent=4, style=4, channel_max=4),
    ],
    ids=["edm", "cdcgan", "stylegan2_ada"],
)
def test_a_generator_gets_the_gradients_of_its_whole_batch(make, tmp_path, monkeypatch):
    real = random_images(1).subset(np.zeros(16, int))  # Any part has the whole's statistics.
    randn = torch.randn  # Only a step's noise, and no initial weight, is asked for on a device.
    monkeypatch.setattr(torch, "randn", lambda *x, **on: (torch.ones if on else randn)(*x, **on))
    monkeypatch.setattr(torch, "randn_like", torch.ones_like)
    monkeypatch.setattr(GeneratorTraining, "setup", lambda x, stage: _without_batch_statistics(x))
    steps = []

    def noting(module):
        steps.append(
            {name: x.grad.clone() for name, x in module.named_parameters() if x.grad is not None}
        )

    monkeypatch.setattr(GeneratorTraining, "on_after_backward", noting)
    for most in (None, 4):
        with seeded(0):
            generator = make()
            sizes = sizes_seen(next(generator.children()))
            generator.fit(real, session(tmp_path, generator_micro_batch=most))
        assert set(sizes) == {most or 16}
    half = len(steps) // 2
    assert half >= 2
    for whole, split in zip(steps[:half], steps[half:], strict=True):
        for network in {name.partition(".")[0] for name in whole}:
            expected, found = (
                torch.cat([x.flatten() for name, x in step.items() if name.startswith(network)])
                for step in (whole, split)
            )
            assert (found - expected).norm() < 1e-3 * expected.norm()


def _full(message, kind=RuntimeError):
    def fail(*_, **__):
        raise kind(message)

    return fail


@pytest.mark.parametrize(
    ("place", "fault", "advice"),
    [
        ((EDMTraining, "_loss"), _full("", torch.OutOfMemoryError), "generator_micro_batch=4"),
        ((Generator, "sample_batch"), _full("MPS backend out of memory"), "sampling_batch=512"),
        ((Classifier, "_loss"), lambda *_: torch.empty(2**60, dtype=torch.uint8), "micro_batch=8"),
    ],
)
def test_full_memory_names_a_key_that_the_command_takes(place, fault, advice, train, monkeypatch):
    monkeypatch.setattr(*place, fault)
    with pytest.raises(RunError, match=re.escape(f"is full. Set trainer.{advice} ")):
        train(**tiny("edm"))
    name, size = advice.split("=")
    assert getattr(Ranks({name: int(size)}).settings, name) == int(size)


def test_other_faults_are_not_taken_for_full_memory(train, monkeypatch):
    monkeypatch.setattr(Classifier, "_loss", _full("mat1 and mat2 differ"))
    with pytest.raises(RuntimeError, match=r"^mat1"):
        train(mG=0)


def test_the_sampling_batch_changes_no_image(sample):
    first, second = (
        np.load(
            sample(f"trainer.sampling_batch={x}", cache=f"c{x}", out=f"s{x}")["out"]
            + "/samples.npz"
        )
        for x in (7, 64)
    )
    np.testing.assert_allclose(first["image"], second["image"], atol=1)


def test_a_gpu_samples_fewer_images_from_a_larger_network():
    small, cifar_edm, ddpm_256 = 10**6, 56 * 10**6, 114 * 10**6
    assert gpu_sampling_batch_size((32, 32, 3), small) == 512
    assert gpu_sampling_batch_size((32, 32, 3), cifar_edm) == 256
    assert gpu_sampling_batch_size((256, 256, 3), ddpm_256) == 4
    assert gpu_sampling_batch_size((1024, 1024, 3), 10**9) == 1


def test_lightnings_own_accumulation_points_to_ours(train):
    with pytest.raises(InputError, match=r"trainer\.micro_batch"):
        train("trainer.accumulate_grad_batches=2")
