from pathlib import Path
from typing import TYPE_CHECKING, Self

from gda_lightning.components.data import DataSettings
from gda_lightning.errors import InputError

if TYPE_CHECKING:
    from gda_lightning.datamodules.splits import Parts


class Files(DataSettings):
    """Your own images, at `data.path`."""

    built_in_names = ("files",)
    scales_the_preset = True

    def resolved(self) -> Self:
        if self.path is None:
            raise InputError(
                "data=files needs data.path: class folders, a CSV file or an npz file."
            )
        return super().resolved()

    def read(self, cache: Path) -> "Parts":
        from gda_lightning.datamodules.user_files import read_user_files

        assert self.path is not None
        size = (self.size, self.size) if self.size else None
        return read_user_files(self.path, size, cache, self.skip_unreadable)
