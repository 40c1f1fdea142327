"""The settings of `generator=paste`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from gda_lightning.config import key, rules
from gda_lightning.data.config import DataSettings
from gda_lightning.generators.config import GeneratorSettings

if TYPE_CHECKING:
    from gda_lightning.data.splits import Dataset
    from gda_lightning.generators.sources import Source


class PasteSettings(GeneratorSettings):
    """Masked defects or objects, pasted onto the images of the class that has none."""

    built_in_names = ("paste",)
    keeps_its_own_size = True
    adds_information = True
    parents_of_shared_samples = 2

    background: str | None = key(
        None,
        rules.optional(rules.text),
        "The class to paste onto. null is the largest class with no masks, or only empty ones.",
        verbatim=True,
    )

    @classmethod
    def candidates(cls) -> list[dict[str, Any]]:
        return [{"real_fraction": 0.5}]

    @classmethod
    def applies_to(cls, real: "Dataset") -> bool:
        return real.train.masks is not None and any(real.train.masks)

    def open(self, real: "Dataset", data: DataSettings, cache: Path, seed: int) -> "Source":
        from gda_lightning.datamodules.mirroring import may_mirror
        from gda_lightning.generators.paste.generator import open_paste

        # A study gives all its trials one subset seed, so they share their samples.
        seed = seed if data.subset_seed is None else data.subset_seed
        return open_paste(real, self.background, may_mirror(data.flip, real.train), seed)
