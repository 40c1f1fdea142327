"""The keys of `gda inspect`."""

from gda_lightning.run.config import RunSettings


class InspectSettings(RunSettings):
    """It takes the keys of `gda train`, of which `data.*`, `mS` and the model's size count."""

    verb = "inspect"

    @property
    def is_sized_to_images(self) -> bool:
        return False
