"""Turns a table into rows of images, and joins what several tables and the folders say."""

import os
import posixpath
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from gda_lightning.data.notes import Note, quoted, remark, some, warning
from gda_lightning.data.sources import columns
from gda_lightning.data.sources.arrow import STORED_PATH, read_parquet
from gda_lightning.data.sources.folders import HELD_OUT, FolderLayout, folder_of
from gda_lightning.data.sources.formats import suffix_of
from gda_lightning.data.sources.image_table import FileRow, ImageTable
from gda_lightning.data.sources.options import ReadOptions
from gda_lightning.data.sources.tables import Table, read_text_table
from gda_lightning.data.sources.walking import Locator, Tree, cell_as_path
from gda_lightning.data.sources.words import NO_SPLIT, class_key
from gda_lightning.errors import InputError

MIN_FRACTION_TO_OVERRULE_FOLDERS = 0.9


@dataclass
class Manifest:
    """A table that lists images, with a row for each of its own.

    Attributes:
        labels: Where the rows' labels came from, or None if they have none.
        split_names: The splits as the split column spells them, if there is one.
        spare_columns: The columns without a role that could be labels.
    """

    table: Table
    rows: list[FileRow]
    labels: columns.Labels | None
    split_names: list[str]
    spare_columns: list[str]

    @property
    def has_guessed_labels(self) -> bool:
        return bool(self.labels and self.labels.is_guessed)

    def guess_notes(self) -> list[Note]:
        if not (self.labels and self.labels.is_guessed):
            return []
        return [
            remark(
                "guessed_labels",
                "The labels are taken from {columns}.",
                columns=self.labels.columns,
            )
        ]


def open_table(path: str, locator: Locator, cache: Path, options: ReadOptions) -> Table:
    file, name = Path(locator.tree.file(path)), locator.tree.name(path)
    if suffix_of(path) == ".parquet":
        return read_parquet(file, name, cache, options)
    exists = partial(locator.exists, folder=posixpath.dirname(path))
    return read_text_table(file, name, partial(columns.is_header, options=options), exists)


def _located(
    table: Table,
    index: int,
    cell: str,
    locator: Locator,
    folder: str,
    split: str | None,
    label: str,
) -> FileRow:
    if not cell:
        raise InputError(f"{table.where(index)} has no path.")
    try:
        path = locator.find(cell, folder, split, label)
    except InputError as error:
        raise InputError(f"{table.where(index)}: {error}") from error
    row = locator.tree.row(path or cell_as_path(cell, folder))
    if not path and locator.tree.is_unpacked:  # An archive must not name a file outside itself.
        row.file = locator.tree.file(f"absent/{index}")
    return row


def _check_one_label_each(table: Table, rows: list[FileRow], options: ReadOptions) -> None:
    first_labels: dict[tuple[str, str | None], str] = {}
    for index, row in enumerate(rows):
        if row.label:
            first = first_labels.setdefault((row.file, row.split), row.label)
            if first != row.label:
                both = f"{row.path} is labelled both '{first}' and '{row.label}'"
                raise columns.several_labels(table.where(index), both, options)


def read_manifest(
    table: Table,
    locator: Locator | None,
    options: ReadOptions,
    folder: str = "",
    split: str | None = None,
    with_labels: bool = True,
) -> Manifest:
    """Find the roles of a table's columns, and each row's image.

    Args:
        locator: It may be None for a table that holds its images.
        folder: Where the table lies, below the locator's root.
        split: The split of the rows if no column names one.
    """
    image_column = STORED_PATH
    if table.files is None:
        if locator is None:
            raise InputError(
                f"{table.name} holds no images. Name their column with {options.key('image')}."
            )
        image_column = columns.image_column(table, options, partial(locator.exists, folder=folder))
    cells = table.columns.get(image_column, [])
    split_column, mask_column = columns.split_column(table, options), columns.mask_column(table)
    splits = (
        columns.splits_in(table, split_column, options) if split_column else [None] * len(cells)
    )
    group_column = columns.column_named(table.columns, options.group)
    free = [x for x in table.columns if x not in (image_column, split_column, group_column)]
    labels = columns.labels_in(table, options, free) if with_labels else None
    label_columns = labels.columns if labels and not labels.is_guessed else []
    other_columns = [x for x in free if x not in (*label_columns, mask_column) and x.strip()]
    other_columns += [group_column] if group_column else []

    rows = []
    for index, cell in enumerate(cells):
        label, row_split = labels.values[index] if labels else "", splits[index] or split
        if table.files is not None:
            row = FileRow(table.files[index], f"{table.name}[{index}]", cell)
        else:
            assert locator is not None
            row = _located(table, index, cell, locator, folder, row_split, label)
            if mask_column:
                row.mask = locator.file_at(table.columns[mask_column][index], folder)
        row.label, row.split = label or None, row_split
        row.columns = {column: table.columns[column][index] for column in other_columns}
        rows.append(row)
    _check_one_label_each(table, rows, options)
    split_names = sorted(set(table.columns[split_column])) if split_column else []
    return Manifest(table, rows, labels, split_names, columns.possible_label_columns(table, free))


def _labels_of_tables(
    manifests: list[Manifest], layout: FolderLayout, options: ReadOptions
) -> dict[str, str]:
    """Return the tables' labels by path. A column that is only guessed yields to class folders."""
    found: dict[str, tuple[str, str]] = {}
    for manifest in manifests:
        yields = manifest.has_guessed_labels and layout.has_classes
        for row in manifest.rows:
            if row.label and not (yields and folder_of(row.path) in layout.labels):
                label, table = found.setdefault(row.path, (row.label, manifest.table.name))
                if label != row.label:
                    raise InputError(
                        f"{row.name} is '{label}' in {table} but '{row.label}' in "
                        f"{manifest.table.name}. Give the right table as {options.path_key}, or "
                        f"leave the other out with {options.key('ignore')}."
                    )
    return {path: label for path, (label, _) in found.items()}


