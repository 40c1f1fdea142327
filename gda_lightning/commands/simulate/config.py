"""The keys of `gda simulate`."""

from dataclasses import replace
from typing import Self

from gda_lightning.config import key
from gda_lightning.config.command import CommandSettings
from gda_lightning.config.rules import count, list_of, number, one_of, optional, positive
from gda_lightning.errors import InputError


class SimulateSettings(CommandSettings):
    """Without d, mS or gamma this is the GDA paper's Figure 1. Each takes a number or a list."""

    verb = "simulate"
    d: tuple[int, ...] | None = key(None, optional(list_of(count(1))), "Dimensions. In a grid, 1.")
    mS: tuple[int, ...] | None = key(
        None, optional(list_of(count(4))), "Real points. In a grid, 40."
    )
    gamma: tuple[float, ...] | None = key(
        None, optional(list_of(number(0, 10**12))), "mG / mS. In a grid, 0 to 100."
    )
    trials: int = key(1000, count(2), "Trials for each point.")
    sigma: float = key(0.6, positive, "The standard deviation of each class.")
    labels: str = key("balanced", one_of("balanced", "uniform"), "balanced, or uniform.")
    loss: str = key("nll", one_of("nll", "zero_one"), "nll, or zero_one, which draws every point.")
    method: str = key("auto", one_of("auto", "exact", "brute_force"), "auto, exact or brute_force.")
    seed: int = key(0, count(), "Seeds the trials.")

    def resolved(self) -> Self:
        if (self.loss, self.method) == ("zero_one", "exact"):
            raise InputError("loss=zero_one needs the training points. Use method=brute_force.")
        usual = "exact" if self.loss == "nll" else "brute_force"
        return replace(self, method=usual) if self.method == "auto" else self

    def folder_words(self) -> list[str]:
        return [self.verb, f"seed{self.seed}"]
