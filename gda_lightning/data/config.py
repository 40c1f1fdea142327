"""The keys `data.*`, and the sources that `data=` chooses from."""

from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Self

from gda_lightning.config import Settings, key
from gda_lightning.config.components import Component
from gda_lightning.config.rules import (
    count,
    existing_path,
    list_of,
    number,
    one_of,
    optional,
    probability,
    switch,
    switch_or_auto,
    text,
)
from gda_lightning.data.sources.options import FITS, ReadOptions
from gda_lightning.errors import InputError
from gda_lightning.store.limits import MAX_RESOLUTION

if TYPE_CHECKING:
    from gda_lightning.data.splits import Parts


class DataSettings(Component):
    """Where the real images come from."""

    config_group = "data"
    is_public: ClassVar[bool] = False
    """Whether it is the well-known set of its name, which released generators may have seen."""
    scales_the_preset: ClassVar[bool] = False
    """Whether the default steps and model width are scaled to the images."""

    path: Path | None = key(
        None, optional(existing_path), "The folder or file that holds the images.", verbatim=True
    )
    skip_unreadable: bool = key(False, switch, "Leave out image files that cannot be read.")
    size: int | None = key(None, optional(count(4)), "Resize the images to this resolution.")
    validation: int | None = key(
        None, optional(count()), "The size of the validation split, where the data has none."
    )
    flip: bool | str = key(
        "auto",
        switch_or_auto,
        "Whether augmentation may mirror the images. auto does, unless that spoils the classes.",
    )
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
        None, optional(probability), "Train on this fraction of the training images, by seed."
    )

    def read(self, cache: Path) -> "Parts":
        """Read all the images, in the splits that the source has. `cache` is for downloads."""
        raise NotImplementedError

    def resolved(self) -> Self:
        if (self.size or 0) > MAX_RESOLUTION:
            raise InputError(
                f"data.size={self.size} is past the limit. Use {MAX_RESOLUTION} or less."
            )
        if self.fold and (self.folds or 1) == 1:
            raise InputError(f"data.fold={self.fold} needs data.folds=2 or more.")
        # The presets of the built-in sets say where their published recipes do not mirror.
        return replace(self, flip=True) if self.is_public and self.flip == "auto" else self

    def read_at(self, cache: Path, side: int | None) -> "Parts":
        """Read the images for a model that prefers the resolution `side`, if they are larger."""
        return self.read(cache)

    @property
    def decodes_at_the_models_side(self) -> bool:
        """Whether `read_at` takes the model's resolution into account."""
        return False

    @property
    def public_name(self) -> str | None:
        return self.name if self.is_public else None


def _as_typed(doc: str) -> str | None:
    return key(None, optional(text), doc, verbatim=True)


def _label(name: str, value: object) -> str:
    """Check one label. The label `null` arrives from the command line as None."""
    return "null" if value is None else text(name, value)


class InputKeys(Settings):
    """The keys that say which files are images, where their labels are, and how to decode them."""

    key_of_path: ClassVar[str] = "data.path"
    image: str | None = _as_typed("The column or array of the images or their paths.")
    label: str | None = _as_typed(
        "A column or array; one-hot columns as a,b,c; folder, subfolder or filename; or a pattern."
    )
    ignore: str | None = _as_typed("A pattern. Files whose path it matches are left out.")
    keep_masks: bool = key(False, switch, "Take files that look like masks as images.")
    skip_unreadable: bool = key(False, switch, "Leave out image files that cannot be read.")
    range: tuple[float, ...] | None = key(
        None,
        optional(list_of(number(-float("inf")))),
        "[black,white] in deep and float images. null takes them from the training images.",
    )
    bands: tuple[int, ...] | None = key(
        None, optional(list_of(count())), "Up to three bands of multi-band images, counted from 0."
    )

    @property
    def options(self) -> ReadOptions:
        names = (field.name for field in fields(ReadOptions))
        values = {name: getattr(self, name) for name in names if hasattr(self, name)}
        return ReadOptions(**values, path_key=self.key_of_path)


class Files(InputKeys, DataSettings):
    """Your own images, at `data.path`. A pattern is a regular expression on a file's path."""

    built_in_names = ("files",)
    scales_the_preset = True
    hub: str | None = _as_typed(
        "A Hugging Face data set, as owner/name or owner/name:configuration."
    )
    split: str | None = _as_typed(
        "A column or array; a pattern; folder, to heed only names; or none, to split afresh."
    )
    group: str | None = _as_typed(
        "Groups to add to those that are found: a column, array or DICOM tag, subfolder, filename, "
        "or a pattern. An edited groups.csv replaces them, and none turns grouping off."
    )
    unlabelled: tuple[str, ...] | None = key(
        None,
        optional(list_of(_label, may_be_empty=True)),
        "The labels that mean that there is none.",
    )
    fit: str = key(
        "stretch", one_of(*FITS), "How other proportions become square: stretch, pad or crop."
    )

    def resolved(self) -> Self:
        if self.path is None and self.hub is None:
            raise InputError(
                "data=files needs data.path, which is a folder, a table, an archive or an npz "
                "file; or data.hub."
            )
        _ = self.options  # Making the options checks them.
        return super().resolved()

    @property
    def decodes_at_the_models_side(self) -> bool:
        return True

    def read(self, cache: Path) -> "Parts":
        return self.read_at(cache, None)

    def read_at(self, cache: Path, side: int | None) -> "Parts":
        from gda_lightning.data.grouping.finding import read_grouped

        return read_grouped(self.path, cache, self.options, side)


class Digits(DataSettings):
    """scikit-learn's 8x8 digits: 900 training, 300 validation and 597 test images."""

    built_in_names = ("digits",)
    is_public = True

    def resolved(self) -> Self:
        if self.path is not None:
            raise InputError("data=digits is built in and takes no data.path. Use data=files.")
        return super().resolved()

    def read(self, cache: Path) -> "Parts":
        from gda_lightning.data.sources.public_sets import read_digits

        return read_digits()


class Published(DataSettings):
    """A public data set, downloaded into the cache or read from its files at `data.path`."""

    built_in_names = ("cifar10", "cifar100", "fashion_mnist", "mnist", "svhn")
    is_public = True

    def read(self, cache: Path) -> "Parts":
        from gda_lightning.data.sources.public_sets import read_public_set

        return read_public_set(self.name, self.path, cache)
