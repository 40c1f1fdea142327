"""Stores small outputs of the release that Python imports.

    PYTHONPATH=RELEASE python tests/stored/pin_release.py FOLDER

Run it once for each release, and never again over an existing folder. It drives the release
through its command line and public API. The folder's `pins.json` lists what was run.
"""

import contextlib
import inspect
import io
import json
import os
import shutil
import signal
import sys
import tempfile
from importlib import import_module
from pathlib import Path
from unittest import mock

import numpy as np
import yaml
from PIL import Image

import gda_lightning
from gda_lightning.classifier import Classifier
from gda_lightning.cli import main

SMALL = "batch_size=8 monitor.evaluations=1 quality.samples=20 quality.features=random_conv"
SMALL += " trainer.accelerator=cpu trainer.precision=32 cache=cache"
# The names of default folders and of trials hash the data's absolute path. This one is the same
# wherever the workspace is unpacked.
CURRENT_FOLDER = "/proc/self/cwd"
PHOTOS = f"data.path={CURRENT_FOLDER}/photos generator_size=8 {SMALL}"
FROZEN = "model=frozen model.name=./backbones/dinov2"
TIMM = "model=timm model.name=./backbones/resnet10t model.size=32"
RESNET = "model=resnet18 model.width=1"
GAUSSIAN = "generator=gaussian generator.rank=2"
PATIENTS = f"data.path={CURRENT_FOLDER}/patients.csv data.size=16 {RESNET} mG=0 {SMALL}"
STUDY = f"{RESNET} {GAUSSIAN} mG=10 steps=4 study.workers=1"
# Each command, and the training step at which it is stopped.
COMMANDS = {
    "frozen": (f"train {PHOTOS} {FROZEN} {GAUSSIAN} mG=10", None),
    "fine_tuned": (f"train {PHOTOS} {TIMM} mG=0 steps=4 out=runs/fine_tuned", None),
    "stopped_fine_tuned": (f"train {PHOTOS} {TIMM} mG=0 steps=6", 3),
    "grouped": (f"train {PATIENTS} data.group=patient steps=4", None),
    "stopped_with_unused_groups": (f"train {PATIENTS} steps=6", 3),
    "tuned_study": (
        f"study {PHOTOS} {FROZEN} generator=vary mG=10 study.seeds=1 study.workers=1"
        " trainer.sampling_batch=32",
        None,
    ),
    "half_tuned_study": (
        f"study {PHOTOS} data.size=8 {STUDY} augment=standard optim.lr=0.1 study.seeds=1",
        22,
    ),
    "grid_study": (
        f"study data=digits {SMALL} {STUDY} study.protocol=grid study.seeds=2 out=runs/grid",
        None,
    ),
    "vary_pool": (f"sample {PHOTOS} data.size=8 generator=vary mG=10", None),
    "certificate": (f"certify route=sensitivity {PHOTOS} {FROZEN}", None),
    "prediction": ("predict run=runs/fine_tuned input=photos", None),
}
# Commands whose resolved settings are kept.
SETTINGS = """train data=digits generator=edm mG=1e6
train data=digits generator=vary augment=strong mixup=0.2
train data=cifar10
train data=fashion_mnist generator=diffusers model=frozen
train data=mnist model=timm mG=0
sample data=digits generator=stylegan2_ada mG=10k
study data=digits
study data=digits study.protocol=grid
study experiment=table2
certify data=digits
certify route=stability data=digits model=frozen""".splitlines()
PUBLIC = ("", ".datamodules", ".callbacks", ".classifier", ".generators", ".theory")
# Every stored classifier's probabilities on these images are kept.
PROBE_IMAGES = ["photos/blue/2.png", "photos/green/1.jpg", "photos/red/0.png", "photos/red/3.jpg"]
# This word stands for the workspace's absolute path in stored text.
PLACEHOLDER = "HERE"
TEXT_SUFFIXES = (".csv", ".html", ".json", ".txt", ".yaml")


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


def resolved(line):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert main([*line.split(), "--cfg", "job"]) == 0
    return {**yaml.safe_load(printed.getvalue()), "cache": None}


