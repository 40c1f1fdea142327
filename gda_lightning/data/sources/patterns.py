"""Applies the keys `label`, `split` and `group` where they name a DICOM tag or part of a path."""

import posixpath
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial

import numpy as np

from gda_lightning.data.notes import quoted
from gda_lightning.data.sources.columns import column_named
from gda_lightning.data.sources.formats import Unreadable, read_header, stem_of
from gda_lightning.data.sources.image_table import (
    ImageArrays,
    ImageTable,
    text_column,
    text_columns,
)
from gda_lightning.data.sources.options import ReadOptions, compile_pattern
from gda_lightning.data.sources.words import group_key, split_in
from gda_lightning.errors import InputError, nearest


def name_without_number(path: str) -> str:
    """Return `cat` for any of `cat.12.jpg`, `cat (12).jpg` and `12_cat.jpg`."""
    stem = stem_of(path)
    shortened = re.sub(r"[\W_]*\d+\)?$", "", stem)
    return shortened if shortened != stem else re.sub(r"^\d+[\W_]*", "", stem)


def _innermost_folder(path: str) -> str:
    return posixpath.basename(posixpath.dirname(path))


PARTS_OF_A_PATH: dict[str, Callable[[str], str]] = {
    "folder": _innermost_folder,
    "subfolder": _innermost_folder,
    "filename": name_without_number,
}


def _captured(pattern: re.Pattern[str], path: str) -> str:
    """Search the file's name first, so that `^(.+?)_` does not take in the folders."""
    match = None if "/" in pattern.pattern else pattern.search(posixpath.basename(path))
    match = match or pattern.search(path)
    if not match:
        return ""
    return "/".join(filter(None, match.groups())) if pattern.groups else match[0]


def _dicom_tags(file: str) -> dict[str, str]:
    with suppress(Unreadable):  # Decoding will report the file.
        return read_header(file).tags
    return {}


def _no_such_column(key: str, given: str, names: Collection[str]) -> InputError:
    hint = "No table was read."
    if names:
        hint = f"Did you mean '{nearest(given, names)}'? There are {quoted(names, 12)}."
    return InputError(
        f"{key}={given} names no column. {hint} For a part of the path, use subfolder, filename, "
        r"or a regular expression such as '(patient\d+)'."
    )


def _values_named_by(table: ImageTable, key: str, given: str) -> np.ndarray:
    """Return each row's value of a column, a DICOM tag, a part of the path or a pattern."""
    if column := column_named(table.columns, given):
        return table.columns[column]
    if isinstance(table.images, ImageArrays):
        raise InputError(
            f"{key}={given}: {table.images.file} has only the arrays {table.headings}."
        )
    if given in PARTS_OF_A_PATH:
        return text_column(map(PARTS_OF_A_PATH[given], table.images.paths))
    if not re.fullmatch(r"[\w ,-]+", given):
        return text_column(map(partial(_captured, compile_pattern(key, given)), table.images.paths))
    tags = text_columns(list(map(_dicom_tags, table.images.files)))
    if tag := column_named(tags, given):
        return tags[tag]
    raise _no_such_column(key, given, dict.fromkeys([*table.headings, *tags]))


def _values_for(table: ImageTable, key: str, given: str) -> np.ndarray:
    values = _values_named_by(table, key, given)
    if not any(values):
        raise InputError(f"{key}={given} finds nothing in {quoted(table.images.names)}.")
    return values


def _names_headings(table: ImageTable, given: str) -> bool:
    """Tell whether a key names columns or arrays, which their own reader has then dealt with."""
    names = [given] if column_named(table.headings, given) else given.split(",")
    is_npz = isinstance(table.images, ImageArrays)
    return is_npz or all(column_named(table.headings, name.strip()) for name in names)


def _groups(table: ImageTable, values: np.ndarray) -> np.ndarray:
    """Name each row's group. An image without a value is a group of its own."""
    if not isinstance(table.images, ImageArrays):
        values = text_column(map(group_key, values))
    missing = np.flatnonzero(values == "")
    groups = values.copy()
    groups[missing] = [f"(none, {name})" for name in table.images.subset(missing).names]
    return groups


def apply_keys(table: ImageTable, options: ReadOptions, has_folder_labels: bool) -> None:
    """Fill in the labels, splits and groups that the keys ask for.

    Args:
        has_folder_labels: Whether the class folders were read, which is what `label=folder` means.
    """
    label, split, group = options.label, options.split, options.group
    if (
        label
        and not _names_headings(table, label)
        and not (label == "folder" and has_folder_labels)
    ):
        table.labels = _values_for(table, options.key("label"), label)
        table.layout += f", labelled by {options.key('label')}={label}"
    if split and split not in ("none", "folder") and not _names_headings(table, split):
        values = _values_for(table, options.key("split"), split)
        table.splits = text_column(split_in(value)[0] for value in values)
        is_unknown = (table.splits == "") & (table.labels != "")
        if is_unknown.any():
            row = is_unknown.argmax()
            raise InputError(
                f"{options.key('split')}: '{values[row]}' in {table.images.names[row]} is not "
                "train, val or test."
            )
    # A CSV file of groups is applied later, together with the groups that are found.
    if group and group != "none" and not group.lower().endswith(".csv"):
        table.groups = _groups(table, _values_for(table, options.key("group"), group))
