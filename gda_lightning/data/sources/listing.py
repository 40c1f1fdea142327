"""Turns any source into the one image table: a folder, an archive, a table, an npz or the Hub."""

import os
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from gda_lightning.data.notes import NOT_AN_IMAGE, LeftOut, Note, quoted, remark, warning
from gda_lightning.data.sources import tables
from gda_lightning.data.sources.archives import is_archive, unpack
from gda_lightning.data.sources.arrays import read_npz_table
from gda_lightning.data.sources.arrow import read_hub
from gda_lightning.data.sources.columns import is_header
from gda_lightning.data.sources.folders import FolderLayout, folder_of, read_folders
from gda_lightning.data.sources.formats import has_image_suffix, stem_of, suffix_of
from gda_lightning.data.sources.image_table import ImageFiles, ImageTable, text_column
from gda_lightning.data.sources.manifests import Manifest, merge, open_table, read_manifest
from gda_lightning.data.sources.masks import find_masks, pair_masks
from gda_lightning.data.sources.options import ReadOptions
from gda_lightning.data.sources.patterns import apply_keys, name_without_number
from gda_lightning.data.sources.tables import BrokenTable, NotAboutImages, Table
from gda_lightning.data.sources.walking import Locator, Tree, is_visible, walk
from gda_lightning.data.sources.words import (
    NO_SPLIT,
    is_container,
    plain_split,
    split_along,
    split_in,
)
from gda_lightning.errors import InputError

MAX_TABLES_TRIED = 200
CELLS_TRIED = 40
NEVER_LABELS = re.compile(r"(?i)submission|prediction|licen[cs]e|readme|copying|credits")
FOLDER_OF_TABLES = re.compile(r"(?i)^(anno|meta|label|csv|split|list|table)")
SPREADSHEETS = (".xlsx", ".xls", ".xlsm", ".ods", ".numbers")
UNLISTED = "in no table"


def is_table(name: str | Path) -> bool:
    return suffix_of(str(name)) in tables.SUFFIXES


def is_npz(path: Path) -> bool:
    return path.suffix.lower() == ".npz" and not path.is_dir()


def _remove_masks(tree: Tree, options: ReadOptions) -> set[str]:
    masks = set() if options.keep_masks else find_masks(tree)
    tree.images = [path for path in tree.images if path not in masks]
    return masks


def _no_label_column(table: Table, options: ReadOptions) -> str:
    key = options.key("label")
    return (
        f"{table.name} needs the columns 'path' and 'label', and it is unclear which of "
        f"{quoted(table.columns, 12)} is the label. Name it with {key}, or use {key}=subfolder or "
        f"{key}=filename"
    )


def _list_embedded(layout: str, shards: dict[str, Table], options: ReadOptions) -> ImageTable:
    """List tables that hold their images. The keys are paths or names, which tell the splits."""
    splits = {x: split_in(stem_of(x).partition("-0")[0])[0] or split_along(x) for x in shards}
    if len(set(splits.values())) == 1:
        splits = dict.fromkeys(splits, "train")
    training = [path for path in shards if splits[path] == "train"]
    folders = sorted(set(map(posixpath.dirname, training)))
    if len(folders) > 1:
        raise InputError(
            f"{quoted(folders)} each hold training tables. Give one of them as {options.path_key}."
        )
    manifests = {
        path: read_manifest(shard, None, options, split=splits[path] or NO_SPLIT)
        for path, shard in shards.items()
    }
    table = ImageTable.of_files(layout, [row for x in manifests.values() for row in x.rows])
    table.headings = [heading for shard in shards.values() for heading in shard.columns]
    table.has_label_column = True
    table.labels_are_guessed = any(x.has_guessed_labels for x in manifests.values())
    for path in training:
        if manifests[path].labels is None and not options.label:
            table.doubt = _no_label_column(shards[path], options)
    return table


def _table_paths(tree: Tree) -> list[str]:
    """List the files that may be tables of images, the outermost first."""
    paths = [x for x in tree.others if is_table(x) and not NEVER_LABELS.search(stem_of(x))]
    # Files named after images are captions or boxes. A lone `labels.png` may be a table's chart.
    image_stems = set(map(stem_of, tree.images))
    if sum(stem_of(path) in image_stems for path in paths) > 1:
        paths = [path for path in paths if stem_of(path) not in image_stems]
    if any(split_in(stem_of(path))[0] == "validation" for path in paths):
        paths = [path for path in paths if not re.search(r"(?i)train[\W_]?val", stem_of(path))]
    parquet = [path for path in paths if suffix_of(path) == ".parquet"]
    text = sorted((x for x in paths if suffix_of(x) != ".parquet"), key=lambda x: x.count("/"))
    return parquet + text[:MAX_TABLES_TRIED]


