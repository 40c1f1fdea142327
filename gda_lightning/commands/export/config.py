"""The keys of `gda export`."""

from dataclasses import MISSING
from pathlib import Path
from typing import Self

from gda_lightning.config import key, rules
from gda_lightning.config.command import CommandSettings, Overrides
from gda_lightning.config.compose import import_own_models


class ExportSettings(CommandSettings):
    verb = "export"
    # The paths do not affect results: what they hold is compared instead.
    run: Path = key(
        MISSING,
        rules.existing_path,
        "A finished run's folder, or a study's.",
        verbatim=True,
        affects_results=False,
    )

    @classmethod
    def read(cls, given: Overrides, config_dir: Path | None = None) -> Self:
        import_own_models(config_dir)
        return super().read(given)
