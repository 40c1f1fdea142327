"""Stores small outputs of the release that Python imports: python pin_release.py FOLDER

Run it once for each released format, from a checkout of that release. It uses the public API
alone. Never run it again over an existing folder.
"""

import contextlib
import inspect
import io
import json
import os
import shutil
import signal
import sys
from importlib import import_module
from pathlib import Path
from unittest import mock

import numpy as np
import yaml
from PIL import Image

import gda_lightning
from gda_lightning.classifier import Classifier
from gda_lightning.cli import main

SMALL = "batch_size=16 model.width=1 monitor.evaluations=1 quality.samples=20"
SMALL += " trainer.accelerator=cpu cache=cache"
EDM = "generator=edm generator.steps=3 generator.width=4 generator.blocks=1"
STUDY = "generator=gaussian generator.rank=2 study.seeds=2 study.workers=1 steps=4"
# Each command, and the training step at which it is stopped. They use their default folders.
COMMANDS = {
    "finished": (f"train data=digits {EDM} mG=10 steps=4 {SMALL}", None),
    "stopped": (f"train data=digits {EDM} mG=10 steps=6 {SMALL}", 3),
    "half_study": (f"study data=digits mG=10 {STUDY} {SMALL}", 14),
    "certificate": (
        "certify data=digits generator.rank=2 mS=60 mG=10 steps=4 certify.steps=2 certify.draws=5 "
        f"certify.prior_widths=0.1 {SMALL}",
        None,
    ),
    "toy": ("certify route=sensitivity mS=50 cache=cache", None),
    "sample": (f"sample data=digits {EDM} mG=10 {SMALL}", None),
    "simulation": ("simulate d=1 mS=4 gamma=[0,1] trials=2", None),
    "own_generator": (
        f"train --config-dir conf data=digits generator=mine mG=10 steps=4 {SMALL}",
        None,
    ),
    "photos": (f"train data.path=photos mG=0 steps=4 {SMALL} out=runs/photos", None),
    "stopped_photos": (f"train data.path=photos mG=0 steps=6 {SMALL} out=runs/stopped", 3),
    "prediction": ("predict run=runs/photos input=photos out=runs/labels", None),
}
OWN_FILES = {
    "class_means.py": """import torch

from gda_lightning.generators import Generator


class ClassMeans(Generator):
    def __init__(self, task, spread, unit):
        super().__init__(task)
        self.spread = spread * unit
        self.register_buffer("means", torch.zeros(task.classes, *task.shape))

    def fit(self, real, session):
        for label in set(real.labels):
            self.means[label] = torch.tensor(real.images[real.labels == label].mean(0) / 127.5 - 1)

    def draw(self, labels, noise, gain):
        images = self.means[labels] + gain * self.spread * noise.normal(*self.task.shape)
        return images.movedim(3, 1)
""",
    "conf/generator/mine.yaml": "_target_: class_means.ClassMeans\nspread: 0.2\n"
    "unit: ${by_preset:1,2,3}\nsampling: {gain: 0.5}\n",
    "conf/generator/brief.yaml": "defaults: [edm, _self_]\nsteps: ${batch_size}\n",
    "conf/generator/flat.yaml": "name: gaussian\nsource: train\nrank: 1\nnoise: 0.5\n",
    "conf/model/deep.yaml": "defaults: [resnet18, _self_]\nname: resnet34\n",
    "conf/model/effnet.yaml": "defaults: [timm, _self_]\nname: efficientnet_b0\n",
    "conf/data/plain.yaml": "# @package _global_\ndefaults: [fashion_mnist, _self_]\n"
    "data: {name: digits}\naugment: none\nlogger: wandb\n",
    "conf/experiment/pair.yaml": "data: digits\ngenerator: edm\nsteps: 5\nstudy: {seeds: 2}\n",
}
# Commands whose resolved settings are kept.
SETTINGS = """train data=digits generator=edm mG=1e6
train data=cifar10
train data=cifar100 generator=edm generator.source=released_pool epochs=3
train data=svhn generator=stylegan2_ada model=resnet50 steps=7
train data=mnist generator=cdcgan generator.preset=tiny augment=none real_fraction=0.5
train data=fashion_mnist generator=diffusers model=timm model.name=resnet50.a1_in1k
train data=cifar10 generator=pool generator.source=released model=resnet34
train data=digits generator=none real_fraction=0.5 finish_on_real=0.2
train data=digits generator.sampling.churn=5 optim.lr=1 seed=3 wandb.tags=[a,b]
train data=digits trainer.devices=2 trainer.strategy=ddp trainer.gradient_clip_val=1
train data=digits trainer.strategy=auto trainer.precision=32 trainer.deterministic=true
train --config-dir conf data=plain generator=brief model=deep
train --config-dir conf data=digits generator=flat model=effnet
train --config-dir conf data=mnist generator=mine generator.spread=0.3
sample data=digits generator=stylegan2_ada mG=10k
study data=digits augment=none steps=300 study.mG=[0,3000]
study experiment=table2
study data=digits generator.steps=5 generator.edm.lr=0.1 study.models=[resnet18,timm] model.size=32
study --config-dir conf experiment=pair
certify data=digits
certify data=cifar10 generator=edm steps=5
certify route=sensitivity data=digits certify.classes=[3,8]
simulate
simulate d=[1,2] gamma=1e6 loss=zero_one""".splitlines()
PUBLIC = ("", ".datamodules", ".callbacks", ".classifier", ".generators", ".theory")


