"""Stratified subsets, and a data set cut into training, validation and test images."""

from collections.abc import Collection
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np

from gda_lightning.data.duplicates import Duplicates, find_duplicates
from gda_lightning.data.groups import check_apart, held_out_groups
from gda_lightning.data.images import ImageSet, describe_shape
from gda_lightning.data.notes import LeftOut, Note, left_out_notes, quoted
from gda_lightning.data.preparation import Preparation
from gda_lightning.engine.seeding import lasting_permutation
from gda_lightning.errors import InputError
from gda_lightning.store.files import digest

SPLIT_SEED = 0  # The run's seed must not move images between the splits.
MOST_VALIDATION_IMAGES = 5000
TEST_SHARE = VALIDATION_SHARE = 0.2


@dataclass(frozen=True)
class Survey:
    """What a reader saw on its way. The counts are of images, as they were stored."""

    layout: str = "a built-in data set"
    sizes: dict[tuple[int, int], int] = field(default_factory=dict)  # height, width
    depths: dict[str, int] = field(default_factory=dict)
    formats: dict[str, int] = field(default_factory=dict)
    left_out: list[LeftOut] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)

    def all_notes(self) -> list[Note]:
        return [*self.notes, *left_out_notes(self.left_out)]


@dataclass(frozen=True)
class Parts:
    """What a reader found. The splits that the source lacks are None."""

    classes: list[str]
    train: ImageSet
    validation: ImageSet | None = None
    test: ImageSet | None = None
    preparation: Preparation | None = None
    survey: Survey = field(default_factory=Survey)


@dataclass(frozen=True)
class Dataset:
    name: str
    classes: list[str]
    train: ImageSet  # The m_S images, and no others.
    validation: ImageSet
    test: ImageSet
    _: KW_ONLY
    prepared_by: Preparation | None = None  # None for a built-in set
    survey: Survey = field(default_factory=Survey)

    @property
    def preparation(self) -> Preparation:
        """What makes a new image like these."""
        return self.prepared_by or Preparation(self.train.shape, "crop")

    @property
    def has_unused_groups(self) -> bool:
        """Whether some images seem to belong together, and the splits took no notice of it."""
        hints = [x for x in self.survey.notes if x.warning and "use data.group=" in x.text]
        return bool(hints) and self.train.groups is None

    @property
    def splits(self) -> dict[str, ImageSet]:
        return {"train": self.train, "validation": self.validation, "test": self.test}

    @property
    def class_counts(self) -> np.ndarray:
        """Of the training images."""
        return np.bincount(self.train.labels, minlength=len(self.classes))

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

    def duplicates(self, near: bool = True) -> Duplicates:
        return find_duplicates(self.splits, near)

    def notes(self, duplicates: Duplicates | None = None) -> list[Note]:
        """All that the user should hear of the data. It reads every pixel, so ask once."""
        found = duplicates or self.duplicates(near=self.prepared_by is not None)
        return [*self.survey.all_notes(), *found.notes()]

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


def hold_out(
    images: ImageSet, count: int, purpose: str, most: int | None = None
) -> tuple[ImageSet, ImageSet]:
    """With groups, whole ones of about `count` images together, and of `most` at most."""
    if images.groups is not None:
        held = held_out_groups(images, count, most, SPLIT_SEED, purpose)
        return images.subset(np.flatnonzero(~held)), images.subset(np.flatnonzero(held))
    # The training part comes first in the order, so that it keeps even the rarest class.
    return stratified_cut(images, len(images) - count, SPLIT_SEED, purpose)


def _usual_test(train: ImageSet) -> tuple[ImageSet, ImageSet]:
    return hold_out(train, max(1, round(TEST_SHARE * len(train))), "test")


def _usual_validation_count(train: ImageSet) -> int:
    return min(MOST_VALIDATION_IMAGES, round(VALIDATION_SHARE * len(train)))


def usual_training_rows(labels: np.ndarray, groups: Any, given: Collection[str]) -> np.ndarray:
    """The rows that still train once `split` has made the splits that are not `given`."""
    rows = ImageSet(np.empty((len(labels), 0, 0), np.uint8), labels)
    rows = rows.named(np.arange(len(labels)), groups)
    if "test" not in given and len(rows) > 1:
        rows, _ = _usual_test(rows)
    if "validation" not in given:
        rows, _ = hold_out(rows, _usual_validation_count(rows), "validation")
    return np.sort(np.asarray(rows.names, np.int64))


def _with_names(images: ImageSet | None, name: str) -> ImageSet | None:
    if images is None or images.names is not None:
        return images
    return images.named([f"{name}[{row}]" for row in range(len(images))], images.groups)


def split(name: str, parts: Parts, m_S: int | None, held_out: int | None, seed: int) -> Dataset:
    """Make the missing splits, then take m_S training images (all of them if None).

    Without `held_out`, validation takes its usual share of the images that m_S leaves over.
    """
    given = {"train": parts.train, "validation": parts.validation, "test": parts.test}
    train, validation, test = (_with_names(x, f"{name}/{key}") for key, x in given.items())
    assert train is not None
    check_apart({key: images for key, images in given.items() if images is not None})
    if test is None:
        train, test = _usual_test(train)
    if validation is not None and held_out:
        raise InputError(f"data={name} has a validation split of its own; unset data.validation.")
    present = len(np.unique(train.labels))
    if present < 2:
        said = "".join(f" {note.text}" for note in left_out_notes(parts.survey.left_out))
        advice = "Use a folder for each class, or say where the labels are with data.label."
        if present < len(parts.classes):
            advice = "The other classes are all held out. data.split=none splits them afresh."
        raise InputError(
            f"the training images need 2 or more classes, and have {present}: "
            f"{quoted(parts.classes[label] for label in np.unique(train.labels))}.{said} {advice}"
        )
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
            held_out = min(_usual_validation_count(train), len(train) - (m_S or present))
        train, validation = hold_out(train, held_out, "validation", len(train) - (m_S or present))
    if m_S is not None and m_S < len(train):
        train, _ = stratified_cut(train, m_S, seed, "real subset")
    return Dataset(
        name,
        parts.classes,
        train,
        validation,
        test,
        prepared_by=parts.preparation,
        survey=parts.survey,
    )
