"""The settings of `generator=vary`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from gda_lightning.config import FROM_FILE, key, rules
from gda_lightning.data.config import DataSettings
from gda_lightning.generators.config import FittedSettings, Strength, strength_key

if TYPE_CHECKING:
    from gda_lightning.data.splits import Dataset
    from gda_lightning.generators.base import Generator
    from gda_lightning.generators.sources import Source


class VarySettings(FittedSettings):
    """Variations of the real images, at any resolution and with no training."""

    built_in_names = ("vary",)
    keeps_its_own_size = True

    strength: Strength = strength_key()
    regions: int = key(
        FROM_FILE,
        rules.count(1),
        "Regions along each axis that vary independently. 1 varies the image as a whole.",
    )
    donors_kept: int = key(
        FROM_FILE, rules.count(2), "The most images of each class that are kept for mixing in."
    )
    mirror: bool | str = key(
        FROM_FILE, rules.switch_or_auto, "Use horizontal flips too. auto follows data.flip."
    )

    @classmethod
    def generator_class(cls) -> type["Generator"]:
        from gda_lightning.generators.vary.generator import Vary

        return Vary

    @classmethod
    def candidates(cls) -> list[dict[str, Any]]:
        unaugmented = {"augment_synthetic": False, "real_fraction": 0.35}
        weaker = {**unaugmented, "generator.strength": [0.2, 0.7]}
        return [unaugmented, {"real_fraction": 0.25}, weaker]

    def resolved_for(self, data: DataSettings, world_size: int, may_be_released: bool) -> Self:
        resolved = super().resolved_for(data, world_size, may_be_released)
        return replace(resolved, mirror=data.flip) if self.mirror == "auto" else resolved

    def open(self, real: "Dataset", data: DataSettings, cache: Path, seed: int) -> "Source":
        from gda_lightning.datamodules.mirroring import may_mirror

        decided = replace(self, mirror=may_mirror(self.mirror, real.train))
        return FittedSettings.open(decided, real, data, cache, seed)
