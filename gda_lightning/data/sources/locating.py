"""Finds the file that a table's cell means, though it may lack its folder or its suffix."""

import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from functools import cached_property
from urllib.parse import unquote

from gda_lightning.data.notes import quoted
from gda_lightning.data.sources.formats import stem_of
from gda_lightning.data.sources.walking import Tree
from gda_lightning.data.sources.words import class_key, split_along
from gda_lightning.errors import InputError


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()


def _number(name: str) -> str:
    """A spreadsheet turns the id 000120 into 120, or 120.0."""
    return re.sub(r"^0*(\d+)(\.0+)?$", r"#\1", name)


def as_place(cell: str, folder: str) -> str:
    """Where the cell points if it is a whole path, from a table in `folder`."""
    place = posixpath.join(folder, cell.replace("\\", "/"))
    return posixpath.normpath(place) if folder or ".." not in place else place


class Locator:
    """`search` lists the images, and is only called once a cell is not a whole path."""

    def __init__(self, tree: Tree, search: Callable[[], list[str]]) -> None:
        self.tree, self._search = tree, search

    @cached_property
    def _places(self) -> list[str]:
        return self._search()

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for place in self._places:
            name = _folded(place.rpartition("/")[2])
            stem = posixpath.splitext(name)[0]
            for key in {name, stem, _number(stem)}:
                index[key].append(place)
        return dict(index)

    @cached_property
    def _folders(self) -> dict[str, str | None]:
        """With the split that each one names."""
        return {x: split_along(x) for x in {place.rpartition("/")[0] for place in self._places}}

    @cached_property
    def _folder_names(self) -> set[str]:
        return {_folded(part) for folder in self._folders for part in folder.split("/")}

    @cached_property
    def _splits(self) -> set[str | None]:
        return set(self._folders.values())

    def _shared_folders(self, wanted: list[str], place: str, foreign: bool) -> int | None:
        """How many of the innermost folders agree, or None if the cell means another file."""
        found, shared = _folded(place).split("/")[:-1], 0
        while shared < min(len(wanted), len(found)) and wanted[-1 - shared] == found[-1 - shared]:
            shared += 1
        if shared == len(wanted) or 0 < shared == len(found):
            return shared
        unheard_of = wanted[-1 - shared] not in self._folder_names
        return shared if unheard_of and (foreign or not found) else None

    def _namesakes(self, cell: str) -> list[str]:
        text = _folded(unquote(cell) if "://" in cell else cell).replace("\\", "/")
        *wanted, name = [part for part in text.split("/") if part not in (".", "..")] or [""]
        foreign = bool(re.match(r"/|~|\w+:/", text))  # written on another machine
        places = self._by_name.get(name) or self._by_name.get(_number(name), [])
        scores = {place: self._shared_folders(wanted, place, foreign) for place in places}
        best = max((score for score in scores.values() if score is not None), default=-1)
        return [place for place, score in scores.items() if score == best]

    def _is_there(self, place: str) -> bool:
        escapes = self.tree.is_unpacked and (place[:1] == "/" or ".." in place)
        return not escapes and os.path.isfile(self.tree.file(place))

    def exists(self, cell: str, folder: str) -> bool:
        return self._is_there(as_place(cell, folder)) or bool(self._namesakes(cell))

    def find(self, cell: str, folder: str, split: str | None, label: str | None) -> str | None:
        """`folder` is the table's. The row's split and label choose among files of one name."""
        if self._is_there(place := as_place(cell, folder)):
            return place
        places = self._namesakes(cell)
        if split and split in self._splits and not re.search(r"[/\\]", cell):
            places = [x for x in places if self._folders[x.rpartition("/")[0]] in (split, None)]
        preferences: list[Callable[[str], bool]] = [
            lambda x: x.startswith(folder + "/"),
            lambda x: self._folders[x.rpartition("/")[0]] == (split or "train") and bool(split),
            lambda x: class_key(label or "/") in map(class_key, x.split("/")[:-1]),
            lambda x: stem_of(x) == cell,
        ]
        for preferred in preferences:
            if len(places) > 1:
                places = list(filter(preferred, places)) or places
        if len(places) > 1:
            raise InputError(
                f"'{cell}' could be any of {quoted(places)}. Write more of its path, or leave "
                "the other files out with data.ignore."
            )
        return places[0] if places else None
