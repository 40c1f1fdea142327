"""What `data=` chooses from."""

from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Self

from gda_lightning.components.base import Component
from gda_lightning.errors import InputError
from gda_lightning.files.limits import LARGEST_SIDE
from gda_lightning.keys import key
from gda_lightning.keys.rules import count, existing_path, optional, probability, switch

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
    folds: int | None = key(
        None,
        optional(count(1)),
        "Cut the training and validation images, or the mS images, into this many folds. "
        "1 trains on them all.",
    )
    fold: int = key(0, count(), "The fold that validates. Past the last, they are cut afresh.")
    share: float | None = key(
        None, optional(probability), "Train on this share of the training images, by seed."
    )

    def read(self, cache: Path) -> "Parts":
        """All the images, in the splits that the source has. `cache` is for downloads."""
        raise NotImplementedError

    def resolved(self) -> Self:
        if (self.size or 0) > LARGEST_SIDE:
            raise InputError(
                f"data.size={self.size} is past the limit. Use {LARGEST_SIDE} or less."
            )
        if self.fold and (self.folds or 1) == 1:
            raise InputError(f"data.fold={self.fold} needs data.folds=2 or more.")
        return self

    def read_at(self, cache: Path, side: int | None) -> "Parts":
        """For a model that prefers this side. Only a source of large images need heed it."""
        return self.read(cache)

    def load(
        self, cache: Path, m_S: int | None = None, seed: int = 0, side: int | None = None
    ) -> "Dataset":
        """Read, make the missing splits, and take m_S training images."""
        return self.part_of(self.load_whole(cache, m_S, seed, side), seed)

    def load_whole(self, cache: Path, m_S: int | None, seed: int, side: int | None) -> "Dataset":
        """What all its folds and shares are cut from."""
        from gda_lightning.datamodules.folds import pooled
        from gda_lightning.datamodules.resizing import resized
        from gda_lightning.datamodules.splits import split

        seed = seed if self.subset_seed is None else self.subset_seed
        parts, takes_all = self.read_at(cache, side), bool(self.folds) and m_S is None
        data = split(self.name, parts, m_S, 0 if takes_all else self.validation, seed)
        shape = (self.size, self.size, data.train.shape[2]) if self.size else data.train.shape
        data = resized(data, shape, cache, data.preparation.fit)
        return pooled(data, with_validation=takes_all) if self.folds else data

    def part_of(self, whole: "Dataset", seed: int) -> "Dataset":
        from gda_lightning.datamodules.folds import with_fold_held_out, with_share_of_training

        if self.folds and self.folds > 1:
            whole = with_fold_held_out(whole, self.folds, self.fold)
        return with_share_of_training(whole, self.share, seed) if self.share else whole

    @property
    def decodes_at_the_models_side(self) -> bool:
        """Whether `read_at` heeds the side."""
        return False

    @property
    def public_name(self) -> str | None:
        return self.name if self.is_public else None
