"""The images and generators that a study's cells will open, and a watch on those images."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

import numpy as np

from gda_lightning.classifier.learner import Learner
from gda_lightning.commands.study.arms import Arm
from gda_lightning.commands.study.cell import Cell
from gda_lightning.commands.study.config import StudySettings
from gda_lightning.data.images import ImageSet
from gda_lightning.data.loading import load_whole, select_part
from gda_lightning.data.splits import Dataset
from gda_lightning.errors import InputError
from gda_lightning.generators.sources import Source
from gda_lightning.pools.pool import Pool
from gda_lightning.run.config import RunSettings
from gda_lightning.run.inputs import decoding_resolution, load_data, open_source
from gda_lightning.run.plan import learner_for, make_plan
from gda_lightning.run.synthesis import check_can_supply
from gda_lightning.store.run_folder import read_config

WHAT_TO_DO = "Put the earlier images back, or start a new study with another out=."


@dataclass(frozen=True)
class Supply:
    """`identity` digests a generator's files or code, so that changing those makes new trials."""

    identity: str | None = None
    pool_size: int | None = None


def has_own_data(arm: Arm) -> bool:
    return any(name.partition(".")[0] in ("data", "mS") for name in arm.overrides)


def _whole_of(own: RunSettings) -> str:
    seed = own.seed if own.data.subset_seed is None else own.data.subset_seed
    data = replace(own.data, fold=0, share=None, subset_seed=seed if own.mS else None)
    return repr((data, own.mS, decoding_resolution(own)))


def _same_images(first: ImageSet, second: ImageSet) -> bool:
    return np.array_equal(first.labels, second.labels) and bool(np.all(first.names == second.names))


def _stored_digest(cell: Cell) -> str | None:
    """Of the images that it began with, if it has begun."""
    stored = read_config(cell.folder)
    return stored["inputs"]["data"] if stored else None


def _set_aside(cell: Cell) -> None:
    """So that the study can go on once the images are back."""
    folders = (cell.folder.parent.parent / "changed_images" / str(x) for x in count(1))
    folder = next(x for x in folders if not (x / cell.folder.name).exists())
    folder.mkdir(parents=True, exist_ok=True)
    cell.folder.rename(folder / cell.folder.name)


class Materials:
    """Each is opened once. `data` is as a real-only run of the study's own keys reads it."""

    def __init__(self, settings: StudySettings) -> None:
        self.settings = settings
        self._wholes: dict[str, Dataset] = {}
        self._digests: dict[object, str] = {}
        self._sources: dict[str, Source | None] = {}
        self._models: set[str] = set()
        self._checked: set[Path] = set()
        self.data = self.images(settings)
        self.digest = self.data.digest()

    def images(self, own: RunSettings) -> Dataset:
        if (name := _whole_of(own)) not in self._wholes:
            side = decoding_resolution(own)
            self._wholes[name] = load_whole(own.data, own.cache, own.mS, own.seed, side)
        return select_part(own.data, self._wholes[name], own.seed)

    def pooled(self, own: RunSettings) -> Dataset:
        """With all that folds are cut from as its training images."""
        return self.images(replace(own, data=replace(own.data, folds=1, fold=0, share=None)))

    def learner(self, own: RunSettings) -> Learner:
        return learner_for(own, make_plan(own, self.images(own)))

    def source(self, arm: Arm) -> Source | None:
        return self.source_of(self.settings.settings_of(arm.without_its_size))

    def source_of(self, own: RunSettings) -> Source | None:
        name = repr((own.generator, own.generator_size, own.data, own.seed, _whole_of(own)))
        if name not in self._sources:
            self._sources[name] = open_source(own, self.images(own))
        return self._sources[name]

    def supply(self, arm: Arm) -> Supply:
        if not arm.m_G or (source := self.source(arm)) is None:
            return Supply()
        return Supply(
            source.identity, len(source.origin.samples) if isinstance(source.origin, Pool) else None
        )

    def check_arm(self, arm: Arm) -> None:
        """Open its images, model and generator now, so that a mistake stops the study at once."""
        own = self.settings.settings_of(arm.without_its_size)
        found, data = self.images(own), self.data
        if not (
            _same_images(found.validation, data.validation) and _same_images(found.test, data.test)
        ):
            raise InputError(
                f"the arm with {arm.overrides} has other validation or test images than the study, "
                "so it cannot be compared. Give all arms the same data, or run it as its own study."
            )
        if (model := repr((own.model, found.train.shape))) not in self._models:
            self.learner(own).build(found)
            self._models.add(model)
        if arm.m_G and (source := self.source(arm)):
            check_can_supply(own, source, arm.m_G)

    def _expected_digest(self, own: RunSettings) -> str:
        name = _whole_of(own), own.data.fold, own.data.share and (own.data.share, own.seed)
        if name not in self._digests:
            self._digests[name] = self.images(own).digest()
        return self._digests[name]

    def _on_other_images(self, cells: Sequence[Cell]) -> list[Cell]:
        unchecked = {cell.folder: cell for cell in cells if cell.folder not in self._checked}
        return [
            cell
            for cell in unchecked.values()
            if _stored_digest(cell) not in (None, self._expected_digest(cell.settings))
        ]

    def check_before(self, cells: Sequence[Cell]) -> None:
        if other := self._on_other_images(cells):
            raise InputError(
                f"the data changed: {len(other)} cell(s), such as {other[0].folder}, ran on other "
                f"images than today's, so they cannot be compared. {WHAT_TO_DO}"
            )
        self._checked |= {cell.folder for cell in cells if cell.finished}

    def check_after(self, cells: Sequence[Cell]) -> None:
        for cell in (other := self._on_other_images(cells)):
            _set_aside(cell)
        if other or load_data(self.settings).digest() != self.digest:
            moved = f" {len(other)} cell(s) saw the change, and are now in changed_images/."
            raise InputError(
                f"the data changed while the study ran.{moved if other else ''} {WHAT_TO_DO}"
            )
        self._checked |= {cell.folder for cell in cells if cell.finished}
