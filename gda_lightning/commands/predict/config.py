"""The keys of `gda predict`."""

from dataclasses import MISSING
from pathlib import Path

from gda_lightning.classifier.training import cache_key
from gda_lightning.commands.export.config import StoredRunSettings
from gda_lightning.config import key, rules
from gda_lightning.data.config import InputKeys


class PredictSettings(StoredRunSettings):
    verb = "predict"
    input: Path = key(
        MISSING,
        rules.existing_path,
        "An image, a folder at any depth, a table of paths, an archive or an npz.",
        verbatim=True,
        affects_results=False,
    )
    cache: Path = cache_key("For unpacked archives. null is your cache folder.")
    data: InputKeys
