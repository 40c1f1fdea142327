from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Self

from gda_lightning.components.data import DataSettings
from gda_lightning.datamodules.reading.options import FITS, ReadOptions
from gda_lightning.errors import InputError
from gda_lightning.keys import Settings, key
from gda_lightning.keys.rules import list_of, number, one_of, optional, switch, text

if TYPE_CHECKING:
    from gda_lightning.datamodules.splits import Parts


def _as_typed(doc: str) -> str | None:
    return key(None, optional(text), doc, verbatim=True)


class InputKeys(Settings):
    """Which files are images, and where their labels are."""

    image: str | None = _as_typed("The column or array of the images or their paths.")
    label: str | None = _as_typed(
        "A column or array; one-hot columns as a,b,c; folder, subfolder or filename; or a pattern."
    )
    ignore: str | None = _as_typed("A pattern. Files whose path it matches are left out.")
    keep_masks: bool = key(False, switch, "Take files that look like masks as images.")
    skip_unreadable: bool = key(False, switch, "Leave out image files that cannot be read.")

    @property
    def options(self) -> ReadOptions:
        names = (field.name for field in fields(ReadOptions))
        return ReadOptions(**{name: getattr(self, name) for name in names if hasattr(self, name)})


class Files(InputKeys, DataSettings):
    """Your own images, at `data.path`. A pattern is a regular expression on a file's path."""

    built_in_names = ("files",)
    scales_the_preset = True
    hub: str | None = _as_typed(
        "A Hugging Face data set, as owner/name or owner/name:configuration."
    )
    split: str | None = _as_typed("A column or array, a pattern, or none to split afresh.")
    group: str | None = _as_typed(
        "What no two splits may share: a column or array, subfolder, filename, or a pattern."
    )
    unlabelled: tuple[str, ...] | None = key(
        None, optional(list_of(text, may_be_empty=True)), "The labels that mean that there is none."
    )
    fit: str | None = key(
        "stretch",
        one_of(*FITS),
        "How other proportions become square: stretch, pad or crop.",
        earlier="crop",
    )
    range: tuple[float, ...] | None = key(
        None,
        optional(list_of(number(-float("inf")))),
        "[black,white] in deep and float images. null takes them from the training images.",
    )
    reader: int = key(2, one_of(1, 2), "1 decodes files exactly as release 0.1 did.", earlier=1)

    def resolved(self) -> Self:
        if self.path is None and self.hub is None:
            raise InputError(
                "data=files needs data.path, which is a folder, a table, an archive or an npz "
                "file; or data.hub."
            )
        _ = self.options  # It checks itself.
        return super().resolved()

    @property
    def decodes_at_the_models_side(self) -> bool:
        return not self.options.as_first_release

    def read(self, cache: Path) -> "Parts":
        return self.read_at(cache, None)

    def read_at(self, cache: Path, side: int | None) -> "Parts":
        from gda_lightning.datamodules.user_files import read_images

        return read_images(self.path, cache, self.options, side)