def _open_tables(
    locator: Locator, cache: Path, options: ReadOptions
) -> tuple[dict[str, Table], dict[str, InputError]]:
    """Open a folder's tables, by path. Also return the errors of those that cannot be read."""
    opened, errors = {}, {}
    for path in _table_paths(locator.tree):
        try:
            opened[path] = open_table(path, locator, cache, options)
        except NotAboutImages:
            continue
        except InputError as error:
            if isinstance(error, BrokenTable) or suffix_of(path) == ".parquet":
                raise
            errors[path] = error
    return opened, errors


def _lists_these_images(table: Table, locator: Locator, folder: str) -> bool:
    # People download a part of a set with all of its table, so the sample is spread over it.
    return any(
        locator.exists(cell, folder)
        for cells in table.columns.values()
        for cell in cells[:CELLS_TRIED] + cells[:: max(1, len(cells) // CELLS_TRIED)]
    )


def _unused_labels(error: InputError) -> Note:
    return warning("unused_labels", "A table's labels are not used: {error}", error=str(error))


def _read_manifests(
    opened: dict[str, Table], locator: Locator, options: ReadOptions, needs_labels: bool
) -> tuple[dict[str, Manifest], list[Note]]:
    """Read the tables that list these images.

    Unless its labels are needed, a table in which they are faulty still gives its splits, and the
    other columns from which groups are found.
    """
    manifests, notes = {}, []
    for path, table in opened.items():
        folder = posixpath.dirname(path)
        if not _lists_these_images(table, locator, folder):
            continue
        split = split_in(stem_of(path))[0] or plain_split(posixpath.basename(folder))
        for with_labels in (True, False):
            try:
                manifests[path] = read_manifest(table, locator, options, folder, split, with_labels)
                break
            except InputError as error:
                if needs_labels or options.label or options.image or isinstance(error, BrokenTable):
                    raise
                notes.append(_unused_labels(error))
    return manifests, notes


def _unread_labels(tree: Tree, unused: Sequence[Table], options: ReadOptions) -> list[Note]:
    """Warn of files that may hold the true labels, when the folders' names are taken."""
    notes = []
    for table in unused:
        if is_header(list(table.columns), options) and all(table.columns.values()):
            sentence = "{table} is not used: it names none of the images. Its first row is {row}."
            first_row = [cells[0] for cells in table.columns.values()]
            notes.append(warning("unused_table", sentence, table=table.name, row=first_row))
    if sheets := [tree.name(path) for path in tree.others if suffix_of(path) in SPREADSHEETS]:
        sentence = "{files} is not read. If it holds the labels, save it as CSV."
        notes.append(warning("unused_spreadsheet", sentence, files=sheets))
    return notes


def _why_no_classes(tree: Tree, headings: list[str], options: ReadOptions) -> str:
    if not tree.images:
        seen = f", only {quoted(tree.others)}" if tree.others else ""
        return f"it holds no images{seen}. For an npz file or an archive, give that file itself"
    key = options.key("label")
    names = set(filter(None, map(name_without_number, tree.images)))
    folders = set(map(posixpath.dirname, tree.images))
    advice = "Put them in class folders, such as cat/1.png or train/cat/1.png, or add a table"
    if 1 < len(names) <= len(tree.images) / 2:
        advice = f"If the names give the classes {quoted(sorted(names))}, use {key}=filename"
    elif headings:
        advice = f"Name the label among {quoted(dict.fromkeys(headings), 12)} with {key}"
    elif len(folders) > 2:
        advice += (
            f". If {quoted(sorted(folders))} are the classes, use {key}=subfolder "
            f"{options.key('split')}=none"
        )
    return f"no class is given for its images, such as '{tree.images[0]}'. {advice}"


def _doubt_about_labels(
    tree: Tree,
    layout: FolderLayout,
    manifests: list[Manifest],
    table: ImageTable,
    options: ReadOptions,
) -> str | None:
    has_training = bool(((table.splits == "train") & (table.labels != "")).any())
    unclear = [_no_label_column(x.table, options) for x in manifests if x.spare_columns]
    only_folders = not (table.has_label_column or options.label)
    if layout.doubt and (only_folders or options.label == "folder"):
        where = f"{unclear[0]}. As for the folders" if unclear else f"in {tree.shown_root}"
        return f"{where}, {layout.doubt}"
    if only_folders and unclear and has_training and not layout.has_classes:
        return unclear[0]
    is_stylegan = "dataset.json" in tree.others and "00000" in layout.labels.values()
    if is_stylegan and not table.has_label_column:
        return f"{tree.name('dataset.json')} gives no labels, so there are no classes"
    if not has_training and (options.label in (None, "folder") or not tree.images):
        reason = _why_no_classes(tree, table.headings, options)
        return f"{tree.shown_root} cannot be trained on: {reason}"
    return None


def _add_masks(table: ImageTable, tree: Tree, masks: set[str], options: ReadOptions) -> None:
    """Put each mask in its image's row, and count the masks as left out."""
    assert isinstance(table.images, ImageFiles)
    unlisted = sorted(masks - set(table.images.paths))
    if not unlisted:
        return
    tree.leave_out(unlisted, f"a mask; {options.key('keep_masks')}=true keeps it")
    table.other_images += map(tree.row, unlisted)
    masks_of = defaultdict(list)
    for mask, image in pair_masks(unlisted, tree.images).items():
        masks_of[image].append(tree.file(mask))
    for row, path in enumerate(table.images.paths):
        if path in masks_of and not table.images.masks[row]:
            table.images.masks[row] = masks_of[path][0]


def _list_tree(tree: Tree, cache: Path, options: ReadOptions, needs_labels: bool) -> ImageTable:
    masks = _remove_masks(tree, options)
    locator = Locator(tree, lambda: tree.images, options.key("ignore"))
    layout = read_folders(Counter(map(folder_of, tree.images)), options)
    opened, errors = _open_tables(locator, cache, options)
    sentence = "A table is not used: {error}"
    unread = [warning("unreadable_table", sentence, error=str(x)) for x in errors.values()]
    if shards := {path: table for path, table in opened.items() if table.files is not None}:
        table, used = _list_embedded("Parquet files", shards, options), set(shards)
        tree.leave_out(tree.images, UNLISTED)
        table.other_images += map(tree.row, tree.images)
    else:
        manifests, notes = _read_manifests(
            opened, locator, options, needs_labels and not layout.has_classes
        )
        table, used = merge(tree, layout, list(manifests.values()), options), set(manifests)
        table.notes += notes
        table.doubt = _doubt_about_labels(tree, layout, list(manifests.values()), table, options)
        if not (table.has_label_column or options.label):
            unused = [table for path, table in opened.items() if path not in used]
            unread += _unread_labels(tree, unused, options)
    # Beside a sound table, a faulty one of the same format may be another split.
    may_be_a_split = set(map(suffix_of, errors)) & set(map(suffix_of, used))
    is_needed = (may_be_a_split or not table.has_label_column) and not layout.has_classes
    if unread and (table.doubt or is_needed):
        table.doubt = unread[0].text.rstrip(".")
    table.notes += unread
    _add_masks(table, tree, masks, options)
    assert isinstance(table.images, ImageFiles)
    used |= set(table.images.paths)
    tree.leave_out((path for path in tree.others if path not in used), NOT_AN_IMAGE)
    table.left_out, table.inaccessible, table.unread = tree.left_out, tree.inaccessible, tree.unread
    return table


def _images_near_table(tree: Tree, options: ReadOptions) -> list[str]:
    """List the images below a table's folder or, as for `annotations/train.csv`, beside it."""
    root = Path(tree.root)
    found = walk(root, root, options)
    holds_only_tables = FOLDER_OF_TABLES.search(root.absolute().name) and not found.images
    if holds_only_tables and os.access(root / "..", os.R_OK):
        names = [
            name for name in os.listdir(root / "..") if is_container(name) or plain_split(name)
        ]
        found = walk(root, root, options, [f"../{name}/" for name in sorted(names)])
    _remove_masks(found, options)
    return found.images


def _unlisted_images(tree: Tree, listed: set[str]) -> list[str]:
    """List the other images in the folders of those that a table lists."""
    paths = []
    for folder in sorted(set(map(posixpath.dirname, listed))):
        if os.path.isdir(tree.file(folder)) and os.access(tree.file(folder), os.R_OK):
            names = filter(is_visible, sorted(os.listdir(tree.file(folder))))
            paths += [posixpath.join(folder, name) for name in names if has_image_suffix(name)]
    return [path for path in paths if path not in listed]


def _other_split_notes(path: Path, options: ReadOptions) -> list[Note]:
    siblings = path.parent.glob(f"*{path.suffix}") if split_in(path.stem)[0] == "train" else []
    others = sorted(x.name for x in siblings if split_in(x.stem)[0] in ("validation", "test"))
    sentence = "Only {table} is read. {key}={folder} adds {others}."
    fields = {"table": path.name, "key": options.path_key, "folder": str(path.parent)}
    return [remark("other_tables", sentence, others=others, **fields)] if others else []


def _list_table_file(
    path: Path, cache: Path, options: ReadOptions, needs_labels: bool
) -> ImageTable:
    tree = Tree(str(path.parent), str(path.parent))
    locator = Locator(tree, lambda: _images_near_table(tree, options), options.key("ignore"))
    source = open_table(path.name, locator, cache, options)
    split, notes = split_in(path.stem)[0], _other_split_notes(path, options)
    try:
        manifest = read_manifest(source, locator, options, split=split)
    except InputError as error:
        if needs_labels or options.label:
            raise
        manifest = read_manifest(source, locator, options, split=split, with_labels=False)
        notes.append(_unused_labels(error))
    rows = list({(row.file, row.split): row for row in manifest.rows}.values())
    table = ImageTable.of_files(f"the table {path.name}", rows)
    table.headings, table.left_out = list(source.columns), tree.left_out
    table.has_label_column = manifest.labels is not None
    table.labels_are_guessed = manifest.has_guessed_labels and source.has_header
    table.notes = manifest.guess_notes() + notes
    if manifest.labels is None and not options.label:
        table.doubt = _no_label_column(source, options)
    elif manifest.labels and rows and not any(table.labels):
        table.doubt = f"{source.where(0)} has no label, and nor has any other"
    if not manifest.split_names:
        folders = [folder_of(row.path) for row in rows]
        splits = read_folders(Counter(folders), replace(options, label="folder")).splits
        are_usable = splits and NO_SPLIT not in splits.values()
        table.splits = text_column(splits[x] if are_usable else "train" for x in folders)
    elif not options.split and "train" not in table.splits:
        table.doubt = (
            f"{path} lists no training images: its splits are {quoted(manifest.split_names)}. "
            f"{options.key('split')}=none splits them afresh"
        )
    if source.files is None:
        masks = {row.mask for row in rows}
        unlisted = _unlisted_images(tree, {row.path for row in rows})
        tree.leave_out((x for x in unlisted if tree.file(x) not in masks), UNLISTED)
    if options.ignore:
        is_ignored = np.array([bool(re.search(options.ignore, row.path)) for row in rows], bool)
        names = sorted(set(table.images.names[is_ignored]))
        table.left_out += [LeftOut(name, options.key("ignore")) for name in names]
        table = table.subset(np.flatnonzero(~is_ignored))
    return table


def _walk_some(root: Path, shown_root: Path, options: ReadOptions, most: int | None) -> Tree:
    """Pass over images only where no table or mask needs them all to be matched."""
    tree = walk(root, shown_root, options, most_in_a_folder=most)
    if tree.unread.total() and (_table_paths(tree) or find_masks(tree) or options.ignore):
        return walk(root, shown_root, options)
    return tree


def read_table(
    path: Path | None,
    cache: Path,
    options: ReadOptions,
    needs_labels: bool = True,
    most_in_a_folder: int | None = None,
) -> ImageTable:
    """List a source's images. A faulty file raises, and unclear labels set `ImageTable.doubt`."""
    if options.hub and path:
        raise InputError(f"data.path={path} and data.hub={options.hub} both name data. Use one.")
    if options.hub:
        table = _list_embedded(options.hub, read_hub(options.hub, cache, options), options)
    elif path is None or not os.path.exists(path):
        raise InputError(f"{path} does not exist." if path else "Give data.path or data.hub.")
    elif path.is_dir():
        tree = _walk_some(path, path, options, most_in_a_folder)
        table = _list_tree(tree, cache, options, needs_labels)
    elif is_npz(path):
        table = read_npz_table(path, cache, options, needs_labels)
    elif is_archive(path):
        folder, not_unpacked = unpack(path, cache)
        tree = _walk_some(folder, path, options, most_in_a_folder)
        table = _list_tree(tree, cache, options, needs_labels)
        table.layout = f"an archive of {table.layout}"
        table.left_out += not_unpacked
    elif is_table(path):
        table = _list_table_file(path, cache, options, needs_labels)
    else:
        raise InputError(
            f"{path} is not a folder, a table (CSV, TSV, JSON, JSONL or Parquet), a zip or tar "
            "archive, or an npz file. Save a spreadsheet as CSV."
        )
    if options.image and not table.headings:
        key = options.key("image")
        raise InputError(f"{key}={options.image} names a column, but no table was read.")
    if len(table):
        apply_keys(
            table, options, has_folder_labels=bool(path and (path.is_dir() or is_archive(path)))
        )
    table.notes = list({note.text: note for note in table.notes}.values())
    return table
