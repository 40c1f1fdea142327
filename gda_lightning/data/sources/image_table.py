"""The one table that every source yields: a row for each image, before anything is decoded.

Training data, pools and the input of `predict` all pass through it. Its columns are NumPy arrays
of text objects, in which the empty text is a missing value.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from gda_lightning.data.notes import LeftOut, Note


def text_column(values: Iterable[str | None]) -> np.ndarray:
    return np.array([value or "" for value in values], object)


def text_columns(records: Sequence[Mapping[str, str]]) -> dict[str, np.ndarray]:
    names = dict.fromkeys(name for record in records for name in record)
    return {name: text_column(record.get(name) for record in records) for name in names}


@dataclass(slots=True)
class FileRow:
    """One image file, while the table is being put together.

    Attributes:
        file: Where it can be opened. For an archive or a Parquet file, that is in the cache.
        name: What the user knows it as.
        path: Its path below `data.path`, with forward slashes. Patterns are matched against it.
        mask: Where its mask can be opened.
    """

    file: str
    name: str
    path: str
    label: str | None = None
    split: str | None = None
    mask: str | None = None
    columns: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class ImageFiles:
    """Images that lie in files. The columns are those of `FileRow`."""

    files: np.ndarray
    names: np.ndarray
    paths: np.ndarray
    masks: np.ndarray

    def subset(self, rows: np.ndarray) -> "ImageFiles":
        return ImageFiles(self.files[rows], self.names[rows], self.paths[rows], self.masks[rows])


@dataclass(frozen=True)
class ImageArrays:
    """Images that lie in an npz file.

    Attributes:
        arrays: Its memory-mapped arrays of images, (N, H, W, C) of any type, by key.
        positions: Where each row lies in the arrays, taken one after another. They ascend.
    """

    file: Path
    arrays: dict[str, np.ndarray]
    positions: np.ndarray

    @property
    def shape(self) -> tuple[int, int, int]:
        return next(iter(self.arrays.values())).shape[1:]

    def _locate(self, row: int) -> tuple[str, int]:
        position = int(self.positions[row])
        for key, array in self.arrays.items():
            if position < len(array):
                return key, position
            position -= len(array)
        raise IndexError(row)

    def __getitem__(self, row: int) -> np.ndarray:
        key, position = self._locate(row)
        return self.arrays[key][position]

    @cached_property
    def names(self) -> np.ndarray:
        """Names such as `set.npz[7]`. They are made on demand, as a pool has millions of rows."""
        template = "{0}:{1}[{2}]" if len(self.arrays) > 1 else "{0}[{2}]"
        rows = range(len(self.positions))
        return text_column(template.format(self.file, *self._locate(row)) for row in rows)

    def subset(self, rows: np.ndarray) -> "ImageArrays":
        return ImageArrays(self.file, self.arrays, self.positions[rows])


@dataclass
class ImageTable:
    """A source's images with their labels, splits, groups and other columns.

    Attributes:
        layout: What kind of source it is, in a few words for the user.
        labels: The labels as the source spells them.
        groups: The groups that `data.group` names, if it does.
        columns: The other table columns and arrays, by name.
        headings: The names of all columns that were read, whatever their role.
        label_names: The source's own names for its integer labels.
        has_label_column: Whether a column or array gave the labels, and not the folders.
        labels_are_guessed: Whether nothing but its content marked that column as the labels.
        doubt: Why the labels cannot be trusted for training. The images can still be classified.
        inaccessible: Folders that could not be listed, and links that lead nowhere.
        other_images: Image files that have no row, such as masks. They are also in `left_out`.
        unread: The number of images in each folder that were passed over, and have no row.
    """

    layout: str
    images: ImageFiles | ImageArrays
    labels: np.ndarray
    splits: np.ndarray
    groups: np.ndarray | None = None
    columns: dict[str, np.ndarray] = field(default_factory=dict)
    headings: list[str] = field(default_factory=list)
    label_names: list[str] | None = None
    has_label_column: bool = False
    labels_are_guessed: bool = False
    doubt: str | None = None
    notes: list[Note] = field(default_factory=list)
    left_out: list[LeftOut] = field(default_factory=list)
    inaccessible: list[LeftOut] = field(default_factory=list)
    other_images: list[FileRow] = field(default_factory=list)
    unread: Mapping[str, int] = field(default_factory=dict)

    @classmethod
    def of_files(cls, layout: str, rows: Sequence[FileRow]) -> Self:
        images = ImageFiles(
            files=text_column(row.file for row in rows),
            names=text_column(row.name for row in rows),
            paths=text_column(row.path for row in rows),
            masks=text_column(row.mask for row in rows),
        )
        labels = text_column(row.label for row in rows)
        splits = text_column(row.split for row in rows)
        return cls(layout, images, labels, splits, columns=text_columns([x.columns for x in rows]))

    def __len__(self) -> int:
        return len(self.labels)

    def subset(self, rows: np.ndarray) -> Self:
        """Return some rows. The result shares the lists of notes and of files left out."""
        return replace(
            self,
            images=self.images.subset(rows),
            labels=self.labels[rows],
            splits=self.splits[rows],
            groups=None if self.groups is None else self.groups[rows],
            columns={name: values[rows] for name, values in self.columns.items()},
        )

    def leave_out_unreadable(self, failures: Iterable[LeftOut]) -> None:
        self.left_out += [LeftOut(name, f"unreadable: {reason}") for name, reason in failures]
