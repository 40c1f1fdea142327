"""Stratified subsets, and a data set cut into training, validation and test images."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from gda_lightning.datamodules.images import ImageSet, describe_shape
from gda_lightning.errors import InputError
from gda_lightning.files.storage import digest
from gda_lightning.system.seeding import lasting_permutation

SPLIT_SEED = 0  # The run's seed must not move images between the splits.
MOST_VALIDATION_IMAGES = 5000
TEST_SHARE = VALIDATION_SHARE = 0.2


@dataclass(frozen=True)
class Parts:
    """What a reader found. The splits that the source lacks are None."""

    classes: list[str]
    train: ImageSet
    validation: ImageSet | None = None
    test: ImageSet | None = None


@dataclass(frozen=True)
class Dataset:
    name: str
    classes: list[str]
    train: ImageSet  # The m_S images, and no others.
    validation: ImageSet
    test: ImageSet

    @property
    def heldout_split(self) -> str:
        """The real images that a run is measured on as it goes."""
        return "validation" if len(self.validation) else "test"

    @property
    def heldout(self) -> ImageSet:
        return self.validation if len(self.validation) else self.test

    def describe(self) -> str:
        return (
            f"{len(self.train):,} training, {len(self.validation):,} validation and "
            f"{len(self.test):,} test images in {len(self.classes):,} classes, at "
            f"{describe_shape(self.train.shape)}. data.size chooses another size."
        )

    def overlaps(self) -> list[str]:
        """A warning for each pair of splits that share images."""
        splits = {"training": self.train, "validation": self.validation, "test": self.test}
        hashes = {name: images.fingerprints() for name, images in splits.items()}
        return [
            f"{shared:,} of the {second} images are also {first} images, so the {second} figures "
            "are too optimistic."
            for first, second in combinations(hashes, 2)
            if (shared := np.isin(hashes[second], hashes[first]).sum())
        ]

    def digest(self) -> str:
        return digest(self.classes, [x.digest() for x in (self.train, self.validation, self.test)])


def interleave(labels: np.ndarray) -> np.ndarray:
    """An order whose every prefix is stratified, and which opens with one of each class."""
    counts = np.bincount(labels)
    by_class = np.argsort(labels, kind="stable")
    place = np.empty(len(labels))
    place[by_class] = np.arange(len(labels)) - np.repeat(counts.cumsum() - counts, counts)
    return np.argsort(np.where(place == 0, 0, (place + 0.5) / counts[labels]), kind="stable")


def stratified_cut(
    images: ImageSet, count: int, seed: int, purpose: str
) -> tuple[ImageSet, ImageSet]:
    """`count` images and the rest. With one seed, a larger count extends a smaller one."""
    shuffled = lasting_permutation(len(images), seed, purpose)
    order = shuffled[interleave(images.labels[shuffled])]
    return images.subset(order[:count]), images.subset(order[count:])


def _hold_out(images: ImageSet, count: int, purpose: str) -> tuple[ImageSet, ImageSet]:
    # The training part comes first in the order, so that it keeps even the rarest class.
    return stratified_cut(images, len(images) - count, SPLIT_SEED, purpose)


def split(name: str, parts: Parts, m_S: int | None, held_out: int | None, seed: int) -> Dataset:
    """Make the missing splits, then take m_S training images (all of them if None).

    Without `held_out`, validation takes its usual share of the images that m_S leaves over.
    """
    train, validation, test = parts.train, parts.validation, parts.test
    if test is None:
        train, test = _hold_out(train, max(1, round(TEST_SHARE * len(train))), "test")
    if validation is not None and held_out:
        raise InputError(f"data={name} has a validation split of its own; unset data.validation.")
    present = len(np.unique(train.labels))
    if present < 2:
        raise InputError(f"the training images need 2 or more classes, and have {present}.")
    available = len(train) - (held_out or 0)
    if available < present:
        raise InputError(
            f"data.validation={held_out} leaves too few of the {len(train):,} training images. "
            f"Use data.validation={len(train) - present} or fewer."
        )
    if m_S is not None and not present <= m_S <= available:
        raise InputError(
            f"mS={m_S} is outside what data={name} offers: {available:,} training images in "
            f"{present} classes. The nearest valid choice is mS={np.clip(m_S, present, available)}."
        )
    if validation is None:
        if held_out is None:
            usual = min(MOST_VALIDATION_IMAGES, round(VALIDATION_SHARE * len(train)))
            held_out = min(usual, len(train) - (m_S or present))
        train, validation = _hold_out(train, held_out, "validation")
    if m_S is not None and m_S < len(train):
        train, _ = stratified_cut(train, m_S, seed, "real subset")
    return Dataset(name, parts.classes, train, validation, test)
