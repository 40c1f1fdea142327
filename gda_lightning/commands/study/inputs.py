"""Opens the images and generators of a study's trials, and checks that the images never change."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

import numpy as np

from gda_lightning.classifier.learner import Learner
from gda_lightning.commands.study.arms import Arm
from gda_lightning.commands.study.config import StudySettings
from gda_lightning.commands.study.trial import SPLITS, Trial
from gda_lightning.data.images import ImageSet
from gda_lightning.data.loading import load_whole, select_part
from gda_lightning.data.splits import Dataset
from gda_lightning.errors import InputError, RunError, counted
from gda_lightning.generators.sources import Source
from gda_lightning.pools.pool import Pool
from gda_lightning.run.config import RunSettings
from gda_lightning.run.inputs import decoding_resolution, load_data, open_source
from gda_lightning.run.plan import learner_for, make_plan
from gda_lightning.run.synthesis import check_can_supply
from gda_lightning.store.run_folder import read_config

RESTORE_ADVICE = "Put the earlier images back, or start a new study with another out=."


@dataclass(frozen=True)
class Supply:
    """What a study knows of an arm's synthetic images before it samples any.

    Attributes:
        identity: A digest of the generator's files or code. Changing those makes new trials.
        pool_size: The number of images, if they come from a fixed pool.
    """

    identity: str | None = None
    pool_size: int | None = None


@dataclass(frozen=True)
class Unusable:
    """A model or generator that the study chose itself, and that cannot be opened here."""

    group: str  # Either "model" or "generator".
    name: str
    error: Exception

    @property
    def as_typed(self) -> str:
        return f"{self.group}={self.name}"

    @property
    def why(self) -> str:
        return f"it cannot be used here: {self.error}"


def _dataset_key(settings: RunSettings) -> str:
    """Return a key that is equal for all folds and label fractions of the same images."""
    seed = settings.seed if settings.data.subset_seed is None else settings.data.subset_seed
    data = replace(settings.data, fold=0, share=None, subset_seed=seed if settings.mS else None)
    return repr((data, settings.mS, decoding_resolution(settings)))


def _same_images(first: ImageSet, second: ImageSet) -> bool:
    return np.array_equal(first.labels, second.labels) and bool(np.all(first.names == second.names))


def _set_aside(trial: Trial) -> None:
    """Move the trial to changed_images/, so that the study can go on once the images are back."""
    folders = (trial.folder.parent.parent / "changed_images" / str(x) for x in count(1))
    folder = next(x for x in folders if not (x / trial.folder.name).exists())
    folder.mkdir(parents=True, exist_ok=True)
    trial.folder.rename(folder / trial.folder.name)


class StudyInputs:
    """A cache of the data sets and generators that a study's trials use.

    Attributes:
        data: The images as a real-only run with the study's shared keys reads them.
        digests: The digests of `data` when the study began.
    """

    def __init__(self, settings: StudySettings) -> None:
        self.settings = settings
        self._datasets: dict[str, Dataset] = {}
        self._expected: dict[object, dict[str, str]] = {}
        self._sources: dict[str, Source | None] = {}
        self._built_models: set[str] = set()
        self._checked_folders: set[Path] = set()
        self.data = self.images(settings)
        self.digests = self.data.digests()

    def images(self, settings: RunSettings) -> Dataset:
        """Return the splits that a run with these settings reads."""
        key = _dataset_key(settings)
        if key not in self._datasets:
            resolution = decoding_resolution(settings)
            self._datasets[key] = load_whole(
                settings.data, settings.cache, settings.mS, settings.seed, resolution
            )
        return select_part(settings.data, self._datasets[key], settings.seed)

    def images_of_all_folds(self, settings: RunSettings) -> ImageSet:
        """Return the images that folds are cut from."""
        data = replace(settings.data, folds=1, fold=0, share=None)
        return self.images(replace(settings, data=data)).train

    def learner(self, settings: RunSettings) -> Learner:
        return learner_for(settings, make_plan(settings, self.images(settings)))

    def source(self, arm: Arm) -> Source | None:
        return self.source_of(self.settings.settings_of(arm.without_size))

    def source_of(self, settings: RunSettings) -> Source | None:
        generator = settings.generator, settings.generator_size
        key = repr((generator, settings.data, settings.seed, _dataset_key(settings)))
        if key not in self._sources:
            self._sources[key] = open_source(settings, self.images(settings))
        return self._sources[key]

    def supply(self, arm: Arm) -> Supply:
        source = self.source(arm) if arm.m_G else None
        if source is None:
            return Supply()
        pool_size = source.origin.size if isinstance(source.origin, Pool) else None
        return Supply(source.identity, pool_size)

    def check_arm(self, arm: Arm) -> None:
        """Open the arm's images, model and generator, so that a mistake stops the study at once."""
        settings = self.settings.settings_of(arm.without_size)
        data = self.images(settings)
        if not all(_same_images(data.splits[x], self.data.splits[x]) for x in SPLITS):
            raise InputError(
                f"the arm with {arm.overrides} has other validation or test images than the study, "
                "so it cannot be compared. Give all arms the same data, or run it as its own study."
            )
        model = repr((settings.model, data.train.shape))
        if model not in self._built_models:
            self.learner(settings).build(data)
            self._built_models.add(model)
        if arm.m_G and (source := self.source(arm)):
            check_can_supply(settings, source, arm.m_G)

    def usable_arms(self) -> tuple[list[Arm], list[Unusable]]:
        """Return the starting arms that can run, without their sizes, and what stops the others.

        A model or generator that the user asked for is never left out: its error is raised.
        """
        usable = list(dict.fromkeys(arm.without_size for arm in self.settings.starting_arms()))
        if self.settings.chooses("generator"):
            usable = [
                x for x in usable if self.settings.settings_of(x).generator.applies_to(self.data)
            ]
        unusable: list[Unusable] = []
        for group in ("model", "generator"):
            errors: dict[str, Exception] = {}
            for arm in usable:
                if getattr(arm, group) in errors:
                    continue
                try:
                    self.check_arm(arm.baseline if group == "model" else arm)
                except (InputError, RunError) as error:
                    if not self.settings.chooses(group):
                        raise
                    errors[getattr(arm, group)] = error
            usable = [arm for arm in usable if getattr(arm, group) not in errors]
            if not any(arm.m_G for arm in usable):
                raise next(iter(errors.values()))
            unusable += [Unusable(group, name, error) for name, error in errors.items()]
        return usable, unusable

    def _has_other_images(self, trial: Trial) -> bool:
        """Tell whether the trial has begun, on other images or groups than it would get now."""
        if not (stored := read_config(trial.folder)):
            return False
        settings, fraction = trial.settings, trial.settings.data.share
        key = _dataset_key(settings), settings.data.fold, fraction and (fraction, settings.seed)
        if key not in self._expected:
            self._expected[key] = self.images(settings).digests()
        return any(stored["inputs"].get(name, x) != x for name, x in self._expected[key].items())

    def _begun_on_other_images(self, trials: Sequence[Trial]) -> list[Trial]:
        unchecked = {x.folder: x for x in trials if x.folder not in self._checked_folders}
        return list(filter(self._has_other_images, unchecked.values()))

    def check_before(self, trials: Sequence[Trial]) -> None:
        """Refuse trials that an earlier command began on other images."""
        if stale := self._begun_on_other_images(trials):
            raise InputError(
                f"the data changed: {counted(len(stale), 'trial')}, such as {stale[0].folder}, ran "
                f"on other images than today's, and cannot be compared. {RESTORE_ADVICE}"
            )
        self._checked_folders |= {trial.folder for trial in trials if trial.finished}

    def check_after(self, trials: Sequence[Trial]) -> None:
        """Stop the study if the images changed while these trials ran."""
        stale = self._begun_on_other_images(trials)
        for trial in stale:
            _set_aside(trial)
        if stale or load_data(self.settings).digests() != self.digests:
            moved = f" changed_images/ now holds the {counted(len(stale), 'trial')} that saw it."
            raise InputError(
                f"the data changed while the study ran.{moved if stale else ''} {RESTORE_ADVICE}"
            )
        self._checked_folders |= {trial.folder for trial in trials if trial.finished}
