from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

from gda_lightning.components.data import DataSettings
from gda_lightning.components.generator import GeneratorSettings
from gda_lightning.keys import FROM_FILE, Settings, key, rules

if TYPE_CHECKING:
    from gda_lightning.datamodules.splits import Dataset
    from gda_lightning.generators.sources import Source


class Sampling(Settings):
    steps: int = key(FROM_FILE, rules.count(1), "DDIM steps.")


class Diffusers(GeneratorSettings):
    """A Hugging Face pipeline. It needs the `diffusers` extra."""

    built_in_names = ("diffusers",)
    keeps_its_own_size = True
    source: str = key(FROM_FILE, rules.text, "Its name or folder.", verbatim=True)
    sampling: Sampling

    def resolved_for(self, data: DataSettings, world_size: int, may_be_released: bool) -> Self:
        if Path(self.source).expanduser().exists() or self.source.startswith(("/", ".", "~")):
            return replace(self, source=str(rules.existing_path("generator.source", self.source)))
        return self

    def open(self, real: "Dataset", data: DataSettings, cache: Path, seed: int) -> "Source":
        from gda_lightning.generators.sources import pipeline

        return pipeline(self.source, self.sampling.as_plain(), real)
