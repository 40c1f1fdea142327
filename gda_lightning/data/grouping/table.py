"""The record of which images were grouped and why, and `groups.csv`, which users can edit."""

import csv
import posixpath
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gda_lightning.data.images import ImageSet
from gda_lightning.data.notes import quoted
from gda_lightning.errors import InputError
from gda_lightning.store.files import SPREADSHEET_FORMULA, write_csv

GROUPS_FILE = "groups.csv"


@dataclass(frozen=True)
class GroupTable:
    """Every image that was read, with its group and the reasons for that, as (N,) texts."""

    images: np.ndarray
    groups: np.ndarray
    reasons: np.ndarray

    def write(self, folder: Path) -> None:
        """Write `groups.csv`, with each group's rows together.

        A file that is there already stays as it is, since the user may have edited it.
        """
        if (folder / GROUPS_FILE).exists():
            return
        rows = [
            {"image": self.images[row], "group": self.groups[row], "reason": self.reasons[row]}
            for row in np.argsort(self.groups, kind="stable")
        ]
        write_csv(folder / GROUPS_FILE, rows)


def image_ids(images: ImageSet) -> np.ndarray:
    """Return a name for each image that stays the same when the data set is moved."""
    if images.paths is not None and len(set(images.paths) - {""}) == len(images):
        return images.paths
    assert images.names is not None
    short_names = np.array([posixpath.basename(name) for name in images.names], object)
    return short_names if len(set(short_names)) == len(images) else images.names


def _unescaped(cell: str) -> str:
    return cell[1:] if cell[:1] == "'" and SPREADSHEET_FORMULA.match(cell[1:]) else cell


def read_groups(path: Path, images: np.ndarray) -> dict[str, str]:
    """Read the group of each listed image. One whose cell is empty is a group of its own."""
    if not path.is_file():
        raise InputError(f"data.group={path} does not exist.")
    with path.open(newline="", encoding="utf-8-sig", errors="surrogateescape") as file:
        header = file.readline()
        separator = max(",;\t", key=header.count)  # Spreadsheets use all three.
        headings = [heading.strip('"\r\n ').lower() for heading in header.split(separator)]
        if not {"image", "group"} <= set(headings):
            raise InputError(
                f"data.group={path} needs the columns 'image' and 'group', as in a run's "
                f"{GROUPS_FILE}; it has {quoted(headings, 6)}."
            )
        try:
            rows = list(
                csv.DictReader(file, headings, restval="", delimiter=separator, strict=True)
            )
        except csv.Error as error:
            raise InputError(f"data.group={path} is not valid CSV: {error}.") from error
    groups: dict[str, str] = {}
    for row in filter(lambda row: row["image"], rows):
        image = _unescaped(row["image"])
        group = _unescaped(row["group"].strip()) or f"(none, {image})"
        if groups.setdefault(image, group) != group:
            raise InputError(f"data.group={path} gives '{image}' two groups. Keep one of them.")
    if not groups.keys() & set(images):
        raise InputError(
            f"data.group={path} lists none of the data's images, such as '{images[0]}'."
        )
    return groups
