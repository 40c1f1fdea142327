from typing import TYPE_CHECKING

from gda_lightning.components.augment import AugmentSettings

if TYPE_CHECKING:
    from gda_lightning.datamodules.augment import Augment

SIDE_PER_PADDING = 8  # The paper pads 32 pixels by 4.


class Standard(AugmentSettings):
    """The paper's: pad by an eighth of the side, crop back, and mirror if `data.flip`."""

    built_in_names = ("standard",)

    def build(self, shape: tuple[int, int, int], flip: bool) -> "Augment":
        from gda_lightning.datamodules.augment import CropFlip

        return CropFlip(max(1, round(min(shape[:2]) / SIDE_PER_PADDING)), flip)


class NoAugment(AugmentSettings):
    """The images as they are."""

    built_in_names = ("none",)

    def build(self, shape: tuple[int, int, int], flip: bool) -> None:
        return None
