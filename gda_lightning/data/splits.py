"""Stratified subsets, and a data set cut into training, validation and test images."""

from collections.abc import Collection
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path

import numpy as np

from gda_lightning.data.duplicates import Duplicates, find_duplicates
from gda_lightning.data.grouping.table import GroupTable
from gda_lightning.data.groups import check_apart, group_numbers, held_out_groups
from gda_lightning.data.images import ImageSet, describe_shape
from gda_lightning.data.notes import LeftOut, Note, left_out_notes, quoted
from gda_lightning.data.preparation import Preparation
from gda_lightning.engine.seeding import lasting_permutation
from gda_lightning.errors import InputError
from gda_lightning.store.files import digest

SPLIT_SEED = 0  # The run's seed must not move images between the splits.
MAX_VALIDATION_IMAGES = 5000
TEST_FRACTION = 0.2
VALIDATION_FRACTION = 0.2


@dataclass(frozen=True)
class Survey:
    """What was found while the images were read and grouped.

    Attributes:
        sizes: How many images were stored at each height and width.
        depths: How many were stored at each bit depth.
        formats: How many were stored in each file format.
        groups: Which images were grouped and why, or None if no two were.
        copies_are_grouped: Whether the search for copies ran, or the user's table replaced it.
        has_unused_groups: Whether `data.group=none` set an id aside.
    """

    layout: str = "a built-in data set"
    sizes: dict[tuple[int, int], int] = field(default_factory=dict)
    depths: dict[str, int] = field(default_factory=dict)
    formats: dict[str, int] = field(default_factory=dict)
    left_out: list[LeftOut] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    groups: GroupTable | None = None
    copies_are_grouped: bool = False
    has_unused_groups: bool = False

    def all_notes(self) -> list[Note]:
        return [*self.notes, *left_out_notes(self.left_out)]


@dataclass(frozen=True)
class Parts:
    """A source's images, in the splits that it comes with. Those that it lacks are None."""

    classes: list[str]
    train: ImageSet
    validation: ImageSet | None = None
    test: ImageSet | None = None
    preparation: Preparation | None = None
    survey: Survey = field(default_factory=Survey)

    @property
    def given(self) -> dict[str, ImageSet]:
        """The splits that the source has, by name."""
        splits = {"train": self.train, "validation": self.validation, "test": self.test}
        return {name: images for name, images in splits.items() if images is not None}

    def with_splits(self, splits: dict[str, ImageSet]) -> "Parts":
        """Return the same source with other images, named as in `given`."""
        validation, test = splits.get("validation"), splits.get("test")
        return replace(self, train=splits["train"], validation=validation, test=test)


@dataclass(frozen=True)
class Dataset:
    """Real images in three splits, which share no group.

    Attributes:
        train: The m_S training images, and no others.
        prepared_by: How the user's images became these pixels, or None for a built-in set that
            keeps its own size.
    """

    name: str
    classes: list[str]
    train: ImageSet
    validation: ImageSet
    test: ImageSet
    _: KW_ONLY
    prepared_by: Preparation | None = None
    survey: Survey = field(default_factory=Survey)
    is_built_in: bool = False

    @property
    def preparation(self) -> Preparation:
        """The steps that bring a new image into the form of these."""
        return self.prepared_by or Preparation(self.train.shape, "crop")

    @property
    def has_unused_groups(self) -> bool:
        """Whether `data.group=none` set aside an id that the columns or paths hold."""
        return self.survey.has_unused_groups

    @property
    def may_hold_near_copies(self) -> bool:
        """Whether these are a user's images, and their copies have not been grouped."""
        return not self.is_built_in and not self.survey.copies_are_grouped

    @property
    def splits(self) -> dict[str, ImageSet]:
        return {"train": self.train, "validation": self.validation, "test": self.test}

    @property
    def class_counts(self) -> np.ndarray:
        """The number of training images in each class."""
        return np.bincount(self.train.labels, minlength=len(self.classes))

    @property
    def heldout_split(self) -> str:
        """The name of the split that a run is measured on during training."""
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
        """Find the images that lie in two splits, and identical ones with different labels."""
        return find_duplicates(self.splits, near and not self.survey.copies_are_grouped)

    def notes(self, duplicates: Duplicates | None = None) -> list[Note]:
        """Return every note on the data. Without `duplicates`, this reads every pixel."""
        found = duplicates or self.duplicates(self.may_hold_near_copies)
        return [*self.survey.all_notes(), *found.notes()]

    def digests(self) -> dict[str, str]:
        """Return hashes of the splits' pixels and labels, and of their groups."""
        splits = self.splits.values()
        groups = None if self.train.groups is None else list(map(_partition, splits))
        return {
            "data": digest(self.classes, [x.digest() for x in splits]),
            "groups": digest(groups),
        }

    def digest(self) -> str:
        """Return one hash of the classes, and of each split's pixels, labels and groups."""
        found = self.digests()
        return found["data"] if self.train.groups is None else digest(found)

    def write_groups(self, folder: Path) -> None:
        """Write `groups.csv` into a run's folder, if any images were grouped."""
        if self.survey.groups:
            self.survey.groups.write(folder)


