"""The keys of `gda predict`."""

from dataclasses import MISSING
from pathlib import Path
from typing import Self

from gda_lightning.keys import key, rules
from gda_lightning.settings.command import CommandSettings, Overrides
from gda_lightning.settings.compose import import_own_models


class PredictSettings(CommandSettings):
    verb = "predict"
    run: Path = key(
        MISSING, rules.existing_path, "A finished run's folder, or a study's.", verbatim=True
    )
    input: Path = key(
        MISSING, rules.existing_path, "An image, a folder at any depth, or an npz.", verbatim=True
    )

    @classmethod
    def read(cls, given: Overrides, config_dir: Path | None = None) -> Self:
        import_own_models(config_dir)
        return super().read(given)
