"""The user's own images, from any layout, as labelled sets of one shape."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from gda_lightning.data.decoding import Target, decode_all, prepare_array, prepare_set
from gda_lightning.data.images import ImageSet
from gda_lightning.data.intensity import in_same_units, measure_range, range_notes, spread_sample
from gda_lightning.data.notes import (
    NO_LABEL,
    LeftOut,
    Note,
    left_out_notes,
    quoted,
    unreadable_error,
)
from gda_lightning.data.npz import member_names
from gda_lightning.data.preparation import Preparation
from gda_lightning.data.sources.archives import is_archive
from gda_lightning.data.sources.array_sets import read_npz
from gda_lightning.data.sources.arrays import read_arrays
from gda_lightning.data.sources.entries import Entry, Listing
from gda_lightning.data.sources.folders import OUTSIDE
from gda_lightning.data.sources.formats import Header
from gda_lightning.data.sources.labels import in_order, numbered, settle_classes
from gda_lightning.data.sources.listing import is_table, list_images
from gda_lightning.data.sources.options import ReadOptions
from gda_lightning.data.sources.walking import identity
from gda_lightning.data.sources.words import SPLITS, class_key
from gda_lightning.data.splits import Parts, Survey, usual_training_rows
from gda_lightning.errors import InputError, nearest
from gda_lightning.pools.pool import Pool, open_pool
from gda_lightning.pools.provenance import Provenance

NEARLY_BLACK = 32
MOST_HASHED = 200_000  # images of a foreign pool, to find real ones among them


def is_table_or_folder(path: Path) -> bool:
    """Whether `path` stands for image files, rather than arrays."""
    return path.is_dir() or is_table(path) or is_archive(path)


def _labelled(listing: Listing, where: str, options: ReadOptions) -> list[Entry]:
    """The entries that have a class and a split, in a fixed order. The others are left out."""
    if listing.doubt:
        raise InputError(f"{listing.doubt}.")
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for entry in listing.entries:
        if entry.label and entry.split in (None, OUTSIDE) and options.split == "none":
            entry.split = "train"
        if entry.label and entry.split in SPLITS:
            entry.label = unicodedata.normalize("NFC", entry.label)
            counts[entry.split][entry.label] += 1
    if "train" not in counts and options.split != "none":
        others = f" Its splits are {quoted(counts)}; data.split=none pools them." * bool(counts)
        raise InputError(f"{where} lists no training images with labels.{others}")
    classes = settle_classes(counts, where, options)
    listing.notes += classes.notes
    kept = {}
    for entry in listing.entries:
        entry.label = classes.of.get((entry.split or "", entry.label or ""))
        if entry.label is None:
            reason = "in no split" if entry.split == OUTSIDE else NO_LABEL
            listing.left_out.append(LeftOut(entry.name, reason))
        elif options.group and entry.group is None:
            raise InputError(f"data.group={options.group}: no table gives one for {entry.name}.")
        else:
            entry.split = "train" if options.split == "none" else entry.split
            kept[entry.split, entry.file] = entry
    if not kept:
        raise InputError(f"{where} has no labelled images. See data.unlabelled.")
    return sorted(kept.values(), key=_order)


def _order(entry: Entry) -> tuple[object, ...]:
    """Rows of a table that holds its images, such as `train.parquet[10]`, keep their order."""
    return entry.split, entry.label, [] if entry.name.endswith("]") else entry.name.split("/")


def _survey(listing: Listing, entries: list[Entry], headers: list[Header | None]) -> Survey:
    known = [header for header in headers if header]
    if stacks := [x.name for x, h in zip(entries, headers, strict=True) if h and h.several_frames]:
        text = (
            f"{len(stacks):,} file(s) hold several frames, and the first is read: {quoted(stacks)}."
        )
        listing.notes.append(Note(text, warning=True))
    if len(depths := {x.depth for x in known} - {"8-bit"}) > 1:
        text = f"Images of the depths {quoted(sorted(depths))} share one intensity range."
        listing.notes.append(Note(f"{text} Check that their values are in the same units.", True))
    return Survey(
        listing.layout,
        Counter((x.height, x.width) for x in known),
        Counter(x.depth for x in known),
        Counter(x.format for x in known),
        listing.left_out,
        listing.notes,
    )


def _read_files(path: Path | None, cache: Path, options: ReadOptions, target: Target) -> Parts:
    listing = list_images(path, cache, options)
    if listing.closed and not options.skip_unreadable:
        raise unreadable_error(listing.closed)
    entries = _labelled(listing, options.hub or str(path), options)
    labels, splits = [x.label for x in entries], np.array([x.split for x in entries])
    groups = np.array([x.group for x in entries], object) if options.group else None
    rows = np.flatnonzero(splits == "train")
    numbers = numbered(labels, in_order(filter(None, labels)))[rows]
    training = usual_training_rows(numbers, None if groups is None else groups[rows], set(splits))
    decoded = decode_all([entry.file for entry in entries], rows[training], target, cache)
    failures = [LeftOut(entries[row].name, why) for row, why in decoded.failures.items()]
    if failures and (not options.skip_unreadable or len(failures) == len(entries)):
        raise unreadable_error(failures)
    listing.left_out += [LeftOut(x, f"unreadable: {why}") for x, why in listing.closed + failures]
    listing.notes += range_notes(decoded.preparation.range, options.range)
    kept = ~np.isin(np.arange(len(entries)), list(decoded.failures))
    classes = in_order(str(label) for label, ok in zip(labels, kept, strict=True) if ok)
    whole = ImageSet(decoded.images, numbered(labels, classes))
    whole = whole.named([entry.name for entry in entries], groups)
    whole.paths = np.array([entry.place for entry in entries], object)
    whole.files = np.array([entry.file for entry in entries], object)
    whole.masks = np.array([entry.mask or "" for entry in entries], object)
    facts = [
        dict(getattr(header, "tags", None) or {}) | entry.columns
        for entry, header in zip(entries, decoded.headers, strict=True)
    ]
    for name in dict.fromkeys(name for row in facts for name in row):
        whole.columns[name] = np.array([row.get(name, "") for row in facts], object)
    train, validation, test = (whole.subset(np.flatnonzero(kept & (splits == x))) for x in SPLITS)
    survey = _survey(listing, entries, decoded.headers)
    return Parts(classes, train, validation or None, test or None, decoded.preparation, survey)


def _read(path: Path | None, cache: Path, options: ReadOptions, target: Target) -> Parts:
    if path and options.hub:
        raise InputError(f"data.path={path} and data.hub={options.hub} both name data. Use one.")
    if path and path.suffix.lower() == ".npz" and not path.is_dir():
        return read_npz(path, cache, options, target)
    return _read_files(path, cache, options, target)


def read_images(
    path: Path | None, cache: Path, options: ReadOptions, preferred_side: int | None = None
) -> Parts:
    """It prints nothing but a progress bar: what it has to say is in `Parts.survey`.

    Args:
        path: A folder, a table, an archive or an npz file. None with `options.hub`.
        preferred_side: Without `options.size`, larger images are brought down to this side.
    """
    parts = _read(path, cache, options, Target.of(options, preferred_side))
    sample = parts.train.subset(np.array(spread_sample(range(len(parts.train))), np.int64))
    if (brightest := max((block.max() for block in sample.blocks()), default=255)) < NEARLY_BLACK:
        text = f"The training images are nearly black: their pixels reach {brightest} of 255."
        parts.survey.notes.append(Note(text, warning=True))
    elif 2 * sum((np.ptp(x, (1, 2, 3)) == 0).sum() for x in sample.blocks()) > len(sample):
        text = "Most training images are blank. Check data.range, and their transparency."
        parts.survey.notes.append(Note(text, warning=True))
    return parts


def read_like(path: Path, cache: Path, options: ReadOptions, like: Preparation) -> Parts:
    """At the size, fit and range of other images. Grey ones may still have one channel."""
    return _read(path, cache, options, Target(like.shape[:2], 0, like.fit, like.range))


def _matched(labels: np.ndarray, classes: Sequence[str], path: Path) -> np.ndarray:
    """By name. Integers that are not all names count the data's classes from 0."""
    distinct, places = np.unique(labels, return_inverse=True)
    by_key = {class_key(name): name for name in classes}
    names = [x if x in classes else by_key.get(class_key(x), x) for x in map(str, distinct)]
    if not (strangers := sorted(set(names) - set(classes))):
        return numbered(names, classes)[places]
    if labels.dtype.kind == "i":
        return labels
    raise InputError(
        f"{path} has the class '{strangers[0]}', which the data lacks. "
        f"Did you mean '{nearest(strangers[0], classes)}'?"
    )