def parameters(function):
    def default(value):
        plain = isinstance(value, int | float | str | tuple | None)
        return repr(value) if plain else "required" if value is inspect.Parameter.empty else "set"

    listed = inspect.signature(function).parameters.values()
    return [f"{x.kind.name} {x.name} {default(x.default)}" for x in listed]


def signatures():
    """Of each public function, class and method. A property or a constant has an empty list."""
    found = {}
    for module in (import_module(f"gda_lightning{name}") for name in PUBLIC):
        for name in module.__all__:
            item, path = getattr(module, name), f"{module.__name__}.{name}"
            ours = [x for x in getattr(item, "__mro__", ()) if x.__module__.startswith("gda_")]
            is_error = ours and issubclass(item, Exception)
            found[path] = parameters(item) if callable(item) and not is_error else []
            for member in (x for kind in ours for x in vars(kind) if not x.startswith("_")):
                method = getattr(item, member)
                found[f"{path}.{member}"] = parameters(method) if callable(method) else []
    return found


def run(line, stop_at):
    step, calls = Classifier.training_step, []

    def counted(self, batch, batch_idx):
        calls.append(batch_idx)
        if len(calls) == stop_at:
            signal.raise_signal(signal.SIGINT)
        return step(self, batch, batch_idx)

    before = set(Path().glob("runs/*"))
    with mock.patch.object(Classifier, "training_step", counted):
        assert main(line.split()) == (130 if stop_at else 0)
    (folder,) = set(Path().glob("runs/*")) - before
    return {"command": line, "folder": folder.as_posix()}


def resolved(line):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert main([*line.split(), "--cfg", "job"]) == 0
    return {**yaml.safe_load(printed.getvalue()), "cache": None}


def write_inputs():
    for name, text in OWN_FILES.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    rng = np.random.default_rng(0)
    for number in range(24):  # Elongated, of several sizes, and some of 16 bits.
        (folder := Path("photos", "ab"[number % 2])).mkdir(parents=True, exist_ok=True)
        kind = np.uint8 if number % 3 else np.uint16
        pixels = rng.integers(np.iinfo(kind).max // 2, size=(9, 14 + number % 4), dtype=kind)
        Image.fromarray(pixels).save(folder / f"{number}.png")


def tidy():
    """Drop what no release reads back, and this machine's paths."""
    for pattern in ("*.lock", "gap.png", "figure.png"):
        for file in Path().rglob(pattern):
            file.unlink()
    for file in Path("runs").rglob("*.png"):
        Image.new("L", (1, 1)).save(file)
    for pattern in ("*.yaml", "*.json", "predictions.csv"):
        for file in Path("runs").rglob(pattern):
            file.write_text(file.read_text().replace(str(Path.cwd()), "HERE"))
    shutil.rmtree("cache/decoded")
    shutil.rmtree("__pycache__", ignore_errors=True)
    Path("runs").rename("stored_runs")  # Git ignores runs/.


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(parents=True)
    os.chdir(sys.argv[1])
    write_inputs()
    pins = {
        "commands": {name: run(*command) for name, command in COMMANDS.items()},
        "settings": {line: resolved(line) for line in SETTINGS},
        "signatures": signatures(),
    }
    classifier = gda_lightning.load_classifier("runs/photos")
    np.save("probabilities.npy", classifier.probabilities(sorted(Path("photos").glob("*/*"))))
    Path("pins.json").write_text(json.dumps(pins, indent=1).replace(str(Path.cwd()), "HERE") + "\n")
    tidy()
