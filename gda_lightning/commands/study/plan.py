"""A study's starting arms, and the settings and folder of each trial."""

import shlex
from collections.abc import Collection
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from gda_lightning.commands.study.arms import Arm
from gda_lightning.commands.study.config import Study, StudySettings
from gda_lightning.commands.study.inputs import StudyInputs
from gda_lightning.commands.study.trial import Trial
from gda_lightning.config.command import Overrides, folder_name
from gda_lightning.config.identity import identity
from gda_lightning.config.keys import flatten
from gda_lightning.config.overrides import as_argument
from gda_lightning.datamodules.mixing import batch_count
from gda_lightning.run.config import RunSettings
from gda_lightning.store import upgrade
from gda_lightning.store.files import digest
from gda_lightning.store.run_folder import changed_keys, read_config

DEFAULT_MULTIPLES_OF_M_S = (3, 30)
SHARED_SAMPLES_PER_CLASS = 120
MAX_REPEATS = 6
# A tuned study's trials measure the gap and the sample quality on this many images.
MEASURED_IMAGES = 300
MEASURED_IMAGES_THROUGH_BACKBONE = 100


class StudyPlan:
    """Turns arms into trials.

    Args:
        m_S: The number of real images that a trial trains on.
        usable: The arms that can run, without their sizes. None means all of them.

    Attributes:
        arms: The starting arms that have synthetic images.
        real_only_arms: The further baselines that `study.arms` lists.
    """

    def __init__(
        self,
        inputs: StudyInputs,
        m_S: int,
        folds: int = 1,
        usable: Collection[Arm] | None = None,
    ) -> None:
        self.inputs, self.m_S, self.folds = inputs, m_S, folds
        self.settings, self.study = inputs.settings, inputs.settings.study
        self.equal_steps = self.study.budget == "steps"
        self.repeats = self.study.seeds if isinstance(self.study.seeds, int) else MAX_REPEATS
        self.settings_of = cache(self.settings.settings_of)
        self._template = cache(self._keys_and_settings)
        self._earlier_trials = _earlier_trials(self.settings.folder)

        def is_usable(arm: Arm) -> bool:
            return usable is None or arm.without_size in usable

        def sizes(arm: Arm) -> list[int]:
            return self._default_sizes(arm) if is_usable(arm) else []

        starting = self.settings.starting_arms(sizes)
        arms = dict.fromkeys(self._as_trained(arm) for arm in starting if is_usable(arm))
        self.arms = [arm for arm in arms if arm.m_G]
        self.real_only_arms = [arm for arm in arms if not arm.m_G]

    def _as_trained(self, arm: Arm) -> Arm:
        """Give a model that takes no augmentation one arm for all augmentations."""
        fixed = self.settings_of(arm.baseline).model.fixed_keys()
        return arm._replace(augment=fixed["augment"].name) if "augment" in fixed else arm

    def _default_sizes(self, arm: Arm) -> list[int]:
        settings, pool_size = self.settings_of(arm), self.inputs.supply(arm).pool_size
        learner = self.inputs.learner(settings)
        if pool_size and settings.generator.adds_information:
            return [min(pool_size, learner.max_useful_synthetic(self.m_S, is_free=True))]
        limit = learner.max_useful_synthetic(self.m_S)
        if settings.generator.parents_of_shared_samples and learner.caches_features:
            return [max(limit, SHARED_SAMPLES_PER_CLASS * len(self.inputs.data.classes))]
        limit = min(limit, pool_size or limit)
        return sorted({min(limit, multiple * self.m_S) for multiple in DEFAULT_MULTIPLES_OF_M_S})

    def fixed_keys(self, arm: Arm) -> set[str]:
        """Return the keys that the user gave for a starting arm. auto leaves its key open."""
        settings = self.settings
        routed = settings.models[arm.model], settings.generators.get(arm.generator, {})
        layers = settings.shared, *routed, *settings.augments.values(), arm.overrides
        return {name for keys in layers for name, value in keys.items() if value != "auto"}

    def steps_of(self, trial: Trial) -> int:
        return trial.settings.total_steps(trial.settings.mS or self.m_S, trial.arm.m_G)

    def command(self, verb: str, keys: Overrides) -> str:
        """Return a command line that a shell can run."""
        known, config_dir = StudySettings.all_keys(), self.settings.config.config_dir
        options = ["--config-dir", str(config_dir)] if config_dir else []
        return shlex.join(["gda", verb, *options, *(as_argument(*x, known) for x in keys.items())])

    def study_command(self, without: Collection[str] = ()) -> str:
        """Return the command line that repeats this study, apart from the keys in `without`."""
        study_keys = self.settings.study_as_typed().comparison_keys()
        if not self.study.is_grid:
            defaults = Study.from_values({}).as_plain()
            study_keys = {name: x for name, x in study_keys.items() if x != defaults[name]}
        given = {name: x for name, x in self.settings.given_keys().items() if name not in without}
        return self.command("study", given | dict(flatten(study_keys, "study.")))

    def _training_length(self, arm: Arm) -> Overrides:
        """Return the arm's steps or epochs, in the unit that `study.budget` names."""
        settings = self.settings_of(arm)
        m_S = settings.mS or self.m_S
        if not (steps := settings.total_steps(m_S, 0)):
            return {}
        if self.equal_steps or (self.study.budget == "given" and not settings.epochs):
            return {"steps": steps}
        steps_per_epoch = batch_count(m_S, settings.batch_size)
        return {"epochs": settings.epochs or max(1, round(steps / steps_per_epoch))}

    def keys_of(self, arm: Arm) -> dict[str, Any]:
        """Return the keys that `gda train` is given for this arm, but for the seed and the fold."""
        keys = self.settings.trial_keys(arm)
        keys = {name: value for name, value in keys.items() if name not in ("steps", "epochs")}
        keys |= self._training_length(arm)
        if not self.study.vary_subset and keys.get("data.subset_seed") is None:
            keys["data.subset_seed"] = self.settings.seed
        if not self.study.is_grid:
            images_are_costly = self.settings_of(arm).model.learner().caches_features
            measured = MEASURED_IMAGES_THROUGH_BACKBONE if images_are_costly else MEASURED_IMAGES
            keys = {"monitor.samples": measured, "quality.samples": measured} | keys
        return keys

    def _keys_and_settings(self, arm: Arm) -> tuple[Overrides, RunSettings]:
        keys = self.keys_of(arm) | ({"data.folds": self.folds} if self.folds > 1 else {})
        return keys, self.settings.trial_settings(keys)

    def _folder(self, arm: Arm, settings: RunSettings, subfolder: str) -> Path:
        """Return the folder that these settings name, or the one that an earlier release named."""
        words = arm.generator, f"mG{arm.m_G}", arm.model, arm.augment, f"seed{settings.seed}"
        prefix = self.settings.folder / subfolder / folder_name(*words, "")
        for folder, stored in self._earlier_trials.items():
            if str(folder).startswith(str(prefix)) and not changed_keys(stored, settings):
                source = self.inputs.source_of(settings)
                if stored["inputs"].get("generator") == (source and source.identity):
                    return folder
        suffix = digest(identity(settings), self.inputs.supply(arm).identity)[:6]
        return prefix.with_name(prefix.name + suffix)

    def make_trial(self, arm: Arm, keys: Overrides, settings: RunSettings, subfolder: str) -> Trial:
        """Return the trial with these settings, in its own folder and in the study's W&B group."""
        out = self._folder(arm, settings, subfolder)
        wandb = replace(settings.wandb, name=out.name, group=self.settings.wandb_group)
        validation_chooses = self.study.verdict or not self.study.is_grid
        monitor = replace(settings.monitor, chooses_model=validation_chooses)
        return Trial(arm, keys, replace(settings, out=out, wandb=wandb, monitor=monitor))

    def trials_of(self, arm: Arm, repeats: int) -> list[Trial]:
        """Return an arm's trials, by repeat and then by fold. Each has a seed of its own."""
        shared_keys, template = self._template(arm)
        subfolder = "fewer_labels" if "data.share" in arm.overrides else "cells"
        trials = []
        for index in range(repeats * self.folds):
            keys = {**shared_keys, "seed": self.settings.seed + index}
            settings = replace(template, seed=keys["seed"])
            if self.folds > 1:
                keys["data.fold"] = index
                settings = replace(settings, data=replace(settings.data, fold=index))
            # Only the first trial on photographs judges its samples by pretrained features, which
            # a brief run does without. A frozen model's would also store the backbone each time.
            is_costly = settings.model.learner().caches_features
            judges_samples = not index and not is_costly and settings.quality.features == "auto"
            if not self.study.is_grid and not judges_samples:
                settings = replace(settings, brief=True)
            trials.append(self.make_trial(arm, keys, settings, subfolder))
        return trials


def _earlier_trials(out: Path) -> dict[Path, dict[str, Any]]:
    """Return the stored settings of the trials that an earlier release began in this study."""
    study = read_config(out)
    if not study or not upgrade.is_from_earlier_release(study):
        return {}
    stored = {folder: read_config(folder) for folder in sorted(out.glob("*/*-seed*"))}
    return {folder: x for folder, x in stored.items() if x and upgrade.is_from_earlier_release(x)}
