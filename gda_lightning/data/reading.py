"""Reads a user's images, in any layout, into labelled sets of one shape.

`read_images` reads a data set, which decides its own classes and preparation. `read_like` reads
images that go with such a data set, such as a pool. Neither prints anything but a progress bar.
"""

import math
import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gda_lightning.data.classes import find_classes, match_labels, sort_classes
from gda_lightning.data.decoding import Decoded, Size, Target, decode, prepare_set
from gda_lightning.data.images import ImageSet
from gda_lightning.data.intensity import spread_sample
from gda_lightning.data.notes import (
    NO_LABEL,
    LeftOut,
    Note,
    left_out_notes,
    quoted,
    remark,
    tell,
    unreadable_error,
    warning,
)
from gda_lightning.data.preparation import Preparation
from gda_lightning.data.sources.image_table import ImageArrays, ImageFiles, ImageTable, text_columns
from gda_lightning.data.sources.listing import is_npz, read_table
from gda_lightning.data.sources.options import ReadOptions
from gda_lightning.data.sources.walking import lottery_number
from gda_lightning.data.sources.words import NO_SPLIT, SPLITS
from gda_lightning.data.splits import Parts, Survey, in_turn, usual_training_rows
from gda_lightning.errors import InputError, nearest
from gda_lightning.store.files import default_cache

GivenImages = ImageSet | tuple[Any, Any] | str | os.PathLike[str]
NEARLY_BLACK = 32


def _checked_table(
    path: Path | None, cache: Path, options: ReadOptions, most_in_a_folder: int | None = None
) -> ImageTable:
    table = read_table(path, cache, options, most_in_a_folder=most_in_a_folder)
    if table.inaccessible and not options.skip_unreadable:
        raise unreadable_error(table.inaccessible, options.key("skip_unreadable"))
    if table.doubt:
        raise InputError(f"{table.doubt}.")
    table.leave_out_unreadable(table.inaccessible)
    return table


def _keep_labelled(table: ImageTable, is_kept: np.ndarray) -> ImageTable:
    """Drop and count the other rows, and sort the files so that their order on disk is moot."""
    dropped = table.subset(np.flatnonzero(~is_kept))
    for name, split in zip(dropped.images.names, dropped.splits, strict=True):
        table.left_out.append(LeftOut(name, "in no split" if split == NO_SPLIT else NO_LABEL))
    rows = np.flatnonzero(is_kept)
    if isinstance(table.images, ImageArrays):
        return table.subset(rows)
    names, files = table.images.names, table.images.files

    def order(row: int) -> tuple[str, str, list[str]]:
        # The rows of a table that holds its images, such as `train.parquet[10]`, keep their order.
        folders = [] if names[row].endswith("]") else names[row].split("/")
        return table.splits[row], table.labels[row], folders

    distinct = {(table.splits[row], files[row]): row for row in rows.tolist()}
    return table.subset(np.array(sorted(distinct.values(), key=order), np.int64))


def _with_classes(table: ImageTable, where: str, options: ReadOptions) -> ImageTable:
    """Replace each label by its class, and keep the rows that have both a class and a split."""
    if options.split == "none":
        table.splits[np.isin(table.splits, ("", NO_SPLIT)) & (table.labels != "")] = "train"
    pair_counts = Counter(zip(table.splits, table.labels, strict=True))
    normalised = {label: unicodedata.normalize("NFC", label) for _, label in pair_counts}
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for (split, label), count in pair_counts.items():
        if label and split in SPLITS:
            counts[split][normalised[label]] += count
    if "train" not in counts and options.split != "none":
        advice = f" Its splits are {quoted(counts)}; data.split=none pools them." if counts else ""
        raise InputError(f"{where} lists no training images with labels.{advice}")
    class_of, notes = find_classes(counts, where, options)
    if not class_of:
        raise InputError(f"{where} has no labelled images. See data.unlabelled.")
    table.notes += notes
    pairs = zip(table.splits, table.labels, strict=True)
    table.labels = np.array([class_of.get((s, normalised[x]), "") for s, x in pairs], object)
    if options.split == "none":
        table.splits[table.labels != ""] = "train"
    return _keep_labelled(table, table.labels != "")


