"""What `generator=`, `model=`, `augment=` and `data=` choose from, and how to add your own.

A component is a settings class that builds its part and answers questions about it. Its methods
import torch only when they run, so that help and mistakes stay quick.
"""

from gda_lightning.classifier.config import ModelSettings
from gda_lightning.config import Settings, key, rules
from gda_lightning.data.config import DataSettings
from gda_lightning.datamodules.config import AugmentSettings
from gda_lightning.generators.config import GeneratorSettings

__all__ = [
    "AugmentSettings",
    "DataSettings",
    "GeneratorSettings",
    "ModelSettings",
    "Settings",
    "key",
    "rules",
]
