"""From one table to the images that it lists."""

import posixpath
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from gda_lightning.data.notes import Note
from gda_lightning.data.sources import columns
from gda_lightning.data.sources.arrow import STORED_PATH, read_parquet
from gda_lightning.data.sources.entries import Entry
from gda_lightning.data.sources.formats import suffix_of
from gda_lightning.data.sources.locating import Locator, as_place
from gda_lightning.data.sources.options import ReadOptions
from gda_lightning.data.sources.tables import Table, read_text_table
from gda_lightning.data.sources.words import group_key, split_in
from gda_lightning.errors import InputError


@dataclass
class Manifest:
    """A table's images.

    Attributes:
        labels: Where the entries' labels came from. None if they have none.
        split_names: As the split column spells them, if there is one.
        spare_columns: Those without a role that could be labels.
    """

    table: Table
    entries: list[Entry]
    labels: columns.Labels | None
    split_names: list[str]
    spare_columns: list[str]
    notes: list[Note]


def open_table(place: str, locator: Locator, cache: Path, options: ReadOptions) -> Table:
    file, name = Path(locator.tree.file(place)), locator.tree.name(place)
    if suffix_of(place) == ".parquet":
        return read_parquet(file, name, cache, options.image)
    exists = partial(locator.exists, folder=posixpath.dirname(place))
    return read_text_table(file, name, partial(columns.is_header, options=options), exists)


def _check_one_label_each(table: Table, entries: list[Entry]) -> None:
    first: dict[tuple[str, str | None], str] = {}
    for row, entry in enumerate(entries):
        if entry.label and first.setdefault((entry.file, entry.split), entry.label) != entry.label:
            both = f"both '{first[entry.file, entry.split]}' and '{entry.label}'"
            raise columns.several_labels(table.where(row), f"{entry.place} is labelled {both}")


def read_manifest(
    table: Table,
    locator: Locator | None,
    options: ReadOptions,
    folder: str = "",
    split: str | None = None,
) -> Manifest:
    """`folder` is where the table lies, and `split` that of rows which name none."""
    image = STORED_PATH
    if table.files is None:
        if locator is None:
            raise InputError(f"{table.name} holds no images. Name their column with data.image.")
        image = columns.image_column(table, options, partial(locator.exists, folder=folder))
    cells = table.columns.get(image, [])
    split_column = columns.split_column(table, options)
    splits = [split] * len(cells)
    if split_column and options.split == "none":  # They still tell files of one name apart.
        splits = [split_in(cell)[0] or split for cell in table.columns[split_column]]
    elif split_column:
        splits = columns.splits_in(table, split_column)
    group = columns.column_named(table.columns, options.group)
    labels = columns.labels_in(table, options, {image, split_column, group})
    values = columns.cleaned(table, labels.values, options) if labels else [""] * len(cells)
    used = {image, split_column, *(labels.columns if labels and not labels.guessed else ())}
    others = {name.strip(): cells for name, cells in table.columns.items() if name not in used}
    entries = []
    for row, (cell, label, its_split) in enumerate(zip(cells, values, splits, strict=True)):
        if table.files is not None:
            entry = Entry(table.files[row], f"{table.name}[{row}]", cell)
        elif not cell:
            raise InputError(f"{table.where(row)} has no path.")
        else:
            assert locator is not None
            try:
                found = locator.find(cell, folder, its_split, label)
            except InputError as error:
                raise InputError(f"{table.where(row)}: {error}") from error
            entry = locator.tree.entry(found or as_place(cell, folder))
            if not found and locator.tree.is_unpacked:
                entry.file = locator.tree.file(f"absent/{row}")  # never a file outside an archive
        entry.label, entry.split = label or None, its_split
        entry.columns = {name: column[row] for name, column in others.items()}
        if group:
            entry.group = group_key(table.columns[group][row]) or f"(none, {entry.name})"
        entries.append(entry)
    _check_one_label_each(table, entries)
    taken = {image, split_column, columns.column_named(table.columns, options.label)}
    notes = [] if options.group else columns.group_hints(table, values, taken)
    notes += columns.split_notes(table, split_column, options)
    split_names = sorted(set(table.columns[split_column])) if split_column else []
    spare = columns.possible_labels(table, taken | {group})
    return Manifest(table, entries, labels, split_names, spare, notes)
