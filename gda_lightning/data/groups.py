"""Holds out whole groups, so that each patient, part or scene lies within one split."""

from itertools import combinations

import numpy as np

from gda_lightning.data.images import ImageSet
from gda_lightning.data.notes import quoted
from gda_lightning.engine.seeding import lasting_permutation
from gda_lightning.errors import InputError, counted

MOSTLY_ALONE = 0.5  # From this fraction of images without company, split sizes are kept exact.


def group_numbers(images: ImageSet) -> np.ndarray:
    """Number each image's group from 0. Without groups, each image is its own."""
    if images.groups is None:
        return np.arange(len(images))
    return np.unique(images.groups.astype(str), return_inverse=True)[1]


def labels_by_group(labels: np.ndarray, groups: np.ndarray) -> list[np.ndarray]:
    """Return the labels of each numbered group's images."""
    return np.split(labels[np.argsort(groups, kind="stable")], np.bincount(groups).cumsum()[:-1])


def check_apart(splits: dict[str, ImageSet]) -> None:
    """Refuse splits that share a group which the user named."""
    groups = {name: set(x.groups) for name, x in splits.items() if x.groups is not None}
    for first, second in combinations(groups, 2):
        shared = sorted(groups[first] & groups[second])
        if shared:
            raise InputError(
                f"the {first} and {second} splits share {counted(len(shared), 'group')}: "
                f"{quoted(shared)}. Move each into one split, or have all images split afresh by "
                "group with data.split=none."
            )


class _Selection:
    """The groups that are held out so far, and how many images of each class they hold."""

    def __init__(self, labels: np.ndarray, groups: np.ndarray, max_count: int) -> None:
        self.totals = np.bincount(labels)
        self.held = np.zeros_like(self.totals)
        self.contents = [np.unique(x, return_counts=True) for x in labels_by_group(labels, groups)]
        self.is_taken = np.zeros(len(self.contents), bool)
        self._max_count = max_count

    def can_take(self, group: int) -> bool:
        """Tell whether there is room for the group, and each class would keep a training image."""
        labels, added = self.contents[group]
        if self.is_taken[group] or self.held.sum() + added.sum() > self._max_count:
            return False
        return bool((self.held[labels] + added < self.totals[labels]).all())

    def take(self, group: int) -> None:
        labels, added = self.contents[group]
        self.held[labels] += added
        self.is_taken[group] = True

    def fill_exactly(self, order: np.ndarray, wanted: np.ndarray) -> None:
        """Take each group that leaves all of its classes within their wanted counts."""
        for group in order:
            labels, added = self.contents[group]
            if (self.held[labels] + added <= wanted[labels]).all() and self.can_take(group):
                self.take(group)

    def fill_roughly(self, order: np.ndarray, wanted: np.ndarray) -> None:
        """Take each group that brings the classes' counts nearer to the wanted ones."""
        refused = []
        for group in filter(self.can_take, order):
            labels, added = self.contents[group]
            # This is the change in the sum over classes of (held - wanted)^2 / total.
            excess = self.held[labels] - wanted[labels]
            change = (added * (2 * excess + added) / self.totals[labels]).sum()
            if change < 0:
                self.take(group)
            else:
                refused.append((change, group))
        # Holding out too large a group is better than never measuring a class.
        for _, group in sorted(refused):
            labels, _ = self.contents[group]
            is_unmeasured = ((self.held[labels] == 0) & (wanted[labels] >= 1)).all()
            if (is_unmeasured or not self.is_taken.any()) and self.can_take(group):
                self.take(group)


def held_out_groups(
    images: ImageSet, order: np.ndarray, count: int, max_count: int, seed: int, purpose: str
) -> np.ndarray:
    """Mark whole groups of about `count` images, stratified as far as the groups allow.

    `order` lists the rows as a split without groups would hold them out. Where most images are
    in no group, that split is followed, so a few copies change neither its sizes nor its scores.
    """
    if not count:
        return np.zeros(len(images), bool)
    groups = group_numbers(images)
    selection = _Selection(images.labels, groups, max_count)
    wanted: np.ndarray
    if np.mean(np.bincount(groups)[groups] == 1) >= MOSTLY_ALONE:
        wanted = np.bincount(images.labels[order[:count]], minlength=len(selection.totals))
        # One image decides for its group, or else large groups would be held out more often.
        first_rows = np.unique(groups, return_index=True)[1]
        group_order = groups[order[np.isin(order, first_rows)]]
        selection.fill_exactly(group_order, wanted)
    else:
        wanted = selection.totals * count / len(images)
        group_order = lasting_permutation(groups.max() + 1, seed, purpose, "groups")
    selection.fill_roughly(group_order, wanted)
    if purpose == "test" and not selection.is_taken.any():
        assert images.groups is not None
        raise InputError(
            f"the images form {counted(groups.max() + 1, 'group')}, "
            f"{quoted(sorted(set(images.groups)))}, and none can be held out without taking a "
            "whole class from training. Each class needs several groups. Give other groups with "
            "data.group, or use data.group=none if the images are unrelated."
        )
    return selection.is_taken[groups]
