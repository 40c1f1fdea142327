"""Folds for cross-validation, and shares of the training images. Both keep groups whole."""

from dataclasses import replace

import numpy as np

from gda_lightning.data.images import ImageSet
from gda_lightning.data.splits import SPLIT_SEED, Dataset, hold_out
from gda_lightning.engine.seeding import lasting_permutation
from gda_lightning.errors import InputError


def group_numbers(images: ImageSet) -> np.ndarray:
    """From 0, for each image. Without groups, each image is its own."""
    if images.groups is None:
        return np.arange(len(images))
    return np.unique(images.groups.astype(str), return_inverse=True)[1]


def _deal_groups(labels: np.ndarray, groups: np.ndarray, folds: int, repeat: int) -> np.ndarray:
    """Each group goes to the fold that has least of its classes, roughly the largest first."""
    sizes, totals = np.bincount(groups), np.bincount(labels).clip(1)
    luck = 1 + lasting_permutation(len(sizes), SPLIT_SEED, "folds", str(repeat)) / len(sizes)
    members = np.split(labels[np.argsort(groups, kind="stable")], sizes.cumsum()[:-1])
    held, fold_of = np.zeros((folds, len(totals))), np.empty(len(sizes), np.int64)
    for group in np.argsort(-sizes * luck, kind="stable"):
        shares = np.bincount(members[group], minlength=len(totals)) / totals
        fold_of[group] = fold = np.lexsort((held @ totals, held @ shares))[0]
        held[fold] += shares
    return fold_of[groups]


def fold_numbers(images: ImageSet, folds: int, repeat: int) -> np.ndarray:
    """The fold that holds each image out. Folds are stratified, and each repeat has its own."""
    groups = group_numbers(images)
    if (count := groups.max() + 1) < folds:
        unit = "images" if images.groups is None else "groups"
        raise InputError(f"{folds} folds need as many {unit}, and there are {count}. Use fewer.")
    if images.groups is not None:
        return _deal_groups(images.labels, groups, folds, repeat)
    shuffled = lasting_permutation(len(images), SPLIT_SEED, "folds", str(repeat))
    found = np.empty(len(images), np.int64)
    found[shuffled[np.argsort(images.labels[shuffled], kind="stable")]] = groups % folds
    return found


def _joined(first: ImageSet, second: ImageSet) -> ImageSet:
    if not len(second):
        return first
    both = ImageSet(
        np.concatenate([first.images, second.images]), np.r_[first.labels, second.labels]
    )
    names = None if first.names is None else np.r_[first.names, second.names]
    return both.named(names, None if first.groups is None else np.r_[first.groups, second.groups])


def pooled(data: Dataset, with_validation: bool) -> Dataset:
    """With no validation images. They train too, or else are left out."""
    train = _joined(data.train, data.validation) if with_validation else data.train
    return replace(data, train=train, validation=train.subset(slice(0)))


def with_fold_held_out(data: Dataset, folds: int, run: int) -> Dataset:
    """`run` counts through the folds of one repeat after another."""
    repeat, fold = divmod(run, folds)
    held = fold_numbers(data.train, folds, repeat) == fold
    train, validation = (data.train.subset(np.flatnonzero(x)) for x in (~held, held))
    return replace(data, train=train, validation=validation)


def with_share_of_training(data: Dataset, share: float, seed: int) -> Dataset:
    """Every class keeps an image."""
    kept = max(round(share * len(data.train)), int(np.count_nonzero(data.class_counts)))
    return replace(data, train=hold_out(data.train, len(data.train) - kept, f"share {seed}")[0])