def _folder_of_each_label(labels: dict[str, str], layout: FolderLayout) -> dict[str, str] | None:
    """Translate the tables' labels into folders. None means that they sort the images otherwise."""
    pairs = {
        (label, layout.labels[folder_of(path)])
        for path, label in labels.items()
        if folder_of(path) in layout.labels
    }
    keys = {(class_key(label), class_key(name)) for label, name in pairs}
    label_keys, folder_keys = {label for label, _ in keys}, {name for _, name in keys}
    is_swapped = any(label != name and label in folder_keys for label, name in keys)
    is_one_to_one = len(keys) == len(label_keys) == len(folder_keys)
    return dict(sorted(pairs)) if is_one_to_one and not is_swapped and not layout.doubt else None


def _choose_labels(
    tree: Tree, layout: FolderLayout, manifests: list[Manifest], options: ReadOptions
) -> tuple[dict[str, str], list[Note]]:
    """Return each path's label, from the tables or from the folders."""
    by_folder = {
        x: layout.labels[folder_of(x)] for x in tree.images if folder_of(x) in layout.labels
    }
    by_table = _labels_of_tables(manifests, layout, options)
    if not by_table:
        return by_folder, []
    translation = _folder_of_each_label(by_table, layout)
    folders_are_numbered = all(name.isdecimal() for name in layout.labels.values())
    if translation is not None and not options.label and not (translation and folders_are_numbered):
        return {
            path: translation.get(label, label) for path, label in by_table.items()
        } | by_folder, []
    if options.label or not layout.has_classes:
        return by_table, []

    listed_folders = set(map(folder_of, by_table))
    nearby = [path for path in by_folder if folder_of(path) in listed_folders]
    covered = sum(path in by_table for path in nearby)
    tables, key = [x.table.name for x in manifests if x.labels], options.key("label")
    # Yes-or-no columns may describe anything, so only a label column overrules named folders.
    are_flags = any(manifest.labels and len(manifest.labels.columns) > 1 for manifest in manifests)
    if covered >= MIN_FRACTION_TO_OVERRULE_FOLDERS * len(nearby):
        if folders_are_numbered:
            return by_table, []
        if not are_flags:
            sentence = "The labels are those of {tables}. {key}=folder takes the folders' instead."
            return by_table, [warning("table_overrules_folders", sentence, tables=tables, key=key)]
    raise InputError(
        f"{quoted(tables)} labels {covered:,} of {len(nearby):,} images, and not as their folders "
        f"do. Use {key}=folder for the folders' names, or name the table's columns with {key}."
    )


def _spare_column_notes(manifest: Manifest, labels: dict[str, str], key: str) -> list[Note]:
    """Point out the columns that sort the images in another way than the folders do."""
    chosen = [labels.get(row.path) for row in manifest.rows]
    spare = [
        column
        for column in manifest.spare_columns
        if len(set(zip(chosen, manifest.table.columns[column], strict=True))) > len(set(chosen)) > 1
    ]
    sentence = (
        "The classes are the folders' names. If they are in {table} instead, name its column "
        "with {key}: {columns:8}."
    )
    note = remark("spare_columns", sentence, table=manifest.table.name, key=key, columns=spare)
    return [note] if spare else []


def merge(
    tree: Tree, layout: FolderLayout, manifests: list[Manifest], options: ReadOptions
) -> ImageTable:
    """Make one table of a folder's images. An image that is listed in two splits gets two rows."""
    labels, notes = _choose_labels(tree, layout, manifests, options)
    listed, present, labelling = defaultdict(list), set(tree.images), []
    for manifest in manifests:
        for row in manifest.rows:
            if row.path in present or (row.label and row.path in labels):
                listed[row.path].append(row)
        if any(row.label and row.label == labels.get(row.path) for row in manifest.rows):
            labelling.append(manifest)
            notes += manifest.guess_notes()
        elif not options.label:
            notes += _spare_column_notes(manifest, labels, options.key("label"))

    table_splits = {row.split for rows in listed.values() for row in rows}
    rows = []
    for path in dict.fromkeys([*tree.images, *listed]):
        listings, folder_split = listed.get(path, []), layout.splits.get(folder_of(path))
        row = replace(listings[0] if listings else tree.row(path), label=labels.get(path))
        row.columns = {
            name: cell for x in listings[::-1] for name, cell in x.columns.items() if cell
        }
        splits = sorted({listing.split for listing in listings if listing.split})
        # Tables outrank folders, but a lone `training_data.csv` does not undo a test folder.
        if folder_split in HELD_OUT and not table_splits & set(HELD_OUT):
            splits = [folder_split]
        elif not splits and folder_split == NO_SPLIT:
            splits = ["train" if listings and row.label else NO_SPLIT]
        elif not splits:
            splits = [folder_split or (NO_SPLIT if "train" in table_splits else "train")]
        rows += [replace(row, split=split) for split in splits]

    sources = ["split folders"] if layout.splits else []
    if any(label == layout.labels.get(folder_of(path)) for path, label in labels.items()):
        sources.append("class folders")
        notes += [] if options.group or options.label else layout.notes
    sources += [f"the table {os.path.relpath(x.table.name, tree.shown_root)}" for x in manifests]
    table = ImageTable.of_files(some(sources, 5) or "image files", rows)
    table.notes = notes
    table.headings = [heading for manifest in manifests for heading in manifest.table.columns]
    table.has_label_column = bool(labelling)
    table.labels_are_guessed = any(x.has_guessed_labels and x.table.has_header for x in labelling)
    return table
