"""The keys of `gda sample`."""

from typing import Self

from gda_lightning.errors import InputError
from gda_lightning.run.config import RunSettings


class SampleSettings(RunSettings):
    """It takes the keys of `gda train`."""

    verb = "sample"

    def resolved(self) -> Self:
        if not (found := super().resolved()).mG:
            raise InputError("there is nothing to sample. Choose a generator, and mG=1 or more.")
        return found

    def check_batch_size(self, world_size: int) -> None:
        """Any batch size will do, as no classifier is trained."""
