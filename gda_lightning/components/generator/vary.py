from typing import Any

from gda_lightning.components.generator import Strength, strength_key
from gda_lightning.components.generator.fitted import Fitted
from gda_lightning.keys import FROM_FILE, key, rules


class Vary(Fitted):
    """Variations of the real images, at any size, with seconds of fitting."""

    built_in_names = ("vary",)
    keeps_its_own_size = True
    strength: Strength = strength_key()
    rank: int = key(FROM_FILE, rules.count(1), "Principal axes kept for each class.")

    @classmethod
    def candidates(cls) -> list[dict[str, Any]]:
        return [{}, {"generator.strength": [0.8, 1.0]}, {"generator.strength": [0.1, 0.6]}]
