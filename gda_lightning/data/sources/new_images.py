"""The images that `gda predict` labels: a file, a folder, an archive, a table or an npz file."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gda_lightning.data.decoding import attempts, measure_files
from gda_lightning.data.intensity import in_same_units, measure_range, spread_sample
from gda_lightning.data.notes import LeftOut, Note, left_out_notes, quoted
from gda_lightning.data.preparation import Preparation, prepare, prepare_file
from gda_lightning.data.sources.archives import is_archive
from gda_lightning.data.sources.arrays import read_arrays
from gda_lightning.data.sources.entries import Entry, Listing
from gda_lightning.data.sources.formats import Unreadable, read_header
from gda_lightning.data.sources.listing import is_table, list_images
from gda_lightning.data.sources.options import Range, ReadOptions
from gda_lightning.data.sources.walking import identity
from gda_lightning.data.sources.words import class_key
from gda_lightning.errors import InputError
from gda_lightning.store.files import digest

FILES_PROBED = 32  # for their bit depth


class PreparedBatch(NamedTuple):
    names: list[str]
    pixels: np.ndarray  # (n, H, W, C) uint8
    labels: list[str | None]  # the true class, where the input gives one of the classifier's


@dataclass(frozen=True)
class NewImages:
    """Listed, and decoded batch by batch.

    Attributes:
        stamp: Changes whenever the input does.
        left_out: Unreadable files that are skipped join it as `batches` meets them.
    """

    names: list[str]
    labels: list[str | None]
    stamp: str
    _decode: Callable[[], Iterable[np.ndarray | Unreadable]]
    _skip_unreadable: bool
    left_out: list[LeftOut] = field(default_factory=list)
    _notes: list[Note] = field(default_factory=list)

    def notes(self) -> list[Note]:
        return [*self._notes, *left_out_notes(self.left_out)]

    def _readable(self) -> Iterator[tuple[str, np.ndarray, str | None]]:
        for name, image, label in zip(self.names, self._decode(), self.labels, strict=True):
            if not isinstance(image, Unreadable):
                yield name, image, label
            elif self._skip_unreadable:
                self.left_out.append(LeftOut(name, f"unreadable: {image}"))
            else:
                raise InputError(f"{name} cannot be read: {image}.")

    def batches(self, size: int) -> Iterator[PreparedBatch]:
        remaining = self._readable()
        while True:
            with warnings.catch_warnings(action="ignore"):
                batch = list(islice(remaining, size))
            if not batch:
                return
            names, images, labels = zip(*batch, strict=True)
            yield PreparedBatch(list(names), np.stack(images), list(labels))


def _true_classes(
    labels: Sequence[str | None], classes: Sequence[str]
) -> tuple[list[str | None], list[Note]]:
    """By name. Numbers count the classes from 0 if no class is named by a number."""
    known = {class_key(name): name for name in classes}
    if not any(name.isdecimal() for name in classes):
        known |= {str(number): name for number, name in enumerate(classes)}
    found = {x: x if x in classes else known.get(class_key(x)) for x in set(labels) if x}
    strangers = sorted(label for label, name in found.items() if name is None)
    text = f"Images labelled {quoted(strangers)} are not scored: the classifier has no such class."
    return [found.get(label or "") for label in labels], [Note(text, True)] * bool(strangers)


def _with_range(
    preparation: Preparation, measured: Range, path: Path
) -> tuple[Preparation, list[Note]]:
    """The run's range holds. A run on 8-bit images has none, so the input's own is taken."""
    values = f"The values of {path} run from {measured[0]:g} to {measured[1]:g}"
    if preparation.range is None:
        return replace(preparation, range=measured), [Note(f"{values}, taken as black and white.")]
    if in_same_units(measured, preparation.range):
        return preparation, []
    black, white = preparation.range
    text = f"{values}, but the classifier takes {black:g} as black and {white:g} as white."
    return preparation, [Note(text, warning=True)]


def _of_arrays(
    path: Path, preparation: Preparation, classes: Sequence[str], cache: Path, options: ReadOptions
) -> NewImages:
    found = read_arrays(path, cache, options, labelled=False)
    notes: list[Note] = []
    if deep := next((x for x in found if x.images.dtype != np.uint8 and len(x.images)), None):
        sample = (deep.images[row] for row in spread_sample(range(len(deep.images))))
        preparation, notes = _with_range(preparation, measure_range(sample, str(path)), path)
    texts: list[str | None] = []
    for x in found:
        texts += [None] * len(x.images) if x.labels is None else map(str, x.labels.tolist())
    labels, said = _true_classes(texts, classes)

    def decode() -> Iterator[np.ndarray]:
        return (prepare(image, preparation) for x in found for image in x.images)

    names = [name for x in found for name in x.names()]
    return NewImages(names, labels, digest(identity(path), texts), decode, False, [], notes + said)


def _labels_of(listing: Listing, path: Path, classes: Sequence[str]) -> list[str | None]:
    """A table's labels, or else the innermost folder that is named as a class."""
    if listing.tabled:
        return [entry.label for entry in listing.entries]
    keys = set(map(class_key, classes))
    top = [path.absolute().name] if path.is_dir() else []
    return [
        next((x for x in reversed(top + entry.place.split("/")[:-1]) if class_key(x) in keys), None)
        for entry in listing.entries
    ]


def _of_files(
    path: Path, preparation: Preparation, classes: Sequence[str], cache: Path, options: ReadOptions
) -> NewImages:
    if path.is_dir() or is_archive(path) or is_table(path):
        listing = list_images(path, cache, options)
        listing.entries = list({entry.file: entry for entry in listing.entries}.values())
    else:
        listing = Listing("a file", [Entry(str(path), str(path), path.name)])
    files = [entry.file for entry in listing.entries]
    texts = (
        [x.label for x in listing.entries] if options.label else _labels_of(listing, path, classes)
    )
    labels, notes = _true_classes(texts, classes)
    if files:
        probed = files[:: max(1, len(files) // FILES_PROBED)]
        headers = zip(probed, attempts(read_header, probed, False), strict=True)
        deep = [file for file, x in headers if not isinstance(x, Unreadable) and x.depth != "8-bit"]
        if (preparation.range or len(files) > 1) and (span := measure_files(deep, str(path))):
            preparation, said = _with_range(preparation, span, path)
            notes += said
    names, stamp = [x.name for x in listing.entries], digest(list(map(identity, files)), texts)
    decode = partial(attempts, partial(prepare_file, preparation=preparation), files)
    left_out = listing.left_out + listing.closed
    return NewImages(names, labels, stamp, decode, options.skip_unreadable, left_out, notes)


def open_new_images(
    path: Path,
    preparation: Preparation,
    classes: Sequence[str],
    cache: Path,
    options: ReadOptions | None = None,
) -> NewImages:
    """Of the `options`, image, label, ignore, keep_masks and skip_unreadable count."""
    read = _of_arrays if path.suffix.lower() == ".npz" else _of_files
    options = replace(options or ReadOptions(), split="none", group=None)
    found = read(path, preparation, classes, cache, options)
    if not found.names:
        raise InputError(f"input={path} holds no images.")
    return found
