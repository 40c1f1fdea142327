"""Reads an npz file, with the usual keys, axis orders and types, into an image table."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from gda_lightning.data.images import describe_shape
from gda_lightning.data.notes import quoted
from gda_lightning.data.npz import map_member, member_names
from gda_lightning.data.sources.image_table import ImageArrays, ImageTable, text_column
from gda_lightning.data.sources.options import ReadOptions
from gda_lightning.data.sources.words import SPLITS, split_in, without_split, words
from gda_lightning.errors import InputError

IMAGE_KEYS = ("image", "images", "x", "data", "imgs", "img")
LABEL_KEYS = ("label", "labels", "y", "target", "targets")
CLASS_NAME_KEYS = ("classes", "classnames", "labelnames", "targetnames", "categories", "idxtoclass")
SPLIT_AFFIXES = {
    "train": ("", "train", "training"),
    "validation": ("val", "valid", "validation", "dev"),
    "test": ("test", "testing"),
}


def _joined_words(name: str) -> str:
    return "".join(words(name))


def _as_text(values: np.ndarray) -> np.ndarray:
    """Turn (N,) values into text objects, making only one object for each distinct value."""
    distinct, inverse = np.unique(values, return_inverse=True)
    if distinct.dtype.kind == "S":
        return text_column(value.decode(errors="replace") for value in distinct)[inverse]
    if distinct.dtype.kind in "bf" and _are_whole_numbers(distinct):
        distinct = distinct.astype(np.int64)
    return text_column(map(str, distinct.tolist()))[inverse]


def _are_whole_numbers(values: np.ndarray) -> bool:
    return values.dtype.kind in "buif" and (np.abs(values) < 2**53).all() and not (values % 1).any()


class _Npz:
    """Finds an npz file's arrays by their roles."""

    def __init__(self, path: Path, cache: Path, options: ReadOptions) -> None:
        self.path, self.cache, self.options = path, cache, options
        self.keys = member_names(path)

    def find(self, names: Sequence[str], split: str) -> str | None:
        """Return the key that is one of `names`, with the split's name before or after it."""
        wanted = {
            spelling
            for name in map(_joined_words, names)
            for affix in SPLIT_AFFIXES[split]
            for spelling in (name + affix, affix + name)
        }
        found = [key for key in self.keys if _joined_words(key) in wanted]
        if len(found) > 1:
            raise InputError(
                f"{self.path} has both {found[0]!r} and {found[1]!r}. Keep one of them, or name it "
                f"with {self.options.key('image')} or {self.options.key('label')}."
            )
        return found[0] if found else None

    def images(self, key: str) -> np.ndarray:
        """Map an array of images as (N, H, W, C)."""
        images, where = map_member(self.path, key, self.cache), f"{self.path}: {key}"
        if images.ndim == 3:
            images = images[..., None]
        elif images.ndim == 4:
            first, last = images.shape[1], images.shape[3]
            if first in (1, 3) and last in (1, 3):
                raise InputError(f"{where} has shape {images.shape}: which axis is the channels?")
            if first in (1, 3) or (last not in (1, 3) and first < min(images.shape[2:])):
                images = images.transpose(0, 2, 3, 1)
        if images.ndim != 4 or 0 in images.shape[1:]:
            raise InputError(
                f"{where} must be (N, H, W), or have channels first or last; got {images.shape}."
            )
        if images.dtype.kind not in "buif":
            raise InputError(f"{where} must hold numbers; got {images.dtype}.")
        bands, count = self.options.bands, images.shape[3]
        if max(bands) >= count if bands else count not in (1, 3):
            raise InputError(
                f"{where} has {count} bands. Choose up to three of them, counted from 0, with "
                f"{self.options.key('bands')}=[...]."
            )
        return images

    def one_for_each_image(self, key: str, count: int) -> np.ndarray:
        """Read labels or the like as text. They may be whole numbers, text or one-hot rows."""
        values, where = map_member(self.path, key, self.cache), f"{self.path}: {key}"
        if values.shape == (count, 1):
            values = values[:, 0]
        elif values.ndim == 2 and values.size and np.isin(values, (0, 1)).all():
            if (values.sum(1) != 1).any():
                raise InputError(
                    f"{where} gives some images several labels or none. Each needs one."
                )
            values = values.argmax(1)
        if values.shape != (count,):
            raise InputError(
                f"{where} needs one label for each of {count:,} images; got {values.shape}."
            )
        if values.dtype.kind not in "SU" and not _are_whole_numbers(values):
            raise InputError(f"{where} must hold whole numbers or text; got {values.dtype} values.")
        return _as_text(values)

    def vector(self, key: str) -> np.ndarray | None:
        """Map an array that is a plain list of values, or return None for any other."""
        with suppress(InputError):  # Pickled objects are never loaded.
            values = map_member(self.path, key, self.cache)
            if values.ndim and values.size == len(values) and values.dtype.kind in "buifSUM":
                return values.ravel()
        return None

    def label_names(self) -> list[str] | None:
        if "gda_header" in self.keys:
            with suppress(ValueError, LookupError, TypeError):
                header = map_member(self.path, "gda_header", self.cache).tobytes()
                return list(map(str, json.loads(header)["classes"]))
        for key in self.keys:
            values = self.vector(key) if _joined_words(key) in CLASS_NAME_KEYS else None
            if values is not None and len(set(values.tolist())) == len(values):
                return _as_text(values).tolist()
        return None

    def other_columns(self, split: str, count: int, used: set[str | None]) -> dict[str, np.ndarray]:
        """Read the arrays with a value for each image. `patient_train` is the column `patient`."""
        columns = {}
        for key in self.keys:
            its_split = split_in(key)[0]
            if key not in used and its_split in (None, split) and not key.startswith("gda_"):
                values = self.vector(key)
                if values is not None and len(values) == count:
                    columns[without_split(key) if its_split else key] = _as_text(values)
        return columns

    def splits(self, key: str, count: int) -> np.ndarray:
        names = self.one_for_each_image(key, count)
        if unknown := sorted(name for name in set(names) if split_in(name)[0] not in SPLITS):
            raise InputError(
                f"{self.path}: {quoted(unknown)} is not train, val or test. Correct it, or use "
                f"{self.options.key('split')}=none."
            )
        return text_column(split_in(name)[0] for name in names)


