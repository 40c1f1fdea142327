"""From a folder, a table, an archive or a Hub name to a list of images."""

import os
import posixpath
import re
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

from gda_lightning.data.notes import NOT_AN_IMAGE, LeftOut, Note, quoted
from gda_lightning.data.sources import masks, tables
from gda_lightning.data.sources.archives import is_archive, unpack
from gda_lightning.data.sources.arrow import read_hub
from gda_lightning.data.sources.columns import is_header
from gda_lightning.data.sources.entries import Listing
from gda_lightning.data.sources.folders import (
    OUTSIDE,
    FolderLayout,
    folder_of,
    read_folders,
)
from gda_lightning.data.sources.formats import has_image_suffix, stem_of, suffix_of
from gda_lightning.data.sources.locating import Locator
from gda_lightning.data.sources.manifest import Manifest, open_table, read_manifest
from gda_lightning.data.sources.merging import has_classes, merge
from gda_lightning.data.sources.options import ReadOptions
from gda_lightning.data.sources.patterns import apply_patterns, name_without_number
from gda_lightning.data.sources.tables import Table
from gda_lightning.data.sources.walking import Tree, is_visible, walk
from gda_lightning.data.sources.words import is_container, plain_split, split_along, split_in
from gda_lightning.errors import InputError

MOST_TABLES = 200  # that are tried in one folder, the outermost first
NEVER_LABELS = re.compile(r"(?i)submission|prediction|licen[cs]e|readme|copying|credits")
TABLE_FOLDERS = re.compile(r"(?i)^(anno|meta|label|csv|split|list|table)")
CELLS_TRIED = 40  # of a column, to see whether its table speaks of these images
SPREADSHEETS = (".xlsx", ".xls", ".xlsm", ".ods", ".numbers")
UNLISTED = "in no table"


def is_table(name: str | Path) -> bool:
    return suffix_of(str(name)) in tables.SUFFIXES


def _without_masks(tree: Tree, options: ReadOptions) -> set[str]:
    found = set() if options.keep_masks else masks.find_masks(tree)
    tree.images = [place for place in tree.images if place not in found]
    return found


def _table_places(tree: Tree) -> list[str]:
    """Not the notes that lie beside single images, and not a list that only joins two others."""
    stems = set(map(stem_of, tree.images))
    places = [x for x in tree.others if is_table(x) and not NEVER_LABELS.search(stem_of(x))]
    if sum(stem_of(x) in stems for x in places) > 1:  # `labels.png` may be a chart of `labels.csv`.
        places = [x for x in places if stem_of(x) not in stems]
    if any(split_in(stem_of(place))[0] == "validation" for place in places):
        places = [x for x in places if not re.search(r"(?i)train[\W_]?val", stem_of(x))]
    texts = sorted((x for x in places if suffix_of(x) != ".parquet"), key=lambda x: x.count("/"))
    return [x for x in places if suffix_of(x) == ".parquet"] + texts[:MOST_TABLES]


def _of_embedded(layout: str, found: dict[str, Table], options: ReadOptions) -> Listing:
    """Tables that hold their images, by the places that name their splits."""
    splits = {x: split_in(stem_of(x).partition("-0")[0])[0] or split_along(x) for x in found}
    listing, sources = Listing(layout, [], tabled=True), defaultdict(set)
    for place, table in found.items():
        split = splits[place] if len(set(splits.values())) > 1 else "train"
        manifest = read_manifest(table, None, options, split=split or OUTSIDE)
        if manifest.labels is None and not options.label and split == "train":
            listing.doubt = _no_label_column(table)
        listing.entries += manifest.entries
        listing.notes += manifest.notes
        listing.columns += table.columns
        sources[split].add(posixpath.dirname(place))
    if len(folders := sources["train"]) > 1:
        raise InputError(
            f"{quoted(sorted(folders))} each hold training tables. Give one of them as data.path."
        )
    return listing


def _no_label_column(table: Table) -> str:
    return (
        f"{table.name} needs the columns 'path' and 'label', and it is unclear which of "
        f"{quoted(table.columns, 12)} is the label. Name it with data.label, or use "
        "data.label=subfolder or data.label=filename"
    )


