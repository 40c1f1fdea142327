from pathlib import Path
from typing import TYPE_CHECKING, Self

from gda_lightning.components.data import DataSettings
from gda_lightning.errors import InputError

if TYPE_CHECKING:
    from gda_lightning.datamodules.splits import Parts


class Digits(DataSettings):
    """scikit-learn's 8x8 digits: 900 training, 300 validation and 597 test images."""

    built_in_names = ("digits",)
    is_public = True

    def resolved(self) -> Self:
        if self.path is not None:
            raise InputError("data=digits is built in and takes no data.path. Use data=files.")
        return super().resolved()

    def read(self, cache: Path) -> "Parts":
        from gda_lightning.datamodules.public_sets import read_digits

        return read_digits()


class Published(DataSettings):
    """Downloaded into the cache, or read from their original files at `data.path`."""

    built_in_names = ("cifar10", "cifar100", "fashion_mnist", "mnist", "svhn")
    is_public = True

    def read(self, cache: Path) -> "Parts":
        from gda_lightning.datamodules.public_sets import read_public_set

        return read_public_set(self.name, self.path, cache)
