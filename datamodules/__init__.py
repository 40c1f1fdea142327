"""Real and synthetic images, and the batches that mix them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gda_lightning.system.tuning import collector_paused

if TYPE_CHECKING:
    from gda_lightning.datamodules.augment import CropFlip
    from gda_lightning.datamodules.images import ImageSet
    from gda_lightning.datamodules.module import GDADataModule
    from gda_lightning.datamodules.splits import Parts
    from gda_lightning.datamodules.strong import StrongAugment

__all__ = ["CropFlip", "GDADataModule", "ImageSet", "Parts", "StrongAugment"]
_MODULES = dict(zip(__all__, ("augment", "module", "images", "splits", "strong"), strict=True))


def __getattr__(name: str) -> Any:
    """On first use, so that settings and `gda inspect` load neither torch nor Lightning."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with collector_paused():
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