def _first_and_spread(cells: list[str]) -> list[str]:
    """People download a part of a set, and all of its table."""
    return cells[:CELLS_TRIED] + cells[:: max(1, len(cells) // CELLS_TRIED)]


def _unread_labels(tree: Tree, unused: dict[str, Table], options: ReadOptions) -> list[Note]:
    """For files that may hold the true labels, while the folders' names are taken."""
    texts = [
        f"{table.name} is not used: it names none of the images. Its first row is "
        f"{quoted(cells[0] for cells in table.columns.values())}."
        for table in unused.values()
        if is_header(list(table.columns), options) and all(table.columns.values())
    ]
    if sheets := [tree.name(x) for x in tree.others if suffix_of(x) in SPREADSHEETS]:
        texts.append(f"{quoted(sheets)} is not read. If it holds the labels, save it as CSV.")
    return [Note(text, warning=True) for text in texts]


def _manifests(
    found: dict[str, Table], locator: Locator, layout: FolderLayout, options: ReadOptions
) -> tuple[dict[str, Manifest], list[Note]]:
    """Of the tables that speak of these images. Sound class folders outlast a faulty one."""
    manifests, notes = {}, []
    for place, table in found.items():
        folder = posixpath.dirname(place)
        sample = (x for cells in table.columns.values() for x in _first_and_spread(cells) if x)
        if not any(locator.exists(cell, folder) for cell in sample):
            continue
        try:
            split = split_in(stem_of(place))[0] or plain_split(posixpath.basename(folder))
            manifests[place] = read_manifest(table, locator, options, folder, split)
        except InputError as error:
            if not has_classes(layout) or options.label or options.group or options.image:
                raise
            notes.append(Note(f"The class folders are read, and not this: {error}", warning=True))
    return manifests, notes


def _no_classes(tree: Tree, listing: Listing) -> str:
    if not tree.images:
        seen = f", only {quoted(tree.others)}" if tree.others else ""
        return f"it holds no images{seen}. For an npz file or an archive, give that file itself"
    names = Counter(filter(None, map(name_without_number, tree.images)))
    advice = "Put them in class folders, such as cat/1.png or train/cat/1.png, or add a table"
    if 1 < len(names) <= len(tree.images) / 2:
        advice = f"If the names give the classes {quoted(sorted(names))}, use data.label=filename"
    elif len(folders := {x.rpartition("/")[0] for x in tree.images}) > 2 and not listing.columns:
        advice += (
            f". If {quoted(sorted(folders))} are the classes, use data.label=subfolder "
            "data.split=none"
        )
    elif listing.columns:
        advice = (
            f"Name the label among {quoted(dict.fromkeys(listing.columns), 12)} with data.label"
        )
    return f"no class is given for its images, such as '{tree.images[0]}'. {advice}"


def _list_tree(tree: Tree, cache: Path, options: ReadOptions) -> Listing:
    found_masks = _without_masks(tree, options)
    locator, counts = Locator(tree, lambda: tree.images), Counter(map(folder_of, tree.images))
    by_folder = options.label == "folder"
    layout = read_folders(counts, by_folder, keep_unlabelled=options.unlabelled == ())
    found, faults, faulty = {}, [], set()
    for place in _table_places(tree):
        try:
            found[place] = open_table(place, locator, cache, options)
        except InputError as error:
            if suffix_of(place) == ".parquet":
                raise
            if not isinstance(error, tables.NotAboutImages):
                faults.append(Note(f"A table is not used: {error}", warning=True))
                faulty.add(suffix_of(place))
    if embedded := {place: table for place, table in found.items() if table.files is not None}:
        listing, used = _of_embedded("Parquet files", embedded, options), set(embedded)
        tree.leave_out(tree.images, UNLISTED)
    else:
        manifests, notes = _manifests(found, locator, layout, options)
        listing, used = merge(tree, layout, list(manifests.values()), options), set(manifests)
        listing.notes += notes
        training = [x for x in listing.entries if x.split == "train" and x.label]
        unclear = [_no_label_column(x.table) for x in manifests.values() if x.spare_columns]
        if only_folders := not (listing.tabled or options.label):
            unused = {place: table for place, table in found.items() if place not in used}
            faults += _unread_labels(tree, unused, options)
        if layout.doubt and (by_folder or only_folders):
            where = f"{unclear[0]}. As for the folders" if unclear else f"in {tree.shown}"
            listing.doubt = f"{where}, {layout.doubt}"
        elif only_folders and unclear and training and not has_classes(layout):
            listing.doubt = unclear[0]
        elif (
            "dataset.json" in tree.others
            and "00000" in layout.labels.values()
            and not listing.tabled
        ):
            listing.doubt = f"{tree.name('dataset.json')} gives no labels, so there are no classes"
        elif not training and (by_folder or not options.label or not tree.images):
            listing.doubt = f"{tree.shown} cannot be trained on: {_no_classes(tree, listing)}"
    # Beside a sound table, a faulty one of its kind may be another split. Other files are notes.
    needed = not listing.tabled or faulty & set(map(suffix_of, used))
    if faults and (listing.doubt or (needed and not has_classes(layout))):
        listing.doubt = faults[0].text.rstrip(".")
    listing.notes += faults
    listed = {entry.place for entry in listing.entries}
    mask_of = masks.pair_masks(found_masks - listed, tree.images) if found_masks else {}
    for entry in listing.entries:
        if entry.place in mask_of:
            entry.mask = tree.file(mask_of[entry.place])
    tree.leave_out(sorted(found_masks - listed), masks.REASON)
    tree.leave_out((x for x in tree.others if x not in used and x not in listed), NOT_AN_IMAGE)
    listing.left_out += tree.left_out
    listing.closed = tree.closed
    if listing.entries:
        apply_patterns(listing, options, labelled=by_folder)
    return listing


def _neighbours(tree: Tree, options: ReadOptions) -> list[str]:
    """The images below a table's folder or, as for `annotations/train.csv`, beside that."""
    root, shown = Path(tree.root), Path(tree.shown)
    found = walk(root, shown, options)
    of_tables = TABLE_FOLDERS.search(root.absolute().name)
    if of_tables and not found.images and os.access(root / "..", os.R_OK):
        names = [x for x in os.listdir(root / "..") if is_container(x) or plain_split(x)]
        found = walk(root, shown, options, [f"../{name}/" for name in sorted(names)])
    _without_masks(found, options)
    return found.images


def _unlisted(tree: Tree, listing: Listing) -> list[LeftOut]:
    """Images in the same folders as those that a table lists."""
    listed, found = {entry.place for entry in listing.entries}, []
    for folder in sorted(set(map(posixpath.dirname, listed))):
        if os.path.isdir(tree.file(folder)) and os.access(tree.file(folder), os.R_OK):
            names = filter(is_visible, sorted(os.listdir(tree.file(folder))))
            found += [posixpath.join(folder, name) for name in names if has_image_suffix(name)]
    return [LeftOut(tree.name(place), UNLISTED) for place in found if place not in listed]


def _list_table(path: Path, cache: Path, options: ReadOptions) -> Listing:
    tree = Tree(str(path.parent), str(path.parent))
    locator = Locator(tree, lambda: _neighbours(tree, options))
    table = open_table(path.name, locator, cache, options)
    manifest = read_manifest(table, locator, options, split=split_in(path.stem)[0])
    entries = list({(x.file, x.split): x for x in manifest.entries}.values())
    listing = Listing(f"the table {path.name}", entries, [], manifest.notes, list(table.columns))
    listing.tabled = manifest.labels is not None
    if manifest.labels is None and not options.label:
        listing.doubt = _no_label_column(table)
    elif manifest.labels and entries and not any(entry.label for entry in entries):
        listing.doubt = f"{table.where(0)} has no label, and nor has any other"
    elif manifest.labels and manifest.labels.guessed:
        listing.notes.append(Note(f"Labels: {manifest.labels.source}."))
    if manifest.split_names and not options.split and "train" not in {x.split for x in entries}:
        listing.doubt = (
            f"{path} lists no training images: its splits are {quoted(manifest.split_names)}. "
            "data.split=none splits them afresh"
        )
    if not manifest.split_names:
        layout = read_folders(Counter(folder_of(entry.place) for entry in entries), True)
        usable = OUTSIDE not in layout.splits.values()
        for entry in entries:
            entry.split = layout.splits.get(folder_of(entry.place), "train") if usable else "train"
    if table.files is None:
        listing.left_out = _unlisted(tree, listing)
    if options.ignore:
        ignored = {x.name for x in entries if re.search(options.ignore, x.place)}
        listing.left_out += [LeftOut(name, "data.ignore") for name in sorted(ignored)]
        listing.entries = [entry for entry in entries if entry.name not in ignored]
    if split_in(path.stem)[0] == "train":
        beside = [x.name for x in path.parent.glob(f"*{path.suffix}") if x != path]
        if others := sorted(x for x in beside if split_in(stem_of(x))[0] in ("validation", "test")):
            note = f"Only {path.name} is read. data.path={path.parent} adds {quoted(others)}."
            listing.notes.append(Note(note))
    apply_patterns(listing, options, labelled=False)
    return listing


def list_images(path: Path | None, cache: Path, options: ReadOptions) -> Listing:
    """It raises for a file that is wrong, and leaves unclear labels to `Listing.doubt`."""
    if options.hub:
        listing = _of_embedded(options.hub, read_hub(options.hub, cache, options.image), options)
        apply_patterns(listing, options, labelled=False)
    elif path is None or not os.path.exists(path):
        raise InputError(f"{path} does not exist." if path else "Give data.path or data.hub.")
    elif path.is_dir():
        listing = _list_tree(walk(path, path, options), cache, options)
    elif is_archive(path):
        folder, left_out = unpack(path, cache)
        listing = _list_tree(walk(folder, path, options), cache, options)
        listing = replace(listing, layout=f"an archive of {listing.layout}")
        listing.left_out += left_out
    elif is_table(path):
        listing = _list_table(path, cache, options)
    else:
        raise InputError(
            f"{path} is not a folder, a table (CSV, TSV, JSON, JSONL or Parquet), a zip or tar "
            "archive, or an npz file. Save a spreadsheet as CSV."
        )
    if options.image and not options.hub and not listing.columns:
        raise InputError(f"data.image={options.image} names a column, but no table was read.")
    listing.notes = list(dict.fromkeys(listing.notes))
    return listing
