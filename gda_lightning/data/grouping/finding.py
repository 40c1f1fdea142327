"""Reads a user's images with their groups, and keeps each group within one of the user's splits."""

import hashlib
from dataclasses import replace
from pathlib import Path

import numpy as np

from gda_lightning.data.decoding import Size
from gda_lightning.data.grouping.copies import (
    THUMBNAIL_RESOLUTION,
    Copies,
    as_thumbnails,
    find_copies,
)
from gda_lightning.data.grouping.identifiers import (
    APPEARANCE_RESOLUTION,
    Links,
    find_identifiers,
    joined,
    numbered,
)
from gda_lightning.data.grouping.table import GROUPS_FILE, GroupTable, image_ids, read_groups
from gda_lightning.data.groups import check_apart
from gda_lightning.data.images import ImageSet
from gda_lightning.data.notes import LeftOut, Note, remark, warning
from gda_lightning.data.npz import write_npz
from gda_lightning.data.reading import read_images
from gda_lightning.data.sources.options import ReadOptions
from gda_lightning.data.splits import Parts
from gda_lightning.errors import InputError
from gda_lightning.store.files import digest, intact, locked

SEARCH_VERSION = 1  # Raise this when `find_copies` changes, so that cached results are not used.
MAX_FRACTION_LEFT_OUT = 0.2
SPLIT_NAMES = {"train": "training", "validation": "validation", "test": "test"}


def _thumbnails(parts: Parts, path: Path | None, cache: Path, options: ReadOptions) -> np.ndarray:
    """Read the images at a resolution that only they decide, so every model gets one split."""
    sizes = parts.survey.sizes or {parts.train.shape[:2]: 1}
    lengths = np.repeat([max(size) for size in sizes], list(sizes.values()))
    resolution = min(THUMBNAIL_RESOLUTION, int(np.median(lengths)))
    size = resolution, resolution
    if parts.train.shape[:2] != size or options.fit != "stretch":
        parts = read_images(path, cache, replace(options, fit="stretch", size=None), size=size)
    return np.concatenate([images.images for images in parts.given.values()])


def _cached_copies(
    thumbnails: np.ndarray, labels: np.ndarray, splits: np.ndarray, cache: Path
) -> Copies:
    content = hashlib.blake2b(np.ascontiguousarray(thumbnails).data).hexdigest()
    name = digest(SEARCH_VERSION, content, thumbnails.shape, labels.tolist(), splits.tolist())
    with locked(path := cache / "copies" / f"{name}.npz"):
        if not intact(path):
            write_npz(path, find_copies(thumbnails, labels, splits)._asdict().items())
        with np.load(path) as stored:
            return Copies(**stored)


def _rows(parts: Parts) -> tuple[ImageSet, np.ndarray]:
    """Return every image's label and columns, without its pixels, and the number of its split."""
    sets = list(parts.given.values())
    splits = np.repeat(np.arange(len(sets)), list(map(len, sets)))
    return ImageSet.with_rows_of(sets, np.empty((len(splits), 0, 0), np.uint8)), splits


def _identifiers(parts: Parts, thumbnails: np.ndarray, known: np.ndarray) -> list[Links]:
    rows, splits = _rows(parts)
    paths = None if rows.paths is None else rows.paths.tolist()
    return find_identifiers(
        rows.columns, paths, rows.labels, parts.classes, splits, thumbnails, known
    )


def _for_unlisted(links: Links, is_listed: np.ndarray) -> Links:
    """Keep only the links that involve an image which the user's table does not list."""
    return links._replace(
        keys=np.where(np.isin(links.keys, links.keys[~is_listed]), links.keys, -1)
    )


def _group_table(all_links: list[Links], images: np.ndarray, given: np.ndarray) -> GroupTable:
    """Join the links. A group takes the name that the user gave it, or that of its first image."""
    groups, reasons = np.arange(len(images)), []
    for links in all_links:
        merged = joined(groups, links.keys)
        has_grown = np.bincount(merged)[merged] > np.bincount(groups)[groups]
        reasons.append((links.reason, has_grown))
        groups = merged
    names: dict[int, str] = {}
    for texts in (given, images):
        for group, text in zip(groups.tolist(), texts, strict=True):
            if text:
                names.setdefault(group, text)
    why: dict[int, dict[str, None]] = {group: {} for group in names}
    for reason, has_grown in reasons:
        for group in np.unique(groups[has_grown]).tolist():
            why[group][reason] = None
    return GroupTable(
        images,
        np.array([names[group] for group in groups.tolist()], object),
        np.array(["; ".join(why[group]) for group in groups.tolist()], object),
    )