def _pool_of_arrays(
    path: Path, preparation: Preparation, classes: Sequence[str], cache: Path, resize: bool
) -> ImageSet:
    arrays = read_arrays(path, cache, ReadOptions(split="none"))[0]
    images, span = arrays.images, None
    if images.dtype != np.uint8:
        span = measure_range(map(images.__getitem__, spread_sample(range(len(images)))), str(path))
        span = preparation.range if in_same_units(span, preparation.range) else span
    shape = preparation.shape if resize else images.shape[1:]
    fitted = replace(preparation, shape=shape, range=span)
    assert arrays.labels is not None
    labels = _matched(arrays.labels, classes, path)
    return ImageSet(prepare_array(images, fitted, cache, identity(path)), labels)


def read_user_pool(
    path: Path,
    like: Preparation,
    classes: Sequence[str],
    cache: Path,
    resize: bool,
    skip: bool,
) -> Pool:
    """`like` is the data's preparation. Files are always fitted to it, arrays with `resize`."""
    notes = []
    if is_table_or_folder(path):
        options = ReadOptions(skip_unreadable=skip, unlabelled=())
        parts = read_like(path, cache, options, like)
        notes = left_out_notes(parts.survey.left_out)
        samples = prepare_set(parts.train, like, cache)
        samples.labels = _matched(np.array(parts.classes)[samples.labels], classes, path)
    elif "gda_header" in member_names(path):
        return open_pool(path, cache)
    else:
        samples = _pool_of_arrays(path, like, classes, cache, resize)
    seen = Provenance(samples.subset(slice(MOST_HASHED)).fingerprints())
    return Pool(samples, seen, notes=notes)
