"""An npz file's arrays as labelled sets of one shape."""

from collections import Counter, defaultdict
from itertools import chain
from pathlib import Path

import numpy as np

from gda_lightning.data.decoding import Target, gathered, prepare_array
from gda_lightning.data.images import ImageSet, describe_shape
from gda_lightning.data.intensity import measure_range, range_notes, spread_sample
from gda_lightning.data.notes import NO_LABEL, LeftOut, Note
from gda_lightning.data.npz import Streamed, member_names
from gda_lightning.data.preparation import Preparation
from gda_lightning.data.sources.arrays import Arrays, read_arrays
from gda_lightning.data.sources.labels import in_order, numbered, settle_classes
from gda_lightning.data.sources.options import Range, ReadOptions
from gda_lightning.data.sources.walking import identity
from gda_lightning.data.sources.words import SPLITS, is_group_heading
from gda_lightning.data.splits import Parts, Survey, usual_training_rows
from gda_lightning.errors import InputError


def _with_classes(
    found: list[Arrays], where: str, options: ReadOptions
) -> tuple[list[Arrays], list[str], list[Note]]:
    """Labels become the classes' numbers, and a row without a class loses its split."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    pairs = []
    for arrays in found:
        texts = [""] * len(arrays.splits) if arrays.labels is None else arrays.labels.tolist()
        pairs.append(list(zip(arrays.splits.tolist(), map(str, texts), strict=True)))
        for (split, label), count in Counter(pairs[-1]).items():
            if label:
                counts[split][label] += count
    settled = settle_classes(counts, where, options)
    classes, result = in_order(settled.of.values()), []
    for x, its_pairs in zip(found, pairs, strict=True):
        names = list(map(settled.of.get, its_pairs))
        splits = "train" if options.split == "none" else x.splits
        kept = np.where(np.array([name is not None for name in names], bool), splits, "")
        result.append(Arrays(x.name, x.images, numbered(names, classes), kept, x.groups, x.columns))
    return result, classes, settled.notes


def _range(found: list[Arrays], path: Path, target: Target) -> Range | None:
    if not (deep := [x for x in found if x.images.dtype != np.uint8]) or target.range:
        return target.range if deep else None
    first, rows = deep[0], np.arange(len(deep[0].images))
    if first.labels is not None and "train" in first.splits:
        rows, given = rows[first.splits == "train"], {x for a in found for x in np.unique(a.splits)}
        groups = None if first.groups is None else first.groups[rows]
        rows = rows[usual_training_rows(first.labels[rows], groups, given)]
    return measure_range((first.images[row] for row in spread_sample(rows.tolist())), str(path))


def _joined(sets: list[ImageSet], cache: Path) -> ImageSet:
    if len(sets) == 1:
        return sets[0]
    pixels = Streamed((sum(map(len, sets)), *sets[0].shape), chain(*(x.blocks() for x in sets)))
    return ImageSet.with_rows_of(sets, gathered(pixels, cache, [x.digest() for x in sets]))


def read_npz(path: Path, cache: Path, options: ReadOptions, target: Target) -> Parts:
    found = read_arrays(path, cache, options)
    if len(shapes := {x.images.shape[1:] for x in found}) > 1:
        listed = ", ".join(sorted(map(describe_shape, shapes)))
        raise InputError(f"the splits of {path} differ in shape: {listed}.")
    ((height, width, channels),) = shapes
    found, classes, notes = _with_classes(found, str(path), options)
    if not any("train" in x.splits for x in found):
        raise InputError(f"{path} has no training images with labels.")
    span, size = _range(found, path, target), target.size_for([(height, width)])
    preparation = Preparation((*size, channels), target.fit, span)
    parts, left_out, depths = defaultdict(list), [], Counter[str]()
    for arrays in found:
        stamp, kind = [identity(path), arrays.name, options.image], arrays.images.dtype
        images = ImageSet(prepare_array(arrays.images, preparation, cache, stamp), arrays.labels)
        groups = None if arrays.groups is None else arrays.groups.astype(str)
        images = images.named(names := arrays.names(), groups)
        images.columns = arrays.columns
        left_out += [LeftOut(names[row], NO_LABEL) for row in np.flatnonzero(arrays.splits == "")]
        depths["float" if kind.kind == "f" else f"{8 * kind.itemsize}-bit"] += len(images)
        for split in SPLITS:
            if len(rows := np.flatnonzero(arrays.splits == split)):
                parts[split].append(images if len(rows) == len(images) else images.subset(rows))
    notes += range_notes(span, options.range)
    if not options.group and (unused := list(filter(is_group_heading, member_names(path)))):
        text = f"The array '{unused[0]}' looks like a group, and is not used. See data.group."
        notes.append(Note(text, warning=True))
    count = depths.total()
    survey = Survey(
        "an npz file", {(height, width): count}, depths, {"npz": count}, left_out, notes
    )
    validation, test = (_joined(parts[x], cache) if x in parts else None for x in SPLITS[1:])
    return Parts(classes, _joined(parts["train"], cache), validation, test, preparation, survey)
