"""The benchmarks' baselines and inputs are what they claim to be. Nothing is timed here."""

import importlib
from pathlib import Path

import numpy as np
import pytest
import torch

from gda_lightning import theory
from gda_lightning.datamodules import GDADataModule
from tests.helpers import ROOT, random_images

pytestmark = pytest.mark.slow


@pytest.fixture
def baseline(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark)
    return importlib.import_module("speed.baseline")


def test_its_network_is_the_papers(baseline):
    assert sum(x.numel() for x in baseline.resnet18("cpu").parameters()) == 11_173_962


def test_its_batches_are_ours(baseline):
    images = random_images(20, (32, 32, 3))
    ours = list(GDADataModule(images, test=images).test_dataloader())
    torch.testing.assert_close(list(baseline.loader([images], 64, "cpu")), ours)


def test_its_trials_have_our_mean_gap(baseline):
    rng, ours = np.random.default_rng(0), theory.mixture_trials(10, 10, 50, 20_000)
    gaps = [baseline.mixture_gap(10, 10, 50, rng) for _ in range(300)]
    error = np.std(gaps) / np.sqrt(len(gaps))
    assert np.mean(gaps) == pytest.approx(np.abs(ours.risk - ours.train).mean(), abs=3 * error)


def test_a_clone_of_cifake_is_sorted_into_cifars_classes(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    from outside import pool_folder

    for name in ("cifar/train/airplane", "cifar/train/automobile", "cifake/DATASET/train/FAKE"):
        Path(name).mkdir(parents=True)
    for name in ("1000.jpg", "1000 (2).jpg"):
        Path("cifake/DATASET/train/FAKE", name).write_text(name)
    pool = pool_folder(Path("cifake"), Path("cifar"), Path("out"))
    found = {file.parent.name: file.read_text() for file in pool.glob("*/1000.jpg")}
    assert found == {"airplane": "1000.jpg", "automobile": "1000 (2).jpg"}
