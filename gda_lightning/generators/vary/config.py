from dataclasses import replace
from typing import Any, Self

from gda_lightning.config import FROM_FILE, key, rules
from gda_lightning.data.config import DataSettings
from gda_lightning.generators.config import Fitted, Strength, strength_key


class VarySettings(Fitted):
    """Variations of the real images, at any size and with no training."""

    built_in_names = ("vary",)
    keeps_its_own_size = True
    strength: Strength = strength_key()
    regions: int = key(
        FROM_FILE, rules.count(1), "How many parts of a side vary on their own. 1 is the whole."
    )
    donors_kept: int = key(FROM_FILE, rules.count(2), "The most images of a class to borrow from.")
    mirror: bool | str = key(
        FROM_FILE, rules.switch_or_auto, "Use mirror images too. auto follows data.flip."
    )

    @classmethod
    def candidates(cls) -> list[dict[str, Any]]:
        plain = {"augment_synthetic": False, "real_fraction": 0.35}
        return [plain, {"real_fraction": 0.25}, {**plain, "generator.strength": [0.2, 0.7]}]

    def resolved_for(self, data: DataSettings, world_size: int, may_be_released: bool) -> Self:
        found = super().resolved_for(data, world_size, may_be_released)
        return replace(found, mirror=data.flip) if self.mirror == "auto" else found
