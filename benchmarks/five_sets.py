"""The five small sets on which generators are judged."""

from pathlib import Path
from typing import Any

import numpy as np

from gda_lightning.data.reading import read_images
from gda_lightning.data.sources.options import ReadOptions
from gda_lightning.data.sources.public_sets import read_public_set
from gda_lightning.datamodules import ImageSet
from gda_lightning.engine.seeding import lasting_permutation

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
