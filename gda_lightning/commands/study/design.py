"""Which images choose among the arms, and which report on the choice."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gda_lightning.commands.study.arms import Arm
from gda_lightning.commands.study.materials import Materials, has_own_data
from gda_lightning.commands.study.outcomes import halves
from gda_lightning.data.folds import fold_numbers
from gda_lightning.data.groups import group_numbers
from gda_lightning.data.images import ImageSet
from gda_lightning.data.resizing import resampling
from gda_lightning.data.splits import Dataset
from gda_lightning.errors import InputError
from gda_lightning.generators.sources import Source
from gda_lightning.metrics.intervals import HeldOut

USUAL_FOLDS = 3
MOST_IMAGES_TO_FOLD = 5000  # Beyond that, one split is large enough and a third of the cost.


@dataclass(frozen=True)
class Design:
    """With folds, `validation` is all the images that they are cut from."""

    folds: int
    validation: ImageSet
    test: ImageSet
    m_S: int
    halved: bool = False

    @classmethod
    def of_one_split(cls, data: Dataset, halved: bool) -> "Design":
        parts = map(data.test.subset, halves(data.test.labels)) if halved else None
        validation, test = parts or (data.validation, data.test)
        return cls(1, validation, test, len(data.train), halved)

    def fold_of(self, repeat: int) -> np.ndarray:
        if self.folds == 1:
            return np.zeros(len(self.validation), np.int64)
        return fold_numbers(self.validation, self.folds, repeat)

    def held_out(self, split: str, metric: str) -> HeldOut:
        images = getattr(self, split)
        return HeldOut.of(images.labels, group_numbers(images), metric)


def _seen(materials: Materials, arm: Arm, source: Source) -> dict[str, int | None]:
    """By a generator or pool that the cells do not fit. None is unknown."""
    own, real = materials.settings.settings_of(arm), source.real
    provenance = source.origin.provenance
    how = resampling(materials.images(own), real.train.shape)
    if provenance.could_miss(real.splits.values(), how):
        provenance = replace(provenance, complete=False)
    found = {
        name: provenance.count_seen(real.splits[name], own.data.public_name, True)
        for name in ("train", "validation")
    }
    return found | ({"validation": 1} if provenance.training_set_of else {})


def _why_no_folds(materials: Materials, arms: Sequence[Arm], seen: Sequence[int | None]) -> str:
    if any(seen):
        return "a generator or pool has seen the images that folds would hold out"
    if materials.settings.study.vary_subset and materials.settings.mS:
        return "study.vary_subset gives each seed other images"
    return "an arm has its own mS or data keys" if any(map(has_own_data, arms)) else ""


def choose_design(materials: Materials, arms: Sequence[Arm]) -> Design:
    settings, data = materials.settings, materials.data
    sources = ((arm, materials.source(arm)) for arm in arms if arm.m_G)
    seen = [_seen(materials, arm, x) for arm, x in sources if x and not x.unfitted]
    counts = [count for splits in seen for count in splits.values()]
    obstacle, folds = _why_no_folds(materials, arms, counts), settings.study.folds
    if not isinstance(folds, int):
        size = len(data.train) + (0 if settings.mS else len(data.validation))
        suits = len(data.validation) < size <= MOST_IMAGES_TO_FOLD
        if suits and None in counts:
            # Whoever made a pool beside a validation split of their own kept only that from it.
            unsplit = replace(settings, data=replace(settings.data, validation=0))
            suits = not len(materials.images(unsplit).validation)
        folds = 1
        if suits and not obstacle:
            folds = min(USUAL_FOLDS, int(group_numbers(materials.pooled(settings).train).max()) + 1)
    elif folds > 1 and obstacle:
        raise InputError(f"study.folds={folds} cannot be used, as {obstacle}. Use study.folds=1.")
    if folds == 1:
        leaked = any(splits["validation"] for splits in seen)
        return Design.of_one_split(data, leaked or not len(data.validation))
    images = materials.pooled(settings).train
    design = Design(folds, images, data.test, len(images) - len(images) // folds)
    design.fold_of(0)  # Too few groups are refused before anything runs.
    return design