def _positions_in(labels: np.ndarray, classes: Sequence[str]) -> np.ndarray:
    number_of = {name: number for number, name in enumerate(classes)}
    return np.array([number_of.get(label, 0) for label in labels], np.int64)


def _decode_readable(
    table: ImageTable, training_rows: np.ndarray, target: Target, cache: Path, options: ReadOptions
) -> tuple[Decoded, np.ndarray]:
    """Decode the table's images, and mark the rows that could be read."""
    decoded = decode(table.images, training_rows, target, cache)
    failures = [LeftOut(table.images.names[row], why) for row, why in decoded.failures.items()]
    if failures and (not options.skip_unreadable or len(failures) == len(table)):
        raise unreadable_error(failures, options.key("skip_unreadable"))
    table.leave_out_unreadable(failures)
    is_readable = np.ones(len(table), bool)
    is_readable[list(decoded.failures)] = False
    return decoded, is_readable


def _image_set(
    table: ImageTable, decoded: Decoded, numbers: np.ndarray, rows: np.ndarray, cache: Path
) -> ImageSet:
    """Join the decoded pixels of some rows with what the table says of them."""
    images, chosen = decoded.take(rows, cache), table.subset(rows)
    images.labels, images.groups, images.columns = numbers[rows], chosen.groups, chosen.columns
    if isinstance(chosen.images, ImageFiles):
        files = chosen.images
        images.names, images.paths = files.names, files.paths
        images.files, images.masks = files.files, files.masks
        headers = [decoded.headers[row] for row in rows]
        tags = text_columns([header.tags if header else {} for header in headers])
        images.columns = tags | images.columns
    return images


def _pixel_notes(
    table: ImageTable, decoded: Decoded, train: ImageSet, options: ReadOptions
) -> list[Note]:
    notes, preparation = [], decoded.preparation
    if preparation.mixed_bit_depths:
        sentence = "The images fill different bit depths, so each is first scaled to 16 bits."
        notes.append(remark("mixed_bit_depths", sentence))
    if preparation.range:
        black, white = preparation.range
        origin = "from the training images; data.range sets another"
        if options.range:
            origin = "as data.range says"
        sentence = "Intensity range: {black:g} is black and {white:g} is white, {origin}."
        notes.append(remark("intensity_range", sentence, black=black, white=white, origin=origin))
    elif options.range:
        notes.append(warning("unused_range", "data.range is not used: every image has 8 bits."))
    stacks = [row for row, header in enumerate(decoded.headers) if header and header.several_frames]
    if stacks:
        sentence = "Read only the first of several frames in {count:file}: {names}."
        names = table.images.names[stacks].tolist()
        notes.append(warning("several_frames", sentence, count=len(names), names=names))
    sample = train.subset(np.array(spread_sample(range(len(train))), np.int64))
    brightest = max((int(block.max()) for block in sample.blocks()), default=255)
    if brightest < NEARLY_BLACK:
        sentence = "The training images are nearly black: their pixels reach {brightest} of 255."
        notes.append(warning("nearly_black", sentence, brightest=brightest))
    elif 2 * sum((np.ptp(block, (1, 2, 3)) == 0).sum() for block in sample.blocks()) > len(sample):
        sentence = "Most training images are blank. Check data.range, and their transparency."
        notes.append(warning("mostly_blank", sentence))
    return notes


def read_images(
    path: Path | None,
    cache: Path,
    options: ReadOptions,
    preferred_resolution: int | None = None,
    size: Size | None = None,
) -> Parts:
    """Read a data set in the splits that it comes with. Its notes are in `Parts.survey`.

    Args:
        path: A folder, a table, an archive or an npz file. It is None with `options.hub`.
        preferred_resolution: Without a size, larger images are scaled down to this resolution.
        size: A height and width to use in place of `options.size`.
    """
    table = _with_classes(_checked_table(path, cache, options), options.hub or str(path), options)
    rows = np.flatnonzero(table.splits == "train")
    numbers = _positions_in(table.labels[rows], sort_classes(table.labels))
    groups = None if table.groups is None else table.groups[rows]
    training_rows = rows[usual_training_rows(numbers, groups, set(table.splits))]
    target = Target.of(options, preferred_resolution, size)
    decoded, is_readable = _decode_readable(table, training_rows, target, cache, options)

    classes = sort_classes(table.labels[is_readable])
    numbers, sets = _positions_in(table.labels, classes), []
    for split in SPLITS:
        rows = np.flatnonzero(is_readable & (table.splits == split))
        images = _image_set(table, decoded, numbers, rows, cache)
        images.names = table.images.subset(rows).names
        sets.append(images)
    train, validation, test = sets
    notes = table.notes + _pixel_notes(table, decoded, train, options)
    survey = Survey(
        table.layout, decoded.sizes, decoded.depths, decoded.formats, table.left_out, notes
    )
    return Parts(classes, train, validation or None, test or None, decoded.preparation, survey)


