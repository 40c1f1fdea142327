"""Every visible file below a folder, through links, with nothing dropped in silence."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from gda_lightning.data.notes import LeftOut
from gda_lightning.data.sources.entries import Entry
from gda_lightning.data.sources.formats import (
    has_image_suffix,
    is_image,
    suffix_of,
)
from gda_lightning.data.sources.options import ReadOptions
from gda_lightning.errors import InputError

BROKEN_LINK = "a link that leads nowhere"
SYSTEM_NAMES = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information"}
SYSTEM_NAMES |= {"Thumbs.db", "desktop.ini", "lost+found"}


def is_visible(name: str) -> bool:
    return not name.startswith(".") and name not in SYSTEM_NAMES


@dataclass
class Tree:
    """Files by their places, which are paths below `root` with forward slashes.

    Attributes:
        shown: The root as the user knows it, which differs for an unpacked archive.
        closed: Folders that could not be listed, and links that lead nowhere.
    """

    root: str
    shown: str
    images: list[str] = field(default_factory=list)
    others: list[str] = field(default_factory=list)
    left_out: list[LeftOut] = field(default_factory=list)
    closed: list[LeftOut] = field(default_factory=list)

    @property
    def is_unpacked(self) -> bool:
        return self.root != self.shown

    def file(self, place: str) -> str:
        return os.path.join(self.root, place)

    def name(self, place: str) -> str:
        return place if self.shown == "." else os.path.join(self.shown, place)

    def entry(self, place: str) -> Entry:
        return Entry(self.file(place), self.name(place), place)

    def leave_out(self, places: Iterable[str], reason: str) -> None:
        self.left_out += [LeftOut(self.name(place), reason) for place in places]


def _sort_file(tree: Tree, place: str, child: os.DirEntry[str]) -> None:
    if not child.is_file():
        if os.path.exists(child):
            tree.leave_out([place], "not a regular file")
        elif has_image_suffix(place) or not suffix_of(place):
            tree.closed.append(LeftOut(tree.name(place), f"it is {BROKEN_LINK}"))
        else:
            tree.leave_out([place], BROKEN_LINK)
    else:
        (tree.images if is_image(child.path) else tree.others).append(place)


def walk(root: Path, shown: Path, options: ReadOptions, starts: Iterable[str] = ("",)) -> Tree:
    """`starts` are the places to search, each ending in a slash."""
    tree = Tree(str(root), str(shown))
    waiting: list[tuple[str, tuple[str, ...]]] = [(start, ()) for start in starts]
    while waiting:
        folder, above = waiting.pop()
        real = os.path.realpath(tree.file(folder))
        if any((inner + os.sep).startswith(real + os.sep) for inner in above):
            tree.leave_out([folder], "a link back to a folder above it")
            continue
        try:
            with os.scandir(tree.file(folder)) as listed:
                children = [child for child in listed if is_visible(child.name)]
        except OSError as error:
            if not folder:
                raise InputError(f"{shown} cannot be read: {error.strerror}.") from error
            tree.closed.append(LeftOut(tree.name(folder), str(error.strerror)))
            continue
        for child in children:
            place = folder + child.name
            try:
                if child.is_dir():
                    waiting.append((place + "/", (*above, real)))
                elif options.ignore and re.search(options.ignore, place):
                    tree.leave_out([place], "data.ignore")
                else:
                    _sort_file(tree, place, child)
            except OSError as error:
                tree.closed.append(LeftOut(tree.name(place), str(error.strerror)))
    if options.ignore:
        tree.closed = [x for x in tree.closed if not re.search(options.ignore, x.name)]
    for places in (tree.images, tree.others):
        places.sort(key=lambda place: place.split("/"))
    tree.left_out.sort()
    tree.closed.sort()
    return tree


def identity(file: str | Path) -> str:
    """What changes when a file is edited, mended or swapped for one of the same name and date."""
    try:
        status = os.stat(file)
    except (OSError, ValueError):
        return f"{file} absent"
    times = status.st_mtime_ns, status.st_ctime_ns
    return f"{os.path.abspath(file)} {status.st_ino} {status.st_size} {times}"
