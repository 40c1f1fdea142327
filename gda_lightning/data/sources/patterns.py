"""Labels, splits and groups that are written in an image's path."""

import posixpath
import re
from collections.abc import Callable
from functools import partial

from gda_lightning.data.notes import Note, quoted
from gda_lightning.data.sources.columns import column_named
from gda_lightning.data.sources.entries import Listing
from gda_lightning.data.sources.formats import stem_of
from gda_lightning.data.sources.options import ReadOptions, compile_pattern
from gda_lightning.data.sources.words import group_key, split_in
from gda_lightning.errors import InputError, nearest

_GROUP_IN_PATH = re.compile(
    r"(?i)(?<![a-z])(patient|subject|person|case|slide|scene|video)[_-]?\d+"
)


def name_without_number(place: str) -> str:
    """`cat.12.jpg`, `cat (12).jpg` and `12_cat.jpg` all give cat."""
    stem = stem_of(place)
    shorter = re.sub(r"[\W_]*\d+\)?$", "", stem)
    return shorter if shorter != stem else re.sub(r"^\d+[\W_]*", "", stem)


def _innermost_folder(place: str) -> str:
    return posixpath.basename(posixpath.dirname(place))


def _matched(pattern: re.Pattern[str], place: str) -> str:
    """The file's name is tried first, so that `^(.+?)_` does not take in the folders."""
    match = "/" not in pattern.pattern and pattern.search(place.rpartition("/")[2])
    if not (match := match or pattern.search(place)):
        return ""
    return "/".join(filter(None, match.groups())) if pattern.groups else match[0]


def _rule(key: str, given: str, listing: Listing) -> Callable[[str], str]:
    if given in ("folder", "subfolder"):
        return _innermost_folder
    if given == "filename":
        return name_without_number
    if re.fullmatch(r"[\w ,-]+", given):
        found = "No table was read."
        if listing.columns:
            headings = dict.fromkeys(listing.columns)
            found = f"Did you mean '{nearest(given, headings)}'? There are {quoted(headings, 12)}."
        raise InputError(
            f"data.{key}={given} names no column. {found} For a part of the path, use subfolder, "
            r"filename, or a regular expression such as '(patient\d+)'."
        )
    return partial(_matched, compile_pattern(key, given))


def _from_paths(key: str, given: str | None, listing: Listing) -> list[str] | None:
    """None if the key is unset, or names columns."""
    if not given or all(column_named(listing.columns, x.strip()) for x in given.split(",")):
        return None
    rule = _rule(key, given, listing)
    found = [rule(entry.place) for entry in listing.entries]
    lacking = [
        entry.place or entry.name
        for entry, text in zip(listing.entries, found, strict=True)
        if not text and (key == "label" or entry.label)
    ]
    if lacking and (key != "label" or not any(found)):
        raise InputError(f"data.{key}={given} finds nothing in {quoted(lacking)}.")
    return found


def _group_hint(listing: Listing) -> list[Note]:
    matches = [_GROUP_IN_PATH.search(entry.place) for entry in listing.entries]
    found = [match for match in matches if match]
    if 2 * len(found) < len(matches) or not 1 < len({x[0] for x in found}) < len(found):
        return []
    pattern = re.sub(r"\d+$", "", found[0][0]) + r"\d+"
    text = (
        f"Paths hold what looks like a group ('{found[0][0]}'), and it is not used. If its images "
        f"must not lie in two splits, use data.group='{pattern}'."
    )
    return [Note(text, warning=True)]


def apply_patterns(listing: Listing, options: ReadOptions, labelled: bool) -> None:
    """`labelled` says that data.label has been dealt with."""
    entries = listing.entries
    if not labelled and (labels := _from_paths("label", options.label, listing)):
        listing.layout += f", labelled by data.label={options.label}"
        for entry, label in zip(entries, labels, strict=True):
            entry.label = label or None
    if options.split != "none" and (splits := _from_paths("split", options.split, listing)):
        for entry, text in zip(entries, splits, strict=True):
            entry.split = split_in(text)[0]
            if entry.label and not entry.split:
                raise InputError(f"data.split: '{text}' in {entry.name} is not train, val or test.")
    if groups := _from_paths("group", options.group, listing):
        for entry, group in zip(entries, groups, strict=True):
            entry.group = group_key(group)
    elif not options.group:
        listing.notes += _group_hint(listing)
