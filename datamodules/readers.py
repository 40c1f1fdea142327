"""From a data set's name and path to its splits."""

from pathlib import Path

import numpy as np

from gda_lightning.datamodules.folders import conform, read_folders
from gda_lightning.datamodules.images import ImageSet, describe_shape
from gda_lightning.datamodules.npz import map_member, member_names
from gda_lightning.datamodules.public_sets import read_digits, read_public_set
from gda_lightning.datamodules.splits import Dataset, Parts, split
from gda_lightning.errors import InputError

NPZ_KEYS = {
    "train": [("image", "label"), ("train_images", "train_labels")],
    "validation": [("val_images", "val_labels")],
    "test": [("test_images", "test_labels")],
}


def _read_npz(path: Path, cache: Path) -> Parts:
    names = member_names(path)
    found: dict[str, ImageSet] = {}
    for part, pairs in NPZ_KEYS.items():
        for pair in pairs:
            if not set(pair) <= set(names):
                continue
            images, labels = (map_member(path, key, cache) for key in pair)
            try:
                found[part] = ImageSet(images, labels)
            except InputError as error:
                raise InputError(f"{path}, {' and '.join(pair)}: {error}") from error
    if "train" not in found:
        raise InputError(
            f"{path} needs the arrays 'image' and 'label', or 'train_images' and 'train_labels'; "
            f"it has {names}."
        )
    if len(shapes := {describe_shape(images.shape) for images in found.values()}) > 1:
        raise InputError(f"the splits of {path} differ in shape: {', '.join(sorted(shapes))}.")
    values = np.unique(np.concatenate([images.labels for images in found.values()]))
    parts = {
        part: ImageSet(images.images, np.searchsorted(values, images.labels))
        for part, images in found.items()
        if len(images) or part == "train"
    }
    return Parts([str(value) for value in values], **parts)


def _resized(images: ImageSet, size: int | None) -> ImageSet:
    if size is None or images.shape[:2] == (size, size):
        return images
    result = np.empty((len(images), size, size, images.shape[2]), np.uint8)
    for row, image in enumerate(images.images):
        result[row] = conform(image, (size, size, images.shape[2]))
    return ImageSet(result, images.labels)


def load_dataset(
    name: str,
    cache: Path,
    path: Path | None = None,
    size: int | None = None,
    m_S: int | None = None,
    validation: int | None = None,
    seed: int = 0,
) -> Dataset:
    if name == "digits":
        parts = read_digits()
    elif name != "files":
        parts = read_public_set(name, path, cache)
    elif path is None:
        raise InputError("data=files needs data.path: a folder of class folders, or an npz file.")
    else:
        parts = read_folders(path, size, cache) if path.is_dir() else _read_npz(path, cache)
    data = split(name, parts, m_S, validation, seed)
    splits = (_resized(images, size) for images in (data.train, data.validation, data.test))
    return Dataset(name, data.classes, *splits)
