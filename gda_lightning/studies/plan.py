"""A study's arms, and the training runs that measure them."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gda_lightning.datamodules.mixing import batch_count
from gda_lightning.files.results import RESULTS
from gda_lightning.files.storage import digest
from gda_lightning.settings.arms import Arm
from gda_lightning.settings.command import Overrides, folder_name
from gda_lightning.settings.identity import identity
from gda_lightning.settings.overrides import as_argument
from gda_lightning.settings.run import RunSettings
from gda_lightning.settings.study import StudySettings

DEFAULT_MULTIPLES = (3, 30)  # of m_S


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
    def __init__(
        self,
        settings: StudySettings,
        m_S: int,
        supply: Callable[[Arm], Supply] = lambda _: Supply(),
    ) -> None:
        self.settings, self.study, self.m_S, self.supply = settings, settings.study, m_S, supply
        self.seeds = [settings.seed + offset for offset in range(self.study.seeds)]
        self.equal_steps = self.study.budget == "steps"
        listed = dict.fromkeys(map(self._as_trained, self.study.all_arms(self._usual_sizes)))
        self.arms = [arm for arm in listed if arm.m_G]
        self.real_only_arms = [arm for arm in listed if not arm.m_G]

    def _as_trained(self, arm: Arm) -> Arm:
        """A model that takes no augmentation has one arm for all of them."""
        model = self.settings.settings_of(arm.baseline).model
        return arm._replace(augment="none") if model.is_solved_at_once else arm

    def _usual_sizes(self, arm: Arm) -> list[int]:
        own = self.settings.settings_of(arm)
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
        own = self.settings.settings_of(arm)
        steps = own.total_steps(m_S := own.mS or self.m_S, 0)
        epochs = own.epochs or max(1, round(steps / batch_count(m_S, own.batch_size)))
        return steps if self.equal_steps else epochs

    def _cells_of(self, arm: Arm, seeds: Sequence[int], share: float) -> list[Cell]:
        keys = self.settings.cell_keys(arm)
        keys = {name: value for name, value in keys.items() if name not in ("steps", "epochs")}
        keys[self.study.budget] = max(1, round(share * self._budget(arm)))
        if not self.study.vary_subset and keys.get("data.subset_seed") is None:
            keys["data.subset_seed"] = self.settings.seed
        template, out, cells = self.settings.cell_settings(keys), self.settings.folder, []
        for seed in seeds:
            settings = replace(template, seed=seed)
            stamp = digest(identity(settings), self.supply(arm).identity)[:6]
            name = folder_name(
                arm.generator, f"mG{arm.m_G}", arm.model, arm.augment, f"seed{seed}", stamp
            )
            folder = out / ("cells" if share == 1 else "screening") / name
            wandb = replace(settings.wandb, name=name, group=settings.wandb.group or out.name)
            cells.append(
                Cell(arm, keys | {"seed": seed}, replace(settings, out=folder, wandb=wandb))
            )
        return cells

    def cells(self, arms: Sequence[Arm]) -> list[Cell]:
        """These arms, their baselines and any other real-only arms, at every seed and in full."""
        wanted = [each for arm in arms for each in (arm.baseline, arm)] + self.real_only_arms
        return [
            cell for arm in dict.fromkeys(wanted) for cell in self._cells_of(arm, self.seeds, 1)
        ]

    def screening(self) -> list[Cell]:
        """Every arm on a short but complete schedule. Empty if all arms are to be confirmed."""
        if self.study.search == "full" or len(self.arms) <= self.study.confirm:
            return []
        seeds, share = self.seeds[: self.study.screen_seeds], self.study.screen_share
        return [cell for arm in self.arms for cell in self._cells_of(arm, seeds, share)]
