"""Finds files: every visible one below a folder, and the one that a table's cell means."""

import hashlib
import heapq
import os
import posixpath
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from gda_lightning.data.notes import LeftOut, quoted
from gda_lightning.data.sources.formats import has_image_suffix, is_image, stem_of, suffix_of
from gda_lightning.data.sources.image_table import FileRow
from gda_lightning.data.sources.options import ReadOptions
from gda_lightning.data.sources.words import MAX_NAME_LENGTH, class_key, split_along, without_zeros
from gda_lightning.errors import InputError

BROKEN_LINK = "a link that leads nowhere"
SYSTEM_NAMES = {
    *("__MACOSX", "@eaDir", "lost+found"),
    *("$RECYCLE.BIN", "System Volume Information", "Thumbs.db", "desktop.ini"),
}


def is_visible(name: str) -> bool:
    return not name.startswith(".") and name not in SYSTEM_NAMES


def identity(file: str | Path) -> str:
    """Return a stamp that changes when a file is edited, or swapped for one of the same date."""
    try:
        status = os.stat(file)
    except (OSError, ValueError):
        return f"{file} absent"
    times = status.st_mtime_ns, status.st_ctime_ns
    return f"{os.path.abspath(file)} {status.st_ino} {status.st_size} {times}"


@dataclass
class Tree:
    """The files below `root`, by their relative paths with forward slashes.

    Attributes:
        shown_root: The root as the user knows it, which differs for an unpacked archive.
        inaccessible: Folders that could not be listed, and links that lead nowhere.
        unread: The number of images in each folder that a limit on the walk passed over.
    """

    root: str
    shown_root: str
    images: list[str] = field(default_factory=list)
    others: list[str] = field(default_factory=list)
    left_out: list[LeftOut] = field(default_factory=list)
    inaccessible: list[LeftOut] = field(default_factory=list)
    unread: Counter[str] = field(default_factory=Counter)

    @property
    def is_unpacked(self) -> bool:
        return self.root != self.shown_root

    def file(self, path: str) -> str:
        return os.path.join(self.root, path)

    def name(self, path: str) -> str:
        return path if self.shown_root == "." else os.path.join(self.shown_root, path)

    def row(self, path: str) -> FileRow:
        return FileRow(self.file(path), self.name(path), path)

    def leave_out(self, paths: Iterable[str], reason: str) -> None:
        self.left_out += [LeftOut(self.name(path), reason) for path in paths]

    def add(self, path: str, entry: os.DirEntry[str]) -> None:
        if entry.is_file():
            (self.images if is_image(entry.path) else self.others).append(path)
        elif os.path.exists(entry):
            self.leave_out([path], "not a regular file")
        elif has_image_suffix(path) or not suffix_of(path):  # It may have been a class folder.
            self.inaccessible.append(LeftOut(self.name(path), f"it is {BROKEN_LINK}"))
        else:
            self.leave_out([path], BROKEN_LINK)


def lottery_number(path: str) -> bytes:
    """Order files at random by their paths alone, so that any run picks the same ones first."""
    return hashlib.blake2b(os.fsencode(path), digest_size=8).digest()


def _entries(tree: Tree, folder: str, most: int | None) -> list[os.DirEntry[str]]:
    """List a folder, but hold no more than `most` of its images at any time."""
    others: list[os.DirEntry[str]] = []

    def images(listed: Iterable[os.DirEntry[str]]) -> Iterator[os.DirEntry[str]]:
        for entry in listed:
            if most and is_visible(entry.name) and has_image_suffix(entry.name) and entry.is_file():
                tree.unread[folder] += 1
                yield entry
            elif is_visible(entry.name):
                others.append(entry)

    with os.scandir(tree.file(folder)) as listed:
        chosen = heapq.nsmallest(
            most or 1, images(listed), lambda x: lottery_number(folder + x.name)
        )
    tree.unread[folder] -= len(chosen)
    return others + chosen


def walk(
    root: Path,
    shown_root: Path,
    options: ReadOptions,
    starts: Iterable[str] = ("",),
    most_in_a_folder: int | None = None,
) -> Tree:
    """List files through links. `starts` are the folders to search, each ending in a slash."""
    tree = Tree(str(root), str(shown_root))
    waiting: list[tuple[str, tuple[str, ...]]] = [(start, ()) for start in starts]
    while waiting:
        folder, real_parents = waiting.pop()
        real_folder = os.path.realpath(tree.file(folder))
        if any((parent + os.sep).startswith(real_folder + os.sep) for parent in real_parents):
            tree.leave_out([folder], "a link back to a folder above it")
            continue
        try:
            entries = _entries(tree, folder, most_in_a_folder)
        except OSError as error:
            if not folder:
                raise InputError(f"{shown_root} cannot be read: {error.strerror}.") from error
            tree.inaccessible.append(LeftOut(tree.name(folder), str(error.strerror)))
            continue
        for entry in entries:
            path = folder + entry.name
            try:
                if entry.is_dir():
                    waiting.append((path + "/", (*real_parents, real_folder)))
                elif options.ignore and re.search(options.ignore, path):
                    tree.leave_out([path], options.key("ignore"))
                else:
                    tree.add(path, entry)
            except OSError as error:
                tree.inaccessible.append(LeftOut(tree.name(path), str(error.strerror)))
    if options.ignore:
        tree.inaccessible = [x for x in tree.inaccessible if not re.search(options.ignore, x.name)]
    for paths in (tree.images, tree.others):
        paths.sort(key=lambda path: path.split("/"))
    tree.left_out.sort()
    tree.inaccessible.sort()
    return tree


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()


