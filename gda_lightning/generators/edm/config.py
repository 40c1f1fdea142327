"""The settings of `generator=edm`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Self

from gda_lightning.config import FROM_FILE, Settings, key, rules
from gda_lightning.data.config import DataSettings
from gda_lightning.errors import InputError
from gda_lightning.generators.config import NeuralSettings, Strength, strength_key

if TYPE_CHECKING:
    from gda_lightning.data.splits import Dataset
    from gda_lightning.generators.base import Generator
    from gda_lightning.generators.sources import Source


class Sampling(Settings):
    solver: str = key(
        FROM_FILE,
        rules.one_of("auto", "heun", "multistep"),
        "heun, or multistep (DPM-Solver++ 2M), which calls the network half as often. auto is "
        "multistep unless there is churn.",
    )
    steps: int = key(FROM_FILE, rules.count(1), "The number of sampling steps.")
    churn: float = key(FROM_FILE, rules.number(), "How much noise the steps add back (S_churn).")
    churn_min: float = key(FROM_FILE, rules.number(), "The lowest noise level that gets churn.")
    churn_max: float | None = key(
        FROM_FILE, rules.optional(rules.positive), "The highest noise level that gets churn."
    )
    churn_noise: float = key(FROM_FILE, rules.number(), "The scale of the added noise (S_noise).")

    def resolved(self) -> Self:
        has_churn = self.churn not in (0, FROM_FILE)
        if has_churn and self.solver == "multistep":
            raise InputError("generator.sampling.churn needs generator.sampling.solver=heun.")
        if self.solver == "auto":
            return replace(self, solver="heun" if has_churn else "multistep")
        return self


class EDMSettings(NeuralSettings):
    """A diffusion model (Karras et al. 2022)."""

    built_in_names = ("edm",)
    released: ClassVar = {"released": ("cifar10", None), "released_pool": ("cifar10", "cifar100")}
    default_sources: ClassVar = {"cifar10": "released_pool"}

    source: str = key(
        FROM_FILE,
        rules.text,
        "train, a file, released or released_pool. auto is released_pool on cifar10.",
        verbatim=True,
    )
    network: str = key(
        FROM_FILE, rules.one_of("mlp", "unet"), "unet, or mlp for very small images."
    )
    width: int = key(FROM_FILE, rules.count(4, multiple=4), "The base number of channels.")
    multipliers: tuple[int, ...] = key(
        FROM_FILE, rules.list_of(rules.count(1)), "The channel multiplier at each resolution."
    )
    blocks: int = key(FROM_FILE, rules.count(1), "Residual blocks at each resolution.")
    attention: tuple[int, ...] = key(
        FROM_FILE,
        rules.list_of(rules.count(1), may_be_empty=True),
        "The resolutions that have self-attention.",
    )
    dropout: float = key(FROM_FILE, rules.share, "The dropout probability.")
    augment: float = key(
        FROM_FILE, rules.share, "The probability of each augmentation. They do not show in samples."
    )
    warmup: float = key(
        FROM_FILE, rules.share, "The fraction of the steps that warm up the learning rate."
    )
    strength: Strength = strength_key()
    sampling: Sampling

    @classmethod
    def generator_class(cls) -> type["Generator"]:
        from gda_lightning.generators.edm.generator import EDM

        return EDM

    def resolved_for(self, data: DataSettings, world_size: int, may_be_released: bool) -> Self:
        resolved = super().resolved_for(data, world_size, may_be_released)
        if resolved.source == "released_pool" and self.strength:
            raise InputError(
                "generator.strength needs a network, and released_pool is finished images. Give "
                "generator.source=released or generator.source=train."
            )
        return resolved

    def open(self, real: "Dataset", data: DataSettings, cache: Path, seed: int) -> "Source":
        from gda_lightning.generators.pool.source import released_pool

        if self.source == "released_pool":
            return released_pool(real, cache)
        return super().open(real, data, cache, seed)
