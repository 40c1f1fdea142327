"""What `generator=`, `model=`, `augment=` and `data=` choose from, and how to add your own.

A component is a settings class that builds its part and answers questions about it. Its methods
import torch only when they run, so that help and mistakes stay quick.
"""

from gda_lightning.components.augment import AugmentSettings
from gda_lightning.components.data import DataSettings
from gda_lightning.components.generator import GeneratorSettings
from gda_lightning.components.model import ModelSettings
from gda_lightning.keys import Settings, key, rules

__all__ = [
    "AugmentSettings",
    "DataSettings",
    "GeneratorSettings",
    "ModelSettings",
    "Settings",
    "key",
    "rules",
]
