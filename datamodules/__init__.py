"""Real and synthetic images, and the batches that mix them."""

from typing import TYPE_CHECKING

from gda_lightning.engine.process import lazy_names

if TYPE_CHECKING:
    from gda_lightning.data.images import ImageSet
    from gda_lightning.data.splits import Parts
    from gda_lightning.datamodules.augment import CropFlip
    from gda_lightning.datamodules.module import GDADataModule
    from gda_lightning.datamodules.strong import StrongAugment

__all__ = ["CropFlip", "GDADataModule", "ImageSet", "Parts", "StrongAugment"]
__getattr__, __dir__ = lazy_names(
    __name__,
    CropFlip="datamodules.augment",
    GDADataModule="datamodules.module",
    ImageSet="data.images",
    Parts="data.splits",
    StrongAugment="datamodules.strong",
)
