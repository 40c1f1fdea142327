"""Runs `gda study` on each set, from scratch and with a frozen backbone, and prints a table.

It resumes, and its table has every study that has finished under --out, so sets can be run one at
a time. With no set it only prints.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
from common import describe_hardware, print_table

import gda_lightning
from gda_lightning.data.reading import read_images
from gda_lightning.data.sources.options import ReadOptions
from gda_lightning.data.sources.public_sets import read_public_set
from gda_lightning.datamodules import ImageSet
from gda_lightning.engine.seeding import lasting_permutation

MODELS = {"resnet18": "From scratch", "frozen": "With a frozen backbone"}
HEADER = "Set, Real only, Leading arm, Test gain"
TITLES = {
    "digits": "Digits (100)",
    "fashion": "Fashion-MNIST (500)",
    "cifar": "CIFAR-10 (JPEG copy, 500)",
    "flowers": "Flowers (500)",
    "blood": "Blood cells (1,000)",
}
# The two large sets are cut to these sizes, since all 70,000 images would cost a backbone an hour.
TRAIN = 500
VALIDATION = 1000
TEST = 2000


def _classes_in_turn(images: ImageSet) -> ImageSet:
    """Shuffle the images so that any slice is stratified. The classes must be of one size."""
    shuffled = lasting_permutation(len(images), 0, "cut")
    by_class = [shuffled[images.labels[shuffled] == x] for x in np.unique(images.labels)]
    return images.subset(np.stack(by_class, 1).ravel())


def _cut(name: str, path: Path, folder: Path) -> Path:
    file = folder / f"{name}.npz"
    if not file.exists():
        folder.mkdir(parents=True, exist_ok=True)
        if name == "fashion":
            parts = read_public_set("fashion_mnist", path, folder)
        else:
            parts = read_images(path, folder, ReadOptions(), 32)
        known, test = map(_classes_in_turn, (parts.train, parts.test))
        splits = {
            "train": known.subset(slice(TRAIN)),
            "val": known.subset(slice(TRAIN, TRAIN + VALIDATION)),
            "test": test.subset(slice(TEST)),
        }
        fields = "images", "labels"
        np.savez(file, **{f"{x}_{y}": getattr(splits[x], y) for x in splits for y in fields})
    return file


def keys_of_set(argument: str, model: str, folder: Path) -> dict[str, Any]:
    """Return the keys for `digits` or NAME=PATH. Subsets of the large sets are kept in `folder`."""
    name, _, path = argument.partition("=")
    if name not in TITLES or bool(path) == (name == "digits"):
        raise SystemExit(f"cannot use {argument}. Give digits, or NAME=PATH for {[*TITLES][1:]}.")
    if name == "digits":
        return {"data": "digits"}
    if name in ("fashion", "cifar"):
        return {"data.path": _cut(name, Path(path), folder), "mS": TRAIN}
    if name == "blood":  # From scratch it takes the flowers' size, which halves a trial's time.
        size = {} if model == "frozen" else {"data.size": 32}
        return {"data.path": path, "data.group": "smear", **size}
    return {"data.path": path}


def format_gain(interval: dict[str, float]) -> str:
    gain, low, high = (100 * interval[name] for name in ("gain", "gain_low", "gain_high"))
    return f"{gain:+.1f} ({low:+.1f} to {high:+.1f})"


def row(title: str, results: dict[str, Any]) -> list[object]:
    leader, score = results["leader"], f"baseline_test_{results['metric']}"
    return [
        title,
        f"{100 * results['recommendation'][score]:.1f}",
        f"{leader['m_G']:,} from `{leader['generator']}`",
        format_gain(results["test_gain"]),
    ]


def print_wins(folder: Path, heading: str) -> None:
    files = {title: folder / name / "results.json" for name, title in TITLES.items()}
    found = {title: json.loads(file.read_text()) for title, file in files.items() if file.exists()}
    found = {title: results for title, results in found.items() if results.get("test_gain")}
    print(f"\n{heading}")
    if found:
        print_table(HEADER.split(", "), [row(title, results) for title, results in found.items()])
    if absent := [title for title in files if title not in found]:
        print(f"Not run: {'; '.join(absent)}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", help=f"digits, or NAME=PATH for {[*TITLES][1:]}")
    parser.add_argument("--out", type=Path, default=Path("runs/wins"), help="keeps finished work")
    parser.add_argument("--model", choices=MODELS, help="only this half of the table")
    parser.add_argument("--key", action="append", default=[], help="such as study.minutes=60")
    options = parser.parse_args()
    for argument in options.sets:
        for model in [options.model] if options.model else MODELS:
            keys, name = keys_of_set(argument, model, options.out), argument.partition("=")[0]
            gda_lightning.study(*options.key, **keys, model=model, out=options.out / model / name)
    print(describe_hardware())
    for model, heading in MODELS.items():
        print_wins(options.out / model, heading)
