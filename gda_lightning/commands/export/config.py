"""The keys of `gda export`."""

from dataclasses import MISSING
from pathlib import Path
from typing import Any, Self

from gda_lightning.config import key, rules
from gda_lightning.config.command import CommandSettings, Config
from gda_lightning.config.files import import_own_models


class StoredRunSettings(CommandSettings):
    # The path does not affect the results, because the content of the file is compared instead.
    run: Path = key(
        MISSING,
        rules.existing_path,
        "A finished run's folder, or a study's.",
        verbatim=True,
        affects_results=False,
    )

    @classmethod
    def from_config(cls, config: Config[Any]) -> Self:
        import_own_models(config.config_dir)
        return super().from_config(config)


class ExportSettings(StoredRunSettings):
    verb = "export"
    plain: bool = key(
        False,
        rules.switch,
        "Write a graph of floats for one image of a fixed size, which OpenCV can load.",
    )
