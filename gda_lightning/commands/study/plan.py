"""A study's arms, and the training runs that measure them."""

import shlex
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from gda_lightning.commands.study.arms import Arm
from gda_lightning.commands.study.config import StudySettings
from gda_lightning.commands.study.summary_run import wandb_group
from gda_lightning.commands.train.config import RunSettings
from gda_lightning.config.command import Overrides, folder_name
from gda_lightning.config.identity import identity
from gda_lightning.config.overrides import as_argument
from gda_lightning.datamodules.mixing import batch_count
from gda_lightning.store.files import digest
from gda_lightning.store.results import RESULTS

DEFAULT_MULTIPLES = (3, 30)  # of m_S
MOST_REPEATS = 6
# Images for the gap and the quality in a tuned study's cells. Fewer go through a backbone.
MEASURED, FEW_MEASURED = 300, 100


@dataclass(frozen=True)
class Cell:
    """One arm at one seed: an ordinary run of `gda train`, with these keys."""

    arm: Arm
    keys: Overrides
    settings: RunSettings

    @property
    def folder(self) -> Path:
        return self.settings.folder

    @property
    def finished(self) -> bool:
        return (self.folder / RESULTS).exists()


@dataclass(frozen=True)
class Supply:
    """`identity` is of a generator's files or code, so that changing those makes new cells."""

    identity: str | None = None
    pool_size: int | None = None


class Plan:
    """`m_S` is the real images that a cell trains on. `usable` has arms without their sizes."""

    def __init__(
        self,
        settings: StudySettings,
        m_S: int,
        supply: Callable[[Arm], Supply] = lambda _: Supply(),
        folds: int = 1,
        usable: Collection[Arm] | None = None,
    ) -> None:
        self.settings, self.study, self.m_S, self.supply = settings, settings.study, m_S, supply
        self.folds, self.equal_steps = folds, self.study.budget == "steps"
        self.repeats = self.study.seeds if isinstance(self.study.seeds, int) else MOST_REPEATS
        self.settings_of = cache(settings.settings_of)
        self._template = cache(self._keys_and_settings)

        def is_usable(arm: Arm) -> bool:
            return usable is None or arm.without_its_size in usable

        arms = settings.starting_arms(lambda arm: self._usual_sizes(arm) if is_usable(arm) else [])
        listed = dict.fromkeys(map(self._as_trained, filter(is_usable, arms)))
        self.arms = [arm for arm in listed if arm.m_G]
        self.real_only_arms = [arm for arm in listed if not arm.m_G]

    def _as_trained(self, arm: Arm) -> Arm:
        """A model that takes no augmentation has one arm for all of them."""
        model = self.settings_of(arm.baseline).model
        return arm._replace(augment="none") if model.is_solved_at_once else arm

    def _usual_sizes(self, arm: Arm) -> list[int]:
        own = self.settings_of(arm)
        most = own.total_steps(self.m_S, 0) * own.batch_size
        if own.model.is_solved_at_once:
            most = own.model.scaled_keys(self.m_S).get("mG", self.m_S)
        most = min(most, self.supply(arm).pool_size or most)
        return sorted({min(most, multiple * self.m_S) for multiple in DEFAULT_MULTIPLES})

    def steps_of(self, cell: Cell) -> int:
        return cell.settings.total_steps(cell.settings.mS or self.m_S, cell.arm.m_G)

    def command(self, verb: str, keys: Overrides) -> str:
        known, config_dir = StudySettings.all_keys(), self.settings.config_dir
        options = ["--config-dir", str(config_dir)] if config_dir else []
        return shlex.join(["gda", verb, *options, *(as_argument(*x, known) for x in keys.items())])

    def _budget(self, arm: Arm) -> int:
        """In the study's unit, which an arm's own steps or epochs are turned into."""
        own = self.settings_of(arm)
        steps = own.total_steps(m_S := own.mS or self.m_S, 0)
        epochs = own.epochs or max(1, round(steps / batch_count(m_S, own.batch_size)))
        return steps if self.equal_steps else epochs

    def keys_of(self, arm: Arm, share: float = 1) -> dict[str, Any]:
        """What `gda train` is given, before the seed and the fold."""
        keys = self.settings.cell_keys(arm)
        keys = {name: value for name, value in keys.items() if name not in ("steps", "epochs")}
        keys[self.study.budget] = max(1, round(share * self._budget(arm)))
        if not self.study.vary_subset and keys.get("data.subset_seed") is None:
            keys["data.subset_seed"] = self.settings.seed
        if self.study.protocol == "tuned":
            costly = self.settings_of(arm).model.is_solved_at_once
            measured = FEW_MEASURED if costly else MEASURED
            keys = {"monitor.samples": measured, "quality.samples": measured} | keys
        return keys

    def _keys_and_settings(self, arm: Arm, share: float) -> tuple[Overrides, RunSettings]:
        keys = self.keys_of(arm, share) | ({"data.folds": self.folds} if self.folds > 1 else {})
        return keys, self.settings.cell_settings(keys)

    def placed(self, arm: Arm, keys: Overrides, settings: RunSettings, place: str) -> Cell:
        out, stamp = self.settings.folder, digest(identity(settings), self.supply(arm).identity)[:6]
        name = folder_name(
            arm.generator, f"mG{arm.m_G}", arm.model, arm.augment, f"seed{settings.seed}", stamp
        )
        wandb = replace(settings.wandb, name=name, group=wandb_group(self.settings))
        monitor = replace(settings.monitor, chooses_model=self.study.verdict)
        settings = replace(settings, out=out / place / name, wandb=wandb, monitor=monitor)
        return Cell(arm, keys, settings)

    def cells_of(self, arm: Arm, repeats: int, share: float = 1) -> list[Cell]:
        """Repeat by repeat, and fold by fold. Each has a seed of its own."""
        keys, template, cells = *self._template(arm, share), []
        for run in range(repeats * self.folds):
            own = {"seed": self.settings.seed + run}
            settings = replace(template, seed=own["seed"])
            if self.folds > 1:
                own["data.fold"] = run
                settings = replace(settings, data=replace(settings.data, fold=run))
            if self.study.protocol == "tuned" and (run or settings.model.is_solved_at_once):
                settings = replace(settings, brief=True)
            cells.append(self.placed(arm, {**keys, **own}, settings, _place_of(arm, share)))
        return cells

    def cells(self, arms: Sequence[Arm]) -> list[Cell]:
        """These arms, their baselines and any other real-only arms, at every seed and in full."""
        wanted = [each for arm in arms for each in (arm.baseline, arm)] + self.real_only_arms
        return [cell for arm in dict.fromkeys(wanted) for cell in self.cells_of(arm, self.repeats)]

    def screening(self, arms: Sequence[Arm]) -> list[Cell]:
        """Each on a short but complete schedule. Empty if they are all to be confirmed."""
        if self.study.search != "adaptive" or len(arms) <= self.study.confirm:
            return []
        repeats, share = min(self.repeats, self.study.screen_seeds), self.study.screen_share
        return [cell for arm in arms for cell in self.cells_of(arm, repeats, share)]


def _place_of(arm: Arm, share: float) -> str:
    return (
        "screening" if share < 1 else "fewer_labels" if "data.share" in arm.overrides else "cells"
    )
