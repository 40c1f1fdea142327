"""What `data=` chooses from."""

from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Self

from gda_lightning.components.base import Component
from gda_lightning.errors import InputError
from gda_lightning.files.limits import LARGEST_SIDE
from gda_lightning.keys import key
from gda_lightning.keys.rules import count, existing_path, optional, switch

if TYPE_CHECKING:
    from gda_lightning.datamodules.splits import Dataset, Parts


class DataSettings(Component):
    """Where the real images come from."""

    config_group = "data"
    is_public: ClassVar[bool] = False
    """Whether it is the well-known set of its name, which released generators may have seen."""
    scales_the_preset: ClassVar[bool] = False
    """Whether the budgets follow from the images."""

    path: Path | None = key(
        None, optional(existing_path), "The folder or file that holds the images.", verbatim=True
    )
    skip_unreadable: bool = key(False, switch, "Leave out image files that cannot be read.")
    size: int | None = key(None, optional(count(4)), "Scale the images to this many pixels a side.")
    validation: int | None = key(
        None, optional(count()), "The size of the validation split, where the data has none."
    )
    flip: bool = key(True, switch, "Whether augmentation may mirror the images.")
    subset_seed: int | None = key(
        None, optional(count()), "Picks the mS images. null follows seed."
    )

    def read(self, cache: Path) -> "Parts":
        """All the images, in the splits that the source has. `cache` is for downloads."""
        raise NotImplementedError

    def resolved(self) -> Self:
        if (self.size or 0) > LARGEST_SIDE:
            raise InputError(
                f"data.size={self.size} is past the limit. Use {LARGEST_SIDE} or less."
            )
        return self

    def read_at(self, cache: Path, side: int | None) -> "Parts":
        """For a model that prefers this side. Only a source of large images need heed it."""
        return self.read(cache)

    def load(
        self, cache: Path, m_S: int | None = None, seed: int = 0, side: int | None = None
    ) -> "Dataset":
        """Read, make the missing splits, and take m_S training images."""
        from gda_lightning.datamodules.resizing import resized
        from gda_lightning.datamodules.splits import split

        seed = seed if self.subset_seed is None else self.subset_seed
        data = split(self.name, self.read_at(cache, side), m_S, self.validation, seed)
        shape = (self.size, self.size, data.train.shape[2]) if self.size else data.train.shape
        return resized(data, shape, cache, data.preparation.fit)

    @property
    def decodes_at_the_models_side(self) -> bool:
        """Whether `read_at` heeds the side."""
        return False

    @property
    def public_name(self) -> str | None:
        return self.name if self.is_public else None