def _numbered_classes(labels: np.ndarray, where: str) -> list[str]:
    """Return the classes of real images that only number theirs, as far as `labels` go."""
    names = sort_classes(set(labels) - {""})
    if not all(name.isdecimal() for name in names):
        raise InputError(
            f"{where} names its classes, such as '{names[-1]}', and the real images only number "
            "theirs. Give classes=[...], the names in the order of the real labels."
        )
    return [str(number) for number in range(1 + max(map(int, names), default=0))]


def _unknown_class(where: str, labels: list[str], classes: Sequence[str]) -> InputError:
    if all(map(str.isdecimal, labels)):
        return InputError(
            f"{where} has label {labels[-1]}, but the data's labels are 0..{len(classes) - 1}."
        )
    return InputError(
        f"{where} has the class '{labels[0]}', which the data lacks. "
        f"Did you mean '{nearest(labels[0], classes)}'?"
    )


def class_numbers(
    labels: np.ndarray, classes: Sequence[str], label_names: Sequence[str] | None, where: str
) -> np.ndarray:
    """Number (N,) text labels by `classes`, and refuse any label that is none of them."""
    numbers = match_labels(labels, classes, label_names).numbers
    if (numbers < 0).any():
        names = dict(enumerate(label_names or ()))
        unknown = sort_classes(labels[numbers < 0])
        raise _unknown_class(
            where, [names.get(int(x), x) if x.isdecimal() else x for x in unknown], classes
        )
    return numbers


class Portion(NamedTuple):
    """How many of a pool's files a run may use, and whether it takes the classes in turn."""

    files: int
    is_balanced: bool


class Companions(NamedTuple):
    """Images that go with a data set. `unread` counts those that a `Portion` left unopened."""

    images: ImageSet
    notes: list[Note]
    unread: int


def _list_like(
    path: Path,
    cache: Path,
    options: ReadOptions,
    classes: Sequence[str] | None,
    split: str,
    most_in_a_folder: int | None,
) -> tuple[ImageTable, np.ndarray]:
    """List one split's labelled images, and number their labels."""
    if split == "train":  # The known classes decide which labels mean none.
        options = replace(options, unlabelled=())
    table = _checked_table(path, cache, options, most_in_a_folder)
    if options.split == "none":
        table.splits[:] = split
    elif not {"validation", "test"} & set(table.splits[table.labels != ""]):
        table.splits[table.splits == "train"] = split
    is_other_split = np.isin(table.splits, [name for name in SPLITS if name != split])
    if is_other_split.any():
        sentence = "Only its {split} split is read, which leaves out {count:image}."
        count = int(is_other_split.sum())
        table.notes.append(remark("other_splits", sentence, split=split, count=count))
        table = table.subset(np.flatnonzero(~is_other_split))
    if split not in table.splits:
        raise InputError(f"{path} has splits, but no {split} split. Give one of its folders.")
    table = _keep_labelled(table, (table.splits == split) & (table.labels != ""))

    classes = classes or _numbered_classes(table.labels, str(path))
    matched = match_labels(table.labels, classes, table.label_names)
    if matched.unknown:
        raise _unknown_class(str(path), matched.unknown, classes)
    has_class = matched.numbers >= 0
    if not has_class.any():
        raise InputError(f"{path} has no labelled images. See {options.key('label')}.")
    unlabelled = table.images.subset(np.flatnonzero(~has_class))
    table.left_out += [LeftOut(name, NO_LABEL) for name in unlabelled.names]
    table, numbers = table.subset(np.flatnonzero(has_class)), matched.numbers[has_class]
    table.notes = [*table.notes, *matched.notes]
    return table, numbers