def write_inputs():
    """Write 48 unrelated photographs, a table that groups them, and two tiny backbones."""
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
    from tiny_models import save_tiny

    rng = np.random.default_rng(0)
    rows = ["path,label,patient"]
    for number in range(48):
        channel = number % 3
        label = ("red", "green", "blue")[channel]
        pixels = rng.integers(200, size=(6, 6, 3), dtype=np.uint8)
        pixels[..., channel] += 25
        file = Path("photos", label, f"{number}.{'jpg' if number % 2 else 'png'}")
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).resize((24 + number % 4, 18)).save(file)
        rows.append(f"{file.as_posix()},{label},P{number // 3}")
    Path("patients.csv").write_text("\n".join(rows) + "\n")
    for kind in ("dinov2", "resnet10t"):
        save_tiny(kind, Path("backbones", kind))


def run(command, stop_at=None):
    """Run a command, and return the lines that it printed and the training steps that it took."""
    training_step = Classifier.training_step
    steps = []

    def counted(self, batch, batch_idx):
        steps.append(batch_idx)
        if len(steps) == stop_at:
            signal.raise_signal(signal.SIGINT)
        return training_step(self, batch, batch_idx)

    with (
        mock.patch.object(Classifier, "training_step", counted),
        contextlib.redirect_stdout(io.StringIO()) as printed,
    ):
        assert main(command.split()) == (130 if stop_at else 0), command
    return {"printed": printed.getvalue().splitlines(), "steps": len(steps)}


def probabilities(folder):
    """Return a folder's probabilities on the probe images, or None if it holds no classifier."""
    if not Path(folder, "results.json").exists() or not any(Path(folder).rglob("model.*")):
        return None
    return gda_lightning.load_classifier(folder).probabilities(PROBE_IMAGES).tolist()


def pin(command, stop_at):
    """Run a command, and describe the one folder that it made."""
    before = set(Path().glob("runs/*"))
    outcome = run(command, stop_at)
    (folder,) = set(Path().glob("runs/*")) - before
    return {
        "command": command,
        "folder": folder.as_posix(),
        "finished": stop_at is None,
        **outcome,
        "probabilities": probabilities(folder),
    }


def replace_in_text_files(folder, old, new):
    for file in Path(folder).rglob("*"):
        if file.suffix in TEXT_SUFFIXES:
            file.write_bytes(file.read_bytes().replace(old.encode(), new.encode()))


def pack():
    """Drop this machine's paths, and shrink what no release reads back."""
    for file in Path().rglob("*.lock"):
        file.unlink()
    for file in Path("runs").rglob("*.png"):
        Image.new("L", (1, 1)).save(file)
    for file in Path("runs").rglob("report.html"):
        file.write_text("<p>The stored report.</p>\n")
    replace_in_text_files("runs", str(Path.cwd()), PLACEHOLDER)
    shutil.rmtree("cache/decoded")
    Path("runs").rename("stored_runs")  # Git ignores runs/.
    for file in Path().rglob("*"):
        assert file.is_dir() or str(Path.cwd()).encode() not in file.read_bytes(), file


def unpack(workspace):
    """Copy a stored workspace into the current folder, as if its commands had been run there."""
    shutil.copytree(workspace, Path.cwd(), dirs_exist_ok=True)
    Path("stored_runs").rename("runs")
    replace_in_text_files("runs", PLACEHOLDER, str(Path.cwd()))


def repeat(workspace, pinned):
    """Record what the release does when it is given the same command again, in a copy."""
    with tempfile.TemporaryDirectory() as copy, contextlib.chdir(copy):
        unpack(workspace)
        before = set(Path().glob("runs/*"))
        outcome = run(pinned["command"])
        assert set(Path().glob("runs/*")) == before, pinned["command"]
        outcome["printed"] = [line.replace(copy, PLACEHOLDER) for line in outcome["printed"]]
        return {**outcome, "probabilities": probabilities(pinned["folder"])}


def store_release(workspace):
    print(f"Pinning {Path(gda_lightning.__file__).parent}")
    workspace.mkdir(parents=True)
    os.chdir(workspace)
    write_inputs()
    commands = {name: pin(*command) for name, command in COMMANDS.items()}
    pack()
    for pinned in commands.values():
        # A prediction is recognised by its input files' times, which a copy does not keep.
        if not pinned["command"].startswith("predict"):
            pinned["again"] = repeat(workspace, pinned)
    pins = {
        "version": gda_lightning.__version__,
        "probe_images": PROBE_IMAGES,
        "commands": commands,
        "settings": {line: resolved(line) for line in SETTINGS},
        "signatures": signatures(),
    }
    text = json.dumps(pins, indent=1).replace(str(workspace), PLACEHOLDER)
    Path("pins.json").write_text(text + "\n")


if __name__ == "__main__":
    store_release(Path(sys.argv[1]).resolve())