def _image_keys(npz: _Npz, options: ReadOptions, needs_labels: bool) -> dict[str, str]:
    """Return the key of each split's images."""
    keys = {x: npz.find([options.image] if options.image else IMAGE_KEYS, x) for x in SPLITS}
    if not needs_labels and not any(keys.values()) and len(npz.keys) == 1:
        keys["train"] = npz.keys[0]
    label_keys = {x: npz.find([options.label] if options.label else LABEL_KEYS, x) for x in SPLITS}
    if not (keys["train"] and label_keys["train"] if needs_labels else any(keys.values())):
        raise InputError(
            f"{npz.path} needs arrays such as 'image' and 'label', 'x_train' and 'y_train', or "
            f"'train_images' and 'train_labels'; it has {npz.keys}. {options.key('image')} and "
            f"{options.key('label')} name others."
        )
    for split in SPLITS if needs_labels and options.unlabelled is None else ():
        if bool(keys[split]) != bool(label_keys[split]):
            raise InputError(
                f"{npz.path} needs both images and labels for its {split} split. To leave "
                f"unlabelled images out, use data.unlabelled=[{split}]."
            )
    return {split: key for split, key in keys.items() if key}


def read_npz_table(path: Path, cache: Path, options: ReadOptions, needs_labels: bool) -> ImageTable:
    """Read an npz file. Unless it `needs_labels`, a lone array of images may have any name."""
    npz = _Npz(path, cache, options)
    arrays, labels, splits, columns = {}, [], [], []
    for split, image_key in _image_keys(npz, options, needs_labels).items():
        arrays[image_key] = npz.images(image_key)
        count = len(arrays[image_key])
        label_key = npz.find([options.label] if options.label else LABEL_KEYS, split)
        split_key = npz.find([options.split or "split"], split)
        if options.split is None and "split" in npz.keys and split == "train":
            split_key = "split"
        if label_key and not split_key and options.split not in (None, "none", "folder"):
            raise InputError(
                f"{options.key('split')}={options.split}: {path} has only the arrays {npz.keys}."
            )
        no_labels = np.full(count, "", object)
        labels.append(npz.one_for_each_image(label_key, count) if label_key else no_labels)
        one_split = text_column([split]).repeat(count)
        splits.append(npz.splits(split_key, count) if split_key else one_split)
        columns.append(npz.other_columns(split, count, {image_key, label_key, split_key}))
        group_key = npz.find([options.group], split) if options.group else None
        if options.group and group_key:
            columns[-1][options.group] = npz.one_for_each_image(group_key, count)
    shapes = {array.shape[1:] for array in arrays.values()}
    if len(shapes) > 1:
        listed = ", ".join(sorted(map(describe_shape, shapes)))
        raise InputError(f"the splits of {path} differ in shape: {listed}.")

    table = ImageTable(
        "an npz file",
        ImageArrays(path, arrays, np.arange(sum(map(len, labels)))),
        np.concatenate(labels),
        np.concatenate(splits),
        headings=npz.keys,
        label_names=npz.label_names(),
        has_label_column=True,
    )
    for name in dict.fromkeys(name for of_split in columns for name in of_split):
        table.columns[name] = np.concatenate(
            [
                of_split.get(name, np.full(len(array), "", object))
                for of_split, array in zip(columns, arrays.values(), strict=True)
            ]
        )
    return table
