"""Compares `model=frozen` with the script that a user would write, on the same splits.

It needs Linux. Each argument is a set's name and its keys, as in "flowers data.path=flowers".
"""

import json
import os
import shlex
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from time import perf_counter

import numpy as np
import timm
import torch
from common import print_table, read_settings, start
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from gda_lightning.run.inputs import load_data

RESAMPLES = 2000
Files = Sequence[str | Path]


def script_predictions(train_files: Files, labels: Sequence, test_files: Files) -> np.ndarray:
    """Return the predicted label of each test file."""
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))

    @torch.no_grad()
    def features(files: Files) -> np.ndarray:
        batches = (files[start : start + 32] for start in range(0, len(files), 32))
        images = ([transform(Image.open(x).convert("RGB")) for x in batch] for batch in batches)
        return torch.cat([model(torch.stack(batch)) for batch in images]).numpy()

    regression = LogisticRegression(C=0.1, class_weight="balanced", max_iter=2000)
    head = make_pipeline(StandardScaler(), regression).fit(features(train_files), labels)
    return head.predict(features(test_files))


def run_frozen(keys: list[str], out: Path) -> tuple[float, float]:
    """Train from an empty cache, and return the seconds and the peak memory in gigabytes."""
    began, command = perf_counter(), [sys.executable, "-m", "gda_lightning", "train", *keys]
    process = subprocess.Popen([*command, "model=frozen", "mG=0", f"out={out}"])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{shlex.join(command)} failed.")
    return perf_counter() - began, usage.ru_maxrss * 1024 / 1e9


def balanced(values: np.ndarray, labels: np.ndarray) -> float:
    return 100 * float(np.mean([values[labels == x].mean() for x in np.unique(labels)]))


def interval(differences: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return a 95% bootstrap interval, resampling the test images within each class."""
    rng, by_class = np.random.default_rng(0), (differences[labels == x] for x in np.unique(labels))
    means = [rng.choice(x, (RESAMPLES, len(x))).mean(1) for x in by_class]
    return 100 * np.quantile(np.mean(means, 0), [0.025, 0.975])


def compare(name: str, keys: list[str], folder: Path) -> list[object]:
    keys = [*keys, f"cache={folder / 'cache'}"]
    seconds, gigabytes = run_frozen(keys, folder / name)
    data = load_data(read_settings([*keys, "model=frozen", "mG=0"]))
    with np.load(folder / name / "answers.npz") as stored:
        assert list(stored["test_files"]) == list(data.test.names)
        labels, ours = stored["test_labels"], stored["test_answers"] == stored["test_labels"]
    script = (
        script_predictions([*data.train.names], data.train.labels, [*data.test.names]) == labels
    )
    differences = ours.astype(float) - script
    low, high = interval(differences, labels)
    reported = json.loads((folder / name / "results.json").read_text())["test"]["balanced_accuracy"]
    sizes = f"{len(data.train):,}, {len(data.test):,}"
    gain = f"{balanced(differences, labels):+.1f} ({low:+.1f} to {high:+.1f})"
    figures = f"{balanced(script, labels):.1f}", f"{100 * reported:.1f}", gain
    return [name, sizes, *figures, f"{seconds:.0f} s, {gigabytes:.1f} GB"]


if __name__ == "__main__":
    folder = start("photographs")
    rows = [compare(name, keys, folder) for name, *keys in map(shlex.split, sys.argv[1:])]
    header = ["Set", "Training, test images", "The script", "`model=frozen`", "Gain", "Cost"]
    print_table(header, rows)
