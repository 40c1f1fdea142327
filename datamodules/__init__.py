"""Real and synthetic images, and the batches that mix them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gda_lightning.datamodules.images import ImageSet
from gda_lightning.system.tuning import collector_paused

if TYPE_CHECKING:
    from gda_lightning.datamodules.augment import CropFlip
    from gda_lightning.datamodules.module import GDADataModule

__all__ = ["CropFlip", "GDADataModule", "ImageSet"]
_NEEDING_TORCH = {"CropFlip": "augment", "GDADataModule": "module"}


def __getattr__(name: str) -> Any:
    """Reading and inspecting images loads neither torch nor Lightning."""
    if name not in _NEEDING_TORCH:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with collector_paused():
        return getattr(import_module(f"{__name__}.{_NEEDING_TORCH[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