def _reasons(table: GroupTable, rows: np.ndarray) -> str:
    reasons = (reason for text in dict.fromkeys(table.reasons[rows]) for reason in text.split("; "))
    return ", ".join(dict.fromkeys(filter(None, reasons)))


def _summary(table: GroupTable) -> Note:
    rows = np.flatnonzero(table.reasons != "")
    return remark(
        "grouped",
        "Keeping {images:image} together in {groups:group} ({reasons}). To change that, edit "
        f"{GROUPS_FILE} and give it as data.group, or use data.group=none.",
        images=len(rows),
        groups=len(set(table.groups[rows])),
        reasons=_reasons(table, rows),
    )


def _without_leaks(parts: Parts, table: GroupTable, splits: np.ndarray) -> Parts:
    """Give each split its groups, and leave out images whose group is also in a later split.

    Validation images yield to test images, since they choose the model, and train it in folds.
    """
    kept, left_out = {}, list(parts.survey.left_out)
    for number, (name, images) in enumerate(parts.given.items()):
        rows = np.flatnonzero(splits == number)
        later = set(table.groups[splits > number])
        leaks = np.array([group in later for group in table.groups[rows]], bool)
        images = images.named(images.names, table.groups[rows])
        assert images.names is not None
        if leaks.sum() > MAX_FRACTION_LEFT_OUT * len(images):
            first = rows[leaks][0]
            other = table.images[(table.groups == table.groups[first]) & (splits > number)][0]
            raise InputError(
                f"{leaks.sum():,} of the {len(images):,} {SPLIT_NAMES[name]} images belong with "
                f"held-out ones ({_reasons(table, rows[leaks])}), such as {table.images[first]} "
                f"with {other}. That is too many to leave out. Use data.split=none to split afresh "
                "by group, or data.group=none to keep your splits as they are."
            )
        reason = f"{SPLIT_NAMES[name]} images in a group with held-out ones"
        left_out += [LeftOut(image, reason) for image in images.names[leaks]]
        kept[name] = images.subset(np.flatnonzero(~leaks)) if leaks.any() else images
    return replace(parts.with_splits(kept), survey=replace(parts.survey, left_out=left_out))


def _without_groups(parts: Parts) -> Parts:
    """Honour `data.group=none`, but note any id that it sets aside, since limits depend on that."""
    blocks = (block for images in parts.given.values() for block in images.blocks())
    thumbnails = np.concatenate([as_thumbnails(block, APPEARANCE_RESOLUTION) for block in blocks])
    has_ids = bool(_identifiers(parts, thumbnails, np.arange(len(thumbnails))))
    return replace(parts, survey=replace(parts.survey, has_unused_groups=has_ids))


def read_grouped(
    path: Path | None,
    cache: Path,
    options: ReadOptions,
    preferred_resolution: int | None = None,
    size: Size | None = None,
) -> Parts:
    """Read a data set as `read_images` does, and group the images that belong together.

    If no two images do, the parts have no groups, and are split image by image.
    """
    parts = read_images(path, cache, options, preferred_resolution, size)
    if options.group == "none":
        return _without_groups(parts)
    check_apart(parts.given)
    rows, splits = _rows(parts)
    images = image_ids(rows)
    given = np.full(len(rows), "", object) if rows.groups is None else rows.groups
    is_listed = np.zeros(len(rows), bool)
    if options.group and options.group.lower().endswith(".csv"):
        listed = read_groups(Path(options.group).expanduser(), images)
        given = np.array([listed.get(image, "") for image in images], object)
        is_listed = given != ""
    all_links = [Links(f"data.group={options.group}", numbered(given))]
    known = joined(np.arange(len(rows)), all_links[0].keys)
    if not is_listed.all():
        thumbnails = _thumbnails(parts, path, cache, options)
        copies = _cached_copies(thumbnails, rows.labels, splits, cache)
        found = _identifiers(parts, thumbnails, known)
        found += [Links("exact copies", copies.exact), Links("near copies", copies.near)]
        all_links += [_for_unlisted(links, is_listed) for links in found]
    table = _group_table(all_links, images, given)

    survey = replace(parts.survey, copies_are_grouped=True, notes=list(parts.survey.notes))
    if options.group and known.max() + 1 == len(rows):
        sentence = "data.group={key} groups nothing: no two images share a value."
        survey.notes.append(warning("nothing_grouped", sentence, key=options.group))
    if table.reasons.any():
        survey.notes.append(_summary(table))
        return _without_leaks(replace(parts, survey=replace(survey, groups=table)), table, splits)
    ungrouped = {name: part.named(part.names) for name, part in parts.given.items()}
    return replace(parts.with_splits(ungrouped), survey=survey)
