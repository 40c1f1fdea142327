"""The user's own images: class folders, a table of paths and labels, or an npz file."""

import logging
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gda_lightning.datamodules import manifest
from gda_lightning.datamodules.arrays import read_arrays
from gda_lightning.datamodules.decoding import conform_all, decode_all, usual_size
from gda_lightning.datamodules.folders import list_folders
from gda_lightning.datamodules.images import ImageSet, Shape, describe_shape
from gda_lightning.datamodules.npz import member_names
from gda_lightning.datamodules.pool import Pool, open_pool
from gda_lightning.datamodules.provenance import Provenance
from gda_lightning.datamodules.splits import Parts
from gda_lightning.errors import InputError, nearest
from gda_lightning.files.limits import MOST_CLASSES

log = logging.getLogger(__name__)
MOST_HASHED = 200_000  # images of a foreign pool, to find real ones among them
Size = tuple[int, int]  # height, width


def is_table_or_folder(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() in manifest.SUFFIXES


def _class_names(labels: Sequence[np.ndarray], path: Path) -> list[str]:
    """One list for all splits, so that a class missing from one shifts no label."""
    distinct = {str(label) for part in labels for label in np.unique(part)[: MOST_CLASSES + 1]}
    if len(distinct) > MOST_CLASSES:
        raise InputError(f"{path} has more than the limit of {MOST_CLASSES:,} classes.")
    numbered = all(name.removeprefix("-").isdecimal() and len(name) < 20 for name in distinct)
    return sorted(sorted(distinct), key=int if numbered else str)


def _numbered(labels: np.ndarray, classes: Sequence[str]) -> np.ndarray:
    distinct, places = np.unique(labels, return_inverse=True)
    number_of = {name: number for number, name in enumerate(classes)}
    return np.array([number_of[str(label)] for label in distinct], np.int64)[places]


def _read_image_files(path: Path, size: Size | None, cache: Path, skip: bool) -> Parts:
    listed = list_folders(path) if path.is_dir() else manifest.read_manifest(path)
    entries = sorted(
        (split, unicodedata.normalize("NFC", name), file)
        for split, pairs in listed.items()
        for file, name in pairs
    )
    splits, names = (np.array([entry[column] for entry in entries]) for column in (0, 1))
    _class_names([names], path)  # Too many are refused before anything is decoded.
    images, failures = decode_all([entry[2] for entry in entries], size, cache)
    if failures:
        lines = "".join(f"\n  {entries[row][2]}: {why}" for row, why in failures.items())
        if not skip or len(failures) == len(entries):
            raise InputError(
                f"{len(failures)} file(s) cannot be read:{lines}\n"
                "Mend them, or leave them out with data.skip_unreadable=true."
            )
        log.warning("skipping %d unreadable file(s):%s", len(failures), lines)
    kept = ~np.isin(np.arange(len(entries)), list(failures))
    classes = _class_names([names[kept]], path)
    whole = ImageSet(images, _numbered(np.where(kept, names, classes[0]), classes))
    parts = {split: whole.subset(np.flatnonzero(kept & (splits == split))) for split in listed}
    return Parts(classes, **{x: part for x, part in parts.items() if len(part) or x == "train"})


def _read_npz(path: Path, size: Size | None, cache: Path) -> Parts:
    found = read_arrays(path, cache)
    if len(shapes := {images.shape[1:] for images, _ in found.values()}) > 1:
        listed = ", ".join(sorted(map(describe_shape, shapes)))
        raise InputError(f"the splits of {path} differ in shape: {listed}.")
    (shape,) = shapes
    classes = _class_names([labels for _, labels in found.values()], path)
    target = (*(size or usual_size([shape[:2]])), shape[2])
    parts = {
        split: conform_all(ImageSet(images, _numbered(labels, classes)), target)
        for split, (images, labels) in found.items()
        if len(images) or split == "train"
    }
    return Parts(classes, **parts)


def read_user_files(path: Path, size: Size | None, cache: Path, skip: bool = False) -> Parts:
    """Without `size`, small images of one size keep it, and others get a usual one."""
    if is_table_or_folder(path):
        return _read_image_files(path, size, cache, skip)
    if path.suffix.lower() != ".npz":
        raise InputError(f"{path} is not a folder, a CSV or TSV file, or an npz file.")
    return _read_npz(path, size, cache)


def _matched(labels: np.ndarray, classes: Sequence[str], path: Path) -> np.ndarray:
    """By name. Integers that are not all names count the data's classes from 0."""
    strangers = sorted({str(label) for label in np.unique(labels)} - set(classes))
    if not strangers:
        return _numbered(labels, classes)
    if labels.dtype.kind == "i":
        return labels
    raise InputError(
        f"{path} has the class '{strangers[0]}', which the data lacks. "
        f"Did you mean '{nearest(strangers[0], classes)}'?"
    )


def read_user_pool(
    path: Path, shape: Shape, classes: Sequence[str], cache: Path, resize: bool, skip: bool
) -> Pool:
    """Image files are always fitted to `shape`, and arrays only with `resize`."""
    if is_table_or_folder(path):
        parts = _read_image_files(path, shape[:2], cache, skip)
        samples = conform_all(parts.train, shape)
        samples.labels = _matched(np.array(parts.classes)[samples.labels], classes, path)
    elif "gda_header" in member_names(path):
        return open_pool(path, cache)
    else:
        images, labels = read_arrays(path, cache)["train"]
        samples = ImageSet(images, _matched(labels, classes, path))
        samples = conform_all(samples, shape) if resize else samples
    return Pool(samples, Provenance(samples.subset(slice(MOST_HASHED)).fingerprints()))
