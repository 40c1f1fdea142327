"""npz files with the usual keys, layouts and types."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gda_lightning.data.notes import quoted
from gda_lightning.data.npz import map_member, member_names
from gda_lightning.data.sources.options import ReadOptions
from gda_lightning.data.sources.words import SPLITS, split_in, without_split, words
from gda_lightning.errors import InputError

IMAGE_WORDS = ("image", "images", "x", "data", "imgs", "img")
LABEL_WORDS = ("label", "labels", "y", "target", "targets")
_SPLIT_OF = {
    **dict.fromkeys(("", "train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


@dataclass(frozen=True)
class Arrays:
    """One array of images, (N, H, W, C) of any type and memory-mapped, and what goes with it.

    Attributes:
        name: `file.npz`, or `file.npz:x_test` if the file has several.
        splits: (N,) text.
    """

    name: str
    images: np.ndarray
    labels: np.ndarray | None
    splits: np.ndarray
    groups: np.ndarray | None
    columns: dict[str, np.ndarray]

    def names(self) -> list[str]:
        return [f"{self.name}[{row}]" for row in range(len(self.images))]


def _key(names: list[str], meant: Sequence[str], split: str, path: Path) -> str | None:
    """The array whose name is one of those `meant`, with the split's name before or after it."""
    found = []
    for name in names:
        joined = "".join(words(name))
        rests = {
            rest
            for word in ("".join(words(x)) for x in meant)
            for rest in (joined.removeprefix(word), joined.removesuffix(word))
            if rest != joined
        }
        if any(_SPLIT_OF.get(rest) == split for rest in rests):
            found.append(name)
    if len(found) > 1:
        raise InputError(
            f"{path} has both {found[0]!r} and {found[1]!r}. Keep one of them, or name it with "
            "data.image or data.label."
        )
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


def _splits(values: np.ndarray, where: str) -> np.ndarray:
    distinct, places = np.unique(values.astype(str), return_inverse=True)
    if odd := [x for x in distinct if split_in(x)[0] not in SPLITS]:
        raise InputError(
            f"{where}: {quoted(odd)} is not train, val or test. Mend it, or use data.split=none."
        )
    return np.array([split_in(x)[0] for x in distinct], str)[places]


def read_arrays(
    path: Path, cache: Path, options: ReadOptions, labelled: bool = True
) -> list[Arrays]:
    """Unless `labelled`, images may lack labels, and a lone array may have any name."""
    names = member_names(path)
    image_words = [options.image] if options.image else IMAGE_WORDS
    keys = {split: _key(names, image_words, split, path) for split in SPLITS}
    if not labelled and not any(keys.values()) and len(names) == 1:
        keys["train"] = names[0]

    def beside(meant: Sequence[str], split: str, count: int) -> np.ndarray | None:
        key = _key(names, meant, split, path)
        return (
            _one_label_each(map_member(path, key, cache), count, f"{path}: {key}") if key else None
        )

    found = []
    label_words = [options.label] if options.label else LABEL_WORDS
    for split, key in keys.items():
        has_labels = _key(names, label_words, split, path)
        if split == "train" and not (key and has_labels if labelled else any(keys.values())):
            raise InputError(
                f"{path} needs arrays such as 'image' and 'label', 'x_train' and 'y_train', or "
                f"'train_images' and 'train_labels'; it has {names}. data.image and data.label "
                "name others."
            )
        if labelled and bool(key) != bool(has_labels) and not (key and options.unlabelled):
            raise InputError(
                f"{path} needs both images and labels for its {split} split. To leave unlabelled "
                f"images out, use data.unlabelled=[{split}]."
            )
        if not key:
            continue
        images = _channels_last(map_member(path, key, cache), f"{path}: {key}")
        count, name = len(images), f"{path}:{key}" if sum(map(bool, keys.values())) > 1 else path
        extra = {}
        for role, given in (("group", options.group), ("split", options.split)):
            if given not in (None, "none"):
                extra[role] = beside([str(given)], split, count)
                if extra[role] is None and has_labels:
                    raise InputError(f"data.{role}={given}: {path} has only the arrays {names}.")
        if options.split is None and "split" in names:
            extra["split"] = beside(["split"], split, count)
        splits = np.full(count, split)
        if (values := extra.get("split")) is not None:
            splits = _splits(values, str(path))
        labels = beside(label_words, split, count)
        columns = {}
        for other in set(names) - {key, has_labels, options.split or "split"}:
            if split_in(other)[0] in (None, split):
                with suppress(InputError):  # Pickled objects are never loaded.
                    values = map_member(path, other, cache)
                    if values.shape in ((count,), (count, 1)):
                        heading = without_split(other) if split_in(other)[0] else other
                        columns[heading] = values.ravel().astype(str).astype(object)
        found.append(Arrays(str(name), images, labels, splits, extra.get("group"), columns))
    return found
