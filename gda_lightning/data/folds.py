"""Folds for cross-validation, and fractions of the training images. Both keep groups whole."""

from dataclasses import replace

import numpy as np

from gda_lightning.data.groups import group_numbers, labels_by_group
from gda_lightning.data.images import ImageSet
from gda_lightning.data.splits import SPLIT_SEED, Dataset, hold_out
from gda_lightning.engine.seeding import lasting_permutation
from gda_lightning.errors import InputError


def _folds_of_groups(labels: np.ndarray, groups: np.ndarray, folds: int, repeat: int) -> np.ndarray:
    """Put each group in the fold that has least of its classes, roughly the largest first.

    This is the rule of scikit-learn's StratifiedGroupKFold. Its shuffling differs between its
    versions, though, and a stopped study has to find the same folds again.
    """
    sizes, totals = np.bincount(groups), np.bincount(labels).clip(1)
    jitter = 1 + lasting_permutation(len(sizes), SPLIT_SEED, "folds", str(repeat)) / len(sizes)
    members = labels_by_group(labels, groups)
    held, fold_of_group = np.zeros((folds, len(totals))), np.empty(len(sizes), np.int64)
    for group in np.argsort(-sizes * jitter, kind="stable"):
        fractions = np.bincount(members[group], minlength=len(totals)) / totals
        fold = np.lexsort((held @ totals, held @ fractions))[0]
        fold_of_group[group] = fold
        held[fold] += fractions
    return fold_of_group[groups]


def fold_numbers(images: ImageSet, folds: int, repeat: int) -> np.ndarray:
    """Return the fold that holds each image out. Folds are stratified, and differ by repeat."""
    groups = group_numbers(images)
    count = groups.max() + 1
    if count < folds:
        unit = "images" if images.groups is None else "groups"
        raise InputError(f"{folds} folds need as many {unit}, and there are {count}. Use fewer.")
    if images.groups is not None:
        return _folds_of_groups(images.labels, groups, folds, repeat)
    shuffled = lasting_permutation(len(images), SPLIT_SEED, "folds", str(repeat))
    by_class = shuffled[np.argsort(images.labels[shuffled], kind="stable")]
    found = np.empty(len(images), np.int64)
    found[by_class] = np.arange(len(images)) % folds
    return found


def pooled(data: Dataset, with_validation: bool) -> Dataset:
    """Empty the validation split. Its images train if `with_validation`, or are left out."""
    train = data.train
    if with_validation and len(data.validation):
        pixels = np.concatenate([train.images, data.validation.images])
        train = ImageSet.with_rows_of([train, data.validation], pixels)
    return replace(data, train=train, validation=train.subset(slice(0)))


def with_fold_held_out(data: Dataset, folds: int, run: int) -> Dataset:
    """Make one fold the validation split. `run` counts through one repeat after another."""
    repeat, fold = divmod(run, folds)
    is_held = fold_numbers(data.train, folds, repeat) == fold
    train, validation = (data.train.subset(np.flatnonzero(x)) for x in (~is_held, is_held))
    return replace(data, train=train, validation=validation)


def with_share_of_training(data: Dataset, fraction: float, seed: int) -> Dataset:
    """Keep this fraction of the training images, and at least one of each class."""
    kept = max(round(fraction * len(data.train)), int(np.count_nonzero(data.class_counts)))
    return replace(data, train=hold_out(data.train, len(data.train) - kept, f"share {seed}")[0])
