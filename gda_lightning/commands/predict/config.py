"""The keys of `gda predict` and `gda export`, which use a finished run's classifier."""

from dataclasses import MISSING
from pathlib import Path
from typing import Self

from gda_lightning.config import key, rules
from gda_lightning.config.command import CommandSettings, Overrides
from gda_lightning.config.compose import import_own_models
from gda_lightning.data.config import InputKeys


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


class PredictSettings(ExportSettings):
    verb = "predict"
    input: Path = key(
        MISSING,
        rules.existing_path,
        "An image, a folder at any depth, a table of paths, an archive or an npz.",
        verbatim=True,
        affects_results=False,
    )
    data: InputKeys
