"""A study's arms, and the training runs that measure them."""

import shlex
from collections.abc import Collection
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from gda_lightning.commands.study.arms import Arm
from gda_lightning.commands.study.cell import Cell
from gda_lightning.commands.study.config import StudySettings
from gda_lightning.commands.study.materials import Materials
from gda_lightning.commands.study.summary_run import wandb_group
from gda_lightning.config.command import Overrides, folder_name
from gda_lightning.config.identity import identity
from gda_lightning.config.overrides import as_argument
from gda_lightning.datamodules.mixing import batch_count
from gda_lightning.run.config import RunSettings
from gda_lightning.store import upgrade
from gda_lightning.store.files import digest
from gda_lightning.store.run_folder import changed_keys, read_config

DEFAULT_MULTIPLES = (3, 30)  # of m_S
MOST_REPEATS = 6
# Images for the gap and the quality in a tuned study's cells. Fewer go through a backbone.
MEASURED, FEW_MEASURED = 300, 100


class Plan:
    """`m_S` is the real images that a cell trains on. `usable` has arms without their sizes."""

    def __init__(
        self,
        materials: Materials,
        m_S: int,
        folds: int = 1,
        usable: Collection[Arm] | None = None,
    ) -> None:
        self.materials, self.m_S = materials, m_S
        self.settings = settings = materials.settings
        self.study = settings.study
        self.folds, self.equal_steps = folds, self.study.budget == "steps"
        self.repeats = self.study.seeds if isinstance(self.study.seeds, int) else MOST_REPEATS
        self.settings_of = cache(settings.settings_of)
        self._template = cache(self._keys_and_settings)
        self._earlier_trials = _earlier_trials(settings.folder)

        def is_usable(arm: Arm) -> bool:
            return usable is None or arm.without_its_size in usable

        arms = settings.starting_arms(lambda arm: self._usual_sizes(arm) if is_usable(arm) else [])
        listed = dict.fromkeys(map(self._as_trained, filter(is_usable, arms)))
        self.arms = [arm for arm in listed if arm.m_G]
        self.real_only_arms = [arm for arm in listed if not arm.m_G]

    def _as_trained(self, arm: Arm) -> Arm:
        """A model that takes no augmentation has one arm for all of them."""
        fixed = self.settings_of(arm.baseline).model.fixed_keys()
        return arm._replace(augment=fixed["augment"].name) if "augment" in fixed else arm

    def _usual_sizes(self, arm: Arm) -> list[int]:
        most = self.materials.learner(self.settings_of(arm)).max_useful_synthetic(self.m_S)
        most = min(most, self.materials.supply(arm).pool_size or most)
        return sorted({min(most, multiple * self.m_S) for multiple in DEFAULT_MULTIPLES})

    def steps_of(self, cell: Cell) -> int:
        return cell.settings.total_steps(cell.settings.mS or self.m_S, cell.arm.m_G)

    def command(self, verb: str, keys: Overrides) -> str:
        known, config_dir = StudySettings.all_keys(), self.settings.config.config_dir
        options = ["--config-dir", str(config_dir)] if config_dir else []
        return shlex.join(["gda", verb, *options, *(as_argument(*x, known) for x in keys.items())])

    def _budget(self, arm: Arm) -> int:
        """In the study's unit, which an arm's own steps or epochs are turned into."""
        own = self.settings_of(arm)
        steps = own.total_steps(m_S := own.mS or self.m_S, 0)
        if self.equal_steps or not steps:
            return steps
        return own.epochs or max(1, round(steps / batch_count(m_S, own.batch_size)))

    def keys_of(self, arm: Arm) -> dict[str, Any]:
        """What `gda train` is given, before the seed and the fold."""
        keys = self.settings.cell_keys(arm)
        keys = {name: value for name, value in keys.items() if name not in ("steps", "epochs")}
        if budget := self._budget(arm):
            keys[self.study.budget] = budget
        if not self.study.vary_subset and keys.get("data.subset_seed") is None:
            keys["data.subset_seed"] = self.settings.seed
        if not self.study.is_grid:
            costly = self.settings_of(arm).model.learner().caches_features
            measured = FEW_MEASURED if costly else MEASURED
            keys = {"monitor.samples": measured, "quality.samples": measured} | keys
        return keys

    def _keys_and_settings(self, arm: Arm) -> tuple[Overrides, RunSettings]:
        keys = self.keys_of(arm) | ({"data.folds": self.folds} if self.folds > 1 else {})
        return keys, self.settings.cell_settings(keys)

    def _folder(self, arm: Arm, settings: RunSettings, place: str) -> Path:
        """Return the folder that these settings name, or the one that an earlier release named."""
        words = arm.generator, f"mG{arm.m_G}", arm.model, arm.augment, f"seed{settings.seed}"
        start = self.settings.folder / place / folder_name(*words, "")
        for folder, stored in self._earlier_trials.items():
            if str(folder).startswith(str(start)) and not changed_keys(stored, settings):
                source = self.materials.source_of(settings)
                if stored["inputs"].get("generator") == (source and source.identity):
                    return folder
        stamp = digest(identity(settings), self.materials.supply(arm).identity)[:6]
        return start.with_name(start.name + stamp)

    def placed(self, arm: Arm, keys: Overrides, settings: RunSettings, place: str) -> Cell:
        out = self._folder(arm, settings, place)
        wandb = replace(settings.wandb, name=out.name, group=wandb_group(self.settings))
        chooses = self.study.verdict or not self.study.is_grid
        monitor = replace(settings.monitor, chooses_model=chooses)
        return Cell(arm, keys, replace(settings, out=out, wandb=wandb, monitor=monitor))

    def cells_of(self, arm: Arm, repeats: int) -> list[Cell]:
        """Return an arm's trials, by repeat and then by fold. Each has a seed of its own."""
        keys, template = self._template(arm)
        place, cells = "fewer_labels" if "data.share" in arm.overrides else "cells", []
        for run in range(repeats * self.folds):
            own = {"seed": self.settings.seed + run}
            settings = replace(template, seed=own["seed"])
            if self.folds > 1:
                own["data.fold"] = run
                settings = replace(settings, data=replace(settings.data, fold=run))
            if not self.study.is_grid and (run or settings.model.learner().caches_features):
                settings = replace(settings, brief=True)
            cells.append(self.placed(arm, {**keys, **own}, settings, place))
        return cells


def _earlier_trials(out: Path) -> dict[Path, dict[str, Any]]:
    """Return the stored settings of the trials that an earlier release began in this study."""
    study = read_config(out)
    if not study or not upgrade.is_from_earlier_release(study):
        return {}
    found = {folder: read_config(folder) for folder in sorted(out.glob("*/*-seed*"))}
    return {folder: x for folder, x in found.items() if x and upgrade.is_from_earlier_release(x)}
