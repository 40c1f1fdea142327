"""The keys of `gda sample`."""

from typing import Self

from gda_lightning.config import key, rules
from gda_lightning.errors import InputError
from gda_lightning.run.config import RunSettings


class SampleSettings(RunSettings):
    """It also takes the keys of `gda train`."""

    verb = "sample"
    files: str | None = key(
        None,
        rules.optional(rules.one_of("png", "jpg")),
        "png or jpg also writes each sample as a file, into a folder for each class.",
    )
    classes: tuple[str, ...] = key(
        (), rules.list_of(rules.text, may_be_empty=True), "Spend all of mG on these classes."
    )

    @property
    def sampled_classes(self) -> tuple[str, ...]:
        return self.classes

    def resolved(self) -> Self:
        if not (found := super().resolved()).mG:
            raise InputError("there is nothing to sample. Choose a generator, and mG=1 or more.")
        return found

    def check_batch_size(self, world_size: int) -> None:
        """Any batch size will do, as no classifier is trained."""