def _number_key(name: str) -> str:
    """Return one key for the id 000120, and for the 120 or 120.0 that a spreadsheet makes of it."""
    number = without_zeros(name)
    return f"#{number}" if number.isdecimal() else name


def cell_as_path(cell: str, folder: str) -> str:
    """Return where a cell points if it is a whole path, from a table in `folder`."""
    path = posixpath.join(folder, cell.replace("\\", "/"))
    return posixpath.normpath(path) if folder or ".." not in path else path


class Locator:
    """Finds the image that a table's cell means, though it may lack its folder or its suffix.

    Args:
        list_images: Lists the candidates. It is only called once a cell is not a whole path.
    """

    def __init__(self, tree: Tree, list_images: Callable[[], list[str]], ignore_key: str) -> None:
        self.tree, self._list_images, self._ignore_key = tree, list_images, ignore_key

    @cached_property
    def _paths(self) -> list[str]:
        return self._list_images()

    @cached_property
    def _paths_by_name(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for path in self._paths:
            name = _folded(posixpath.basename(path))
            stem = posixpath.splitext(name)[0]
            for key in {name, stem, _number_key(stem)}:
                index[key].append(path)
        return dict(index)

    @cached_property
    def _split_of_folder(self) -> dict[str, str | None]:
        return {folder: split_along(folder) for folder in set(map(posixpath.dirname, self._paths))}

    @cached_property
    def _folder_splits(self) -> set[str | None]:
        return set(self._split_of_folder.values())

    @cached_property
    def _folder_names(self) -> set[str]:
        return {_folded(part) for folder in self._split_of_folder for part in folder.split("/")}

    def _shared_folders(self, wanted: list[str], path: str, is_foreign: bool) -> int | None:
        """Count the innermost folders that agree. None means that the cell is another file's."""
        found, shared = _folded(path).split("/")[:-1], 0
        while shared < min(len(wanted), len(found)) and wanted[-1 - shared] == found[-1 - shared]:
            shared += 1
        if shared == len(wanted) or 0 < shared == len(found):
            return shared
        is_unknown_folder = wanted[-1 - shared] not in self._folder_names
        return shared if is_unknown_folder and (is_foreign or not found) else None

    def _candidates(self, cell: str) -> list[str]:
        text = _folded(unquote(cell) if "://" in cell else cell).replace("\\", "/")
        *wanted, name = [part for part in text.split("/") if part not in (".", "..")] or [""]
        is_foreign = bool(re.match(r"/|~|\w+:/", text))  # It was written on another machine.
        paths = self._paths_by_name.get(name) or self._paths_by_name.get(_number_key(name), [])
        scores = {path: self._shared_folders(wanted, path, is_foreign) for path in paths}
        best = max((score for score in scores.values() if score is not None), default=-1)
        return [path for path, score in scores.items() if score == best]

    def _is_file(self, path: str) -> bool:
        leaves_archive = self.tree.is_unpacked and (path.startswith("/") or ".." in path)
        return not leaves_archive and os.path.isfile(self.tree.file(path))

    def exists(self, cell: str, folder: str) -> bool:
        if not 0 < len(cell) <= MAX_NAME_LENGTH:
            return False
        return self._is_file(cell_as_path(cell, folder)) or bool(self._candidates(cell))

    def file_at(self, cell: str, folder: str) -> str | None:
        """Return the file that a whole path names, if it exists."""
        path = cell_as_path(cell, folder)
        return self.tree.file(path) if self._is_file(path) else None

    def find(self, cell: str, folder: str, split: str | None, label: str | None) -> str | None:
        """Return the image's path. The row's split and label choose among files of one name."""
        if self._is_file(cell_as_path(cell, folder)):
            return cell_as_path(cell, folder)

        def split_of(path: str) -> str | None:
            return self._split_of_folder[posixpath.dirname(path)]

        paths = self._candidates(cell)
        if split and split in self._folder_splits and not re.search(r"[/\\]", cell):
            paths = [path for path in paths if split_of(path) in (split, None)]
        preferences: list[Callable[[str], bool]] = [
            lambda path: path.startswith(folder + "/"),
            lambda path: bool(split) and split_of(path) == split,
            lambda path: class_key(label or "/") in map(class_key, path.split("/")[:-1]),
            lambda path: stem_of(path) == cell,
        ]
        for is_preferred in preferences:
            if len(paths) > 1:
                paths = list(filter(is_preferred, paths)) or paths
        if len(paths) > 1:
            raise InputError(
                f"'{cell}' could be any of {quoted(paths)}. Write more of its path, or leave "
                f"the other files out with {self._ignore_key}."
            )
        return paths[0] if paths else None