def _portion_of(table: ImageTable, numbers: np.ndarray, portion: Portion) -> np.ndarray:
    assert isinstance(table.images, ImageFiles)
    paths = table.images.paths
    order = np.array(sorted(range(len(paths)), key=lambda row: lottery_number(paths[row])))
    if portion.is_balanced:
        order = order[in_turn(numbers[order])]
    return np.sort(order[: portion.files])


def read_like(
    path: Path,
    cache: Path,
    options: ReadOptions,
    like: Preparation,
    classes: Sequence[str] | None,
    split: str = "train",
    resize_arrays: bool = False,
    portion: Portion | None = None,
) -> Companions:
    """Read images that go with a data set, and number their labels by its classes.

    Args:
        like: The data set's preparation. Files get its shape, and arrays if `resize_arrays`.
        classes: The data set's class names, or None if its labels are only numbers.
        split: Which split to take, if the source has held-out ones.
        portion: Decode only so many files, chosen at random by their paths.
    """
    most = portion.files if portion else None
    if portion and portion.is_balanced and classes:
        most = math.ceil(portion.files / len(classes))
    table, numbers = _list_like(path, cache, options, classes, split, most)
    unread = 0
    if portion and most and isinstance(table.images, ImageFiles):
        while len(table) < portion.files and any(table.unread.values()):
            table, numbers = _list_like(path, cache, options, classes, split, most := 2 * most)
        assert isinstance(table.images, ImageFiles)
        folders = {path[: path.rfind("/") + 1] for path in table.images.paths}
        rows = _portion_of(table, numbers, portion)
        unread = sum(table.unread.get(folder, 0) for folder in folders) + len(table) - len(rows)
        table, numbers = table.subset(rows), numbers[rows]

    size, keeps_shape = like.shape[:2], False
    if isinstance(table.images, ImageArrays) and not resize_arrays:
        size, keeps_shape = table.images.shape[:2], True
    target = Target.of(options, size=size, like=like)
    decoded, is_readable = _decode_readable(table, np.arange(len(table)), target, cache, options)
    images = _image_set(table, decoded, numbers, np.flatnonzero(is_readable), cache)
    notes = [*table.notes, *left_out_notes(table.left_out)]
    if decoded.transparent:
        sentence = "Laid {count:image} with transparency over white."
        notes.append(warning("laid_over_white", sentence, count=decoded.transparent))
    return Companions(images if keeps_shape else prepare_set(images, like, cache), notes, unread)


def existing_path(given: str | os.PathLike[str]) -> Path:
    path = Path(given).expanduser()
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    return path


def read_given(
    given: GivenImages, split: str, like: Preparation, classes: Sequence[str] | None
) -> ImageSet:
    """Read one argument of `GDADataModule` as `read_like` does, and log the notes."""
    if not isinstance(given, str | os.PathLike):
        return given if isinstance(given, ImageSet) else ImageSet(*given)
    options = ReadOptions(bands=None if split == "train" else like.bands)
    found = read_like(existing_path(given), default_cache(), options, like, classes, split)
    tell(found.notes)
    return found.images


def read_given_real(real: GivenImages, classes: Sequence[str] | None) -> Parts:
    """Read the real images of `GDADataModule`, with any splits beside them, and log the notes.

    `Parts.classes` is empty if the labels are only numbers, as in arrays without `classes`.
    """
    if not isinstance(real, str | os.PathLike):
        return Parts(list(classes or ()), real if isinstance(real, ImageSet) else ImageSet(*real))
    path, cache, options = existing_path(real), default_cache(), ReadOptions()
    # Arrays keep their size, as they would if they were passed in memory.
    stored = read_table(path, cache, options).images if is_npz(path) else None
    size = stored.shape[:2] if isinstance(stored, ImageArrays) else None
    parts = read_images(path, cache, options, size=size)
    tell(parts.survey.all_notes())
    names = np.array(parts.classes, object)
    has_only_numbers = classes is None and is_npz(path) and all(map(str.isdecimal, names))
    if has_only_numbers:
        classes = _numbered_classes(names, str(path))
    if classes is None:
        return parts
    numbers = class_numbers(names, classes, None, str(path))
    for images in (parts.train, parts.validation, parts.test):
        if images is not None:
            images.labels = numbers[images.labels]
    return replace(parts, classes=[] if has_only_numbers else list(classes))
