"""How a study validates: by cross-validation, on one split, or on half of the test set."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gda_lightning.commands.study.arms import Arm
from gda_lightning.commands.study.inputs import StudyInputs
from gda_lightning.commands.study.trial import halves
from gda_lightning.data.folds import fold_numbers
from gda_lightning.data.groups import group_numbers
from gda_lightning.data.images import ImageSet
from gda_lightning.data.resizing import resampling
from gda_lightning.data.splits import Dataset
from gda_lightning.errors import InputError
from gda_lightning.generators.sources import Source

DEFAULT_FOLDS = 3
MAX_LONE_CLASSES = 0.25
MAX_IMAGES_TO_FOLD = 5000  # Beyond that, one split is large enough and a third of the cost.


@dataclass(frozen=True)
class Design:
    """The images that choose among the arms, and the images that report on the choice.

    Attributes:
        validation: With folds, all the images that the folds are cut from.
        m_S: The number of real images that a trial trains on.
        test_halved: Whether half of the test set stands in for the validation images.
    """

    folds: int
    validation: ImageSet
    test: ImageSet
    m_S: int
    test_halved: bool = False

    @classmethod
    def of_one_split(cls, data: Dataset, test_halved: bool) -> "Design":
        validation, test = data.validation, data.test
        if test_halved:
            validation, test = map(data.test.subset, halves(data.test.labels))
        return cls(1, validation, test, len(data.train), test_halved)

    def fold_of(self, repeat: int) -> np.ndarray:
        """Return the fold that holds out each validation image in this repeat."""
        if self.folds == 1:
            return np.zeros(len(self.validation), np.int64)
        return fold_numbers(self.validation, self.folds, repeat)


def _images_seen(inputs: StudyInputs, arm: Arm, source: Source) -> dict[str, int | None]:
    """Count the images of each split that a pretrained generator or pool saw. None is unknown."""
    settings, real = inputs.settings.settings_of(arm), source.real
    provenance = source.origin.provenance
    resized_by = resampling(inputs.images(settings), real.train.shape)
    if provenance.could_miss(real.splits.values(), resized_by):
        provenance = replace(provenance, complete=False)
    seen = {
        name: provenance.count_seen(real.splits[name], settings.data.public_name, True)
        for name in ("train", "validation")
    }
    if provenance.training_set_of:  # Validation images are cut from a public training set.
        seen["validation"] = 1
    return seen


def _why_no_folds(inputs: StudyInputs, arms: Sequence[Arm], seen: Sequence[int | None]) -> str:
    """Return what rules out cross-validation, or an empty text if nothing does."""
    if any(seen):
        return "a generator or pool has seen the images that folds would hold out"
    if inputs.settings.study.vary_subset and inputs.settings.mS:
        return "study.vary_subset gives each seed other images"
    if any(name.partition(".")[0] in ("data", "mS") for arm in arms for name in arm.overrides):
        return "an arm has its own mS or data keys"
    return ""


def _has_lone_images(images: ImageSet) -> bool:
    """Tell whether so many images are alone in their class that folds would mislead.

    A baseline that never saw a class always gets it wrong, and even noise would beat that.
    """
    counts = np.bincount(images.labels)
    return bool(np.mean(counts[counts > 0] == 1) > MAX_LONE_CLASSES)


def _automatic_folds(inputs: StudyInputs, provenance_is_unknown: bool) -> int:
    settings, data = inputs.settings, inputs.data
    images = len(data.train) + (0 if settings.mS else len(data.validation))
    if not len(data.validation) < images <= MAX_IMAGES_TO_FOLD:
        return 1
    if provenance_is_unknown:
        # A user who has a validation split has probably kept only that from their generator.
        unsplit = replace(settings, data=replace(settings.data, validation=0))
        if len(inputs.images(unsplit).validation):
            return 1
    pooled = inputs.images_of_all_folds(settings)
    if _has_lone_images(pooled):
        return 1
    return min(DEFAULT_FOLDS, int(group_numbers(pooled).max()) + 1)


def choose_design(inputs: StudyInputs, arms: Sequence[Arm]) -> Design:
    """Validate on as many images as possible, but on none that a generator has seen."""
    settings, data = inputs.settings, inputs.data
    sources = ((arm, inputs.source(arm)) for arm in arms if arm.m_G)
    seen = [_images_seen(inputs, arm, x) for arm, x in sources if x and not x.unfitted]
    counts = [count for splits in seen for count in splits.values()]
    obstacle, folds = _why_no_folds(inputs, arms, counts), settings.study.folds
    if not isinstance(folds, int):
        folds = 1 if obstacle else _automatic_folds(inputs, provenance_is_unknown=None in counts)
    elif folds > 1 and obstacle:
        raise InputError(f"study.folds={folds} cannot be used, as {obstacle}. Use study.folds=1.")
    if folds == 1:
        leaked = any(splits["validation"] for splits in seen)
        return Design.of_one_split(data, test_halved=leaked or not len(data.validation))
    images = inputs.images_of_all_folds(settings)
    design = Design(folds, images, data.test, len(images) - len(images) // folds)
    design.fold_of(0)  # This refuses too few groups before anything runs.
    return design
