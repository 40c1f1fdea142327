"""A generator, a model, an augmentation and a data source, each added from outside the package."""

import dataclasses
import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml

import gda_lightning
from gda_lightning.cli import main
from gda_lightning.errors import InputError
from gda_lightning.run.config import RunSettings
from tests.helpers import ROOT, read_csv

FILES = {
    "stripes.py": """
import numpy as np
from gda_lightning.components import DataSettings, key, rules
from gda_lightning.datamodules import ImageSet, Parts

class Stripes(DataSettings):
    count: int = key(100, rules.count(10), "Images.")

    def read(self, cache):
        labels = np.arange(self.count) % 2
        pixels = np.random.default_rng(0).integers(0, 100, (self.count, 6, 6), np.uint8)
        pixels[labels == 1, ::2] += 150
        return Parts(["plain", "striped"], ImageSet(pixels, labels))
""",
    "conf/data/stripes.yaml": "# @package _global_\ndata: {_target_: stripes.Stripes, count: 200}\n"
    "steps: 30\nbatch_size: 16\nmG: 50\nmodel: {width: 8}\n",
    "perceptron.py": """
import math
from torch import nn
from gda_lightning.components import ModelSettings

class Perceptron(ModelSettings):
    width: int = 3
    saw_outside_data = False

    def build(self, shape, classes):
        first = nn.Linear(math.prod(shape), self.width)
        return nn.Sequential(nn.Flatten(), first, nn.Tanh(), nn.Linear(self.width, classes))
""",
    "conf/model/perceptron.yaml": "_target_: perceptron.Perceptron\nwidth: 5\n",
    "negative.py": """
import torch
from gda_lightning.components import AugmentSettings, key, rules

class Negative(AugmentSettings):
    share: float = key(0.0, rules.share, "Of the images.")

    def build(self, shape, flip):
        return self

    def draw(self, count, rng):
        return rng.random(count) < self.share

    def apply(self, pixels, draws):
        return torch.where(draws.view(-1, 1, 1, 1), 255 - pixels, pixels)
""",
    "conf/augment/negative.yaml": "_target_: negative.Negative\n",
    "grey.py": """
from gda_lightning.generators import Generator

class Grey(Generator):
    self_contained = True

    def __init__(self, task, level: float):
        super().__init__(task)
        self.level = level

    def draw(self, labels, noise):
        return self.level + 0 * noise.normal(1, 6, 6)
""",
    "conf/generator/grey.yaml": "_target_: grey.Grey\nlevel: 0\n",
}
OWN = ["data=stripes", "model=perceptron", "augment=negative", "generator=grey"]
OWN += ["trainer.accelerator=cpu", "monitor.evaluations=1", "quality.samples=10"]


@pytest.fixture(autouse=True)
def _written(monkeypatch):
    for name, text in FILES.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
        monkeypatch.delitem(sys.modules, Path(name).stem, raising=False)
    monkeypatch.syspath_prepend(Path.cwd())


@pytest.mark.slow
def test_one_of_each_trains_predicts_and_certifies():
    results = gda_lightning.train(
        *OWN, "generator.level=1", "model.width=7", config_dir="conf", out="run"
    )
    assert (results["data"], results["generator"], results["model"]) == (
        "stripes",
        "grey",
        "perceptron",
    )
    assert results["test"]["n"] == 40
    assert results["test"]["accuracy"] == 1
    assert (np.load(next(Path().rglob("pool.npz")))["image"] == 255).all()
    assert gda_lightning.load_classifier("run").network[1].out_features == 7

    # Trained on negatives alone, it takes the dark plain images for the darker class.
    inverted = gda_lightning.train(*OWN, "augment.share=1", "mG=0", config_dir="conf")
    assert inverted["test"]["accuracy"] <= 0.5

    certified = gda_lightning.certify(
        *OWN, "certify.draws=200", "certify.steps=2", config_dir="conf"
    )
    assert certified["test_error"] < certified["risk_bound"] < 0.3


def test_a_stored_model_is_imported_only_through_the_users_own_config(capsys):
    gda_lightning.train(*OWN, "mG=0", config_dir="conf", out="run")
    np.savez("new.npz", image=np.zeros((1, 6, 6), np.uint8))
    del sys.modules["perceptron"]
    assert main(["predict", "run=run", "input=new.npz"]) == 2
    assert "never imports code" in capsys.readouterr().err
    assert "perceptron" not in sys.modules
    assert main(["predict", "--config-dir", "conf", "run=run", "input=new.npz", "out=new"]) == 0
    assert read_csv("new/predictions.csv")[0]["label"] == "plain"


@pytest.mark.slow
def test_they_reach_a_studys_workers():
    keys = [
        "study.mG=20",
        "study.seeds=1",
        "study.protocol=grid",
        "study.workers=2",
        "augment.share=0.1",
        "out=study",
    ]
    cells = gda_lightning.study(*OWN, *keys, config_dir="conf")["cells"]
    stored = [yaml.safe_load(Path("study", x["run"], "config.yaml").read_text()) for x in cells]
    assert [(x["augment"]["share"], x["model"]["width"]) for x in stored] == [(0.1, 5)] * 2


@pytest.mark.parametrize(
    ("line", "told"),
    [
        ("data.count=5", "data.count=10"),
        ("model.width=wide", "not a count"),
        ("augment.share=2", "must be in 0..1"),
        ("augment.shar=1", "'augment.share'"),
        ("generator.level=high", "not a number"),
    ],
)
def test_their_keys_are_checked_where_they_are_declared(line, told):
    with pytest.raises(InputError, match=told):
        gda_lightning.train(*OWN, line, config_dir="conf")
    assert not Path("runs").exists()


def test_a_misspelt_key_in_a_file_is_named(capsys):
    Path("conf/model/perceptron.yaml").write_text("_target_: perceptron.Perceptron\nwidht: 5")
    assert main(["train", "--config-dir", "conf", *OWN, "--cfg", "job"]) == 2
    assert "'model.width'" in capsys.readouterr().err


def test_settings_are_frozen_all_the_way_down():
    settings = RunSettings.read({"data": "digits"})
    for part, name in (
        (settings, "mG"),
        (settings.optim, "lr"),
        (settings.generator.sampling, "steps"),
    ):
        with pytest.raises(dataclasses.FrozenInstanceError):
            setattr(part, name, 1)


@pytest.mark.slow
def test_the_example_for_contributors_runs(train):
    page = (ROOT / "CONTRIBUTING.md").read_text()
    code, settings = (
        re.search(rf"```{x}\n(.*?)```", page, re.DOTALL)[1] for x in ("python", "yaml")
    )
    Path("noisy.py").write_text(code + "\n")
    Path("conf/augment/noise.yaml").write_text(settings + "_target_: noisy.Noise\n")
    plain, still, noisy = (
        json.dumps(train(*keys, mG=0, config_dir="conf")["history"])
        for keys in (["augment=none"], ["augment=noise", "augment.spread=0"], ["augment=noise"])
    )
    assert plain == still != noisy


def test_a_config_file_that_is_edited_between_calls_is_read_again(capsys):
    (file := Path("mine/model/narrow.yaml")).parent.mkdir(parents=True)
    for stride in (1, 2):
        file.write_text(f"name: resnet18\nstride: {stride}\n")
        assert main(["train", "--config-dir", "mine", "model=narrow", "--cfg", "job"]) == 0
        assert yaml.safe_load(capsys.readouterr().out)["model"]["stride"] == stride
