"""npz files with the usual keys, layouts and types."""

import math
from pathlib import Path

import numpy as np

from gda_lightning.datamodules.folders import SPLIT_NAMES
from gda_lightning.datamodules.npz import map_member, member_names
from gda_lightning.errors import InputError

IMAGE_WORDS = ("image", "images", "x", "data", "imgs", "img")
LABEL_WORDS = ("label", "labels", "y", "target", "targets")
NUMBERS_PER_CHUNK = 2**22
ROUNDING = 1e-3
Labelled = tuple[np.ndarray, np.ndarray]  # (N, H, W, C) uint8, and (N,) integers or text


def _key(names: list[str], words: tuple[str, ...], split: str, path: Path) -> str | None:
    marks = [mark for mark, meant in SPLIT_NAMES.items() if meant == split]
    forms = {x for word in words for mark in marks for x in (f"{word}_{mark}", f"{mark}_{word}")}
    found = [x for x in names if x.lower() in forms or (split == "train" and x.lower() in words)]
    if len(found) > 1:
        raise InputError(f"{path} has both {found[0]!r} and {found[1]!r}. Keep one of them.")
    return found[0] if found else None


def _channels_last(images: np.ndarray, where: str) -> np.ndarray:
    if images.ndim == 3:
        images = images[..., None]
    elif images.ndim == 4 and images.shape[1] in (1, 3):
        if images.shape[3] in (1, 3):
            raise InputError(f"{where} has shape {images.shape}: which axis is the channels?")
        images = images.transpose(0, 2, 3, 1)
    if images.ndim != 4 or images.shape[3] not in (1, 3) or 0 in images.shape[1:]:
        raise InputError(
            f"{where} must be (N, H, W), or have 1 or 3 channels first or last; got {images.shape}."
        )
    if images.dtype.kind not in "buif":
        raise InputError(f"{where} must hold numbers; got {images.dtype}.")
    return images


def _pixel_range(parts: list[np.ndarray], path: Path) -> tuple[float, float]:
    """The values of black and white, the same for all splits."""
    if all(images.dtype == np.uint8 for images in parts):
        return 0, 255
    low = float(np.min([images.min(initial=0) for images in parts]))
    high = float(np.max([images.max(initial=0) for images in parts]))
    ranges = [(0, 255)]
    if any(images.dtype.kind in "bf" for images in parts):
        ranges = [(0, 1), (-1, 1), (0, 255)]
    elif all(images.dtype == np.uint16 for images in parts):
        ranges.append((0, 65535))
    for black, white in ranges:
        if black - ROUNDING <= low and high <= white + ROUNDING:
            return black, white
    raise InputError(
        f"the pixels of {path} run from {low:g} to {high:g}, so black and white are unknown. "
        "Save them in 0..255, 0..1 or -1..1, without standardising."
    )


def _as_bytes(images: np.ndarray, black: float, white: float) -> np.ndarray:
    if images.dtype == np.uint8:
        return images
    result = np.empty(images.shape, np.uint8)
    size = max(1, NUMBERS_PER_CHUNK // math.prod(images.shape[1:]))
    for start in range(0, len(images), size):
        scaled = (images[start : start + size].astype(float) - black) * 255 / (white - black)
        result[start : start + size] = scaled.round().clip(0, 255)
    return result


def _one_label_each(labels: np.ndarray, count: int, where: str) -> np.ndarray:
    numeric = labels.dtype.kind in "buif"
    if labels.shape == (count, 1):
        labels = labels[:, 0]
    elif numeric and labels.ndim == 2 and labels.size and np.isin(labels, (0, 1)).all():
        if (labels.sum(1) != 1).any():
            raise InputError(f"{where} gives some images several labels or none. Each needs one.")
        labels = labels.argmax(1)
    if labels.shape != (count,):
        raise InputError(
            f"{where} needs one label for each of {count:,} images; got {labels.shape}."
        )
    if labels.dtype.kind == "S":
        return np.array([label.decode(errors="replace") for label in labels], str)
    if labels.dtype.kind == "U":
        return np.array(labels)
    if not numeric or not (np.abs(labels) < 2**53).all() or (labels % 1).any():
        raise InputError(f"{where} must hold whole numbers or text; got {labels.dtype} values.")
    return labels.astype(np.int64)


def read_arrays(path: Path, cache: Path) -> dict[str, Labelled]:
    """By split. uint8 images stay memory-mapped."""
    names, found = member_names(path), {}
    for split in dict.fromkeys(SPLIT_NAMES.values()):
        keys = [_key(names, words, split, path) for words in (IMAGE_WORDS, LABEL_WORDS)]
        if keys[0] and keys[1]:
            images = _channels_last(map_member(path, keys[0], cache), f"{path}: {keys[0]}")
            labels = map_member(path, keys[1], cache)
            found[split] = images, _one_label_each(labels, len(images), f"{path}: {keys[1]}")
        elif split == "train":
            raise InputError(
                f"{path} needs arrays such as 'image' and 'label', 'x_train' and 'y_train', or "
                f"'train_images' and 'train_labels'; it has {names}."
            )
        elif any(keys):
            raise InputError(f"{path} needs both images and labels for its {split} split.")
    span = _pixel_range([images for images, _ in found.values()], path)
    return {split: (_as_bytes(images, *span), labels) for split, (images, labels) in found.items()}
