"""A study's arms, and the training runs that measure them."""

import copy
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from gda_lightning.datamodules.mixing import batch_count
from gda_lightning.files.storage import digest
from gda_lightning.settings import Config
from gda_lightning.settings.overrides import as_argument
from gda_lightning.settings.study import cell_config, cell_keys
from gda_lightning.workflows.recipe import total_steps
from gda_lightning.workflows.run_folder import RESULTS, essentials

DEFAULT_MULTIPLES = (3, 30)  # of m_S


class Arm(NamedTuple):
    generator: str
    m_G: int
    model: str
    augment: str

    @property
    def baseline(self) -> "Arm":
        return self._replace(generator="none", m_G=0)


@dataclass(frozen=True)
class Cell:
    """One arm at one seed: an ordinary run of `gda train`, with these keys."""

    arm: Arm
    seed: int
    keys: dict[str, Any]
    config: Config

    @property
    def folder(self) -> Path:
        return Path(self.config["out"])

    @property
    def finished(self) -> bool:
        return (self.folder / RESULTS).exists()


def command(verb: str, keys: Mapping[str, Any], config_dir: str | None) -> str:
    options = ["--config-dir", config_dir] if config_dir else []
    return shlex.join(["gda", verb, *options, *(as_argument(*pair) for pair in keys.items())])


class Plan:
    def __init__(self, config: Config, m_S: int) -> None:
        self.config, self.study, self.m_S = config, config["study"], m_S
        self.seeds = [config["seed"] + offset for offset in range(self.study["seeds"])]
        self.identities: dict[str, str] = {}
        """Of each generator's files or code, so that changing those makes new cells."""
        per_epoch = batch_count(m_S, config["batch_size"])
        self.steps = total_steps(config, m_S, 0)
        self.epochs = config["epochs"] or max(1, round(self.steps / per_epoch))
        self.equal_steps = self.study["budget"] == "steps"
        self.pool_sizes: dict[str, int] = {}

    def sizes(self, generator: str) -> list[int]:
        if self.study["mG"]:
            return sorted(set(self.study["mG"]) - {0})
        most = self.steps * self.config["batch_size"]
        most = min(most, self.pool_sizes.get(generator, most))
        return sorted({min(most, multiple * self.m_S) for multiple in DEFAULT_MULTIPLES})

    @property
    def arms(self) -> list[Arm]:
        """Without the baselines."""
        recipes = product(self.study["models"], self.study["augments"])
        return [
            Arm(generator, m_G, *recipe)
            for recipe in recipes
            for generator in self.study["generators"]
            for m_G in self.sizes(generator)
        ]

    def steps_of(self, cell: Cell) -> int:
        return total_steps(cell.config, self.m_S, cell.arm.m_G)

    def _cells_of(self, arm: Arm, seeds: Sequence[int], share: float) -> list[Cell]:
        keys = cell_keys(self.config, *arm)
        keys = {key: value for key, value in keys.items() if key not in ("steps", "epochs")}
        budget = self.steps if self.equal_steps else self.epochs
        keys[self.study["budget"]] = max(1, round(share * budget))
        if not self.study["vary_subset"] and keys.get("data.subset_seed") is None:
            keys["data.subset_seed"] = self.config["seed"]
        template, out, cells = cell_config(self.config, keys), Path(self.config["out"]), []
        for seed in seeds:
            config: Config = copy.deepcopy(template) | {"seed": seed}
            stamp = digest(essentials(config), self.identities.get(arm.generator))[:6]
            words = arm.generator, f"mG{arm.m_G}", arm.model, arm.augment, f"seed{seed}", stamp
            name = re.sub(r"[^\w.-]", "_", "-".join(words))
            config["out"] = str(out / ("cells" if share == 1 else "screening") / name)
            config["wandb"] |= {"name": name, "group": config["wandb"]["group"] or out.name}
            cells.append(Cell(arm, seed, keys | {"seed": seed}, config))
        return cells

    def cells(self, arms: Sequence[Arm]) -> list[Cell]:
        """These arms and their baselines, at every seed and the whole budget."""
        wanted = dict.fromkeys(each for arm in arms for each in (arm.baseline, arm))
        return [cell for arm in wanted for cell in self._cells_of(arm, self.seeds, 1)]

    def screening(self) -> list[Cell]:
        """Every arm on a short but complete schedule. Empty if all arms are to be confirmed."""
        if self.study["search"] == "full" or len(self.arms) <= self.study["confirm"]:
            return []
        seeds, share = self.seeds[: self.study["screen_seeds"]], self.study["screen_share"]
        return [cell for arm in self.arms for cell in self._cells_of(arm, seeds, share)]
