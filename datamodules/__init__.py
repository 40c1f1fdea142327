"""Real and synthetic images, and the batches that mix them."""

from gda_lightning.system.tuning import collector_paused

with collector_paused():  # Every command first imports torch and Lightning here.
    from gda_lightning.datamodules.augment import CropFlip
    from gda_lightning.datamodules.images import ImageSet
    from gda_lightning.datamodules.module import GDADataModule
    from gda_lightning.datamodules.strong import StrongAugment

__all__ = ["CropFlip", "GDADataModule", "ImageSet", "StrongAugment"]
