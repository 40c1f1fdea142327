"""Keeps copies of held-out images, and blank frames, out of a pool that was made elsewhere."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from gda_lightning.data.grouping.copies import as_thumbnails, find_originals, thumbnail_resolution
from gda_lightning.data.images import ImageSet
from gda_lightning.data.notes import Note, remark
from gda_lightning.data.splits import Dataset
from gda_lightning.store.files import atomic, digest

SEARCH_VERSION = 1  # Raise it when the search for copies changes, since its results are cached.
BLANK_RANGE = 2  # A frame is blank if no channel varies by more grey levels than this.
BLANK_CLASS_FRACTION = 0.1  # A class keeps its blank frames if so many of its real images are.
MAX_TRAINING_ORIGINALS = 5000
MAX_WORDS_IN_A_NAME = 12
COARSE_RESOLUTION = 8
MAX_NAMED_PAIRS = 1000
SURE_Z_SCORE = 3


def _blank(images: ImageSet) -> np.ndarray:
    found = [np.ptp(block, axis=(1, 2)).max(1) <= BLANK_RANGE for block in images.blocks()]
    return np.concatenate([np.empty(0, bool), *found])


def blank_frames(pool: ImageSet, real: Dataset) -> np.ndarray:
    """Mark the pool's frames of one colour, such as a safety filter leaves behind."""
    blank = _blank(pool)
    if not blank.any():
        return blank
    in_class = np.bincount(real.train.labels, _blank(real.train), len(real.classes))
    is_blank_class = in_class > BLANK_CLASS_FRACTION * real.class_counts
    return blank & ~is_blank_class[pool.labels]


def _joined(sets: Sequence[ImageSet], resolution: int) -> ImageSet:
    sets = [images for images in sets if len(images)]
    blocks = [as_thumbnails(block, resolution) for images in sets for block in images.blocks()]
    return ImageSet.with_rows_of(sets, np.concatenate(blocks))


def _originals_by_pixels(pool: ImageSet, real: ImageSet, cache: Path) -> np.ndarray:
    """Return the row of `real` that each sample copies, or -1. All folds share one search."""
    fingerprints = real.fingerprints()
    order = np.argsort(fingerprints, kind="stable")
    name = digest(SEARCH_VERSION, pool.digest(), fingerprints[order].tolist())
    file = cache / "originals" / f"{name}.npy"
    if file.exists():
        found = np.load(file)
    else:
        found = find_originals(real.pixels(order), pool.blocks())
        with atomic(file) as temporary, temporary.open("wb") as stream:
            np.save(stream, found)
    return np.where(found < 0, -1, order[found])


