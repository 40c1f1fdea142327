"""Joins what a folder's tables say of its images with what the folders themselves say."""

import os
from collections import defaultdict
from dataclasses import replace

from gda_lightning.data.notes import Note, quoted, some
from gda_lightning.data.sources.entries import Entry, Listing
from gda_lightning.data.sources.folders import OUTSIDE, FolderLayout, folder_of
from gda_lightning.data.sources.manifest import Manifest
from gda_lightning.data.sources.options import ReadOptions
from gda_lightning.data.sources.walking import Tree
from gda_lightning.data.sources.words import class_key
from gda_lightning.errors import InputError

NEARLY_ALL = 0.9


def _table_labels(manifests: list[Manifest], layout: FolderLayout) -> dict[str, str]:
    """By place. A column that only might be the label yields to class folders."""
    labels: dict[str, tuple[str, str]] = {}
    classes = has_classes(layout)
    for manifest in manifests:
        weak = classes and manifest.labels and manifest.labels.guessed
        for entry in manifest.entries:
            if entry.label and not (weak and folder_of(entry.place) in layout.labels):
                label, table = labels.setdefault(entry.place, (entry.label, manifest.table.name))
                if label != entry.label:
                    raise InputError(
                        f"{entry.name} is '{label}' in {table} but '{entry.label}' in "
                        f"{manifest.table.name}. Give the right table as data.path, or leave the "
                        "other out with data.ignore."
                    )
    return {place: label for place, (label, _) in labels.items()}


def has_classes(layout: FolderLayout) -> bool:
    training = {x for key, x in layout.labels.items() if layout.splits.get(key, "train") == "train"}
    return len(training) > 1 and not layout.doubt


def _translation(labels: dict[str, str], layout: FolderLayout) -> dict[str, str] | None:
    """The folder for each of the tables' labels, or None if they sort the images differently."""
    pairs = {
        (label, name) for x, label in labels.items() if (name := layout.labels.get(folder_of(x)))
    }
    keys = {(class_key(label), class_key(name)) for label, name in pairs}
    tables, folders = {x for x, _ in keys}, {x for _, x in keys}
    swapped = any(label != name and label in folders for label, name in keys)
    one_to_one = len(keys) == len(tables) == len(folders)
    return dict(sorted(pairs)) if one_to_one and not swapped and not layout.doubt else None


def _labels(
    tree: Tree, layout: FolderLayout, manifests: list[Manifest], options: ReadOptions
) -> tuple[dict[str, str], list[Note]]:
    by_folder = {x: name for x in tree.images if (name := layout.labels.get(folder_of(x)))}
    if not (labels := _table_labels(manifests, layout)):
        return by_folder, []
    folders = _translation(labels, layout)
    numbered = all(name.isdecimal() for name in layout.labels.values())
    if folders is not None and not options.label and not (folders and numbered):
        return {place: folders.get(x, x) for place, x in labels.items()} | by_folder, []
    if options.label or not has_classes(layout):
        return labels, []
    touched = set(map(folder_of, labels))
    nearby = [place for place in by_folder if folder_of(place) in touched]
    tables = quoted(x.table.name for x in manifests if x.labels)
    if (covered := sum(x in labels for x in nearby)) >= NEARLY_ALL * len(nearby):
        note = f"The labels are those of {tables}. data.label=folder takes the folders' instead."
        return labels, [] if numbered else [Note(note, warning=True)]
    raise InputError(
        f"{tables} labels {covered:,} of {len(nearby):,} images, and not as their folders do. "
        "Use data.label=folder for the folders' names, or name the table's column with data.label."
    )


def _splits(
    rows: list[Entry], by_folder: str | None, labelled: bool, others_train: bool
) -> list[str]:
    """An image's tables outrank its folder. `others_train` if what no table places trains."""
    if named := sorted({row.split for row in rows if row.split}):
        return named
    if by_folder == OUTSIDE:
        return ["train" if rows and labelled else OUTSIDE]
    return [by_folder or ("train" if others_train else OUTSIDE)]


def _unused_columns(manifest: Manifest, labels: dict[str, str]) -> list[Note]:
    """For columns that sort the images in another way than the labels that were taken."""
    taken = [labels.get(entry.place) for entry in manifest.entries]
    columns = [
        column
        for column in manifest.spare_columns
        if len(set(zip(taken, manifest.table.columns[column], strict=True))) > len(set(taken)) > 1
    ]
    text = (
        f"The classes are the folders' names. If they are in {manifest.table.name} instead, name "
        f"its column with data.label: {quoted(columns, 8)}."
    )
    return [Note(text, warning=True)] if columns else []


def _held_out_but_trained(entries: list[Entry], layout: FolderLayout) -> list[Note]:
    moved = [
        entry.name
        for entry in entries
        if entry.label
        and entry.split == "train"
        and layout.splits.get(folder_of(entry.place)) in ("validation", "test")
    ]
    text = (
        f"{len(moved):,} image(s) in a held-out folder are trained on, because a table's name or "
        f"split column says so: {quoted(moved)}."
    )
    return [Note(text, warning=True)] if moved else []


def merge(
    tree: Tree, layout: FolderLayout, manifests: list[Manifest], options: ReadOptions
) -> Listing:
    labels, notes = _labels(tree, layout, manifests, options)
    rows, present, tabled = defaultdict(list), set(tree.images), False
    for manifest in manifests:
        notes += manifest.notes
        for entry in manifest.entries:
            if entry.place in present or (entry.label and entry.place in labels):
                rows[entry.place].append(entry)
        if any(x.label and x.label == labels.get(x.place) for x in manifest.entries):
            tabled = True
            if manifest.labels and manifest.labels.guessed:
                notes.append(Note(f"The labels are taken from {manifest.labels.source}."))
        elif not options.label:
            notes += _unused_columns(manifest, labels)
    others_train = not any(x.split == "train" for found in rows.values() for x in found)
    entries: list[Entry] = []
    for place in dict.fromkeys([*tree.images, *rows]):
        found, by_folder = rows.get(place, []), layout.splits.get(folder_of(place))
        group = next((x.group for x in found if x.group), None)
        entry = replace(
            found[0] if found else tree.entry(place), label=labels.get(place), group=group
        )
        entry.columns = {name: cell for row in found for name, cell in row.columns.items()}
        splits = _splits(found, by_folder, place in labels, others_train)
        entries += [replace(entry, split=split) for split in splits]
    notes += _held_out_but_trained(entries, layout) if options.split != "none" else []
    sources = ["split folders"] if layout.splits else []
    if any(label == layout.labels.get(folder_of(place)) for place, label in labels.items()):
        sources.append("class folders")
        notes += [] if options.group or options.label else layout.notes
    sources += [f"the table {os.path.relpath(x.table.name, tree.shown)}" for x in manifests]
    headings = [heading for x in manifests for heading in x.table.columns]
    return Listing(some(sources, 5) or "image files", entries, [], notes, headings, tabled=tabled)
