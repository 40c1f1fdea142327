"""Refuses a pool whose integer labels plainly count the classes in another order."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment

from gda_lightning.data.grouping.copies import as_thumbnails
from gda_lightning.data.images import ImageSet
from gda_lightning.data.notes import Note, some
from gda_lightning.data.splits import Dataset
from gda_lightning.datamodules.mirroring import plain_features, sample_rows
from gda_lightning.errors import InputError

COLOUR_RESOLUTION = 4
MIN_REAL_IMAGES = 5  # A class with fewer real images cannot be recognised.
# The other order must be this many times as accurate, by this margin, and beyond chance.
MIN_RATIO = 2.5
MIN_MARGIN = 0.2
MIN_Z_SCORE = 5


def order_is_ambiguous(notes: Sequence[Note], classes: Sequence[str]) -> bool:
    """Tell whether the pool's labels were integers that could count the classes in two ways."""
    if any(note.kind == "integers_by_own_names" for note in notes):
        return False
    guessed = any(note.kind in ("integers_by_position", "integers_as_names") for note in notes)
    return guessed or (all(map(str.isdecimal, classes)) and sorted(classes) != list(classes))


def _features(images: ImageSet) -> tuple[np.ndarray, np.ndarray]:
    """Return a sample's features and labels. Centring each set takes out a generator's style."""
    rows = sample_rows(images)
    thumbnails = [as_thumbnails(images.pixels(row[None]), COLOUR_RESOLUTION) for row in rows]
    colours = np.concatenate(thumbnails).reshape(len(rows), -1).astype(np.float32)
    colours = (colours - colours.mean(0)) / (np.sqrt(colours.var(0).sum()) + 1e-3)
    return np.hstack([plain_features(images, rows)[0], colours]), images.labels[rows]


def check_class_order(pool: ImageSet, real: Dataset, name: str) -> None:
    """Classify the samples with a linear model of the real images, and find the best matching."""
    from sklearn.linear_model import RidgeClassifier

    known = np.flatnonzero(real.class_counts >= MIN_REAL_IMAGES)
    if len(known) < 2 or len(np.unique(pool.labels)) < 2:
        return
    model = RidgeClassifier(class_weight="balanced").fit(*_features(real.train))
    features, labels = _features(pool)
    counts = np.zeros((len(real.classes), len(real.classes)))
    np.add.at(counts, (labels, model.predict(features)), 1)
    rows, columns = (known[x] for x in linear_sum_assignment(-counts[np.ix_(known, known)]))
    moved = (rows != columns) & (counts[rows, columns] > counts[rows, rows])
    rows, columns = rows[moved], columns[moved]
    as_labelled, as_matched = counts[rows, rows].sum(), counts[rows, columns].sum()
    lead = as_matched - as_labelled
    if (
        len(rows) > 1
        and as_matched >= MIN_RATIO * as_labelled
        and lead >= MIN_MARGIN * counts[rows].sum()
        and lead >= MIN_Z_SCORE * np.sqrt(as_matched + as_labelled)
    ):
        pairs = zip(rows, columns, strict=True)
        looks = some(f"its '{real.classes[x]}' like '{real.classes[y]}'" for x, y in pairs)
        raise InputError(
            f"the integer labels of {name} seem to count the classes in another order, because "
            f"the samples look like other classes: {looks}. Give it the class names: as labels, "
            "as folders, or in an npz as an array `classes` in the order that the integers count."
        )