def _words(path: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[^\W_]+", path.casefold()))


def _runs_of(words: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    """Yield every run of consecutive words, the longest first."""
    for length in range(min(len(words), MAX_WORDS_IN_A_NAME), 0, -1):
        for start in range(len(words) - length + 1):
            yield words[start : start + length]


def _coarse(images: ImageSet, rows: np.ndarray) -> np.ndarray:
    return as_thumbnails(images.pixels(rows), COARSE_RESOLUTION).reshape(len(rows), -1) / 255


def _look_related(pool: ImageSet, real: ImageSet, pairs: np.ndarray) -> bool:
    """Tell whether these (sample, real) pairs are more alike than other pairs of their class."""
    pairs = pairs[:: -(-len(pairs) // MAX_NAMED_PAIRS)]
    samples, named = _coarse(pool, pairs[:, 0]), _coarse(real, pairs[:, 1])
    distances = np.square(samples).sum(1)[:, None] - 2 * samples @ named.T + np.square(named).sum(1)
    labels = real.labels[pairs[:, 1]]
    others = (labels[:, None] == labels) & (pairs[:, 1, None] != pairs[:, 1])
    compared = others.any(1)
    further = (others & (distances > distances.diagonal()[:, None])).sum(1)
    # For unrelated pairs each rank is uniform on 0..1, and so has a variance of 1/12.
    ranks = further[compared] / others.sum(1)[compared]
    return bool(len(ranks)) and (ranks.mean() - 0.5) * np.sqrt(12 * len(ranks)) > SURE_Z_SCORE


def _originals_by_name(pool: ImageSet, real: ImageSet, classes: Sequence[str]) -> np.ndarray:
    """Return (sample, real) pairs in which the sample's path holds the real file's name.

    A name such as `leaf12_snowy` surely stems from `leaf12`. Equal names and bare numbers may be
    two counters that happen to agree, so those count only if their pixels bear them out.
    """
    if pool.paths is None or real.paths is None:
        return np.empty((0, 2), int)
    rows_named, class_names = defaultdict(list), set(map(_words, classes))
    for row, path in enumerate(real.paths):
        if (name := _words(PurePosixPath(path).stem)) and name not in class_names:
            rows_named[name].append(row)
    sure: list[tuple[int, int]] = []
    doubtful: list[tuple[int, int]] = []
    for sample, path in enumerate(pool.paths):
        file = PurePosixPath(path)
        name = next((x for x in _runs_of(_words(str(file.with_suffix("")))) if x in rows_named), ())
        rows = rows_named.get(name, [])
        if len(rows) > 1:  # The name recurs, as a counter does in every class folder.
            rows = [row for row in rows if real.labels[row] == pool.labels[sample]]
        is_sure = name != _words(file.stem) and not "".join(name).isdecimal()
        (sure if is_sure else doubtful).extend((sample, row) for row in rows)
    if doubtful and _look_related(pool, real, np.array(doubtful)):
        sure += doubtful
    return np.array(sure, int).reshape(-1, 2)


class Copies(NamedTuple):
    """For each sample, whether it copies a held-out image, and the training row that it copies."""

    of_held_out: np.ndarray
    training_rows: np.ndarray  # It is -1 for a sample that copies none.


def find_copies(pool: ImageSet, heldout: Sequence[ImageSet], real: Dataset, cache: Path) -> Copies:
    """Find the samples that copy or vary a real image, by hash, nearness or name."""
    count = sum(map(len, heldout))
    if not count or not len(pool):
        return Copies(np.zeros(len(pool), bool), np.full(len(pool), -1))
    # A sample whose nearest original is a training image is harmless, and may stay.
    train = [real.train] if len(real.train) <= MAX_TRAINING_ORIGINALS else []
    originals = _joined([*heldout, *train], thumbnail_resolution(real.train.shape, pool.shape))
    rows = _originals_by_pixels(pool, originals, cache)
    of_held_out = (rows >= 0) & (rows < count)
    pairs = _originals_by_name(pool, originals, real.classes)
    of_held_out[pairs[pairs[:, 1] < count, 0]] = True
    rows[pairs[:, 0]] = pairs[:, 1]
    return Copies(of_held_out, np.maximum(rows - count, -1))


def screen(
    pool: ImageSet, real: Dataset, cache: Path, is_vouched_for: bool = False
) -> tuple[ImageSet, list[Note]]:
    """Return the pool without blank frames and copies of validation or test images.

    A copy of a training image stays, and has that image as its parent.

    Args:
        is_vouched_for: Whether a generator made it here from the training images alone. It is then
            used as that generator's fresh samples would be.
    """
    blank, copies = np.zeros((2, len(pool)), bool)
    heldout, pool = (real.validation, real.test), pool.subset(slice(None))
    if pool.sources is not None:  # Our own variations record the images that they started from.
        is_held_out = np.isin(pool.sources, np.concatenate([x.fingerprints() for x in heldout]))
        copies |= is_held_out.reshape(len(pool), -1).any(1)
    if not is_vouched_for:
        blank, found = blank_frames(pool, real), find_copies(pool, heldout, real, cache)
        copies |= found.of_held_out & ~blank
        pool.parents = found.training_rows[:, None]
    notes = []
    if blank.any():
        sentence = "Left out {count:blank frame}."
        notes.append(remark("blank_frames", sentence, count=int(blank.sum())))
    if copies.any():
        sentence = "Left out {count:,} copies and variations of validation or test images."
        notes.append(remark("held_out_copies", sentence, count=int(copies.sum())))
    return pool.subset(np.flatnonzero(~blank & ~copies)) if notes else pool, notes
