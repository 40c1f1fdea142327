"""Lists the images that `gda predict` labels, finds their true labels, and decodes them lazily."""

import re
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gda_lightning.data.classes import match_labels, match_names
from gda_lightning.data.decoding import read_each
from gda_lightning.data.notes import LeftOut, Note, left_out_notes, warning
from gda_lightning.data.preparation import (
    Preparation,
    PreparedImage,
    UnitsCheck,
    load_array,
    load_file,
    prepare_new,
)
from gda_lightning.data.sources.archives import is_archive
from gda_lightning.data.sources.formats import Unreadable
from gda_lightning.data.sources.image_table import FileRow, ImageArrays, ImageTable, text_column
from gda_lightning.data.sources.listing import is_npz, is_table, read_table
from gda_lightning.data.sources.options import ReadOptions
from gda_lightning.data.sources.walking import identity
from gda_lightning.errors import InputError
from gda_lightning.store.files import digest


class PreparedBatch(NamedTuple):
    """Images as (n, H, W, C) uint8, with the true class of those whose input gives one."""

    names: list[str]
    pixels: np.ndarray
    labels: list[str | None]


@dataclass(frozen=True)
class NewImages:
    """The input's images, which are decoded batch by batch.

    Attributes:
        labels: Each image's true class, or None if it is unknown.
        stamp: It changes whenever the input does.
        left_out: Unreadable files that are skipped join it as `batches` meets them.
    """

    names: list[str]
    labels: list[str | None]
    images: list[str] | ImageArrays
    stamp: str
    preparation: Preparation
    options: ReadOptions
    left_out: list[LeftOut] = field(default_factory=list)
    label_notes: list[Note] = field(default_factory=list)

    def notes(self) -> list[Note]:
        return [*self.label_notes, *left_out_notes(self.left_out)]

    def _prepare_file(self, file: str) -> PreparedImage:
        return prepare_new(load_file(file, self.preparation), self.preparation, self.options.range)

    def _prepared(self) -> Iterator[PreparedImage | Unreadable]:
        if isinstance(self.images, list):
            return read_each(self._prepare_file, self.images)
        arrays = (load_array(self.images[row], self.preparation) for row in range(len(self.names)))
        return (prepare_new(array, self.preparation, self.options.range) for array in arrays)

    def _readable(self) -> Iterator[tuple[str, np.ndarray, str | None]]:
        units = UnitsCheck(self.preparation)
        for name, image, label in zip(self.names, self._prepared(), self.labels, strict=True):
            if not isinstance(image, Unreadable):
                yield name, units.add(image), label
            elif self.options.skip_unreadable:
                self.left_out.append(LeftOut(name, f"unreadable: {image}"))
            else:
                raise InputError(f"{name} cannot be read: {image}.")
        units.finish()

    def batches(self, size: int) -> Iterator[PreparedBatch]:
        remaining = self._readable()
        while True:
            with warnings.catch_warnings(action="ignore"):
                batch = list(islice(remaining, size))
            if not batch:
                return
            names, images, labels = zip(*batch, strict=True)
            yield PreparedBatch(list(names), np.stack(images), list(labels))


def _is_number_or_date(name: str) -> bool:
    return bool(re.fullmatch(r"[\d\W_]*\d[\d\W_]*", name))


def _labels_from_folders(paths: Sequence[str], top: str, classes: Sequence[str]) -> np.ndarray:
    """Take the innermost folder that is named as a class, if it is not part of a date.

    Numbered folders are classes only if they are the one number along the path, and if they and
    all numbered folders beside them are spelt exactly as classes are.
    """
    folders = {path: (top, *path.split("/")[:-1]) for path in paths}
    numbered_siblings = defaultdict(set)
    for folder in set(folders.values()):
        for depth, name in enumerate(folder):
            if _is_number_or_date(name):
                numbered_siblings[folder[:depth]].add(name)
    named = match_names({name for folder in folders.values() for name in folder}, classes)

    def is_class(folder: tuple[str, ...], depth: int) -> bool:
        if not _is_number_or_date(folder[depth]):
            return folder[depth] in named
        is_the_one_number = depth > 0 and sum(map(_is_number_or_date, folder)) == 1
        return is_the_one_number and numbered_siblings[folder[:depth]] <= set(classes)

    def class_of(folder: tuple[str, ...]) -> str:
        depths = reversed(range(len(folder)))
        return next((folder[depth] for depth in depths if is_class(folder, depth)), "")

    labels = {folder: class_of(folder) for folder in set(folders.values())}
    return text_column(labels[folders[path]] for path in paths)


def _stated_labels(
    table: ImageTable, path: Path, classes: Sequence[str], options: ReadOptions
) -> np.ndarray:
    """Return the labels that the input gives, and never one that is only a guess."""
    if options.label or isinstance(table.images, ImageArrays):
        return table.labels
    if table.has_label_column and not table.labels_are_guessed:
        return table.labels
    if table.has_label_column:  # A column of any name will do, if it spells out the classes.
        names = match_names({x for x in table.labels if not _is_number_or_date(x)}, classes)
        if names:
            return text_column(label if label in names else "" for label in table.labels)
    top = path.absolute().name if path.is_dir() else ""
    return _labels_from_folders(table.images.paths.tolist(), top, classes)


def open_new_images(
    path: Path,
    preparation: Preparation,
    classes: Sequence[str],
    cache: Path,
    options: ReadOptions | None = None,
) -> NewImages:
    """List every image of a file, a folder, an archive, a table or an npz file."""
    options = options or ReadOptions()
    preparation = replace(preparation, bands=options.bands or preparation.bands)
    preparation = preparation.for_given_range(options.range)
    options = replace(options, split="none", group=None, bands=preparation.bands, path_key="input")
    if path.is_dir() or is_archive(path) or is_table(path) or is_npz(path):
        table = read_table(path, cache, options, needs_labels=False)
    else:
        table = ImageTable.of_files("a file", [FileRow(str(path), str(path), path.name)])
    stated = _stated_labels(table, path, classes, options)
    matched = match_labels(stated, classes, table.label_names)
    labels = [classes[number] if number >= 0 else None for number in matched.numbers]
    notes = matched.notes + [note for note in table.notes if note.kind == "unused_labels"]
    if matched.unknown:
        sentence = "Images labelled {labels} are not scored: the classifier has no such class."
        notes.append(warning("unknown_labels", sentence, labels=matched.unknown))

    names, left_out = table.images.names.tolist(), table.left_out + table.inaccessible
    texts = [label or None for label in stated]
    images: list[str] | ImageArrays
    if isinstance(table.images, ImageArrays):
        images, stamp = table.images, digest(identity(path), texts)
    else:
        # Files that look like masks are predicted too, but their folder is no true label for them.
        rows = dict(zip(table.images.files, zip(names, labels, texts, strict=True), strict=True))
        rows |= {row.file: (row.name, None, None) for row in table.other_images}
        images, names = list(rows), [name for name, _, _ in rows.values()]
        labels = [label for _, label, _ in rows.values()]
        stamp = digest(list(map(identity, images)), [text for _, _, text in rows.values()])
        predicted = set(names)
        left_out = [file for file in left_out if file.name not in predicted]
    if not names:
        raise InputError(f"input={path} holds no images.")
    return NewImages(names, labels, images, stamp, preparation, options, left_out, notes)