def _partition(images: ImageSet) -> list[int]:
    """Describe the groups without their names, by the first row of each image's group."""
    groups = group_numbers(images)
    return np.unique(groups, return_index=True)[1][groups].tolist()


def in_turn(labels: np.ndarray) -> np.ndarray:
    """Return an order that takes one of each class in turn, for as long as the class has any."""
    by_class = np.argsort(labels, kind="stable")
    place_in_class = np.arange(len(labels)) - labels[by_class].searchsorted(labels[by_class])
    return by_class[np.argsort(place_in_class, kind="stable")]


def interleave(labels: np.ndarray) -> np.ndarray:
    """Return an order whose every prefix is stratified, and which opens with one of each class."""
    counts = np.bincount(labels)
    by_class = np.argsort(labels, kind="stable")
    place = np.empty(len(labels))
    place[by_class] = np.arange(len(labels)) - np.repeat(counts.cumsum() - counts, counts)
    return np.argsort(np.where(place == 0, 0, (place + 0.5) / counts[labels]), kind="stable")


def _stratified_order(labels: np.ndarray, seed: int, purpose: str) -> np.ndarray:
    shuffled = lasting_permutation(len(labels), seed, purpose)
    return shuffled[interleave(labels[shuffled])]


def stratified_cut(
    images: ImageSet, count: int, seed: int, purpose: str
) -> tuple[ImageSet, ImageSet]:
    """Return `count` images and the rest. With one seed, a larger count extends a smaller one."""
    order = _stratified_order(images.labels, seed, purpose)
    return images.subset(order[:count]), images.subset(order[count:])


def hold_out(
    images: ImageSet, count: int, purpose: str, max_count: int | None = None
) -> tuple[ImageSet, ImageSet]:
    """Return the images that are kept, and `count` that are held out.

    Groups stay whole, so the count may then be missed, but `max_count` is never passed.
    """
    # The training part comes first in the order, so that it keeps even the rarest class.
    if images.groups is None:
        return stratified_cut(images, len(images) - count, SPLIT_SEED, purpose)
    order = _stratified_order(images.labels, SPLIT_SEED, purpose)[::-1]
    max_count = len(images) if max_count is None else max_count
    is_held = held_out_groups(images, order, count, max_count, SPLIT_SEED, purpose)
    return images.subset(np.flatnonzero(~is_held)), images.subset(np.flatnonzero(is_held))


def _usual_test(train: ImageSet) -> tuple[ImageSet, ImageSet]:
    return hold_out(train, max(1, round(TEST_FRACTION * len(train))), "test")


def _usual_validation_count(train: ImageSet) -> int:
    return min(MAX_VALIDATION_IMAGES, round(VALIDATION_FRACTION * len(train)))


def usual_training_rows(
    labels: np.ndarray, groups: np.ndarray | None, given: Collection[str]
) -> np.ndarray:
    """Return the rows that still train once `split` has made the splits that are not `given`."""
    rows = ImageSet(np.empty((len(labels), 0, 0), np.uint8), labels)
    rows = rows.named(np.arange(len(labels)), groups)
    if "test" not in given and len(rows) > 1:
        rows, _ = _usual_test(rows)
    if "validation" not in given:
        rows, _ = hold_out(rows, _usual_validation_count(rows), "validation")
    return np.sort(np.asarray(rows.names, np.int64))


def _with_names(images: ImageSet, name: str) -> ImageSet:
    if images.names is not None:
        return images
    return images.named([f"{name}[{row}]" for row in range(len(images))], images.groups)


def split(name: str, parts: Parts, m_S: int | None, held_out: int | None, seed: int) -> Dataset:
    """Make the missing splits, then take m_S training images (all of them if None).

    Without `held_out`, validation takes its usual fraction of the images that m_S leaves over.
    """
    given = {key: _with_names(images, f"{name}/{key}") for key, images in parts.given.items()}
    check_apart(given)
    train, validation, test = given["train"], given.get("validation"), given.get("test")
    if test is None:
        train, test = _usual_test(train)
    if validation is not None and held_out:
        raise InputError(f"data={name} has a validation split of its own; unset data.validation.")
    present = len(np.unique(train.labels))
    if present < 2:
        left_out = "".join(f" {note.text}" for note in left_out_notes(parts.survey.left_out))
        advice = "Use a folder for each class, or say where the labels are with data.label."
        if present < len(parts.classes):
            advice = "The other classes are all held out. data.split=none splits them afresh."
        names = quoted(parts.classes[label] for label in np.unique(train.labels))
        raise InputError(
            f"the training images need 2 or more classes, and have {present}: "
            f"{names}.{left_out} {advice}"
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
        spare = len(train) - (m_S or present)
        if held_out is None:
            held_out = min(_usual_validation_count(train), spare)
        train, validation = hold_out(train, held_out, "validation", spare)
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
        is_built_in=parts.preparation is None,
    )
