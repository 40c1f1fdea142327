from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Self

from gda_lightning.config import FROM_FILE, Settings, key
from gda_lightning.config.rules import (
    count,
    list_of,
    number,
    one_of,
    optional,
    positive,
    share,
    text,
)
from gda_lightning.data.config import DataSettings
from gda_lightning.errors import InputError
from gda_lightning.generators.config import Neural, Strength, strength_key

if TYPE_CHECKING:
    from gda_lightning.data.splits import Dataset
    from gda_lightning.generators.sources import Source


class Sampling(Settings):
    solver: str = key(
        FROM_FILE,
        one_of("auto", "heun", "multistep"),
        "heun, or multistep (DPM-Solver++ 2M) with half the calls. auto is heun with churn.",
    )
    steps: int = key(FROM_FILE, count(1), "Noise levels.")
    churn: float = key(FROM_FILE, number(), "How much fresh noise is added on the way.")
    churn_min: float = key(FROM_FILE, number(), "The lowest noise level that gets churn.")
    churn_max: float | None = key(FROM_FILE, optional(positive), "The highest such level.")
    churn_noise: float = key(FROM_FILE, number(), "The scale of churn's noise.")

    def resolved(self) -> Self:
        churns = self.churn not in (0, FROM_FILE)
        if churns and self.solver == "multistep":
            raise InputError("generator.sampling.churn needs generator.sampling.solver=heun.")
        if self.solver == "auto":
            return replace(self, solver="heun" if churns else "multistep")
        return self


class EDMSettings(Neural):
    """Diffusion (Karras et al. 2022)."""

    built_in_names = ("edm",)
    released: ClassVar = {"released": ("cifar10", None), "released_pool": ("cifar10", "cifar100")}
    papers_source: ClassVar = {"cifar10": "released_pool"}
    source: str = key(
        FROM_FILE,
        text,
        "train, a file, released, or released_pool, which auto is on cifar10.",
        verbatim=True,
    )
    network: str = key(FROM_FILE, one_of("mlp", "unet"), "unet, or mlp for very small images.")
    width: int = key(FROM_FILE, count(4, multiple=4), "Channels.")
    multipliers: tuple[int, ...] = key(FROM_FILE, list_of(count(1)), "Of the width, by resolution.")
    blocks: int = key(FROM_FILE, count(1), "Residual blocks at each resolution.")
    attention: tuple[int, ...] = key(
        FROM_FILE, list_of(count(1), may_be_empty=True), "The resolutions that have attention."
    )
    dropout: float = key(FROM_FILE, share, "The dropout probability.")
    augment: float = key(
        FROM_FILE, share, "Each augmentation's probability. None leaks into samples."
    )
    warmup: float = key(FROM_FILE, share, "The share of the steps over which the rate rises.")
    strength: Strength = strength_key()
    sampling: Sampling

    def resolved_for(self, data: DataSettings, world_size: int, may_be_released: bool) -> Self:
        found = super().resolved_for(data, world_size, may_be_released)
        if found.source == "released_pool" and self.strength:
            raise InputError(
                "generator.strength needs a network, and released_pool is finished images. Give "
                "generator.source=released or generator.source=train."
            )
        return found

    def open(self, real: "Dataset", data: DataSettings, cache: Path, seed: int) -> "Source":
        from gda_lightning.generators.pool.source import released_pool

        if self.source == "released_pool":
            return released_pool(real, cache)
        return super().open(real, data, cache, seed)
